"""`launcher results`, for Python. A run is whatever `open_run` takes."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from launcher.api.results import fetch
from launcher.api.results.collect import OneRun, Runs, collect_results, open_runs
from launcher.api.results.columns import columns_of
from launcher.api.results.compare import Row, choose_columns
from launcher.api.results.means import compared
from launcher.api.results.page import render_html
from launcher.api.run import Run, Status
from launcher.api.selection import Selection
from launcher.errors import warn
from launcher.model.names import as_list


def get_results(runs: Runs | None = None, **select: Any) -> list[Status]:
    """What `results --json` prints. `select` are `name`, `tag`, `since` and `where`."""
    return _collect(runs, Selection(**select))[1]


def compare_runs(
    runs: Runs | None = None,
    *,
    sort: str | None = None,
    mean_over: str | Sequence[str] = (),
    columns: str | Sequence[str] = (),
    **select: Any,
) -> list[Row]:
    """What `results --wide --json` prints."""
    opened, documents = _collect(runs, Selection(**select))
    rows = compared(opened, documents, sort, as_list(mean_over))
    return choose_columns(rows, as_list(columns)) if columns else rows


def html_report(runs: Runs | None = None, **select: Any) -> str:
    """The page of `results --html`."""
    opened, documents = _collect(runs, Selection(**select))
    return render_html(documents, opened)


def _collect(runs: Runs | None, selection: Selection) -> tuple[list[Run], list[Status]]:
    opened = open_runs(runs, selection)
    columns = columns_of(opened)
    return opened, [collect_results(run, columns, selection) for run in opened]


def fetch_outputs(run: OneRun, folder: str | os.PathLike[str], only: str | Sequence[str] = ()) -> Path:
    """As `results --fetch`. Returns `folder/RUN_ID`."""
    (opened,) = open_runs(run)
    chosen = fetch.tasks_to_fetch([opened], only)
    return fetch.fetch_outputs(opened, Path(folder), warn, chosen)

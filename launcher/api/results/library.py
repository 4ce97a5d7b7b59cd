"""`launcher results`, for Python. A run is a `Run`, or a name that `open_run` takes."""

import os
from collections.abc import Sequence
from pathlib import Path

from launcher.api.results import collect
from launcher.api.results.collect import Runs, open_runs
from launcher.api.results.compare import Row, wide_rows
from launcher.api.results.page import render_html
from launcher.api.run import Run, Status


def get_results(runs: Runs) -> list[Status]:
    """What `results --json` prints."""
    opened = open_runs(runs)
    differing = collect.differing_variables(opened)
    return [collect.collect_results(run, differing) for run in opened]


def compare_runs(runs: Runs, *, sort: str | None = None, mean_over: str | Sequence[str] = ()) -> list[Row]:
    """What `results --wide --json` prints."""
    return wide_rows(get_results(runs), sort, [mean_over] if isinstance(mean_over, str) else mean_over)


def html_report(runs: Runs) -> str:
    """The page of `results --html`."""
    opened = open_runs(runs)
    differing = collect.differing_variables(opened)
    return render_html([collect.collect_results(run, differing) for run in opened], opened)


def fetch_outputs(run: Run | str, folder: str | os.PathLike[str], only: str | Sequence[str] = ()) -> Path:
    """As `results --fetch`. Returns `folder/RUN_ID`."""
    (opened,) = open_runs(run)
    chosen = collect.tasks_to_fetch([opened], only)
    return collect.fetch_outputs(opened, Path(folder), lambda message: None, chosen)

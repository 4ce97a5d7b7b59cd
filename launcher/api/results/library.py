"""`launcher results`, for Python. A run is whatever `open_run` takes."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path

from launcher.api.results import collect, fetch
from launcher.api.results.collect import OneRun, Runs, open_runs
from launcher.api.results.compare import Row, wide_rows
from launcher.api.results.page import render_html
from launcher.api.run import Status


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


def _warn(message: str) -> None:
    if message.startswith("warning: "):
        warnings.warn(message.removeprefix("warning: "), stacklevel=4)


def fetch_outputs(run: OneRun, folder: str | os.PathLike[str], only: str | Sequence[str] = ()) -> Path:
    """As `results --fetch`. Returns `folder/RUN_ID`."""
    (opened,) = open_runs(run)
    chosen = fetch.tasks_to_fetch([opened], only)
    return fetch.fetch_outputs(opened, Path(folder), _warn, chosen)

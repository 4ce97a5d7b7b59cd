"""`launcher results`, for Python. A run is a `Run`, or a name that `open_run` takes."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from launcher.api.results import collect
from launcher.api.results.compare import Row, wide_rows
from launcher.api.results.page import render_html
from launcher.api.results.usage_plots import usage_curves
from launcher.api.run import Run, Status, open_run

Runs = Run | str | Iterable[Run | str]


def _opened(runs: Runs) -> list[Run]:
    listed = [runs] if isinstance(runs, Run | str) else runs
    opened = (open_run(each.run_id if isinstance(each, Run) else each) for each in listed)
    return list({run.run_id: run for run in opened}.values())


def _names(given: str | Sequence[str]) -> Sequence[str]:
    return [given] if isinstance(given, str) else given


def get_results(runs: Runs) -> list[Status]:
    """What `results --json` prints."""
    opened = _opened(runs)
    differing = collect.differing_variables(opened)
    return [collect.collect_results(run, differing) for run in opened]


def compare_runs(runs: Runs, *, sort: str | None = None, mean_over: str | Sequence[str] = ()) -> list[Row]:
    """What `results --wide --json` prints."""
    return wide_rows(get_results(runs), sort, _names(mean_over))


def html_report(runs: Runs) -> str:
    """The page of `results --html`."""
    opened = _opened(runs)
    return render_html(get_results(opened), usage_curves(opened))


def fetch_outputs(run: Run | str, folder: str | os.PathLike[str], only: str | Sequence[str] = ()) -> Path:
    """As `results --fetch`. Returns `folder/RUN_ID`."""
    (opened,) = _opened(run)
    chosen = collect.tasks_to_fetch([opened], only)
    return collect.fetch_outputs(opened, Path(folder), lambda message: None, chosen)

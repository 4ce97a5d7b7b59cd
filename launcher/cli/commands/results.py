"""Metrics and gates across tasks, shards and runs."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import click

from launcher.api.results.collect import collect_results, mixed_versions, open_runs, unread_variables
from launcher.api.results.columns import Columns, columns_of
from launcher.api.results.fetch import NothingMatches, fetch_outputs, tasks_to_fetch
from launcher.api.results.measurements import measurements
from launcher.api.results.spreadsheet import csv_rows, item_fields_of
from launcher.api.run import Run, Status
from launcher.api.selection import Selection
from launcher.cli.options import RUN_HELP, json_option, runs_argument, selection_options
from launcher.cli.render.files import refuse_to_replace
from launcher.cli.render.output import (
    show,
    tell,
)
from launcher.cli.render.results import in_batches, print_csv, print_json, print_measurements, print_wide
from launcher.errors import InputError, Problem
from launcher.model.states import LIVE
from launcher.store.runs import run_ids, runs_tagged


@click.command(epilog=RUN_HELP)
@runs_argument
@selection_options
@json_option
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, with a row for each metric.")
@click.option(
    "--html",
    "page",
    type=click.Path(dir_okay=False, readable=False, path_type=Path),
    metavar="FILE",
    help="Also write an HTML report with plots, a timeline and provenance.",
)
@click.option(
    "--fetch",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Also copy each run's outputs to DIR/RUN_ID.",
)
@click.option(
    "--only",
    multiple=True,
    metavar="TASK[/GLOB]",
    help="With --fetch: copy only this task's outputs, or those of them that match. May be repeated.",
)
@click.option(
    "--wide", is_flag=True, help="Show a row for each run and sweep point, and a column for each metric."
)
@click.option(
    "--sort",
    metavar="METRIC",
    help="Sort by this metric, lowest first. Use -METRIC for highest first. Implies --wide.",
)
@click.option(
    "--mean-over",
    multiple=True,
    metavar="NAME",
    help="Average over this swept name, global variable or option, such as seed. Implies --wide.",
)
@click.option(
    "--columns",
    "chosen",
    multiple=True,
    metavar="NAMES",
    help="Show only these parameters and metrics, such as 'optim.*,loss'. Implies --wide.",
)
def results(
    names: Sequence[str],
    as_json: bool,
    as_csv: bool,
    page: Path | None,
    folder: Path | None,
    only: Sequence[str],
    wide: bool,
    sort: str | None,
    mean_over: Sequence[str],
    chosen: Sequence[str],
    **select: Any,
) -> None:
    """Show the metrics and gates of one or more runs.

    Without RUN, it takes all runs that --name, --tag, --since and --where select.
    """
    if as_json and as_csv:
        raise InputError("--json and --csv cannot be used together; choose one")
    if page and not page.parent.is_dir():
        raise InputError(f"--html {page}: there is no folder {page.parent}; make it first")
    if only and not folder:
        raise InputError("--only chooses what --fetch copies; add --fetch DIR")
    selection = Selection(**select)
    runs = open_runs(names or None, selection, tell)
    if not runs and (page or folder):
        raise InputError(selection.why_nothing())
    if not runs:
        tell(selection.why_nothing())
    ids = run_ids() if names else []
    for name in (each for each in names if len(runs_tagged(each, ids)) > 1):
        tell(f"note: this is the newest of several runs with the tag {name}; `--tag {name}` takes them all")
    columns = columns_of(runs)  # also finds an unreadable pipeline before anything is printed
    for run_id, name in unread_variables(runs, columns.variables):
        tell(f"warning: no task of run {run_id} reads {name}, as far as the project's files show")
    only = tasks_to_fetch(runs, only)
    mixed: dict[str, str] = {}
    # One run's metrics are in memory at a time. Only the page and the wide table need them all.
    documents: Iterable[Status] = (_collect(run, columns, selection, mixed) for run in runs)
    if page:
        from launcher.api.results.page import is_report, render_html

        refuse_to_replace("--html", page, is_report)
        documents = list(documents)
        page.write_bytes(render_html(documents, runs).encode(errors="backslashreplace"))
        tell(f"wrote {page}")
    if folder:
        _fetch(runs, folder, only)
    if wide or sort is not None or mean_over or chosen:
        from launcher.api.results.means import compared

        print_wide(
            compared(runs, documents, sort, mean_over),
            chosen,
            as_json=as_json,
            as_csv=as_csv,
            with_run=not names,
        )
        for sentence in mixed.values():
            tell(sentence)
    elif as_json:
        print_json(documents)
    elif as_csv:
        print_csv(csv_rows(documents, columns, item_fields_of(runs)))
    else:
        for lines in in_batches(measurements(documents)):
            print_measurements(lines, mixed, columns, with_run=len(runs) > 1 or not names)
        for sentence in mixed.values():
            show(sentence)


def _fetch(runs: Sequence[Run], folder: Path, only: Sequence[str]) -> None:
    """A run that lacks a file does not keep the others from being fetched."""
    problems: list[Problem] = []
    for run in runs:
        try:
            tell(f"fetched {fetch_outputs(run, folder, tell, only)}")
        except NothingMatches as error:
            problems += error.problems
    if problems:
        raise InputError(problems)


def _collect(run: Run, columns: Columns, selection: Selection, mixed: dict[str, str]) -> Status:
    """If the run mixes versions of the code, `mixed` gets the sentence that says so."""
    document = collect_results(run, columns, selection)
    if sentence := mixed_versions(document):
        mixed[run.run_id] = sentence
    if run.trouble and not run.is_settled:
        tell(f"warning: run {run.run_id} may be out of date: {run.trouble}")
    elif document["state"] in LIVE:
        tell(f"warning: run {run.run_id} is still {document['state']}, so its results are incomplete")
    return document

"""Metrics and gates across tasks, shards and runs."""

import sys
from collections.abc import Sequence
from pathlib import Path

import click

from launcher.api.results.collect import (
    collect_results,
    fetch_outputs,
    measurements,
    short_bounds,
    short_value,
)
from launcher.api.run import Status, open_run
from launcher.cli.options import json_option, runs_argument
from launcher.cli.render.output import print_table, show_json, tell, write
from launcher.errors import InputError
from launcher.model.states import LIVE

_HEADER = ("RUN", "TASK", "POINT", "STATE", "METRIC", "VALUE", "BOUND", "GATE", "REASON")


@click.command()
@runs_argument
@json_option
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, with a row for each metric.")
@click.option(
    "--html",
    "page",
    type=click.Path(dir_okay=False, readable=False, path_type=Path),
    metavar="FILE",
    help="Also write one self-contained page: plots, timeline and provenance.",
)
@click.option(
    "--fetch",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Also copy each run's outputs to DIR/RUN_ID.",
)
def results(
    names: Sequence[str], as_json: bool, as_csv: bool, page: Path | None, folder: Path | None
) -> None:
    """Show the metrics and gates of one or more runs.

    RUN is an id, a unique prefix of one, or `last`.
    """
    if as_json and as_csv:
        raise InputError("--json and --csv both go to standard output; give one of them")
    if page and not page.parent.is_dir():
        raise InputError(f"--html {page}: there is no folder {page.parent}; make it first")
    runs = list({run.run_id: run for run in map(open_run, names)}.values())
    documents = [collect_results(run) for run in runs]
    for run, document in zip(runs, documents, strict=True):
        if not run.is_settled and run.trouble:
            tell(f"warning: run {run.run_id} may be out of date: {run.trouble}")
        elif document["state"] in LIVE:
            tell(f"warning: run {run.run_id} is still {document['state']}, so its results are not whole")
    if page:
        from launcher.api.results.page import render_html

        page.write_bytes(render_html(documents).encode(errors="backslashreplace"))
        tell(f"wrote {page}")
    if folder:
        for run in runs:
            tell(f"fetched {fetch_outputs(run, folder, tell)}")
    if as_json:
        show_json(documents)
    elif as_csv:
        from launcher.api.results.spreadsheet import render_csv

        write(sys.stdout, render_csv(documents).encode(errors="backslashreplace"))
    else:
        _print_table(documents)


def _print_table(runs: Sequence[Status]) -> None:
    rows = [
        [
            line.run["run_id"] if len(runs) > 1 else "",
            line.result["task"],
            line.point,
            line.result["state"],
            line.metric,
            short_value(line),
            short_bounds(line),
            line.verdict,
            line.reason,
        ]
        for line in measurements(runs)
    ]
    used = [column for column in range(len(_HEADER)) if any(row[column] for row in rows)]
    print_table([_HEADER[column] for column in used], [[row[column] for column in used] for row in rows])

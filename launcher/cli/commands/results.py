"""Metrics and gates across tasks, shards and runs."""

import itertools
import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import click
import msgspec

from launcher.api.results.collect import (
    Measurement,
    collect_results,
    fetch_outputs,
    measurements,
    mixed_versions,
    short_bounds,
    short_value,
    swept_names,
    version_of,
)
from launcher.api.run import Run, Status, open_run
from launcher.cli.options import json_option, runs_argument
from launcher.cli.render.output import print_table, tell, write
from launcher.errors import InputError
from launcher.model.states import LIVE

_Item = TypeVar("_Item")
_BATCH = 10_000  # rows; a longer table repeats its header
_HEADER = ("RUN", "TASK", "POINT", "STATE", "METRIC", "VALUE", "BOUND", "GATE", "CODE", "REASON")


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
    swept = swept_names(runs)  # also finds an unreadable pipeline before anything is printed
    # One run's metrics are in memory at a time. Only the page needs them all.
    documents: Iterable[Status] = map(_collect, runs)
    if page:
        from launcher.api.results.page import render_html
        from launcher.api.results.usage_plots import usage_curves

        documents = list(documents)
        page.write_bytes(render_html(documents, usage_curves(runs)).encode(errors="backslashreplace"))
        tell(f"wrote {page}")
    if folder:
        for run in runs:
            tell(f"fetched {fetch_outputs(run, folder, tell)}")
    if as_json:
        _print_json(documents)
    elif as_csv:
        from launcher.api.results.spreadsheet import csv_rows, render_csv

        for rows in _in_batches(csv_rows(documents, swept)):
            write(sys.stdout, render_csv(rows).encode(errors="backslashreplace"))
    else:
        mixed: dict[str, str] = {}
        for lines in _in_batches(measurements(_noting_versions(documents, mixed))):
            _print_table(lines, mixed, with_run=len(runs) > 1)
        for sentence in mixed.values():
            write(sys.stdout, f"{sentence}\n")


def _noting_versions(documents: Iterable[Status], mixed: dict[str, str]) -> Iterator[Status]:
    for document in documents:
        if sentence := mixed_versions(document):
            mixed[document["run_id"]] = sentence
        yield document


def _collect(run: Run) -> Status:
    document = collect_results(run)
    if run.trouble and not run.is_settled:
        tell(f"warning: run {run.run_id} may be out of date: {run.trouble}")
    elif document["state"] in LIVE:
        tell(f"warning: run {run.run_id} is still {document['state']}, so its results are incomplete")
    return document


def _in_batches(items: Iterator[_Item]) -> Iterator[list[_Item]]:
    while batch := list(itertools.islice(items, _BATCH)):
        yield batch


def _print_json(documents: Iterable[Status]) -> None:
    opening = "["
    for document in documents:
        # json's own indenting runs in pure Python, and is several times slower.
        text = msgspec.json.format(json.dumps([document], allow_nan=False), indent=2)
        write(sys.stdout, opening + text.removeprefix("[").removesuffix("\n]"))
        opening = ","
    write(sys.stdout, "\n]\n")


def _print_table(lines: Sequence[Measurement], mixed: dict[str, str], *, with_run: bool) -> None:
    rows = [
        [
            line.run["run_id"] if with_run else "",
            line.result["task"],
            line.point,
            line.result["state"],
            line.metric,
            short_value(line),
            short_bounds(line),
            line.verdict,
            version_of(line.result) if line.run["run_id"] in mixed else "",
            line.reason,
        ]
        for line in lines
    ]
    used = [column for column in range(len(_HEADER)) if any(row[column] for row in rows)]
    print_table([_HEADER[column] for column in used], [[row[column] for column in used] for row in rows])

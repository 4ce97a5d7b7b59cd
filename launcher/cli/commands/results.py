"""Metrics and gates across tasks, shards and runs."""

import itertools
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click

from launcher.api.results.collect import (
    Measurement,
    collect_results,
    measurements,
    mixed_versions,
    open_runs,
    param_title,
    variable_title,
    version_of,
)
from launcher.api.results.columns import Columns, columns_of
from launcher.api.results.compare import choose_columns, layout_of, wide_rows
from launcher.api.results.fetch import NothingMatches, fetch_outputs, tasks_to_fetch
from launcher.api.results.params import plain_overrides
from launcher.api.results.spreadsheet import csv_rows, render_csv, wide_csv_rows
from launcher.api.run import Run, Status
from launcher.api.selection import Selection
from launcher.cli.options import RUN_HELP, json_option, runs_argument, selection_options
from launcher.cli.render.output import (
    indented,
    one_line,
    print_table,
    refuse_to_replace,
    show,
    show_json,
    tell,
    write,
)
from launcher.errors import InputError, Problem, clip
from launcher.model.options import text_of
from launcher.model.states import LIVE

_Item = TypeVar("_Item")
_BATCH = 10_000  # rows; a longer table repeats its header
_HEADER = ("RUN", "TASK", "POINT", "STATE", "METRIC", "VALUE", "BOUND", "GATE", "CODE", "REASON")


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
    columns = columns_of(runs)  # also finds an unreadable pipeline before anything is printed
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
        _print_wide(
            wide_rows(documents, sort, mean_over), chosen, as_json=as_json, as_csv=as_csv, with_run=not names
        )
        for sentence in mixed.values():
            tell(sentence)
    elif as_json:
        _print_json(documents)
    elif as_csv:
        with_items = any(task.producer for run in runs for task in run.record.tasks)
        _print_csv(csv_rows(documents, columns, with_items))
    else:
        for lines in _in_batches(measurements(documents)):
            _print_table(lines, mixed, columns, with_run=len(runs) > 1 or not names)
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


def _in_batches(items: Iterator[_Item]) -> Iterator[list[_Item]]:
    while batch := list(itertools.islice(items, _BATCH)):
        yield batch


def _print_csv(rows: Iterator[list[str]]) -> None:
    for batch in _in_batches(rows):
        write(sys.stdout, render_csv(batch).encode(errors="backslashreplace"))


def _print_json(documents: Iterable[Status]) -> None:
    opening = "["
    for document in documents:
        write(sys.stdout, opening + indented([document]).removeprefix("[").removesuffix("\n]"))
        opening = ","
    write(sys.stdout, "[]\n" if opening == "[" else "\n]\n")


def _print_table(
    lines: Sequence[Measurement], mixed: dict[str, str], columns: Columns, *, with_run: bool
) -> None:
    differing, swept = columns.variables, columns.swept
    overridden = list(dict.fromkeys(key for line in lines for key in line.overrides))
    params = list(dict.fromkeys(name for line in lines for name in line.params))
    rows = [
        [
            line.run["run_id"] if with_run else "",
            *(_setting(line.differs[name]) for name in differing),
            *map(_setting, map(line.overrides.get, overridden)),
            *map(_setting, map(line.params.get, params)),
            line.result["task"],
            line.point,
            line.result["state"],
            line.metric,
            line.marked_value,
            line.short_bounds,
            line.verdict,
            version_of(line.result) if line.run["run_id"] in mixed else "",
            line.reason,
        ]
        for line in lines
    ]
    _print_used_columns(
        [
            _HEADER[0],
            *(variable_title(name, swept) for name in differing),
            *overridden,
            *params,
            *_HEADER[1:],
        ],
        rows,
    )


def _setting(value: str | None) -> str:
    """Long values, such as paths, tend to differ at the end."""
    return "-" if value is None else clip(value if len(value) <= 60 else f"...{value[-57:]}") or '""'


def _print_used_columns(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    used = [column for column in range(len(header)) if any(row[column] for row in rows)]
    print_table(
        [one_line(header[column]) for column in used], [[row[column] for column in used] for row in rows]
    )


def _print_wide(
    rows: list[dict[str, Any]], chosen: Sequence[str], *, as_json: bool, as_csv: bool, with_run: bool
) -> None:
    if chosen:  # a metric's own name may have a comma, as in lm-eval's `acc,none`
        known = {name for row in rows for name in row["metrics"]}
        rows = choose_columns(
            rows, [name for each in chosen for name in ([each] if each in known else each.split(","))]
        )
    layout = layout_of(rows, is_chosen=bool(chosen))
    if as_json:
        show_json(rows)
    elif as_csv:
        _print_csv(wide_csv_rows(rows, layout))
    elif rows:
        differing, overridden, swept, params, metrics = layout
        # One run may sweep what another gets as an option. That is one column, unless a row has both.
        both = {
            name
            for name in params
            if not any(
                f"{space}.{name}" in row["params"] for row in rows for space in ("sweep", "global_vars")
            )
        }
        differing, swept = ([name for name in names if name not in both] for names in (differing, swept))
        overridden = [
            key for key in overridden if any(key in plain_overrides(row["overrides"]) for row in rows)
        ]
        with_run = with_run or len({row["run_id"] for row in rows}) > 1
        cells = [
            [
                (row["run_id"] or "") * with_run,
                *(_setting(row["differs"].get(name)) for name in differing),
                *(_setting(plain_overrides(row["overrides"]).get(key)) for key in overridden),
                *(
                    _setting(text_of(row["params"][name]) if name in row["params"] else None)
                    for name in params
                ),
                *(_setting(row["sweep"].get(name)) for name in swept),
                row["item"] or "",
                "" if row["shard"] is None else str(row["shard"]),
                ",".join(row["tasks"]),
                row["state"],
                str(row.get("count", "")),
                *(_wide_cell(row, name) for name in metrics),
            ]
            for row in rows
        ]
        variables = (variable_title(name, swept) for name in differing)
        options = (param_title(name, {*differing, *swept, *metrics}) for name in params)
        _print_used_columns(
            [
                "RUN",
                *variables,
                *overridden,
                *options,
                *swept,
                "ITEM",
                "SHARD",
                "TASKS",
                "STATE",
                "N",
                *metrics,
            ],
            cells,
        )


def _wide_cell(row: dict[str, Any], metric: str) -> str:
    if (value := row["metrics"].get(metric)) is None:
        return "-"
    text = Measurement({}, {}, metric, value).short_value
    if metric in row["unfinished"]:
        return f"{text} ({'so far' if row['state'] in LIVE else 'unfinished'})"
    is_partial = "count" in row and row["counts"][metric] < row["count"]
    return f"{text} ({row['counts'][metric]} of {row['count']})" if is_partial else text

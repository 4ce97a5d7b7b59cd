"""Results as tables, CSV and JSON."""

import itertools
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

from launcher.api.results.collect import version_of
from launcher.api.results.columns import Columns
from launcher.api.results.compare import choose_columns, layout_of
from launcher.api.results.measurements import Measurement, param_title, variable_title
from launcher.api.results.params import plain_overrides
from launcher.api.results.spreadsheet import render_csv, wide_csv_rows
from launcher.api.run import Status
from launcher.cli.render.output import (
    indented,
    one_line,
    print_table,
    show_json,
    write,
)
from launcher.errors import clip
from launcher.model.options import text_of
from launcher.model.states import LIVE

_Item = TypeVar("_Item")
_BATCH = 10_000  # rows; a longer table repeats its header
_HEADER = ("RUN", "TASK", "POINT", "STATE", "METRIC", "VALUE", "BOUND", "GATE", "CODE", "REASON")


def in_batches(items: Iterator[_Item]) -> Iterator[list[_Item]]:
    while batch := list(itertools.islice(items, _BATCH)):
        yield batch


def print_csv(rows: Iterator[list[str]]) -> None:
    for batch in in_batches(rows):
        write(sys.stdout, render_csv(batch).encode(errors="backslashreplace"))


def print_json(documents: Iterable[Status]) -> None:
    opening = "["
    for document in documents:
        write(sys.stdout, opening + indented([document]).removeprefix("[").removesuffix("\n]"))
        opening = ","
    write(sys.stdout, "[]\n" if opening == "[" else "\n]\n")


def print_measurements(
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


def print_wide(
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
        print_csv(wide_csv_rows(rows, layout))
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
        plain = {key for row in rows for key in plain_overrides(row["overrides"])}
        overridden = [key for key in overridden if key in plain and key not in both]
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

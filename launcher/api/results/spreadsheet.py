"""Results as CSV, in which text stays text in a spreadsheet."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence

from launcher.api.results.columns import Columns
from launcher.api.results.compare import Layout, Row
from launcher.api.results.measurements import measurements
from launcher.api.run import Run, Status
from launcher.model.options import text_of
from launcher.store.origins import UNKNOWN

_FORMULA = re.compile(r"[\t\r\n]|\s*[-=+@\uff0d\uff1d\uff0b\uff20]")
_PLAIN_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")
# What a spreadsheet would write another way (007, 1.10, 1e-4, true, a long id), or read as a date or a time.
_REWRITTEN = re.compile(
    r"-?(0[0-9]+|[0-9]+\.[0-9]*0|[0-9]{16,}|[0-9.]+e[-+]?[0-9]+)|[0-9]{1,4}([-/:][0-9]{1,4})+|true|false",
    re.IGNORECASE,
)


def _cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, bool | int | float):
        return json.dumps(value)
    text = text_of(value)
    is_formula = _FORMULA.match(text) and not _PLAIN_NUMBER.fullmatch(text)
    return f"'{text}" if is_formula or _REWRITTEN.fullmatch(text) else text


def csv_rows(
    runs: Iterable[Status], columns: Columns, item_fields: Sequence[str] = ()
) -> Iterator[list[str]]:
    """The header, and then a row for each measurement."""
    differing, params, overridden, swept = columns
    place = ["run_id", "job_name", "task", "shard", *(f"sweep.{name}" for name in swept)]
    place += item_fields
    yield [
        *place,
        "state",
        "metric",
        "value",
        "min",
        "max",
        "gate",
        "reason",
        *UNKNOWN,
        *(f"global_vars.{name}" for name in differing),
        *(_cell(f"overrides.{key}") for key in overridden),
        *(_cell(f"params.{name}") for name in params),
    ]
    for line in measurements(runs):
        run, result = line.run, line.result
        cells = [run["run_id"], run["job_name"], result["task"], result["shard"]]
        cells += [result["sweep"].get(name) for name in swept] + [*map(result.get, item_fields)]
        cells += [result["state"], line.metric, line.value, *line.bounds, line.verdict, line.reason]
        cells += [result.get(name) for name in UNKNOWN]
        cells += [*map(line.differs.get, differing), *map(result["overrides"].get, overridden)]
        cells += map(result["params"].get, params)
        yield [_cell(each) for each in cells]


def item_fields_of(runs: Iterable[Run]) -> list[str]:
    """A scorer's shards are numbered as the items appear, so `shard` is not the producer's."""
    producers = []
    for run in runs:
        names = {task.producer for task in run.record.tasks}
        producers += [task for task in run.record.tasks if task.name in names]
    has_array = any(task.shards is not None and not task.sweep for task in producers)
    return ["item"] * bool(producers) + ["item_shard"] * has_array


def wide_csv_rows(rows: Sequence[Row], layout: Layout) -> Iterator[list[str]]:
    differing, overridden, swept, params, metrics = layout
    counted = metrics if rows and "counts" in rows[0] else []
    header = ["run_id", "job_name", *(f"global_vars.{name}" for name in differing)]
    header += [f"overrides.{key}" for key in overridden]
    header += [f"params.{name}" for name in params]
    items = ["item"] * any(row["item"] for row in rows)
    header += [*(f"sweep.{name}" for name in swept), *items, "shard", "tasks", "state"]
    marks = ["unfinished"] * any(row["unfinished"] for row in rows)
    # A metric may be called `state`, and a reader by name would then lose one of the two.
    header += [f"metrics.{name}" if name in (*header, *marks) else name for name in metrics]
    yield [_cell(each) for each in (*header, *(f"count.{name}" for name in counted), *marks)]
    for row in rows:
        cells = [row["run_id"] or " ".join(row["run_ids"]), row["job_name"]]
        cells += [
            *map(row["differs"].get, differing),
            *map(row["overrides"].get, overridden),
            *map(row["params"].get, params),
            *map(row["sweep"].get, swept),
            *map(row.get, items),
        ]
        cells += [row["shard"], " ".join(row["tasks"]), row["state"], *map(row["metrics"].get, metrics)]
        cells += [row["counts"].get(name, 0) for name in counted]
        cells += [" ".join(row[each]) for each in marks]
        yield [_cell(each) for each in cells]


def render_csv(rows: Iterable[list[str]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()

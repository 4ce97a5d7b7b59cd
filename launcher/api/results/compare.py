"""Results side by side: a row for each run and sweep point, and a column for each metric."""

import fnmatch
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from launcher.api.results.measurements import METRICS, Measurement, is_number, measurements
from launcher.api.results.params import AFTER_CRASH, BEGAN_WITH, CONTINUED, repeats
from launcher.api.run import Status
from launcher.config.mistakes import unknown
from launcher.errors import InputError
from launcher.model.options import is_same, text_of

Row = dict[str, Any]
APART = "set_apart_by"  # in a mean: the parameters that it was given because its runs, or others, differ
# A row that stands for several results has the first of these that any of them has.
_STATES = ("failed", "cancelled", "running", "pending", "succeeded", "skipped")


class Layout(NamedTuple):
    """The columns of the wide table."""

    differing: list[str]
    overridden: list[str]
    swept: list[str]
    params: list[str]
    metrics: list[str]


def wide_rows(runs: Iterable[Status]) -> list[Row]:
    """Tasks with the same sweep point share a row. Its `shards` has the shard of each."""
    rows, variables = [], set()
    for run in runs:
        rows += _rows_of(run)
        variables |= run["global_vars"].keys()
    clashing = {
        name for row in rows for name, n in Counter(name for _, name in row["metrics"]).items() if n > 1
    }
    for row in rows:
        titles = {key: ".".join(key) if key[1] in clashing else key[1] for key in row["metrics"]}
        row["metrics"] = {titles[key]: value for key, value in row["metrics"].items()}
        row["unfinished"] = [titles[key] for key in row["unfinished"]]
    _merge_params(rows, variables)
    return rows


def worst_state(*states: str) -> str:
    return min(states, key=_STATES.index)


def _merge_params(rows: list[Row], variables: set[str]) -> None:
    """They come by task. One that the tasks of a row disagree on is called TASK.NAME in every row.

    A global variable that one of them did not get is left out.
    """
    clashing = set()
    for row in rows:
        first: dict[str, Any] = {}
        pairs = (pair for params in row["params"].values() for pair in params.items())
        clashing |= {name for name, value in pairs if not is_same(first.setdefault(name, value), value)}
    for row in rows:
        lost = {name for params in row["params"].values() for name in variables - params.keys()}
        row["params"] = {
            f"{task}.{name}" if name in clashing else name: value
            for task, params in row["params"].items()
            for name, value in params.items()
            if name in clashing or name not in lost
        }


def param_columns(rows: Sequence[Row]) -> list[str]:
    """Those that differ, and that no variable, swept name or override shows."""

    def is_shown(row: Row, name: str) -> bool:
        shown = row["differs"] | row["overrides"] | row["sweep"]
        value = row["params"][name]
        return (
            is_same(shown.get(name), value)
            or name.startswith(("global_vars.", "sweep."))
            or name in row["overrides"]
            or repeats(name, row["params"])
        )

    def differs(name: str) -> bool:
        values = {text_of(row["params"][name]) for row in rows if name in row["params"]}
        lacking = {tuple(row["tasks"]) for row in rows if name not in row["params"] and _has_reported(row)}
        return len(values) > 1 or any(tuple(row["tasks"]) in lacking for row in rows if name in row["params"])

    apart = {CONTINUED, BEGAN_WITH, *(name for row in rows for name in row.get(APART, ()))}
    apart |= {AFTER_CRASH, *(name[6:] for name in column_names(rows, "params") if name.startswith("sweep."))}
    names = (name for name in column_names(rows, "params") if name in apart or differs(name))
    return [name for name in names if not all(is_shown(row, name) for row in rows if name in row["params"])]


def _has_reported(row: Row) -> bool:
    return row["state"] == "succeeded" or bool(row["metrics"])


def choose_columns(rows: list[Row], patterns: Sequence[str]) -> list[Row]:
    """Leaves the parameters and metrics that match, in the order of `patterns`."""
    known = [*column_names(rows, "params"), *column_names(rows, "metrics")]
    chosen: list[str] = []
    for pattern in patterns if rows else ():
        if not (found := [pattern] if pattern in known else fnmatch.filter(known, pattern)):
            raise InputError(f"--columns: {unknown('parameter or metric', pattern, known)}")
        chosen += found
    fields = ("params", "metrics", "counts")
    return [
        row
        | {
            field: {name: row[field][name] for name in chosen if name in row[field]}
            for field in fields
            if field in row
        }
        for row in rows
    ]


def layout_of(rows: Sequence[Row], *, is_chosen: bool = False) -> Layout:
    """After `choose_columns`, only what was chosen has a column."""
    if is_chosen:
        return Layout([], [], [], column_names(rows, "params"), column_names(rows, "metrics"))
    differing, overridden, swept = (column_names(rows, field) for field in ("differs", "overrides", "sweep"))
    return Layout(differing, overridden, swept, param_columns(rows), column_names(rows, "metrics"))


def column_names(rows: Iterable[Row], field: str) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row[field]))


def _rows_of(run: Status) -> list[Row]:
    """`unfinished` has the metrics of commands that did not run to their end, or built on such a one."""
    places: dict[object, list[Row]] = {}
    for line in measurements([run]):
        result = line.result
        item = result.get("item")
        shard = None if result["sweep"] else result["item_shard" if item else "shard"]
        rows = places.setdefault((frozenset(result["sweep"].items()), shard, item), [])
        row = next((each for each in rows if _may_share(each, line)), None)
        if row is None:
            row = {field: run[field] for field in ("run_id", "job_name")}
            row |= {"differs": line.differs, "overrides": {}, "sweep": result["sweep"], "item": item}
            row |= {"shard": shard, "tasks": [], "state": result["state"], "metrics": {}, "unfinished": []}
            row |= {"params": {}, "shards": {}}
            rows.append(row)
        if result["task"] not in row["tasks"]:
            row["tasks"].append(result["task"])
            row["shards"][result["task"]] = result["shard"]
            row["differs"] = {
                name: row["differs"][name] if value is not None else None
                for name, value in line.differs.items()
            }
            row["overrides"] = row["overrides"] | result["overrides"]
            row["params"][result["task"]] = result["params"]
        row["state"] = worst_state(row["state"], result["state"])
        key = (result["task"], line.metric)
        if row["metrics"].get(key) is not None:
            if line.value in (None, row["metrics"][key]):
                continue
            # A gate has read the same name in another file.
            key = (result["task"], f"{line.metric} in {line.gate['file'] if line.gate else METRICS}")
        if line.metric:
            row["metrics"][key] = line.value
            row["unfinished"] += [key] * (not line.is_final)
    return [row for rows in places.values() for row in rows]


def _may_share(row: Row, line: Measurement) -> bool:
    """Results of one point share a row, unless they got different values or are repeats of one task."""
    if (task := line.result["task"]) in row["shards"]:
        return bool(row["shards"][task] == line.result["shard"])
    return all(
        value is None or row[field].get(name) in (None, value)
        for field, values in (("differs", line.differs), ("overrides", line.result["overrides"]))
        for name, value in values.items()
    )


def sorted_rows(rows: list[Row], sort: str) -> list[Row]:
    """Lowest first, or with `-METRIC` highest first. Then come unfinished numbers, and rows with none."""
    names = column_names(rows, "metrics")
    name, sign = (sort, 1) if sort in names or not sort.startswith("-") else (sort[1:], -1)
    if name not in names:
        if several := [each for each in names if each.endswith(f".{name}")]:
            raise InputError(f"--sort: no column is called just {name}; write {' or '.join(several[:10])}")
        raise InputError(f"--sort: {unknown('metric', name, names)}")

    def rank(row: Row) -> tuple[int, float]:
        value = row["metrics"].get(name)
        is_partial = name in row["unfinished"] or row.get("counts", {}).get(name) != row.get("count")
        return (int(is_partial), sign * value) if is_number(value) else (2, 0)

    return sorted(rows, key=rank)

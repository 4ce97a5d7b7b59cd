"""Results side by side: a row for each run and sweep point, and a column for each metric."""

from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

from launcher.api.results.collect import METRICS, is_number, measurements
from launcher.api.run import Status
from launcher.config.mistakes import unknown
from launcher.errors import InputError

Row = dict[str, Any]
# A row that stands for several results has the first of these that any of them has.
_STATES = ("failed", "cancelled", "running", "pending", "succeeded", "skipped")


def wide_rows(runs: Iterable[Status], sort: str | None = None, mean_over: Sequence[str] = ()) -> list[Row]:
    """The items of `results --wide --json`. Tasks with the same sweep point share a row."""
    rows, variables = [], set()
    for run in runs:
        rows += _rows_of(run)
        variables |= run["global_vars"].keys()
    clashing = {
        name for row in rows for name, n in Counter(name for _, name in row["metrics"]).items() if n > 1
    }
    for row in rows:
        row["metrics"] = {
            f"{task}.{name}" if name in clashing else name: value
            for (task, name), value in row["metrics"].items()
        }
    if mean_over:
        rows = _averaged(rows, mean_over, variables)
    return _sorted(rows, sort) if sort is not None else rows


def column_names(rows: Iterable[Row], field: str) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row[field]))


def _rows_of(run: Status) -> list[Row]:
    rows: dict[object, Row] = {}
    of_run = {field: run[field] for field in ("run_id", "job_name", "differs")}
    for line in measurements([run]):
        result = line.result
        shard = None if result["sweep"] else result["shard"]
        fresh = {
            "sweep": result["sweep"],
            "shard": shard,
            "tasks": [],
            "state": result["state"],
            "metrics": {},
        }
        row = rows.setdefault((frozenset(result["sweep"].items()), shard), of_run | fresh)
        if result["task"] not in row["tasks"]:
            row["tasks"].append(result["task"])
        row["state"] = min(row["state"], result["state"], key=_STATES.index)
        key = (result["task"], line.metric)
        if (earlier := row["metrics"].get(key)) is None:
            row["metrics"] |= {key: line.value} if line.metric else {}
        elif line.value not in (None, earlier):  # a gate has read the same name in another file
            file = line.gate["file"] if line.gate else METRICS
            row["metrics"][result["task"], f"{line.metric} in {file}"] = line.value
    return list(rows.values())


def _averaged(rows: list[Row], names: Sequence[str], variables: set[str]) -> list[Row]:
    """A sweep's name keeps runs apart. A global variable joins the runs that differ only in it."""
    swept = column_names(rows, "sweep")
    for name in names:
        if name not in swept and name not in variables:
            raise InputError(f"--mean-over: {unknown('variable', name, [*swept, *sorted(variables)])}")
    joins_runs = any(name not in swept for name in names)
    groups: dict[object, list[Row]] = {}
    for row in rows:
        rest = {
            field: {name: value for name, value in row[field].items() if name not in names}
            for field in ("differs", "sweep")
        }
        place = (row["job_name" if joins_runs else "run_id"], row["shard"], *row["tasks"])
        key = (*place, *(frozenset(each.items()) for each in rest.values()))
        groups.setdefault(key, []).append(row | rest)
    return list(map(_mean, groups.values()))


def _mean(group: list[Row]) -> Row:
    """`counts` says how many of the `count` rows had a number for each metric."""
    numbers = {
        name: [value for row in group if is_number(value := row["metrics"].get(name))]
        for name in column_names(group, "metrics")
    }
    run_ids = list(dict.fromkeys(row["run_id"] for row in group))
    return group[0] | {
        "run_id": run_ids[0] if len(run_ids) == 1 else None,
        "run_ids": run_ids,
        "state": min((row["state"] for row in group), key=_STATES.index),
        "metrics": {name: fmean(values) if values else None for name, values in numbers.items()},
        "count": len(group),
        "counts": {name: len(values) for name, values in numbers.items()},
    }


def _sorted(rows: list[Row], sort: str) -> list[Row]:
    """Lowest first, or with `-METRIC` highest first. Rows with no number come last."""
    names = column_names(rows, "metrics")
    name, sign = (sort, 1) if sort in names or not sort.startswith("-") else (sort[1:], -1)
    if name not in names:
        if several := [each for each in names if each.endswith(f".{name}")]:
            raise InputError(f"--sort: no column is called just {name}; write {' or '.join(several[:10])}")
        raise InputError(f"--sort: {unknown('metric', name, names)}")

    def rank(row: Row) -> tuple[bool, float]:
        value = row["metrics"].get(name)
        return (False, sign * value) if is_number(value) else (True, 0)

    return sorted(rows, key=rank)

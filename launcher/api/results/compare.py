"""Results side by side: a row for each run and sweep point, and a column for each metric."""

from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

from launcher.api.results.collect import METRICS, Measurement, is_number, measurements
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
        titles = {key: ".".join(key) if key[1] in clashing else key[1] for key in row["metrics"]}
        row["metrics"] = {titles[key]: value for key, value in row["metrics"].items()}
        row["unfinished"] = [titles[key] for key in row["unfinished"]]
    if mean_over:
        rows = _averaged(rows, mean_over, variables)
    return _sorted(rows, sort) if sort is not None else rows


def column_names(rows: Iterable[Row], field: str) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row[field]))


def _rows_of(run: Status) -> list[Row]:
    """`unfinished` has the metrics of commands that did not run to their end."""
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
            row["shards"] = {}
            rows.append(row)
        if result["task"] not in row["tasks"]:
            row["tasks"].append(result["task"])
            row["shards"][result["task"]] = result["shard"]
            row["differs"] = {
                name: row["differs"][name] if value is not None else None
                for name, value in line.differs.items()
            }
            row["overrides"] = row["overrides"] | line.overrides
        row["state"] = min(row["state"], result["state"], key=_STATES.index)
        key = (result["task"], line.metric)
        if row["metrics"].get(key) is not None:
            if line.value in (None, row["metrics"][key]):
                continue
            # A gate has read the same name in another file.
            key = (result["task"], f"{line.metric} in {line.gate['file'] if line.gate else METRICS}")
        if line.metric:
            row["metrics"][key] = line.value
            row["unfinished"] += [key] * (not line.is_final)
    return [row for rows in places.values() for row in rows if row.pop("shards")]


def _may_share(row: Row, line: Measurement) -> bool:
    """Results of one point share a row, unless they got different values or are repeats of one task."""
    if (task := line.result["task"]) in row["shards"]:
        return bool(row["shards"][task] == line.result["shard"])
    return all(
        value is None or row[field].get(name) in (None, value)
        for field, values in (("differs", line.differs), ("overrides", line.overrides))
        for name, value in values.items()
    )


def _averaged(rows: list[Row], names: Sequence[str], variables: set[str]) -> list[Row]:
    """A sweep's name keeps runs apart. A global variable joins the runs that differ only in it."""
    swept = column_names(rows, "sweep")
    for name in names:
        if name not in swept and name not in variables and name not in column_names(rows, "overrides"):
            raise InputError(f"--mean-over: {unknown('variable', name, [*swept, *sorted(variables)])}")
    joins_runs = any(name not in swept for name in names)
    groups: dict[object, list[Row]] = {}
    for row in rows:
        rest = {
            field: {name: value for name, value in row[field].items() if name not in names}
            for field in ("differs", "overrides", "sweep")
        }
        place = (row["job_name" if joins_runs else "run_id"], row["shard"], row["item"], *row["tasks"])
        key = (*place, *(frozenset(each.items()) for each in rest.values()))
        groups.setdefault(key, []).append(row | rest)
    return list(map(_mean, groups.values()))


def _final_number(row: Row, metric: str) -> float | None:
    """What a command wrote before it crashed is no result."""
    value = row["metrics"].get(metric)
    return value if is_number(value) and metric not in row["unfinished"] else None


def _mean(group: list[Row]) -> Row:
    """`counts` says how many of the `count` rows had a final number for each metric."""
    numbers = {
        name: [value for row in group if (value := _final_number(row, name)) is not None]
        for name in column_names(group, "metrics")
    }
    run_ids = list(dict.fromkeys(row["run_id"] for row in group))
    return group[0] | {
        "run_id": run_ids[0] if len(run_ids) == 1 else None,
        "run_ids": run_ids,
        "state": min((row["state"] for row in group), key=_STATES.index),
        "metrics": {name: fmean(values) if values else None for name, values in numbers.items()},
        "unfinished": [],
        "count": len(group),
        "counts": {name: len(values) for name, values in numbers.items()},
    }


def _sorted(rows: list[Row], sort: str) -> list[Row]:
    """Lowest first, or with `-METRIC` highest first. Rows with no final number come last."""
    names = column_names(rows, "metrics")
    name, sign = (sort, 1) if sort in names or not sort.startswith("-") else (sort[1:], -1)
    if name not in names:
        if several := [each for each in names if each.endswith(f".{name}")]:
            raise InputError(f"--sort: no column is called just {name}; write {' or '.join(several[:10])}")
        raise InputError(f"--sort: {unknown('metric', name, names)}")

    def rank(row: Row) -> tuple[bool, float]:
        value = _final_number(row, name)
        return (True, 0) if value is None else (False, sign * value)

    return sorted(rows, key=rank)

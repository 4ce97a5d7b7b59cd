"""Results side by side: a row for each run and sweep point, and a column for each metric."""

import fnmatch
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from launcher.api.results.collect import METRICS, Measurement, is_number, measurements
from launcher.api.results.params import CONTINUED, plain_overrides
from launcher.api.run import Status
from launcher.config.mistakes import unknown
from launcher.errors import InputError
from launcher.model.labels import ADDED
from launcher.model.options import is_numeric, is_same, options_in, text_of

Row = dict[str, Any]
CODE = "code_hash"  # a parameter of a mean whose runs had different code
# A row that stands for several results has the first of these that any of them has.
_STATES = ("failed", "cancelled", "running", "pending", "succeeded", "skipped")


class Layout(NamedTuple):
    """The columns of the wide table."""

    differing: list[str]
    overridden: list[str]
    swept: list[str]
    params: list[str]
    metrics: list[str]


class _Origin(NamedTuple):
    """Of a run's results. `run_ids` are its own, and those of the runs whose results it reused."""

    code_hash: str
    run_ids: set[str]


def wide_rows(runs: Iterable[Status], sort: str | None = None, mean_over: Sequence[str] = ()) -> list[Row]:
    """The items of `results --wide --json`. Tasks with the same sweep point share a row."""
    rows, variables, origins = [], set(), {}
    for run in runs:
        rows += _rows_of(run)
        variables |= run["global_vars"].keys()
        run_ids = {run["run_id"], *filter(None, (each.get("reused_from") for each in run["results"]))}
        origins[run["run_id"]] = _Origin(run["provenance"].get("code_hash") or "", run_ids)
    clashing = {
        name for row in rows for name, n in Counter(name for _, name in row["metrics"]).items() if n > 1
    }
    for row in rows:
        titles = {key: ".".join(key) if key[1] in clashing else key[1] for key in row["metrics"]}
        row["metrics"] = {titles[key]: value for key, value in row["metrics"].items()}
        row["unfinished"] = [titles[key] for key in row["unfinished"]]
    _merge_params(rows)
    if mean_over:
        rows = _averaged(rows, mean_over, variables, origins)
    return _sorted(rows, sort) if sort is not None and rows else rows


def _merge_params(rows: list[Row]) -> None:
    """They come by task. One that the tasks of a row disagree on is called TASK.NAME in every row."""
    clashing = set()
    for row in rows:
        first: dict[str, Any] = {}
        pairs = (pair for params in row["params"].values() for pair in params.items())
        clashing |= {name for name, value in pairs if not is_same(first.setdefault(name, value), value)}
    for row in rows:
        row["params"] = {
            f"{task}.{name}" if name in clashing else name: value
            for task, params in row["params"].items()
            for name, value in params.items()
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
        )

    def differs(name: str) -> bool:
        values = {text_of(row["params"][name]) for row in rows if name in row["params"]}
        lacking = {tuple(row["tasks"]) for row in rows if name not in row["params"] and _has_reported(row)}
        return len(values) > 1 or any(tuple(row["tasks"]) in lacking for row in rows if name in row["params"])

    names = (name for name in column_names(rows, "params") if name == CODE or differs(name))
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
        for field, values in (("differs", line.differs), ("overrides", line.result["overrides"]))
        for name, value in values.items()
    )


def _averaged(
    rows: list[Row], names: Sequence[str], variables: set[str], origins: dict[str, _Origin]
) -> list[Row]:
    """A sweep's name keeps runs apart. Any other joins the runs that differ only in it."""
    swept = column_names(rows, "sweep")
    known = dict.fromkeys(
        [*swept, *sorted(variables), *column_names(rows, "overrides"), *column_names(rows, "params")]
    )
    for name in names if rows else ():
        if name not in known:
            raise InputError(f"--mean-over: {unknown('variable', name, known)}")
    joins_runs = any(name not in swept for name in names)
    own = [
        name for name in param_columns(rows) if name not in names and not _follows(name, names, rows, origins)
    ]
    groups: dict[object, dict[object, list[Row]]] = {}
    seen: Counter[object] = Counter()
    for row in rows:
        rest = {
            field: {name: value for name, value in row[field].items() if name not in names}
            for field in ("differs", "overrides", "sweep")
        }
        place = (row["job_name" if joins_runs else "run_id"], row["shard"], row["item"], *row["tasks"])
        settings = (rest["differs"], plain_overrides(rest["overrides"]), rest["sweep"])
        options = [
            name in row["params"] if name == CONTINUED else text_of(row["params"].get(name))
            for name in own
            if joins_runs
        ]
        key = (*place, *(frozenset(each.items()) for each in settings), *options)
        given = row["params"] | row["overrides"] | row["differs"] | row["sweep"]
        value = tuple(text_of(given.get(name)) for name in names)
        seen[key, row["run_id"], value] += 1  # a point that one run lists twice is two samples
        groups.setdefault(key, {}).setdefault((value, seen[key, row["run_id"], value]), []).append(row | rest)
    return [_mean(each, names) for group in groups.values() for each in _by_code([*group.values()], origins)]


def _by_code(samples: list[list[Row]], origins: dict[str, _Origin]) -> list[list[list[Row]]]:
    """A sample has the runs with one value. If their code differs, they are different experiments.

    Between samples it may differ, since the value may stand in a file. The mean then names every version.
    """
    hashes = [{origins[row["run_id"]].code_hash[:7] for row in sample} for sample in samples]
    every, is_split = sorted(set().union(*hashes)), any(len(each) > 1 for each in hashes)
    if len(every) == 1:
        return [samples]
    versions: dict[str, dict[int, list[Row]]] = {}
    for number, sample in enumerate(samples):
        for row in sample:
            version = origins[row["run_id"]].code_hash[:7] if is_split else " + ".join(every)
            labelled = row | {"params": row["params"] | {CODE: version}}
            versions.setdefault(version, {}).setdefault(number, []).append(labelled)
    return [[*each.values()] for each in versions.values()]


def _follows(param: str, names: Sequence[str], rows: list[Row], origins: dict[str, _Origin]) -> bool:
    """Whether it is made of a run's id, or of what is averaged over, as `--out run-3` is of the seed 3.

    What was typed after `--` never is, nor a number that only has the same digits, as 3e-4 has.
    """

    def is_in(part: Any, row: Row) -> bool:
        text = text_of(row["params"][param])
        pattern = rf"(?<![\d.]){re.escape(text_of(part))}(?!\.?\d)"
        return is_same(part, text) if is_numeric(text) else bool(re.search(pattern, text))

    having = [row for row in rows if param in row["params"]]
    added = (text.split() for row in having for key, text in row["overrides"].items() if key.endswith(ADDED))
    if any(
        option.name == param for words in added for option in options_in([each.strip("'") for each in words])
    ):
        return False
    return all(any(is_in(each, row) for each in origins[row["run_id"]].run_ids) for row in having) or any(
        len({text_of(row["params"].get(name)) for row in having}) > 1
        and all(name in row["params"] and is_in(row["params"][name], row) for row in having)
        for name in names
    )


def _final_number(row: Row, metric: str) -> float | None:
    """What a command wrote before it crashed is no result."""
    value = row["metrics"].get(metric)
    return value if is_number(value) and metric not in row["unfinished"] else None


def _mean(samples: list[list[Row]], over: Sequence[str]) -> Row:
    """Each sample counts once, however often it was run or reused. `counts` are those with a final number."""
    group, numbers = [row for sample in samples for row in sample], {}
    for name in column_names(group, "metrics"):
        finals = (
            [each for row in rows if (each := _final_number(row, name)) is not None] for rows in samples
        )
        numbers[name] = [fmean(each) for each in finals if each]
    run_ids = list(dict.fromkeys(row["run_id"] for row in group))
    shared = {
        field: {
            name: value
            for name, value in group[0][field].items()
            if name not in over and all(row[field].get(name) == value for row in group)
        }
        for field in ("params", "overrides")
    }
    return (
        group[0]
        | shared
        | {
            "run_id": run_ids[0] if len(run_ids) == 1 else None,
            "run_ids": run_ids,
            "state": min((row["state"] for row in group), key=_STATES.index),
            "metrics": {name: fmean(values) if values else None for name, values in numbers.items()},
            "unfinished": [],
            "count": len(samples),
            "counts": {name: len(values) for name, values in numbers.items()},
        }
    )


def _sorted(rows: list[Row], sort: str) -> list[Row]:
    """Lowest first, or with `-METRIC` highest first. Then come unfinished numbers, and rows with none."""
    names = column_names(rows, "metrics")
    name, sign = (sort, 1) if sort in names or not sort.startswith("-") else (sort[1:], -1)
    if name not in names:
        if several := [each for each in names if each.endswith(f".{name}")]:
            raise InputError(f"--sort: no column is called just {name}; write {' or '.join(several[:10])}")
        raise InputError(f"--sort: {unknown('metric', name, names)}")

    def rank(row: Row) -> tuple[int, float]:
        value = row["metrics"].get(name)
        return (int(name in row["unfinished"]), sign * value) if is_number(value) else (2, 0)

    return sorted(rows, key=rank)

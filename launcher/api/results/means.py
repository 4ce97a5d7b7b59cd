"""`--mean-over`: joins the rows of the wide table that differ only in a value such as the seed."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple

from launcher.api.results.compare import (
    APART,
    Row,
    column_names,
    param_columns,
    sorted_rows,
    wide_rows,
    worst_state,
)
from launcher.api.results.measurements import is_number
from launcher.api.results.params import AFTER_CRASH, BEGAN_WITH, CODE, CONTINUED, plain_overrides, shown_hash
from launcher.api.results.sameness import BEFORE, DELETED, FILE, OUTSIDE, Definition, Experiments
from launcher.api.run import Run, Status
from launcher.config.mistakes import unknown
from launcher.errors import InputError, clip
from launcher.model.labels import ADDED
from launcher.model.options import is_numeric, is_same, options_in, text_of
from launcher.model.secrets import hidden
from launcher.store.attempts import IMPORT
from launcher.store.runs import RunRecord

_FOUND = (OUTSIDE, IMPORT, DELETED)  # how the name of a column begins, whose changes --mean-over can ignore
_SEED = re.compile("seed|random_state|rng")
MOST_LABELS = 5  # another image may differ in hundreds of packages
Sample = list[Row]
"""The rows that have one value of what is averaged over."""


class _Origin(NamedTuple):
    """Of a run's results. `run_ids` are its own, and those of the runs whose results it reused."""

    code_hash: str
    run_ids: set[str]
    typed: set[str]  # the last names of its overrides' keys
    definition: Callable[[Mapping[str, int | None]], Definition]  # of some of its shards


def compared(
    runs: Sequence[Run], documents: Iterable[Status], sort: str | None, mean_over: Sequence[str]
) -> list[Row]:
    """The wide table of the runs' `documents`."""
    if mean_over:
        means = _Means(mean_over, (run.record for run in runs))
        rows = means.of(wide_rows(means.noting(documents)))
    else:
        rows = wide_rows(documents)
    for row in rows:
        del row["shards"]  # it is no field of `results --wide --json`
    return sorted_rows(rows, sort) if sort is not None and rows else rows


class _Means:
    def __init__(self, names: Sequence[str], records: Iterable[RunRecord]) -> None:
        self._names, self._experiments = names, Experiments(records, names)
        self._variables: set[str] = set()
        self._origins: dict[str, _Origin] = {}

    def noting(self, runs: Iterable[Status]) -> Iterator[Status]:
        """Hands each on, so that only one run's metrics need be in memory."""
        for run in runs:
            self._variables |= run["global_vars"].keys()
            run_ids = {run["run_id"], *filter(None, (each.get("reused_from") for each in run["results"]))}
            typed = {each.partition("=")[0].rpartition(".")[2] for each in run.get("overrides") or ()}
            code_hash = (run["provenance"].get("code_hash") or "")[:7]
            definition = partial(self._experiments.definition, run["run_id"])
            self._origins[run["run_id"]] = _Origin(code_hash, run_ids, typed, definition)
            yield run

    def of(self, rows: list[Row]) -> list[Row]:
        for path in (name for name in self._names if rows and name.startswith(_FOUND)):
            if not any(self._definition(row).keys() & {path, f"{path}/"} for row in rows):
                raise InputError(f"--mean-over: no run has a record of {path}; give it as its column does")
        return [
            _mean(samples, self._names)
            for group in _groups(rows, self._names, self._variables, self._origins)
            for experiment in self._by_experiment(group)
            for samples in _by_code(experiment, self._origins)
        ]

    def _by_experiment(self, group: list[Sample]) -> list[list[Sample]]:
        """Runs may differ in what no column shows, such as their environment. That then gets a column."""
        if len({row["run_id"] for sample in group for row in sample}) == 1:
            return [group]
        firsts: list[Row] = []
        places: list[tuple[int, int, Row]] = []
        keys: dict[str, None] = {}
        for number, row in ((number, row) for number, sample in enumerate(group) for row in sample):
            found = [self._differences(first, row) for first in firsts]
            if all(found):
                firsts.append(row)
                keys |= dict.fromkeys(key for each in found for key in each[:MOST_LABELS])
            places.append(([*found, []].index([]), number, row))
        experiments: dict[int, dict[int, Sample]] = {}
        for position, number, row in places:
            apart = dict(self._label(firsts[position], key) for key in keys)
            labelled = row | {"params": row["params"] | apart, APART: list(apart)}
            experiments.setdefault(position, {}).setdefault(number, []).append(labelled)
        return [[*each.values()] for each in experiments.values()]

    def _definition(self, row: Row) -> Definition:
        return self._experiments.definition(row["run_id"], row["shards"])

    def _differences(self, one: Row, other: Row) -> list[str]:
        pairs = zip(_values(one, self._names), _values(other, self._names), strict=True)
        swaps = {mine: theirs for mine, theirs in pairs if mine and mine != theirs}
        return self._experiments.differences(self._definition(one), self._definition(other), swaps)

    def _label(self, row: Row, key: str) -> tuple[str, Any]:
        part = self._definition(row).get(key)
        if key.startswith(FILE):
            return CODE, part.code_hash if part else self._origins[row["run_id"]].code_hash
        if key.startswith(BEFORE):
            return "continued_like", row["run_id"]
        if part and part.is_hashed and not key.startswith(IMPORT):
            return key, shown_hash(part.text)
        return key, part and clip(hidden(part.text.removeprefix("lit:")))


def _values(row: Row, names: Sequence[str]) -> tuple[str, ...]:
    given = row["params"] | row["overrides"] | row["differs"] | row["sweep"]
    return tuple(text_of(given.get(name)) for name in names)


def _groups(
    rows: list[Row], names: Sequence[str], variables: set[str], origins: dict[str, _Origin]
) -> list[list[Sample]]:
    """A sweep's name keeps runs apart, unless they have other values of it. Any other joins them."""
    swept = column_names(rows, "sweep")
    known = dict.fromkeys(
        [*swept, *sorted(variables), *column_names(rows, "overrides"), *column_names(rows, "params")]
    )
    for name in names if rows else ():
        if name not in known and not name.startswith(_FOUND):
            raise InputError(f"--mean-over: {unknown('variable', name, known)}")
    joins_runs = any(name not in swept for name in names)
    own = [
        name
        for name in param_columns(rows)
        if name not in (*names, AFTER_CRASH) and not _is_derived(name, names, rows, origins)
    ]
    own = [name for name in own if joins_runs or _is_a_setting(name, rows)]
    shards = {(row["run_id"], row["shard"], _values(row, names)) for row in rows if row["shard"] is not None}
    joins_shards = len({(run, value) for run, _, value in shards}) > len({run for run, _, _ in shards})
    seeded = (row for row in rows if row["sweep"].keys() & names)  # unlike a task that prepares the data
    in_runs = {(row["run_id"], _values(row, names)) for row in seeded}
    adds_seeds = len(in_runs) == len({value for _, value in in_runs})  # no two runs have one value
    left_out = {*names, *(name for name in variables if _is_made_of(name, names, rows, origins))}
    groups: dict[object, dict[object, list[Row]]] = {}
    seen: Counter[object] = Counter()
    for row in rows:
        rest = {
            field: {name: value for name, value in row[field].items() if name not in left_out}
            for field in ("differs", "overrides", "sweep")
        }
        row = row | {"shard": None} if joins_shards else row  # each shard of an array may choose its seed
        place = (
            row["job_name" if joins_runs or (adds_seeds and row["sweep"].keys() & names) else "run_id"],
            row["shard"],
            row["item"],
            *row["tasks"],
        )
        settings = (rest["differs"], plain_overrides(rest["overrides"]), rest["sweep"])
        options = [
            name in row["params"] if name == CONTINUED else text_of(row["params"].get(name)) for name in own
        ]
        key = (*place, *(frozenset(each.items()) for each in settings), *options)
        value = _values(row, names)
        seen[key, row["run_id"], value] += 1  # a point that one run lists twice is two samples
        groups.setdefault(key, {}).setdefault((value, seen[key, row["run_id"], value]), []).append(row | rest)
    return [[*group.values()] for group in groups.values()]


def _is_made_of(variable: str, names: Sequence[str], rows: list[Row], origins: dict[str, _Origin]) -> bool:
    """As `run-3` is of the seed. A mere number may be a setting that happens to equal it."""
    values = [row["params"].get(variable) for row in rows]
    is_text = all(isinstance(each, str) and not is_numeric(each) for each in values)
    is_typed = any(variable in each.typed for each in origins.values())  # as model=llama-3 beside seed=3
    return is_text and not is_typed and _is_derived(variable, names, rows, origins)


def _is_a_setting(param: str, rows: list[Row]) -> bool:
    """Among the shards of one run. A text that differs there is mostly a name or a folder."""
    values = {text_of(row["params"][param]) for row in rows if param in row["params"]}
    is_plain = len(values) > 1 and all(is_numeric(each) or each in ("true", "false") for each in values)
    return is_plain or param in (CONTINUED, BEGAN_WITH, CODE) or param.startswith(("$", *_FOUND))


def _by_code(samples: list[Sample], origins: dict[str, _Origin]) -> list[list[Sample]]:
    """For files that no command is seen to reach. Runs with one value and other code are other experiments.

    Between samples, the value itself may stand in such a file. The mean then names every version.
    """
    hashes = [{origins[row["run_id"]].code_hash for row in sample} for sample in samples]
    every, is_split = sorted(set().union(*hashes)), any(len(each) > 1 for each in hashes)
    if len(every) == 1:
        return [samples]
    versions: dict[str, dict[int, list[Row]]] = {}
    for number, sample in enumerate(samples):
        for row in sample:
            version = origins[row["run_id"]].code_hash if is_split else " + ".join(every)
            labelled = row | {"params": row["params"] | {CODE: version}, APART: [*row.get(APART, ()), CODE]}
            versions.setdefault(version, {}).setdefault(number, []).append(labelled)
    return [[*each.values()] for each in versions.values()]


def _is_derived(param: str, names: Sequence[str], rows: list[Row], origins: dict[str, _Origin]) -> bool:
    """Whether every row's is made of its run's id, or of what is averaged over, as `--out run-3` of seed 3.

    This only drops a column, also within one run. Rows of different runs must pass sameness.py as well.
    What was typed after `--` never is, nor a number that only has the same digits, as 3e-4 has.
    """

    def is_in(part: Any, row: Row) -> bool:
        text = text_of(row["params"][param])
        pattern = rf"(?<![\d.]){re.escape(text_of(part))}(?!\.?\d)"
        return is_same(part, text) if is_numeric(text) else bool(re.search(pattern, text))

    def averaged(name: str, row: Row) -> Any:  # it is no parameter if a task has another value of that option
        return (row["differs"] | row["sweep"] | row["params"]).get(name)

    having = [row for row in rows if param in row["params"]]
    added = (text.split() for row in having for key, text in row["overrides"].items() if key.endswith(ADDED))
    if any(
        option.name == param for words in added for option in options_in([each.strip("'") for each in words])
    ):
        return False
    return all(any(is_in(each, row) for each in origins[row["run_id"]].run_ids) for row in having) or any(
        len({text_of(averaged(name, row)) for row in having}) > 1
        and all(averaged(name, row) is not None and is_in(averaged(name, row), row) for row in having)
        and all(_may_follow(param, name, row, origins[row["run_id"]]) for row in having)
        for name in names
    )


def _may_follow(param: str, name: str, row: Row, origin: _Origin) -> bool:
    """A number that a program only reports may be any setting, unless it is named like `data_seed`."""
    own, averaged = (each.rpartition(".")[2].lower().replace("-", "_") for each in (param, name))
    is_alike = averaged in own or all(map(_SEED.search, (own, averaged)))
    if is_alike or not is_numeric(text_of(row["params"][param])):
        return True
    seed = "|".join(map(re.escape, (text_of(row["params"][param]), f"<<sweep.{averaged}>>")))
    option = rf"__{re.escape(own)}[ =][\"']?({seed}|\$\{{?sandbox_(var|sweep)_{re.escape(averaged)})"
    texts = {
        key: part.text.lower().replace("-", "_")
        for key, part in origin.definition(row["shards"]).items()
        if key.endswith((".args", ".inline"))
    }
    return any(
        own in re.findall(r"\w+", text) if key.endswith(".args") else re.search(option, text)
        for key, text in texts.items()
    )


def _final_number(row: Row, metric: str) -> float | None:
    """What a command wrote before it crashed is no result."""
    value = row["metrics"].get(metric)
    return value if is_number(value) and metric not in row["unfinished"] else None


def _mean(samples: list[Sample], over: Sequence[str]) -> Row:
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
            "state": worst_state(*(row["state"] for row in group)),
            "metrics": {name: fmean(values) if values else None for name, values in numbers.items()},
            "unfinished": [],
            "count": len(samples),
            "counts": {name: len(values) for name, values in numbers.items()},
        }
    )

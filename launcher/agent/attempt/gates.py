"""Decides a shard's gates, in its job or, for stored outputs, on the login node."""

import json
import math
import os
import re
from contextlib import suppress
from decimal import Decimal
from typing import Any, Dict, List, NamedTuple, Optional, Tuple

from .. import files
from ..records import field, newest_number, read_record
from ..specs import SCRATCH, STALE_METRICS, GateSpec
from .crashes import crash_behind, crashes_behind, has_left_nothing
from .globs import matches
from .links import seen_from_outside


class Miss(NamedTuple):
    """It `is_final` if there was a score. Trying a noisy score until it passes would defeat the gate."""

    reason: str
    is_final: bool


class NoValue(Exception):
    """The message says why."""


class Disagreement(NoValue):
    """There were scores, so another attempt would be another draw."""


class _Outputs(NamedTuple):
    """Only files from `since` on count: older ones are those of an earlier attempt."""

    scratch: str
    folder: str
    since: int


def check_gates(gates: List[GateSpec], job_folder: str, attempt: str, output_name: str) -> Optional[Miss]:
    """Writes the attempt's gates.json. None if all pass."""
    scratch = f"{job_folder}/scratch"
    own = _Outputs(scratch, f"{scratch}/{output_name}", os.stat(f"{attempt}/started").st_mtime_ns)
    decisions = [_decide(gate, own, job_folder) for gate in gates]
    files.publish(f"{attempt}/gates.json", json.dumps([verdict for verdict, _ in decisions]).encode())
    misses = [miss for _, miss in decisions if miss]
    if not misses:
        return None
    reason = "; ".join(miss.reason for miss in misses).encode(errors="replace").decode()
    return Miss(reason, any(miss.is_final for miss in misses))


class KeptMiss(NamedTuple):
    shard: int
    reason: str


def first_miss(
    job_folder: str, task: str, is_array: bool, gates: Dict[int, List[GateSpec]]
) -> Optional[KeptMiss]:
    """Of shards that have succeeded. It writes nothing."""
    scratch = f"{job_folder}/scratch"
    for shard, own in sorted(gates.items()):
        since = start_of_success(f"{job_folder}/records/tasks/{task}", str(shard))
        outputs = _Outputs(scratch, f"{scratch}/{task}" + f"/{shard}" * is_array, since)
        for _, miss in (_decide(gate, outputs, job_folder) for gate in own):
            if miss:
                return KeptMiss(shard, miss.reason)
    return None


def _decide(gate: GateSpec, own: _Outputs, job_folder: str) -> Tuple[Dict[str, Any], Optional[Miss]]:
    """In the verdict, `min` and `max` are the effective bounds, including any that the baseline sets."""
    keys = [_text(key) for key in gate.metric]
    low, high = (None if bound is None else float(bound) for bound in (gate.min, gate.max))
    too_low, too_high = f"below the minimum {gate.min!r}", f"above the maximum {gate.max!r}"
    value, baseline, fault, has_score = None, None, None, False
    try:
        score = _read_value(gate.file, keys, own)
        has_score = True
        value = _finite(score)
        if gate.baseline:
            baseline = _read_baseline(gate, keys, own, job_folder)
            named = f"the {baseline} of {gate.baseline}"
            if gate.max_drop and (low is None or _moved(baseline, gate.max_drop, -1) > low):
                low, too_low = _moved(baseline, gate.max_drop, -1), f"more than {gate.max_drop} below {named}"
            if gate.max_rise and (high is None or _moved(baseline, gate.max_rise, 1) < high):
                high, too_high = (
                    _moved(baseline, gate.max_rise, 1),
                    f"more than {gate.max_rise} above {named}",
                )
    except NoValue as error:
        fault, has_score = str(error), has_score or isinstance(error, Disagreement)
    else:
        if low is not None and value < low:
            fault = f"{value} is {too_low}"
        elif high is not None and value > high:
            fault = f"{value} is {too_high}"
    metric = ".".join(keys)
    miss = Miss(f"gate {metric}: {fault}", has_score) if fault else None
    verdict = {"metric": metric, "file": _text(gate.file), "min": low, "max": high, "value": value}
    verdict.update(passed=miss is None, reason=miss and miss.reason)
    if gate.baseline:
        verdict.update(baseline=gate.baseline, baseline_value=baseline)
    return verdict, miss


def _text(name: str) -> str:
    """From the file system's spelling, in which a task's settings arrive."""
    return os.fsencode(name).decode(errors="replace")


def _read_value(pattern: str, keys: List[str], outputs: _Outputs) -> float:
    values = {path: _read_metric(path, keys) for path in _fresh_files(pattern, outputs)}
    if len({repr(value) if value != value else value for value in values.values()}) > 1:
        named = [
            f"{_text(os.path.relpath(path, outputs.folder))} has {value}" for path, value in values.items()
        ]
        shown = ", ".join(named[:5]) + (f" and {len(named) - 5} more" if named[5:] else "")
        raise Disagreement(
            f"the files that match {_text(pattern)} disagree: {shown}; make `file` name one of them"
        )
    return next(iter(values.values()))


def _fresh_files(pattern: str, outputs: _Outputs) -> List[str]:
    starts = (
        (f"{SCRATCH}/", outputs.scratch),
        ("$SANDBOX_SCRATCH/", outputs.scratch),
        ("$SANDBOX_OUTPUT/", outputs.folder),
        ("", outputs.folder),
    )
    prefix, folder = next(start for start in starts if pattern.startswith(start[0]))
    paths = (seen_from_outside(path, outputs.scratch) for path in matches(folder, pattern[len(prefix) :]))
    found = {path: files.status(path) for path in paths if os.path.isfile(path)}
    fresh = [path for path, status in found.items() if status and status.st_mtime_ns >= outputs.since]
    if not fresh:
        name = _text(pattern)
        raise NoValue(f"{name} was not written by this attempt" if found else f"no file matches {name}")
    return fresh


def _values_named(value: Any, name: str) -> List[Any]:
    """`name` is a key, or else keys joined by dots. A key may have dots of its own."""
    if isinstance(value, list):
        value = {str(index): each for index, each in enumerate(value)}
    if not isinstance(value, dict):
        return []
    if name in value:
        return [value[name]]
    splits = [(name[:at], name[at + 1 :]) for at, letter in enumerate(name) if letter == "."]
    return [each for key, rest in splits if key in value for each in _values_named(value[key], rest)]


def _read_metric(path: str, keys: List[str]) -> float:
    name = _text(os.path.basename(path))
    try:
        with open(path, "rb") as file:
            value: Any = json.loads(file.read())
    except (OSError, ValueError, RecursionError) as error:
        raise NoValue(f"{name} is not readable JSON ({error})") from None
    for key in keys:
        found = _values_named(value, key)
        if not found:
            known = ", ".join(list(value)[:10]) if isinstance(value, dict) else ""
            raise NoValue(f"{key} is missing from {name}" + (f", which has {known}" if known else ""))
        if len(found) > 1:
            raise NoValue(f"{key} names several values in {name}; write the metric as a list of keys")
        value = found[0]
    if isinstance(value, bool) or not isinstance(value, (int, float)):
        raise NoValue(f"{_describe(value)} is not a number")
    return value


def _describe(value: Any) -> str:
    """Without its texts, since one may be a credential."""
    if isinstance(value, dict):
        return f"a mapping with the keys {', '.join(list(value)[:10])}"
    if isinstance(value, list):
        return "a list"
    is_harmless = not isinstance(value, str) or re.fullmatch(r"(?s).{0,5}|-?\d{1,3}\.\d+%?", value)
    return json.dumps(value) if is_harmless else "a text"


def _finite(value: float) -> float:
    if isinstance(value, float) and not math.isfinite(value):
        raise NoValue(f"the value is {json.dumps(value)}")
    return value


def _read_baseline(gate: GateSpec, keys: List[str], own: _Outputs, job_folder: str) -> float:
    shard = os.path.basename(own.folder) if gate.has_twin else ""
    folder = os.path.join(f"{own.scratch}/{gate.baseline}", shard)
    try:
        if gate.file == "metrics.json" and files.exists(f"{folder}/{STALE_METRICS}"):
            raise NoValue("metrics.json was not written by its last attempt")
        records = f"{job_folder}/records/tasks/{gate.baseline}"
        since = start_of_success(records, shard or "0")
        crashed = crash_behind(records, int(shard or 0))
        if crashed and not has_left_nothing(own.scratch, crashed):
            raise NoValue(
                f"it builds on what {crashed} left when it failed (if not, give it its own `needs`)"
            )
        return _finite(_read_value(gate.file, keys, _Outputs(own.scratch, folder, since)))
    except NoValue as error:
        raise NoValue(f"the baseline {gate.baseline} has no value: {error}") from None


def start_of_success(records: str, shard: str) -> int:
    """When the attempt that made the shard's outputs began."""
    number = newest_number(f"{records}/{shard}")
    if not number and files.exists(f"{records}/inherited"):
        return int(field(f"{records}/inherited", shard) or 0)  # --from takes only tasks that succeeded
    last = f"{records}/{shard}/{number}"
    if field(f"{last}/result", "state") != "succeeded":
        raise NoValue("it did not succeed")
    began = files.status(f"{last}/began") or files.status(f"{last}/started")  # a reused one began earlier
    return began.st_mtime_ns if began else 0


def inherited_record(records: str) -> Dict[str, object]:
    """For a run that takes the task's outputs: when each shard began, and any crash that it builds on."""
    starts: Dict[str, object] = dict(read_record(f"{records}/inherited") or {})
    starts.pop("time", None)
    for shard in map(str, files.numbers(records)):
        with suppress(NoValue):
            starts[shard] = start_of_success(records, shard)
    return {**starts, **crashes_behind(records)}


def _moved(baseline: float, margin: str, sign: int) -> float:
    """In decimal, so that 0.79 is exactly 0.01 below 0.8."""
    start, distance = Decimal(repr(baseline)), Decimal(margin.rstrip("%"))
    return float(start + sign * (abs(start) * distance / 100 if margin.endswith("%") else distance))

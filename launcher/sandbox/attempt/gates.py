"""Decides a task's gates. Runs under the python3 of a compute node, so it keeps to Python 3.6.

    gates.py SCRATCH ATTEMPT_DIR OUTPUT_IN_SCRATCH [FILE METRIC_AS_JSON MIN MAX BASELINE DROP RISE]...

BASELINE is a task, with a / after it if each shard is compared with its twin.
Prints why the gates failed, if they did, and writes ATTEMPT_DIR/gates.json either way.
"""

import glob
import json
import math
import os
import sys
from decimal import Decimal
from typing import Any

WORDS_PER_GATE = 7


class Undecided(Exception):
    """The gate's value cannot be read. The message says why."""


def seen_from_outside(path: str, scratch: str) -> str:
    """Translates a symlink to /scratchspace/..., which was made in a container, to the host's path."""
    real = os.path.realpath(path)
    return (
        scratch + real[len("/scratchspace") :]
        if real.startswith("/scratchspace/") and not os.path.exists(real)
        else path
    )


def newest_match(pattern: str, scratch: str, output: str, since: float) -> str:
    for prefix, folder in (
        ("/scratchspace/", scratch),
        ("$SANDBOX_SCRATCH/", scratch),
        ("$SANDBOX_OUTPUT/", output),
        ("", output),
    ):
        if pattern.startswith(prefix):
            full_pattern = os.path.join(glob.escape(folder), pattern[len(prefix) :])
            break
    matches = (seen_from_outside(path, scratch) for path in glob.glob(full_pattern, recursive=True))
    files = [path for path in matches if os.path.isfile(path)]
    fresh = [path for path in files if os.path.getmtime(path) >= since]
    if not fresh:
        raise Undecided(
            f"{pattern} was not written by this attempt" if files else f"no file matches {pattern}"
        )
    return max(fresh, key=lambda path: (os.stat(path).st_mtime_ns, path))


def values_named(value: Any, name: str) -> "list[Any]":
    """`name` is a key, or else keys joined by dots. A key may have dots of its own."""
    if isinstance(value, list):
        value = {str(index): each for index, each in enumerate(value)}
    if not isinstance(value, dict):
        return []
    if name in value:
        return [value[name]]
    splits = [(name[:at], name[at + 1 :]) for at, letter in enumerate(name) if letter == "."]
    return [each for key, rest in splits if key in value for each in values_named(value[key], rest)]


def read_metric(path: str, keys: "list[str]") -> float:
    name = os.path.basename(path)
    try:
        with open(path, "rb") as file:
            value: Any = json.loads(file.read())
    except (OSError, ValueError, RecursionError) as error:
        raise Undecided(f"{name} is not readable JSON ({error})") from None
    for key in keys:
        found = values_named(value, key)
        if not found:
            known = ", ".join(list(value)[:10]) if isinstance(value, dict) else ""
            raise Undecided(f"{key} is missing from {name}" + (f", which has {known}" if known else ""))
        if len(found) > 1:
            raise Undecided(f"{key} names several values in {name}; write the metric as a list of keys")
        value = found[0]
    if isinstance(value, bool) or not isinstance(value, (int, float)):
        raise Undecided(f"{json.dumps(value)[:60]} is not a number")
    if isinstance(value, float) and not math.isfinite(value):
        raise Undecided(f"the value is {json.dumps(value)}")
    return value


def read_baseline(task: str, pattern: str, keys: "list[str]", scratch: str, output: str) -> float:
    folder = os.path.join(scratch, task + (os.path.basename(output) if task.endswith("/") else ""))
    try:
        if pattern == "metrics.json" and os.path.exists(os.path.join(folder, ".metrics-are-stale")):
            raise Undecided("metrics.json was not written by its last attempt")
        return read_metric(newest_match(pattern, scratch, folder, 0), keys)
    except Undecided as error:
        raise Undecided(f"the baseline {task.rstrip('/')} has no value: {error}") from None


def moved(baseline: float, margin: str, sign: int) -> float:
    """In decimal, so that 0.79 is exactly 0.01 below 0.8."""
    start, distance = Decimal(repr(baseline)), Decimal(margin.rstrip("%"))
    return float(start + sign * (abs(start) * distance / 100 if margin.endswith("%") else distance))


def decide(gate: "list[str]", scratch: str, output: str, since: float) -> "dict[str, Any]":
    """In the result, `min` and `max` are the effective bounds, including any that the baseline sets."""
    pattern, keys, (task, drop, rise) = gate[0], json.loads(gate[1]), gate[4:]
    low, high = (float(bound) if bound else None for bound in gate[2:4])
    too_low, too_high = f"below the minimum {gate[2]}", f"above the maximum {gate[3]}"
    value, baseline, fault = None, None, None
    try:
        value = read_metric(newest_match(pattern, scratch, output, since), keys)
        if task:
            baseline = read_baseline(task, pattern, keys, scratch, output)
            named = f"the {baseline} of {task.rstrip('/')}"
            if drop and (low is None or moved(baseline, drop, -1) > low):
                low, too_low = moved(baseline, drop, -1), f"more than {drop} below {named}"
            if rise and (high is None or moved(baseline, rise, 1) < high):
                high, too_high = moved(baseline, rise, 1), f"more than {rise} above {named}"
    except Undecided as error:
        fault = str(error)
    else:
        if low is not None and value < low:
            fault = f"{value} is {too_low}"
        elif high is not None and value > high:
            fault = f"{value} is {too_high}"
    metric = ".".join(keys)
    verdict = {
        "metric": metric,
        "file": pattern,
        "min": low,
        "max": high,
        "value": value,
        "passed": fault is None,
        "reason": f"gate {metric}: {fault}" if fault else None,
    }
    if task:
        verdict.update(baseline=task.rstrip("/"), baseline_value=baseline)
    return verdict


def main(scratch: str, attempt_dir: str, output_name: str, *words: str) -> int:
    output = os.path.join(scratch, output_name)
    since = os.path.getmtime(os.path.join(attempt_dir, "started"))
    gates = [list(words[at : at + WORDS_PER_GATE]) for at in range(0, len(words), WORDS_PER_GATE)]
    verdicts = [decide(gate, scratch, output, since) for gate in gates]
    draft = os.path.join(attempt_dir, ".gates")
    with open(draft, "w") as file:
        json.dump(verdicts, file)
    os.replace(draft, os.path.join(attempt_dir, "gates.json"))
    reasons = "; ".join(verdict["reason"] for verdict in verdicts if not verdict["passed"])
    sys.stdout.buffer.write(reasons.encode("utf-8", "replace"))
    return 1 if reasons else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

"""Decides a task's gates. Runs under the python3 of a compute node, so it keeps to Python 3.6.

    gates.py SCRATCH ATTEMPT_DIR OUTPUT_IN_SCRATCH [FILE METRIC_AS_JSON MIN MAX]...

Prints why the gates failed, if they did, and writes ATTEMPT_DIR/gates.json either way.
"""

import glob
import json
import math
import os
import sys
from typing import Any


class Undecided(Exception):
    """The value that a gate asks for is not there."""


def seen_from_outside(path: str, scratch: str) -> str:
    """A link that was made in a container names the scratch folder as it is called there."""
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


def read_metric(path: str, keys: "list[str]") -> float:
    name = os.path.basename(path)
    try:
        with open(path, "rb") as file:
            value: Any = json.loads(file.read())
    except (OSError, ValueError, RecursionError) as error:
        raise Undecided(f"{name} is not readable JSON ({error})") from None
    for key in keys:
        if isinstance(value, dict) and key in value:
            value = value[key]
        elif isinstance(value, list) and key.isdecimal() and int(key) < len(value):
            value = value[int(key)]
        else:
            known = ", ".join(list(value)[:10]) if isinstance(value, dict) else ""
            raise Undecided(f"{key} is missing from {name}" + (f", which has {known}" if known else ""))
    if isinstance(value, bool) or not isinstance(value, (int, float)):
        raise Undecided(f"{json.dumps(value)[:60]} is not a number")
    if isinstance(value, float) and not math.isfinite(value):
        raise Undecided(f"the value is {json.dumps(value)}")
    return value


def decide(gate: "list[str]", scratch: str, output: str, since: float) -> "dict[str, Any]":
    pattern, keys = gate[0], json.loads(gate[1])
    low, high = (float(bound) if bound else None for bound in gate[2:])
    value, fault = None, None
    try:
        value = read_metric(newest_match(pattern, scratch, output, since), keys)
    except Undecided as error:
        fault = str(error)
    else:
        if low is not None and value < low:
            fault = f"{value} is below the minimum {gate[2]}"
        elif high is not None and value > high:
            fault = f"{value} is above the maximum {gate[3]}"
    metric = ".".join(keys)
    reason = f"gate {metric}: {fault}" if fault else None
    return {
        "metric": metric,
        "file": pattern,
        "min": low,
        "max": high,
        "value": value,
        "passed": fault is None,
        "reason": reason,
    }


def main(scratch: str, attempt_dir: str, output_name: str, *words: str) -> int:
    output = os.path.join(scratch, output_name)
    since = os.path.getmtime(os.path.join(attempt_dir, "started"))
    verdicts = [decide(list(words[at : at + 4]), scratch, output, since) for at in range(0, len(words), 4)]
    draft = os.path.join(attempt_dir, ".gates")
    with open(draft, "w") as file:
        json.dump(verdicts, file)
    os.replace(draft, os.path.join(attempt_dir, "gates.json"))
    reasons = "; ".join(verdict["reason"] for verdict in verdicts if not verdict["passed"])
    sys.stdout.buffer.write(reasons.encode("utf-8", "replace"))
    return 1 if reasons else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

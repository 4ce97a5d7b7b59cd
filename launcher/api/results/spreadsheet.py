"""Results as CSV, in which text stays text in a spreadsheet."""

import csv
import io
import json
import re
from collections.abc import Sequence

from launcher.api.results.collect import measurements
from launcher.api.run import Status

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
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    is_formula = _FORMULA.match(text) and not _PLAIN_NUMBER.fullmatch(text)
    return f"'{text}" if is_formula or _REWRITTEN.fullmatch(text) else text


def render_csv(runs: Sequence[Status]) -> str:
    swept = list(dict.fromkeys(name for run in runs for each in run["results"] for name in each["sweep"]))
    text = io.StringIO()
    writer = csv.writer(text)
    place = ["run_id", "job_name", "task", "shard", *(f"sweep.{name}" for name in swept)]
    writer.writerow([*place, "state", "metric", "value", "min", "max", "gate", "reason"])
    for line in measurements(runs):
        run, result = line.run, line.result
        cells = [run["run_id"], run["job_name"], result["task"], result["shard"]]
        cells += [result["sweep"].get(name) for name in swept]
        cells += [result["state"], line.metric, line.value, *line.bounds, line.verdict, line.reason]
        writer.writerow(map(_cell, cells))
    return text.getvalue()

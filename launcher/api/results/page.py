"""Results as one page that needs no network and runs no script."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import islice
from pathlib import Path
from time import time
from typing import BinaryIO

from launcher.api.results.collect import mixed_versions, version_of
from launcher.api.results.markup import Markup, axis, duration, tag
from launcher.api.results.measurements import Measurement, differences, is_number, measurements
from launcher.api.results.sweep_plots import sweep_plots
from launcher.api.results.usage_plots import usage_plots
from launcher.api.run import Run, Status
from launcher.model.options import text_of

_MOST_PLOTS, _MOST_POINTS = 100, 200
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_OPENING = f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">"""


def is_report(file: BinaryIO) -> bool:
    return file.read(len(_OPENING)) == _OPENING.encode()


def _state(word: str) -> Markup:
    return tag("span", word, css=f"state {word}")


def _mark(css: str, left: float, right: float | None = None) -> Markup:
    width = "" if right is None else f";width:{right - left:.2%}"
    return tag("i", css=css, style=f"left:{left:.2%}{width}")


def _row(label: str, marks: Sequence[Markup], detail: Sequence[object], note: str | None) -> Markup:
    cells = [tag("div", label), tag("div", *marks, css="track"), tag("div", *detail)]
    return tag("div", *cells, *([tag("div", note, css="note")] if note else []), css="row")


def _run_heading(run: Status) -> Markup:
    return tag("h3", run["job_name"], f" {differences(run)} ", tag("small", run["run_id"]))


def _outcome(run: Status) -> Markup:
    place = f" run {run['run_id']} on {run['cluster']}"
    return tag("p", _state(run["state"]), " ", tag("b", differences(run)), place)


def _seconds(timestamp: str | None) -> float:
    return datetime.fromisoformat(timestamp).timestamp() if timestamp else time()


def _timeline(run: Status) -> Iterator[Markup]:
    spans = {
        task["name"]: (_seconds(task["started"]), _seconds(task["ended"]))
        for task in run["tasks"]
        if task["started"]
    }
    moments = [_seconds(run["provenance"]["submitted"]), *(each for span in spans.values() for each in span)]
    first, length = min(moments), max(max(moments) - min(moments), 0.1)
    yield _run_heading(run)
    for task in run["tasks"]:
        marks = []
        detail: list[object] = [_state(task["state"])]
        if span := spans.get(task["name"]):
            marks.append(_mark(f"bar {task['state']}", *((each - first) / length for each in span)))
            detail.append(f" {duration(span[1] - span[0])}")
        if task.get("reused_from"):
            detail[1:] = [f" reused from {task['reused_from']}"]
        if task["shards"]["total"] > 1:
            detail.append(f", {task['shards']['succeeded']}/{task['shards']['total']} shards")
        yield _row(task["name"], marks, detail, task["reason"])
    yield axis("submitted", duration(length))


def _plot(title: str, lines: Sequence[Measurement], *, with_run: bool) -> Markup:
    numbers = [each for line in lines for each in (line.value, *line.bounds) if is_number(each)]
    low, high = min([0, *numbers]), max([0, *numbers])
    if low >= 0 and high <= 1 and (high >= 0.1 or high == 0):  # most such metrics are rates
        high = 1

    def position(number: float) -> float:
        return float((min(max(number, low), high) - low) / (high - low))

    rows = []
    for line in lines[:_MOST_POINTS]:
        least, most = line.bounds
        marks = [_mark("bound", position(bound)) for bound in line.bounds if bound is not None]
        if line.gate:
            allowed = position(low if least is None else least), position(high if most is None else most)
            marks.insert(0, _mark("allowed", *allowed))
        if is_number(line.value):
            marks.append(_mark(f"dot {line.verdict or 'ungated'}", position(line.value)))
        label = (
            f"{line.run_label if with_run else line.differences} {line.point}".strip() or line.result["task"]
        )
        detail: list[object] = [tag("b", line.short_value)]
        if line.gate:
            detail += [" ", _state(line.verdict), " ", tag("small", line.short_bounds)]
        elif line.result["state"] != "succeeded":
            detail += [" ", tag("small", f"from a {line.result['state']} task")]
        rows.append(_row(label, marks, detail, line.reason))
    rows.append(axis(f"{low:.6g}", f"{high:.6g}"))
    if len(lines) > _MOST_POINTS:
        rows.append(tag("p", f"The first {_MOST_POINTS} of {len(lines)}; the table has all.", css="note"))
    return tag("figure", tag("figcaption", title), *rows)


def _plots(lines: Sequence[Measurement], *, with_run: bool) -> Iterator[Markup]:
    """A metric is plotted only if it has a gate, or different values to compare."""
    groups: dict[str, list[Measurement]] = {}
    for line in lines:
        if line.gate or is_number(line.value):
            groups.setdefault(f"{line.result['task']}: {line.metric}", []).append(line)
    gated = {title: group for title, group in groups.items() if any(line.gate for line in group)}
    chosen = gated | {title: group for title, group in groups.items() if len({e.value for e in group}) > 1}
    if gated:
        yield tag("p", "A line is a gate's bound, and the shaded stretch is what passes.", css="note")
    for title, group in list(chosen.items())[:_MOST_PLOTS]:
        yield _plot(title, group, with_run=with_run)
    if len(chosen) > _MOST_PLOTS:
        yield tag("p", f"The first {_MOST_PLOTS} of {len(chosen)} plots; the table has all.", css="note")


def _table(lines: Sequence[Measurement], *, with_run: bool, with_code: bool) -> Markup:
    first = 0 if with_run or any(line.differences for line in lines) else 1
    header = ["Run", "Task", "Point", "State", "Metric", "Value", "Bound", "Gate", *["Code"] * with_code]
    rows = [tag("tr", *(tag("th", name) for name in header[first:]))]
    for line in lines:
        cells = [
            tag("span", tag("b", line.differences), " ", line.run["run_id"]),
            line.result["task"],
            line.point,
            _state(line.result["state"]),
        ]
        cells += [line.metric, line.marked_value, line.short_bounds, _state(line.verdict)]
        cells += [version_of(line.result)] * with_code
        rows.append(tag("tr", *(tag("td", cell) for cell in cells[first:])))
    return tag("div", tag("table", *rows), css="scroll")


def _provenance(run: Status) -> Iterator[Markup]:
    facts = {"cluster": run["cluster"], "outputs": run["scratch_dir"], **run["provenance"]}
    facts |= {f"global_vars.{name}": value for name, value in run["global_vars"].items()}
    facts |= {f"packages of {task['name']}": " ".join(task["packages"]) or None for task in run["tasks"]}
    items = []
    for name, value in facts.items():
        if value not in (None, [], {}):
            items += [tag("dt", name), tag("dd", text_of(value))]
    yield _run_heading(run)
    yield tag("dl", *items)


def _comparison(runs: Sequence[Status]) -> Iterator[Markup]:
    if figures := sweep_plots(runs):
        key = "A cross is a failed point, a ring a skipped or unfinished one, a dashed line a gate's bound."
        yield tag("p", key, css="note")
        yield tag("div", *figures, css="sweeps")


def render_html(runs: Sequence[Status], opened: Sequence[Run] = ()) -> str:
    """`opened` are the same runs. Their samples are read for the plots of usage."""
    lines, with_run = list(measurements(runs)), len(runs) > 1
    title = ", ".join(dict.fromkeys(run["job_name"] for run in runs))
    mixed = list(filter(None, map(mixed_versions, runs)))
    sections: dict[str, Iterable[Markup]] = {
        "Comparison": _comparison(runs),
        "Metrics": _plots(lines, with_run=with_run),
        "Timeline": (part for run in runs for part in _timeline(run)),
        "Usage": islice(usage_plots(opened), _MOST_PLOTS),
        "All results": [_table(lines, with_run=with_run, with_code=bool(mixed))],
        "Provenance": (part for run in runs for part in _provenance(run)),
    }
    body = [tag("h1", title), *map(_outcome, runs), *(tag("p", tag("b", sentence)) for sentence in mixed)]
    for heading, section in sections.items():
        if parts := list(section):
            body += [tag("h2", heading), *parts]
    return "\n".join(
        [
            _OPENING,
            tag("title", title),
            f"<style>\n{Path(__file__).with_name('page.css').read_text()}</style>",
            *body,
            "</html>\n",
        ]
    )

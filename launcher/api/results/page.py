"""Results as one page that needs no network and runs no script."""

import json
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from time import time

from launcher.api.results.collect import (
    Measurement,
    is_number,
    measurements,
    mixed_versions,
    short_bounds,
    short_value,
    spelled,
    version_of,
)
from launcher.api.results.markup import Markup, tag
from launcher.api.results.sweep_plots import sweep_plots
from launcher.api.results.usage_plots import Curve
from launcher.api.run import Status

_MOST_PLOTS, _MOST_POINTS = 100, 200
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def _state(word: str) -> Markup:
    return tag("span", word, css=f"state {word}")


def _mark(css: str, left: float, right: float | None = None) -> Markup:
    width = "" if right is None else f";width:{right - left:.2%}"
    return tag("i", css=css, style=f"left:{left:.2%}{width}")


def _row(label: str, marks: Sequence[Markup], detail: Sequence[object], note: str | None) -> Markup:
    cells = [tag("div", label), tag("div", *marks, css="track"), tag("div", *detail)]
    return tag("div", *cells, *([tag("div", note, css="note")] if note else []), css="row")


def _axis(first: str, last: str) -> Markup:
    return tag("div", tag("div", tag("span", first), tag("span", last), css="axis"), css="row")


def _run_heading(run: Status) -> Markup:
    return tag("h3", run["job_name"], f" {_differences(run)} ", tag("small", run["run_id"]))


def _differences(run: Status) -> str:
    return spelled(run.get("differs", {}))


def _seconds(timestamp: str | None) -> float:
    return datetime.fromisoformat(timestamp).timestamp() if timestamp else time()


def _duration(seconds: float) -> str:
    return f"{max(seconds, 0):.1f} s" if seconds < 60 else str(timedelta(seconds=round(seconds)))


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
            detail.append(f" {_duration(span[1] - span[0])}")
        if task.get("reused_from"):
            detail[1:] = [f" reused from {task['reused_from']}"]
        if task["shards"]["total"] > 1:
            detail.append(f", {task['shards']['succeeded']}/{task['shards']['total']} shards")
        yield _row(task["name"], marks, detail, task["reason"])
    yield _axis("submitted", _duration(length))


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
        label = f"{line.run_label if with_run else ''} {line.point}".strip() or line.result["task"]
        detail: list[object] = [tag("b", short_value(line))]
        if line.gate:
            detail += [" ", _state(line.verdict), " ", tag("small", short_bounds(line))]
        elif line.result["state"] != "succeeded":
            detail += [" ", tag("small", f"from a {line.result['state']} task")]
        rows.append(_row(label, marks, detail, line.reason))
    rows.append(_axis(f"{low:.6g}", f"{high:.6g}"))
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
    first = 0 if with_run else 1
    header = ["Run", "Task", "Point", "State", "Metric", "Value", "Bound", "Gate", *["Code"] * with_code]
    rows = [tag("tr", *(tag("th", name) for name in header[first:]))]
    for line in lines:
        cells = [
            tag("span", tag("b", _differences(line.run)), " ", line.run["run_id"]),
            line.result["task"],
            line.point,
            _state(line.result["state"]),
        ]
        cells += [line.metric, short_value(line), short_bounds(line), _state(line.verdict)]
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
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            items += [tag("dt", name), tag("dd", text)]
    yield _run_heading(run)
    yield tag("dl", *items)


def _curve(curve: Curve) -> Markup:
    """A step chart, cut out of a box. It needs no script."""
    first, last = curve.points[0][0], curve.points[-1][0]
    end, top = last + (last - curve.points[-2][0]), curve.top or 1
    corners = [f"{first / end:.2%} 100%"]
    for (begin, value), (until, _) in zip(curve.points, [*curve.points[1:], (end, 0)], strict=True):
        corners += [f"{moment / end:.2%} {1 - value / top:.1%}" for moment in (begin, until)]
    area = tag("div", css="area", style=f"clip-path:polygon({','.join(corners)},100% 100%)")
    peak = max(value for _, value in curve.points)
    scale = tag("small", f"0 to {top:,.4g} {curve.unit}" if top < 1000 else f"0 to {top:,.0f} {curve.unit}")
    label = tag("div", curve.title, " ", tag("b", f"peak {peak:,.1f} {curve.unit}"), tag("div", scale))
    return tag("div", label, tag("div", area, css="chart"), _axis("start", _duration(end)), css="curve")


def _usage(curves: Mapping[str, Sequence[Curve]]) -> Iterator[Markup]:
    for title, each in list(curves.items())[:_MOST_PLOTS]:
        yield tag("figure", tag("figcaption", title), tag("div", *map(_curve, each), css="curves"))


def _sweep_section(runs: Sequence[Status]) -> Iterator[Markup]:
    if figures := sweep_plots(runs):
        yield tag("h2", "Comparison")
        key = "A cross is a failed point, a ring a skipped or unfinished one, a dashed line a gate's bound."
        yield tag("p", key, css="note")
        yield tag("div", *figures, css="sweeps")


def render_html(runs: Sequence[Status], curves: Mapping[str, Sequence[Curve]] | None = None) -> str:
    lines, with_run = list(measurements(runs)), len(runs) > 1
    title = ", ".join(dict.fromkeys(run["job_name"] for run in runs))
    plots = list(_plots(lines, with_run=with_run))
    mixed = list(filter(None, map(mixed_versions, runs)))
    body = [
        tag("h1", title),
        *(
            tag(
                "p",
                _state(run["state"]),
                " ",
                tag("b", _differences(run)),
                f" run {run['run_id']} on {run['cluster']}",
            )
            for run in runs
        ),
        *(tag("p", tag("b", sentence)) for sentence in mixed),
        *_sweep_section(runs),
        *([tag("h2", "Metrics"), *plots] if plots else []),
        tag("h2", "Timeline"),
        *(part for run in runs for part in _timeline(run)),
        *([tag("h2", "Usage"), *_usage(curves)] if curves else []),
        tag("h2", "All results"),
        _table(lines, with_run=with_run, with_code=bool(mixed)),
        tag("h2", "Provenance"),
        *(part for run in runs for part in _provenance(run)),
    ]
    return "\n".join(
        [
            '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
            tag("title", title),
            f"<style>\n{Path(__file__).with_name('page.css').read_text()}</style>",
            *body,
            "</html>\n",
        ]
    )

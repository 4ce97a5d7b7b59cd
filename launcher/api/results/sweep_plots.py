"""A metric against the value that was swept, or that differs between runs, as SVG."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest

from launcher.agent.items.book import natural_order
from launcher.api.results.markup import Markup, tag
from launcher.api.results.measurements import ITEM, Measurement, is_number, measurements_of, spelled
from launcher.api.run import Status
from launcher.errors import clip

_MOST_PLOTS, _MOST_POINTS, _MOST_AXES, _COLOURS = 24, 1000, 3, 6
_LEFT, _RIGHT, _TOP, _BOTTOM, _NO_VALUE = 84, 470, 14, 170, 194  # the last is the row of points with no value


def sweep_plots(runs: Sequence[Status]) -> list[Markup]:
    """Gated metrics come first."""
    tasks: dict[str, list[list[Measurement]]] = {}
    for run in runs:
        for result in run["results"]:
            tasks.setdefault(result["task"], []).append(measurements_of(run, result))
    plots = []
    for task, results in tasks.items():
        lines = results[:_MOST_POINTS]
        blanks = [Measurement(each[0].run, each[0].result) for each in lines]
        settings = [each.settings for each in blanks]
        names = dict.fromkeys(name for each in settings for name in each)
        axes = [name for name in names if len({each[name] for each in settings if name in each}) > 1]
        by_name = [{line.metric: line for line in reversed(each)} for each in lines]
        metrics = dict.fromkeys(line.metric for each in lines for line in each if is_number(line.value))
        part = f", first {_MOST_POINTS} points" if len(results) > _MOST_POINTS else ""
        for metric in list(metrics)[:_MOST_PLOTS]:
            points = [named.get(metric, blank) for named, blank in zip(by_name, blanks, strict=True)]
            along = [ITEM] if ITEM in axes and blanks[0].result.get("item") else axes[:_MOST_AXES]
            plots += [(f"{task}: {metric} by {axis}{part}", axis, axes, points) for axis in along]
    plots.sort(key=lambda plot: not any(each.gate for each in plot[3]))
    return [figure for plot in plots[:_MOST_PLOTS] for figure in _figure(*plot)]


def _figure(title: str, axis: str, axes: list[str], points: list[Measurement]) -> Iterator[Markup]:
    points = [each for each in points if axis in each.settings]
    numbers = [n for each in points for n in (each.value, *each.bounds) if is_number(n)]
    if not numbers:
        return
    values = list(dict.fromkeys(each.settings[axis] for each in points))
    if axis == ITEM and points[0].result.get("item"):
        places, scale, ticks = _item_places(values)
    else:
        places, scale = _places(values)
        ticks = places
    low, high = min(numbers), max(numbers)

    def height(number: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * ((number - low) / (high - low) if high > low else 0.5), 1)

    parts = []
    for number in dict.fromkeys((low, (low + high) / 2, high)):
        parts += [
            _rule(height(number), "grid"),
            _text(f"{number:.4g}", _LEFT - 20, height(number) + 4, "end"),
        ]
    bounds = {bound for each in points for bound in each.bounds if is_number(bound)}
    parts += [_rule(height(bound), "limit") for bound in sorted(bounds)]
    if any(not is_number(each.value) for each in points):
        parts.append(_text("no value", _LEFT - 20, _NO_VALUE + 4, "end"))
    parts += [*_ticks(ticks), _text(clip(axis, 40) + scale, (_LEFT + _RIGHT) / 2, 238, "middle")]

    series: dict[str, list[Measurement]] = {}
    for each in sorted(points, key=lambda each: places[each.settings[axis]]):
        others = {name: each.settings[name] for name in axes if name != axis and name in each.settings}
        series.setdefault(spelled(others), []).append(each)
    is_legible = len(series) <= _COLOURS
    legend = []
    for number, (label, members) in enumerate(series.items()):
        colour = f"series-{number if is_legible else 0}"
        spots = [(places[each.settings[axis]], each) for each in members]
        drawn = [f"{x},{height(line.value)}" for x, line in spots if is_number(line.value)]
        joined = [tag("polyline", points=" ".join(drawn))] * (is_legible and scale != _NAMES)
        marks = (_marker(x, line, height) for x, line in spots if line.result["state"] != "failed")
        parts.append(tag("g", *joined, *marks, css=colour))
        legend += [tag("span", f"● {label}", css=colour), " "] * (is_legible and bool(label))
    failed = (each for each in points if each.result["state"] == "failed")
    parts += [_marker(places[each.settings[axis]], each, height) for each in failed]  # on top of the rest
    picture = tag("svg", *parts, viewBox="0 0 510 246", role="img")
    yield tag("figure", tag("figcaption", title), picture, tag("div", *legend, css="legend"))


_NAMES = " "  # in place of a scale's name, where the values are not numbers


def _item_places(names: list[str]) -> tuple[dict[str, float], str, dict[str, float]]:
    """Also the ticks. Names that differ only in one number, such as the step, go by that number."""
    names = sorted(names, key=natural_order)
    columns = list(zip_longest(*map(natural_order, names)))
    varying = [column for column in columns if len(set(column)) > 1]
    steps = [each for column in varying for each in column if is_number(each)]
    if len(varying) != 1 or len(set(steps)) < len(names):
        places = _spread(names, list(range(len(names))))
        return places, _NAMES, places
    places = _spread(names, steps)
    pattern = "".join("N" if each in varying else str(each[0]) for each in columns)
    return places, f" {clip(pattern, 40)}", dict(zip(map(str, steps), places.values(), strict=True))


def _places(values: list[str]) -> tuple[dict[str, float], str]:
    """The position of each value, and what to say of the scale."""
    try:
        numbers, scale = [float(each) for each in values], ""
    except ValueError:
        numbers = []
    if not all(map(is_number, numbers)) or len(set(numbers)) < len(values):
        numbers, scale = list(range(len(values))), _NAMES
    elif min(numbers) > 0 and max(numbers) >= 30 * min(numbers):
        numbers, scale = list(map(math.log, numbers)), " (log scale)"
    return _spread(values, numbers), scale


def _spread(values: list[str], numbers: list[float]) -> dict[str, float]:
    low, span = min(numbers), max(numbers) - min(numbers) or 1
    places = (round(_LEFT + (_RIGHT - _LEFT) * (each - low) / span, 1) for each in numbers)
    return dict(zip(values, places, strict=True))


def _ticks(places: dict[str, float]) -> Iterator[Markup]:
    """As many labels as have room."""
    free_from = 0.0
    for value, x in sorted(places.items(), key=lambda entry: entry[1]):
        label = value if len(value) <= 12 else f"…{value[-11:]}"  # paths and model names differ at the end
        if x - 3.5 * len(label) >= free_from:
            free_from = x + 3.5 * len(label) + 6
            yield _text(label, x, 218, "middle")


def _marker(x: float, line: Measurement, height: Callable[[float], float]) -> Markup:
    state = line.result["state"]
    words = (line.run_label, line.point, state, line.short_value, line.result["reason"])
    tip = tag("title", ", ".join(filter(None, words)))
    y = height(line.value) if is_number(line.value) else _NO_VALUE
    if state == "failed":
        return tag("path", tip, css="cross", d=f"M{x - 5:g} {y - 5:g}l10 10m0 -10l-10 10")
    return tag("circle", tip, css="spot" if state == "succeeded" else "ring", cx=x, cy=y, r=4)


def _rule(y: float, css: str) -> Markup:
    return tag("line", css=css, x1=_LEFT - 12, x2=_RIGHT + 12, y1=y, y2=y)


def _text(text: str, x: float, y: float, anchor: str) -> Markup:
    return tag("text", text, css=anchor, x=x, y=y)

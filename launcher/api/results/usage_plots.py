"""What a task used over time, as curves for the report."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from launcher.api.results.markup import Markup, axis, duration, tag
from launcher.api.run import Run
from launcher.state.usage import AttemptUse, read_use

Points = list[tuple[int, float]]  # each is a time, and the value until the next point


def usage_plots(runs: Sequence[Run]) -> Iterator[Markup]:
    """Of an array, the shard that took longest stands for all."""
    for run in runs:
        for task in run.tasks():
            attempts = {number: shard.attempt for number, shard in task.shards.items() if shard.attempt}
            longest = max(
                attempts, key=lambda n: (attempts[n].ended or 0) - attempts[n].started, default=None
            )
            if longest is not None and (charts := _charts(read_use(attempts[longest]))):
                shard = "" if task.record.shards is None else f", shard {longest}, which took longest"
                title = f"{task.record.name}{shard}" + (f" ({run.run_id})" if runs[1:] else "")
                yield tag("figure", tag("figcaption", title), tag("div", *charts, css="curves"))


def _charts(use: AttemptUse) -> list[Markup]:
    cpus, loads = [], []
    for rank in use.ranks:
        pairs = [(a, b) for a, b in pairwise(rank.samples) if b.time > a.time]
        cpus.append([(a.time, (b.cpu_seconds - a.cpu_seconds) / (b.time - a.time)) for a, b in pairs])
        known = (
            (a.time, [gpu.utilization for gpu in b.gpus if gpu.utilization is not None]) for a, b in pairs
        )
        if rank.local_rank == 0 and (load := [(time, sum(each) / len(each)) for time, each in known if each]):
            loads.append(load)
    curves = [
        ("Memory of the fullest node", "MiB", use.memory_over_time()[:-1], 0),
        ("CPUs in use", "", _added(cpus), 1),
        ("Mean GPU load", "%", [(time, total / len(loads)) for time, total in _added(loads)], 100),
    ]
    return [_chart(*curve, use.attempt.started) for curve in curves if len(curve[2]) > 1]


def _chart(title: str, unit: str, points: Points, least_top: float, started: float) -> Markup:
    """A step chart, cut out of a box. It needs no script."""
    started = min(started, points[0][0])  # an attempt that only checked gates has an earlier one's samples
    times, values = [time - started for time, _ in points], [value for _, value in points]
    end, top = times[-1] + (times[-1] - times[-2]), max(least_top, *values) or 1
    corners = [f"{times[0] / end:.2%} 100%"]
    for step, value in zip(pairwise([*times, end]), values, strict=True):
        corners += [f"{moment / end:.2%} {1 - value / top:.1%}" for moment in step]
    area = tag("div", css="area", style=f"clip-path:polygon({','.join(corners)},100% 100%)")
    scale = tag("small", f"0 to {top:,.4g} {unit}" if top < 1000 else f"0 to {top:,.0f} {unit}")
    label = tag("div", title, " ", tag("b", f"peak {max(values):,.1f} {unit}"), tag("div", scale))
    return tag("div", label, tag("div", area, css="chart"), axis("start", duration(end)), css="curve")


def _added(series: list[Points]) -> Points:
    changes: dict[int, float] = defaultdict(float)
    for points in series:
        for (_, before), (time, value) in pairwise([(0, 0.0), *points]):
            changes[time] += value - before
    total = 0.0
    return [(time, total := total + changes[time]) for time in sorted(changes)]

"""What a task used over time, as curves for the report."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from launcher.api.run import Run
from launcher.state.usage import AttemptUse, read_use


class Curve(NamedTuple):
    """Each point is seconds since the attempt began, and the value until the next point."""

    title: str
    unit: str
    points: list[tuple[float, float]]
    top: float


def usage_curves(runs: Sequence[Run]) -> dict[str, list[Curve]]:
    """By title. Of an array, the shard that took longest stands for all."""
    found = {}
    for run in runs:
        for task in run.tasks():
            attempts = {number: shard.attempt for number, shard in task.shards.items() if shard.attempt}
            longest = max(
                attempts, key=lambda n: (attempts[n].ended or 0) - attempts[n].started, default=None
            )
            if longest is not None and (curves := curves_of(read_use(attempts[longest]))):
                shard = "" if task.record.shards is None else f", shard {longest}, which took longest"
                found[f"{task.record.name}{shard}" + (f" ({run.run_id})" if runs[1:] else "")] = curves
    return found


def curves_of(use: AttemptUse) -> list[Curve]:
    def curve(title: str, unit: str, points: Iterable[tuple[int, float]], top: float = 0) -> Curve:
        relative = [(max(0, time - use.attempt.started), value) for time, value in points]
        return Curve(title, unit, relative, max([top, *(value for _, value in relative)]))

    cpus, loads = [], []
    for rank in use.ranks:
        pairs = [(a, b) for a, b in zip(rank.samples, rank.samples[1:], strict=False) if b.time > a.time]
        cpus.append([(a.time, (b.cpu_seconds - a.cpu_seconds) / (b.time - a.time)) for a, b in pairs])
        known = (
            (a.time, [gpu.utilization for gpu in b.gpus if gpu.utilization is not None]) for a, b in pairs
        )
        if rank.local_rank == 0 and (load := [(time, sum(each) / len(each)) for time, each in known if each]):
            loads.append(load)
    curves = [
        curve("Memory of the fullest node", "MiB", use.memory_over_time()[:-1]),
        curve("CPUs in use", "", _added(cpus), top=1),
        curve("Mean GPU load", "%", ((time, total / len(loads)) for time, total in _added(loads)), top=100),
    ]
    return [each for each in curves if len(each.points) > 1]


def _added(series: list[list[tuple[int, float]]]) -> list[tuple[int, float]]:
    changes: dict[int, float] = defaultdict(float)
    for points in series:
        for (_, before), (time, value) in zip([(0, 0.0), *points], points, strict=False):
            changes[time] += value - before
    total = 0.0
    return [(time, total := total + changes[time]) for time in sorted(changes)]

"""What a task used, from its ranks' samples. It needs no accounting."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from launcher.agent import files
from launcher.agent.specs import COMMAND
from launcher.store.attempts import Attempt, all_attempts, service_steps, step_folder
from launcher.store.files import read_fields
from launcher.store.samples import Gpu, Sample, read_samples
from launcher.store.startup import PARTS, Startup, read_startup

RANK_EXIT = re.compile(r"rank-(\d+)\.exit")


class RankUse(NamedTuple):
    """`node` is an index into the job's nodes, and `local_rank` the rank's index in its step on that node."""

    step: str
    node: int
    local_rank: int
    cpu_seconds: float | None
    samples: list[Sample]

    def gpu_readings(self) -> Iterator[tuple[Gpu, int]]:
        """Each with the seconds it covers. A node's ranks report the same GPUs, so only the first counts."""
        for begin, sample in _with_beginnings(self.samples) if self.local_rank == 0 else ():
            yield from ((gpu, sample.time - begin) for gpu in sample.gpus)


class AttemptUse(NamedTuple):
    attempt: Attempt
    ranks: list[RankUse]
    startup: Startup | None

    @property
    def seconds(self) -> float:
        """The attempt's duration. If it has no result, the time until its last sample."""
        attempt = self.attempt
        signs = (rank.samples[-1].time for rank in self.ranks if rank.samples)
        return max(0, (attempt.ended or max(signs, default=attempt.started)) - attempt.started)

    def memory_over_time(self) -> list[tuple[int, float]]:
        """(time, MiB) on the node that uses most. Each sample is the peak since the previous sample."""
        changes = []
        for position, rank in enumerate(self.ranks):
            levels = [(begin, sample.memory_mib) for begin, sample in _with_beginnings(rank.samples)]
            levels += [(last.time + 1, 0.0) for last in rank.samples[-1:]]
            changes += [(time, rank.node, position, memory) for time, memory in levels]
        of_rank: dict[int, float] = defaultdict(float)
        of_node: dict[int, float] = defaultdict(float)
        curve = {}
        for time, node, position, memory in sorted(changes, key=lambda change: change[0]):
            of_node[node] += memory - of_rank[position]
            of_rank[position] = memory
            curve[time] = max(of_node.values())
        return list(curve.items())


def _with_beginnings(samples: list[Sample]) -> Iterator[tuple[int, Sample]]:
    """Pairs each sample with its interval's start. Of two with the same time, the later covers both."""
    distinct = list({sample.time: sample for sample in samples}.values())
    for before, sample in zip([None, *distinct], distinct, strict=False):
        yield (before.time if before else sample.time - 1), sample


def mean_load(readings: Iterable[tuple[Gpu, int]]) -> float | None:
    known = [(gpu.utilization, seconds) for gpu, seconds in readings if gpu.utilization is not None]
    total = sum(seconds for _, seconds in known)
    return sum(load * seconds for load, seconds in known) / total if total else None


def read_use(attempt: Attempt) -> AttemptUse:
    folders = [step_folder(attempt.path, step) for step in (COMMAND, *service_steps(attempt))]
    ranks = [rank for folder in folders for rank in _read_step(folder, attempt)]
    return AttemptUse(attempt, ranks, read_startup(attempt))


def _read_step(folder: Path, attempt: Attempt) -> Iterator[RankUse]:
    names = files.names(folder)
    sampled = read_samples(folder, names)
    for rank in sorted(
        {*sampled, *(int(match[1]) for name in names if (match := RANK_EXIT.fullmatch(name)))}
    ):
        samples = sampled.get(rank, [])
        fields = read_fields(f"{folder}/rank-{rank}.exit") or read_fields(f"{folder}/rank-{rank}.where") or {}
        numbers = {name: int(text) for name, text in fields.items() if text.isdecimal()}
        counts = [sample.cpu_seconds for sample in samples[-1:]]
        counts += [numbers["cpu_ticks"] / 100] if "cpu_ticks" in numbers else []
        step = COMMAND if folder == attempt.path else folder.name
        yield RankUse(
            step, numbers.get("job_node", 0), numbers.get("local_rank", 0), max(counts, default=None), samples
        )


def read_task_use(latest_attempts: Iterable[Attempt]) -> list[AttemptUse]:
    """Covers every attempt of every shard, including failed ones. Reused results cost nothing."""
    attempts = (
        each
        for last in latest_attempts
        for each in ([last] if last.number == 1 else all_attempts(last.path.parent))
    )
    return [read_use(each) for each in attempts if not files.exists(each.path / "reused")]


def describe_usage(uses: list[AttemptUse]) -> dict[str, Any]:
    """A task's `usage`. Times add up over its attempts and shards, and a peak is the highest of any."""
    cpu = [rank.cpu_seconds for use in uses for rank in use.ranks if rank.cpu_seconds is not None]
    memory = [value for use in uses for _, value in use.memory_over_time()]
    readings = [each for use in uses for rank in use.ranks for each in rank.gpu_readings()]
    load = mean_load(readings)
    gpu_memory = [gpu.memory_mib for gpu, _ in readings if gpu.memory_mib is not None]
    held = [use.attempt.gpus * use.seconds / 3600 for use in uses if use.attempt.gpus is not None]
    starts = [use.startup.seconds for use in uses if use.startup]
    startup = {part: round(sum(each[part] for each in starts), 2) for part in PARTS}
    return {
        "cpu_seconds": round(sum(cpu), 2) if cpu else None,
        "peak_memory_mib": round(max(memory), 1) if memory else None,
        "gpu_hours": round(sum(held), 6) if held else None,
        "gpu_utilization": None if load is None else round(load, 1),
        "peak_gpu_memory_mib": max(gpu_memory, default=None),
        "startup_seconds": round(sum(startup.values()), 2) if starts else None,
        "startup": startup if starts else None,
    }

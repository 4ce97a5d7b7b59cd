"""Compares the resources that a task used with those it requested, and suggests changes."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from launcher.model.pipeline import Task
from launcher.model.states import Cause, State
from launcher.model.units import format_bytes, format_time
from launcher.plan.steps import place_steps
from launcher.state.tasks import TaskState
from launcher.state.usage import AttemptUse, RankUse, describe_usage, mean_load, read_task_use
from launcher.store.startup import PARTS, Startup

HEADROOM = 1.25
IDLE_PERCENT = 1
SHORTEST = 3  # seconds of samples; fewer say too little
SLOW_START = 30  # seconds, for one part of it


def report_usage(task: Task, state: TaskState) -> dict[str, Any]:
    uses = read_task_use(shard.attempt for shard in state.shards.values() if shard.attempt)
    usage, wants = describe_usage(uses), place_steps(task)[1]
    seconds = sum(use.seconds for use in uses)
    cpus = usage["cpu_seconds"] / seconds if seconds and usage["cpu_seconds"] is not None else None
    return {
        "task": task.name,
        "state": state.verdict.state.value,
        "usage": usage,
        "longest_seconds": round(max((use.seconds for use in uses), default=0), 1),
        "mean_cpus": None if cpus is None else round(cpus, 2),
        "asked": {
            "cpus": wants.cpus_per_task and wants.cpus_per_task * wants.ntasks_per_node * wants.nodes,
            "memory_mib": wants.mem_mib,
            "gpus": (wants.gpus_per_node or 0) * wants.nodes,
            "time_seconds": wants.time_seconds,
        },
        "advice": list(_advise(task, state, uses, usage["peak_memory_mib"])),
    }


def _advise(task: Task, state: TaskState, uses: list[AttemptUse], peak: float | None) -> Iterator[str]:
    """Only a success shows what the task needs: one that failed may not have reached its peak."""
    wants = task.resources
    if state.verdict.cause is Cause.MEMORY and wants.mem_mib and not task.services:
        yield f"ran out of memory with {_size(wants.mem_mib)}: try `mem: {_size(2 * wants.mem_mib)}`"
    yield from _slow_start(task, [use.startup for use in uses if use.startup])
    sampled = [use for use in uses if use.seconds >= SHORTEST and any(rank.samples for rank in use.ranks)]
    if state.verdict.state is not State.SUCCEEDED or not sampled:
        return
    yield from _idle_gpus(sampled)
    longest = max(use.seconds for use in uses)
    enough = 600 * math.ceil(2 * longest / 600)
    if wants.time_seconds and 2 * enough <= wants.time_seconds and not task.continuations:
        limit, took = format_time(wants.time_seconds), format_time(60 * math.ceil(longest / 60))
        yield f'asked for {limit}, took under {took}: `time: "{format_time(enough)}"`'
    if task.services:  # the totals include the services, so they say nothing about the task's own keys
        return
    if wants.mem_mib and peak and (needed := _round_up(peak * HEADROOM)) <= wants.mem_mib * 0.75:
        yield f"asked for {_size(wants.mem_mib)}, used {_size(peak)}: `mem: {_size(needed)}`"
    busiest = max(_busiest_cpus(rank, use.seconds) for use in sampled for rank in use.ranks)
    if wants.cpus_per_task and 2 * (cpus := max(1, math.ceil(busiest * HEADROOM))) <= wants.cpus_per_task:
        yield f"asked for {wants.cpus_per_task} CPUs per rank, used {busiest:.1f}: `cpus_per_task: {cpus}`"


def _slow_start(task: Task, starts: list[Startup]) -> Iterator[str]:
    for part in PARTS if starts else ():
        slowest = max(starts, key=lambda each: each.seconds[part])
        if (seconds := slowest.seconds[part]) >= SLOW_START and (remedy := _remedy(task, part, slowest)):
            yield f"waited {seconds:.0f} s for its {part}: {remedy}"


def _remedy(task: Task, part: str, start: Startup) -> str | None:
    if part == "packages":
        return "set `prepare_on` in the cluster's profile to install before the job, or put them in the image"
    if part == "services":
        return "if they download a model, fetch it first with the ready task HubDownload"
    if start.why_unpacked:
        return f"the image was unpacked, not mounted, because {start.why_unpacked}"
    return "remove `sandbox.unpack`, so that the image can be mounted" if task.isolation.unpack else None


def _busiest_cpus(rank: RankUse, seconds: float) -> float:
    return max([(rank.cpu_seconds or 0) / seconds, *(sample.cpu_percent / 100 for sample in rank.samples)])


def _idle_gpus(uses: list[AttemptUse]) -> Iterator[str]:
    loads: dict[int, dict[int, float]] = defaultdict(lambda: defaultdict(float))  # by node and GPU
    for rank in (rank for use in uses for rank in use.ranks):
        readings = list(rank.gpu_readings())
        for number in {gpu.number for gpu, _ in readings}:
            if (mean := mean_load(each for each in readings if each[0].number == number)) is not None:
                loads[rank.node][number] = max(loads[rank.node][number], mean)
    for node, gpus in sorted(loads.items()):
        if idle := [str(number) for number, load in sorted(gpus.items()) if load < IDLE_PERCENT]:
            names = f"GPUs {', '.join(idle[:-1])} and {idle[-1]} were" if idle[1:] else f"GPU {idle[0]} was"
            where = f" on node {node}" if len(loads) > 1 else ""
            yield f"{names} idle{where}: lower `gpus_per_node`, or check that the program uses them all"


def _round_up(mebibytes: float) -> int:
    step = 1024 if mebibytes > 1024 else 256
    return step * math.ceil(mebibytes / step)


def _size(mebibytes: float) -> str:
    return (
        format_bytes(int(mebibytes) << 20)
        if mebibytes < 1024
        else f"{mebibytes / 1024:.1f}".removesuffix(".0") + "G"
    )

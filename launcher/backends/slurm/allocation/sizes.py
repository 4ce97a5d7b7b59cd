"""What tasks ask of a shared allocation, and how large a pack has to be. Pure."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from launcher.agent.allocation.room import Wish
from launcher.backends.slurm.script import allocation_options, slurm_memory
from launcher.errors import InputError, Problem
from launcher.model.pipeline import Program, Resolution, Resources
from launcher.plan.jobs import Job, Plan

UNNAMED_MIB_PER_CPU = 2048  # for a task that names no `mem`, in a pack where another one does
SECONDS_BETWEEN_TASKS = 30  # to start a container, and to stop a task that overran
QUEUE_KEYS = ("partition", "account", "qos", "constraint", "reservation", "gpu_type")
SIZE_OPTIONS = re.compile("gres|gpus.*|cpus-per-gpu|mem-per-.*|tres-per-task")


def refusals(resolution: Resolution, key: str, program: Program, place: str, fix: str) -> Iterator[Problem]:
    """What cannot be honoured in the shared allocation `place`. `fix` says how to do without that."""
    wants = program.resources
    if wants.gpus_per_node and resolution.cluster.gpu_option == "none":
        yield resolution.problem(
            f"{key}.slurm_config.gpus_per_node",
            f"with gpu_option: none, Slurm cannot give the tasks in {place} separate GPUs; {fix}",
        )
    options = [*filter(SIZE_OPTIONS.fullmatch, wants.additional_parameters)]
    for option in options + [word[2:] for word in wants.srun_args if word.startswith("--mem-per-")]:
        yield resolution.problem(
            f"{key}.slurm_config",
            f"--{option} cannot size a task in {place}; use gpus_per_node, cpus_per_task and mem",
        )


def wish_of(job: Job) -> Wish:
    """What the job needs. With services, that is the seat: one step that reserves room for all steps."""
    wants = job.allocation
    ranks, cpus = wants.ntasks_per_node, wants.cpus_per_task
    if len(job.steps) > 1:
        ranks, cpus = 1, ranks * (cpus or 1)
    return Wish(
        wants.nodes, ranks, cpus, wants.gpus_per_node or 0, wants.gpu_type, wants.mem_mib, wants.exclusive
    )


def shard_seconds(job: Job, *, with_continuations: bool = True) -> int:
    """For all the attempts of one shard of a task that has a time limit."""
    attempts = 1 + job.task.retries + job.task.continuations * with_continuations
    return attempts * ((job.allocation.time_seconds or 0) + SECONDS_BETWEEN_TASKS)


def pack_seconds(plan: Plan, count: int) -> int | None:
    """Enough for one task after another, each with all its attempts. None if there is no such limit."""
    total = 0
    for job in plan.jobs:
        if not job.allocation.time_seconds or job.task.for_each:
            return None
        total += math.ceil(len(job.shards) / min(count, job.throttle or count)) * shard_seconds(job)
    return total


def pack_options(plan: Plan, count: int, seconds: int | None) -> dict[str, str | None]:
    """sbatch options for a pack of `count` slots, each as large as the largest task."""
    wishes = [wish_of(job) for job in plan.jobs]
    count = min(count, sum(count if job.task.for_each else len(job.shards) for job in plan.jobs))
    nodes, gpus = max(each.nodes for each in wishes), max(each.gpus for each in wishes)
    cpus = max(each.ranks * (each.cpus or 1) for each in wishes)
    named = [each.mem for each in wishes if each.mem is not None]
    floor = UNNAMED_MIB_PER_CPU * cpus * (len(named) < len(wishes))
    floor = min([floor, *(node.mem for node in plan.target.node_sizes.values() if node.mem)])
    mem = None if not named else 0 if 0 in named else max(*named, floor)
    wants = replace(
        common_request(plan, plan.jobs, (), "a pack is", "pass --pack 0"),
        nodes=nodes * count,
        ntasks_per_node=1,
        cpus_per_task=cpus,
        mem_mib=mem,
        time_seconds=pack_seconds(plan, count) if seconds is None else seconds,
    )
    options = allocation_options(wants, plan.cluster.gpu_option)
    needs_gpus_by_node = plan.cluster.gpu_option == "gres" or any(job.task.services for job in plan.jobs)
    if nodes > 1 or count == 1 or mem == 0 or wants.exclusive or (gpus and needs_gpus_by_node):
        return options
    # Ask for slots instead of nodes, so that Slurm can put them wherever they fit.
    for name in ("nodes", "ntasks-per-node", "gpus-per-node", "mem"):
        options.pop(name, None)
    options["ntasks"] = str(count)
    if gpus:
        options["gpus-per-task"] = str(wants.gpus)
    if mem:
        options["mem-per-cpu"] = slurm_memory(math.ceil(mem / cpus))
    return options


def common_request(plan: Plan, jobs: Sequence[Job], servers: Sequence[Job], what: str, fix: str) -> Resources:
    """All but the size of one job for these. A service has no queue settings: its users' apply."""

    def agreed(key: str, asked: dict[Any, str]) -> Any:
        """`asked` has a task for each value."""
        if len(asked) > 1:
            listed = " and ".join(f"{task} asks for {value}" for value, task in list(asked.items())[:2])
            raise InputError(f"{what} one job with one {key}, but {listed}; make them agree, or {fix}")
        return next(iter(asked), None)

    settings = {}
    for key in QUEUE_KEYS:
        asked = {value: job.task.name for job in jobs if (value := getattr(job.allocation, key))}
        if key == "partition" and any(job.allocation.partition != plan.cluster.cpu_partition for job in jobs):
            asked.pop(plan.cluster.cpu_partition, None)
        settings[key] = agreed(key, asked)
    options: dict[str, dict[str | None, str]] = {}
    for job in jobs:
        for name, value in job.allocation.additional_parameters.items():
            if name != "comment" or name not in options:  # it changes nothing about the job
                options.setdefault(name, {})[value] = job.task.name
    return replace(
        max((*jobs, *servers), key=lambda job: job.allocation.gpus_per_node or 0).allocation,
        **settings,
        exclusive=any(job.allocation.exclusive for job in jobs),
        additional_parameters={name: agreed(f"--{name}", asked) for name, asked in options.items()},
    )

"""How large a job has to be for shared services and the tasks beside them, and for how long. Pure."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from launcher.agent.allocation.beside import least, stacked
from launcher.agent.allocation.room import Size
from launcher.backends.slurm.allocation.sizes import (
    SECONDS_BETWEEN_TASKS,
    common_request,
    shard_seconds,
    wish_of,
)
from launcher.backends.slurm.nodes import longest_time, nodes_of
from launcher.model.pipeline import Pipeline, Resources, Task, users_by_service
from launcher.plan.jobs import Job, Plan
from launcher.plan.servers import server_tasks
from launcher.plan.steps import CPUS_PER_GPU, MIB_PER_CPU, NodeSize, least_allocation

USERS_AT_ONCE = 16  # unless `max_parallel` asks for more, or the node has room for fewer


def server_node_sizes(pipeline: Pipeline, smallest: Callable[[Task], NodeSize | None]) -> dict[str, NodeSize]:
    """The defaults for a service's CPUs and memory leave room for a user, and for its other services."""
    sizes, by_service = {}, users_by_service(pipeline.tasks)
    for server in server_tasks(pipeline):
        if node := smallest(server):
            users = by_service[server.name]
            wanted = map(least_allocation, users)
            cpus = max(each.ntasks_per_node * (each.cpus_per_task or 1) for each in wanted)
            parts = 1 if has_own_nodes(server) else max(len(each.uses) for each in users)
            sizes[server.name] = NodeSize((node.cpus - cpus) // parts, node.mem // (parts + 1))
    return sizes


def has_own_nodes(server: Task) -> bool:
    return server.is_server and server.services[0].own_nodes


def party_request(plan: Plan, jobs: Sequence[Job], servers: Sequence[Job], pack: int = 0) -> Resources:
    """For a group or a `pack`. In a pack, or if a node is too small, different tasks' services take turns."""
    everyone = [*jobs, *servers]
    fix = "pass --pack 0" if pack else "give them a service each"
    what = "a pack is" if pack else f"{servers[0].task.name} and its users are"
    wants = common_request(plan, jobs, servers, what, fix)
    sizes = {job.task.name: least(wish_of(job)) for job in servers}
    apart = [job.task.name for job in servers if has_own_nodes(job.task)]
    kinds, stages = list(nodes_of(plan.target.node_kinds, wants.partition)), _stages(jobs)
    base, one, turns = stacked(sizes, apart), _slots(stages, 1), 1
    if pack or (kinds and not _able(kinds, base if len(apart) == len(servers) else _sum(base, one))):
        together = {frozenset(job.task.uses) for job in jobs if job.task.uses}
        base = _largest([stacked({name: sizes[name] for name in each}, apart) for each in together])
        turns = 1 if pack else len(together)
    # A service that fills its nodes has its users on further ones.
    is_split = bool(kinds) and not _able(kinds, _sum(base, one)) and len(apart) >= len(servers) - (not apart)
    nodes = base.nodes + one.nodes if is_split else max(base.nodes, one.nodes)

    def size_for(count: int) -> Size:
        if is_split:
            return _largest([base, _slots(stages, count)])
        return _sum(base, _slots(stages, math.ceil(count / nodes) if one.nodes == 1 else count))

    able = _able(kinds, size_for(1))
    count = pack or max(USERS_AT_ONCE, *(job.throttle or 0 for job in jobs))
    count = min(count, max(sum(_at_once(job, count) for job in stage) for stage in stages))
    if able:
        count = min(count, nodes * min(node.cpus for node in able))
    while count > 1 and able and len(_able(able, size_for(count))) < len(able):
        count -= 1
    size = size_for(count)
    # These are defaults, so they shrink to what the nodes have.
    user_gpus = max(0, size.gpus - base.gpus * (not is_split))
    more_cpus = (CPUS_PER_GPU - 1) * user_gpus * any(not job.allocation.cpus_per_task for job in jobs)
    cpus = max(size.cpus, min([size.cpus + more_cpus, *(node.cpus for node in able)]))
    named = [job.allocation.mem_mib for job in everyone]
    unnamed_cpus = cpus - sum(sizes[job.task.name].cpus for job in servers if job.allocation.mem_mib)
    more_mem = MIB_PER_CPU * max(1, unnamed_cpus) * (None in named)
    mem = max(size.mem, min([size.mem + more_mem, *(node.mem for node in able if node.mem > size.mem)]))
    seconds = _seconds(plan, stages, count, turns, wants, is_pack=bool(pack))
    return replace(
        wants,
        nodes=nodes,
        ntasks_per_node=1,
        cpus_per_task=cpus,
        gpus_per_node=size.gpus or None,
        mem_mib=0 if 0 in named else mem if any(named) else None,
        time_seconds=seconds if plan.pack_seconds is None else plan.pack_seconds,
    )


def _stages(jobs: Sequence[Job]) -> list[list[Job]]:
    """The jobs of one stage wait only for those of earlier ones."""
    depths: dict[str, int] = {}
    stages: dict[int, list[Job]] = defaultdict(list)
    for job in jobs:
        waits = (*job.after_success, *job.after_end, *job.twins_succeed, *job.twins_end)
        depths[job.task.name] = max((depths[name] + 1 for name in waits if name in depths), default=0)
        stages[depths[job.task.name]].append(job)
    return list(stages.values())


def _at_once(job: Job, count: int) -> int:
    return min(count, len(job.shards), job.throttle or count)


def _slots(stages: list[list[Job]], count: int) -> Size:
    """Room for any `count` shards of one stage."""
    found = []
    for stage in stages:
        shards = [size for job in stage for size in [least(wish_of(job))] * _at_once(job, count)]
        amounts = (sum(sorted(each)[-count:]) for each in zip(*shards, strict=True))
        found.append(Size(*amounts)._replace(nodes=max(each.nodes for each in shards)))
    return _largest(found)


def _largest(sizes: list[Size]) -> Size:
    return Size(*map(max, zip(*sizes, strict=True)))


def _sum(first: Size, second: Size) -> Size:
    return Size(*map(sum, zip(first, second, strict=True)))


def _able(nodes: list[Size], size: Size) -> list[Size]:
    has_memory = (node for node in nodes if node.mem >= size.mem or node.mem <= 1)
    return [node for node in has_memory if node.cpus >= size.cpus and node.gpus >= size.gpus]


def _seconds(
    plan: Plan, stages: list[list[Job]], count: int, turns: int, wants: Resources, *, is_pack: bool
) -> int | None:
    """Enough for every shard's attempts, up to the partition's limit. None if a task has no such limit.

    A group is requeued for a continuation, and a pack is not.
    """
    limits = [None if job.task.for_each else job.allocation.time_seconds for stage in stages for job in stage]
    if not all(limits):
        return 0 if 0 in limits else None
    total = -SECONDS_BETWEEN_TASKS  # none are needed after the last
    for stage in stages:
        pairs = [(job, shard_seconds(job, with_continuations=is_pack)) for job in stage]
        total += max(math.ceil(len(job.shards) / _at_once(job, count)) * seconds for job, seconds in pairs)
        if len(stage) > 1 and sum(_at_once(job, count) for job in stage) > count:
            total += sum(len(job.shards) * seconds for job, seconds in pairs) // count
    total = total * turns + (turns - 1) * SECONDS_BETWEEN_TASKS
    return max(
        *filter(None, limits), min(total, longest_time(plan.target.node_kinds, wants.partition) or total)
    )

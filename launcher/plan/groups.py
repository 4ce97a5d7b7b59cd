"""Where each task is a Slurm job, the users of a shared service form groups, and each group is one job.

A group's users can all start as soon as its job does, or wait only for each other. So a service holds no GPUs
while a user waits in the queue or for other work. A user that waits for more, or for a user of other
services, is in another group.
"""

from collections import Counter
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from launcher.model.pipeline import Array, Task
from launcher.plan.jobs import Group, Job
from launcher.plan.links import Link, tasks_before


def form_groups(
    jobs: tuple[Job, ...], links: Mapping[str, Link]
) -> tuple[tuple[Job, ...], tuple[Group, ...]]:
    """Also returns the jobs as they have to be for that."""
    found = _members(jobs, links)
    groups = tuple(
        Group(
            f"serve+{number}",
            tuple(job.task.name for job in members),
            tuple(dict.fromkeys(name for job in members for name in job.task.uses)),
        )
        for number, members in enumerate(found, 1)
    )
    group_of = {name: group for group in groups for name in group.users}
    changed = {job.task.name: _judging_other_groups(job, group_of) for job in jobs}
    for group in groups:
        members = [changed[name] for name in group.users]
        certain = {*group.users, *waits_of(members)[0]}
        for job in members:
            if not certain.issuperset((*job.after_success, *job.twins_succeed)):
                changed[job.task.name] = replace(job, may_be_unwanted=True)
    counts = Counter(name for group in groups for name in group.servers)
    for job in jobs:
        if (count := counts[job.task.name]) > 1:
            changed[job.task.name] = _with_shards(job, tuple(range(count)))
    return tuple(changed.values()), groups


def _members(jobs: tuple[Job, ...], links: Mapping[str, Link]) -> list[list[Job]]:
    users, to_run = [job for job in jobs if job.task.uses], {job.task.name for job in jobs}
    family: dict[str, frozenset[str]] = {}  # the services that are used together, directly or not
    for job in users:
        joined = frozenset(job.task.uses).union(*(family.get(name, ()) for name in job.task.uses))
        family |= dict.fromkeys(joined, joined)
    groups: list[tuple[frozenset[str], set[str], dict[str, Job]]] = []  # with what its job waits for
    for job in users:
        own, before = family[job.task.uses[0]], to_run.intersection(tasks_before(links, job.task.name))
        fitting = (
            each
            for services, waits, each in groups
            if services == own
            and before - each.keys() == waits
            and all(_gpu_services(each[name]) == _gpu_services(job) for name in before - waits)
        )
        if (members := next(fitting, None)) is None:
            groups.append((own, before, members := {}))
        members[job.task.name] = job
    return [list(members.values()) for _, _, members in groups]


def _gpu_services(user: Job) -> set[str]:
    """A group's job has the GPUs of these from its start to its end."""
    used = (each for each in user.task.services if each.name in user.task.uses)
    return {each.name for each in used if each.resources.gpus_per_node}


def _judging_other_groups(job: Job, group_of: dict[str, Group]) -> Job:
    """A group's job does not tell which of its tasks succeeded, so a dependent reads their records."""
    own = group_of.get(job.task.name)

    def kept(names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(name for name in names if group_of.get(name, own) is own)

    waits = (*job.after_success, *job.twins_succeed, *job.twins_end)
    if job.task.is_server or not (moved := [name for name in waits if not kept((name,))]):
        return job
    return replace(
        job,
        after_success=kept(job.after_success),
        twins_succeed=kept(job.twins_succeed),
        twins_end=kept(job.twins_end),
        after_end=tuple(dict.fromkeys((*job.after_end, *moved))),
        may_be_unwanted=True,
    )


def waits_of(members: list[Job]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """For their one job: what must succeed, because all would be skipped otherwise, and what must end."""
    names = {job.task.name for job in members}
    vital: dict[str, set[str]] = {}
    for job in members:
        vital[job.task.name] = {*job.after_success} - names
        for parent in names.intersection((*job.after_success, *job.twins_succeed)):
            vital[job.task.name] |= vital[parent]
    succeed = set.intersection(*vital.values())
    every = (
        each for j in members for each in (*j.after_success, *j.after_end, *j.twins_succeed, *j.twins_end)
    )
    outside = [name for name in dict.fromkeys(every) if name not in names]
    return tuple(n for n in outside if n in succeed), tuple(n for n in outside if n not in succeed)


def _with_shards(server: Job, shards: tuple[int, ...]) -> Job:
    """Two groups may run at the same time, so each has a shard of the service, with folders of its own."""
    task = replace(server.task, resources=replace(server.task.resources, array=Array(shards)))
    return replace(server, task=task, shards=shards)


def one_job_each(groups: tuple[Group, ...], jobs: Iterable[Job]) -> list[Job]:
    """`jobs`, with one for each group in the place of its first user. It has no steps and no size."""
    by_name = {job.task.name: job for job in jobs if not job.task.is_server}
    group_of = {name: group for group in groups for name in group.users}

    def renamed(names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(group_of[name].name if name in group_of else name for name in names))

    queued = []
    for name, job in by_name.items():
        if group := group_of.get(name):
            if name != group.users[0]:
                continue
            succeed, end = waits_of([by_name[each] for each in group.users])
            task = Task(name=group.name)
            job = Job(task=task, number=0, steps=(), allocation=task.resources, shards=(0,))
            job = replace(job, after_success=succeed, after_end=end)
        queued.append(replace(job, after_end=renamed(job.after_end)))
    return queued

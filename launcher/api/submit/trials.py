"""Asks the scheduler whether a plan's jobs could start, and says why not."""

from collections.abc import Iterator

from msgspec.structs import replace

from launcher.backends.base import Backend
from launcher.errors import Problem, TargetError
from launcher.model.pipeline import Resolution, Resources
from launcher.plan.jobs import Job, Plan


def try_allocations(
    resolution: Resolution, plan: Plan, backend: Backend
) -> Iterator[tuple[str, Problem | None]]:
    """(names of tasks, why the scheduler would refuse them), asking once for each distinct allocation."""
    alike: dict[str, list[Job]] = {}
    for job in plan.jobs:
        alike.setdefault(repr(job.allocation), []).append(job)
    groups = {jobs[0].task.name: jobs for jobs in alike.values()}
    samples = replace(plan, jobs=tuple(jobs[0] for jobs in groups.values()))
    for name, complaint in backend.try_out(samples) if groups else ():
        jobs = groups[name]
        yield _names(plan, jobs), _refusal(resolution, backend, plan, jobs, complaint) if complaint else None


def _names(plan: Plan, jobs: list[Job]) -> str:
    names = [name for job in jobs for name in _tasks_in(plan, job)]
    return ", ".join(names[:5]) + ", ..." * (len(names) > 5)


def _tasks_in(plan: Plan, job: Job) -> tuple[str, ...]:
    group = plan.groups_by_name.get(job.task.name)
    return group.users if group else (job.task.name,)


def _refusal(
    resolution: Resolution, backend: Backend, plan: Plan, jobs: list[Job], complaint: str
) -> Problem:
    """`jobs` all ask for the same allocation."""
    from launcher.api.debug.causes import likely_cause
    from launcher.backends.slurm.partitions import explain_fit
    from launcher.plan.preparations import REFUSED_PREPARATION

    key, names = f"tasks.{_tasks_in(plan, jobs[0])[0]}", _names(plan, jobs)
    message = f"Slurm would refuse task{'s' * (',' in names)} {names}: {complaint}. "
    if complaint.startswith(REFUSED_PREPARATION):  # what the task itself asks for is beside the point
        return resolution.problem(
            key, f"{message}Correct `prepare_on` or the profile's other `prepare_` keys"
        )
    if group := plan.groups_by_name.get(jobs[0].task.name):
        message += f"One job holds {' and '.join(group.servers)} and its users, and --time sets its limit. "
    message += explain_fit(resolution, key, jobs[0].allocation, backend.transport)
    if known := likely_cause("refused", "submit", [complaint], ""):
        fix = known.fix.removesuffix("; see `launcher check`")  # `check` would only repeat this message
        message += f". To fix it: {fix}"
    return resolution.problem(key, message)


def _has_a_size(wants: Resources) -> bool:
    amounts = (wants.time_seconds, wants.cpus_per_task, wants.mem_mib, wants.gpus_per_node)
    return wants.nodes * wants.ntasks_per_node > 1 or any(amount is not None for amount in amounts)


def refuse_jobs_that_cannot_start(resolution: Resolution, plan: Plan, backend: Backend) -> None:
    """sbatch refuses most mistakes itself, but queues a job that is too large or long for its partition."""
    plan = backend.as_queued(plan)
    doubtful = replace(plan, jobs=tuple(job for job in plan.jobs if _has_a_size(job.allocation)))
    if refused := [refusal for _, refusal in try_allocations(resolution, doubtful, backend) if refusal]:
        raise TargetError([*refused, Problem("nothing was submitted; pass --no-check to submit anyway")])

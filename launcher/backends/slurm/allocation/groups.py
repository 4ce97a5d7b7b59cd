"""The job of a group: a pack of just the tasks that use a shared service. Pure: a plan in, text out."""

from pathlib import Path

from msgspec.structs import replace

from launcher.backends.slurm.allocation import scripts
from launcher.backends.slurm.allocation.party import party_request
from launcher.backends.slurm.script import allocation_options, output_pattern
from launcher.model.pipeline import Resources
from launcher.plan.groups import one_job_each
from launcher.plan.jobs import Group, Job, Plan


def request_of(plan: Plan, group: Group) -> Resources:
    jobs = {job.task.name: job for job in plan.jobs}
    return party_request(plan, [jobs[name] for name in group.users], [jobs[name] for name in group.servers])


def sized_jobs(plan: Plan) -> tuple[Job, ...]:
    """Those that Slurm gets."""
    requests = {group.name: request_of(plan, group) for group in plan.groups}
    jobs = one_job_each(plan.groups, plan.jobs)
    return tuple(replace(job, allocation=requests.get(job.task.name, job.allocation)) for job in jobs)


def render_group_script(plan: Plan, group: Group, wants: Resources) -> str:
    requeue = "requeue" if scripts.is_requeueable(plan, group) else "no-requeue"
    options = allocation_options(wants, plan.cluster.gpu_option)
    options |= {requeue: None, "output": output_pattern(plan), "open-mode": "append"}
    return scripts.render_start_script(plan, options, group)


def render_groups(plan: Plan) -> dict[Path, str]:
    files = {}
    for group in plan.groups:
        files[plan.files.batch_script(group.name)] = render_group_script(plan, group, request_of(plan, group))
        files |= scripts.render_runner_files(plan, group)
    return files

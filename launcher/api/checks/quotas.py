"""Limits of the site that a run would hit only later: jobs in the queue, files, and where enroot unpacks."""

import re
from collections.abc import Iterator

from launcher.agent.login.limits import enroot_data_path, free_inodes
from launcher.agent.login.site import refusal_of_many
from launcher.errors import Problem
from launcher.plan.jobs import Job, Plan
from launcher.transport.base import Transport
from launcher.transport.questions import Question

RECORDS_PER_SHARD = 8  # files and folders, at the least
SUBMIT_LIMIT = re.compile(r"\w*(?:Max|Grp)Submit\w*")
IN_HOME = re.compile(r"~|\$\{?(HOME|XDG_DATA_HOME)\b")


def submit_limit_problems(plan: Plan, transport: Transport) -> Iterator[Problem]:
    """Slurm is asked about one array with as many jobs as the run has, so it applies its own rules."""
    from launcher.backends.slurm.jobs import script_of

    groups: dict[tuple[str | None, ...], list[Job]] = {}
    for job in plan.jobs:
        wants = job.allocation
        groups.setdefault((wants.account, wants.qos, wants.partition), []).append(job)
    questions, counts = {}, {}
    for jobs in groups.values():
        task, script = jobs[0].task.name, script_of(plan, jobs[0])
        counts[task] = sum(len(job.shards) for job in jobs)
        questions[task] = Question(refusal_of_many, script, counts[task])
    transport.settle(list(questions.values()), timeout=600)
    for task, question in questions.items():
        if limit := SUBMIT_LIMIT.search(question.answer or ""):
            yield Problem(
                f"the run queues {counts[task]} jobs at once with the account and QOS of task {task}, "
                f"which together with your other jobs is over the submit limit ({limit[0]}). "
                "Each shard counts as a job, even with max_parallel or %N. Wait for your other jobs, "
                "run fewer tasks or shards at a time, or use another account or QOS"
            )


def inspect_inodes(plan: Plan, transport: Transport, code_files: int) -> Iterator[tuple[Problem, bool]]:
    """(problem, whether the run is sure to fail). Each shard that runs has a copy of the project."""
    free = transport.ask(free_inodes, plan.target.base)
    records = RECORDS_PER_SHARD * sum(len(job.shards) for job in plan.jobs)
    least = records + code_files
    most = records + code_files * sum(
        min(len(job.shards), job.throttle or len(job.shards)) for job in plan.jobs
    )
    if free is not None and free < most:
        need = f"at least {least:,}" if free < least else f"up to {most:,}"
        message = (
            f"the disk or your quota at {plan.target.base} has room for {free:,} more files (inodes), "
            f"and the run needs {need}; delete old runs with `launcher gc --older-than 30d`, "
            "or set job_dir to another file system"
        )
        yield Problem(message), free < least


def enroot_data_warnings(plan: Plan, transport: Transport) -> Iterator[Problem]:
    path = transport.ask(enroot_data_path)
    if IN_HOME.match(path) or path.startswith(f"{plan.target.home}/"):
        yield Problem(
            f"enroot on {transport.name} unpacks images in your home folder ({path}). "
            "If the nodes do so too, starts are slow and use up your quota, "
            "and the nodes of one job collide in one folder. "
            "Ask the site to set ENROOT_DATA_PATH in enroot.conf to a disk of the node"
        )

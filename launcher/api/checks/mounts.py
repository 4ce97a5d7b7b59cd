"""Looking into the user's mounts for links that would lead nowhere inside the sandbox."""

import os
from collections.abc import Iterator

from launcher.agent.login.limits import SECONDS, Link, inspect_mount
from launcher.errors import Problem
from launcher.model.pipeline import Resolution
from launcher.plan.jobs import Plan
from launcher.plan.sandbox import Bind, describe_sandbox, outside_path
from launcher.transport.base import Transport
from launcher.transport.questions import Question

DEPTH = 6  # of the search, which reaches the files of a Hugging Face cache
OF_THE_IMAGE = ("/usr/", "/bin/", "/sbin/", "/lib/", "/lib64/", "/etc/", "/opt/", "/dev/", "/proc/", "/sys/")


def inspect_mounts(
    resolution: Resolution, plan: Plan, transport: Transport
) -> Iterator[tuple[Problem, bool]]:
    """Each problem, and whether it fails the check or is only a warning."""
    mounts: dict[tuple[Bind, frozenset[str]], tuple[str, tuple[Bind, ...]]] = {}
    for job in plan.jobs:
        for step in job.steps:
            owner = f"tasks.{job.task.name}" + (f".services.{step.program.name}" if step.is_service else "")
            binds = describe_sandbox(plan, job, step).binds
            for bind in binds:
                if not bind.is_ours:
                    key = f"{owner}.slurm_config.container_mounts.{bind.target}"
                    mounts.setdefault((bind, frozenset(each.target for each in binds)), (key, binds))
    depths = {bind.source: 1 if bind.source == plan.target.home else DEPTH for bind, _ in mounts}
    questions = {source: Question(inspect_mount, source, depth) for source, depth in depths.items()}
    transport.settle(list(questions.values()), timeout=60 + SECONDS * len(questions))
    for (bind, _), (key, binds) in mounts.items():
        facts = questions[bind.source].answer
        if not facts.is_writable and not bind.read_only:
            message = f"you cannot write to {bind.source}; add :ro if the task only reads"
            yield resolution.problem(key, message), False
        faults = list(_broken_links(facts.links, bind, binds))
        if faults:
            more = f" ({len(faults) - 1} more like it)" if len(faults) > 1 else ""
            # A home folder has many links that no task follows.
            yield resolution.problem(key, faults[0] + more), bind.source != plan.target.home


def _broken_links(links: list[Link], bind: Bind, binds: tuple[Bind, ...]) -> Iterator[str]:
    for name, destination, dangles in links:
        inside = os.path.normpath(os.path.join(bind.target, os.path.dirname(name), destination))
        on_host = os.path.normpath(os.path.join(bind.source, os.path.dirname(name), destination))
        mounted = outside_path(inside, binds)
        link = f"the link {os.path.join(bind.source, name)}"
        if dangles and (mounted == on_host or not (mounted or inside.startswith(OF_THE_IMAGE))):
            yield f"{link} leads to {destination}, which does not exist; fix or delete the link"
        elif mounted is None and not inside.startswith(OF_THE_IMAGE):
            yield f"{link} leads out of the mount, so it would dangle; also mount {on_host}:{inside}"

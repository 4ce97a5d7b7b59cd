"""Asking Slurm what it offers, and whether it would run a job."""

import os
import re
import sys
from typing import Dict, List, NamedTuple, Optional

from .. import commands, files, slurm

VERSION_TEST = "import sys; sys.exit(sys.version_info < (3, 6))"


class SlurmFacts(NamedTuple):
    has_slurm: bool
    has_python: bool = True
    array_limits: List[int] = []  # noqa: RUF012
    runtime: Optional[str] = None


class Trial(NamedTuple):
    """A job to ask about. It passes if Slurm would accept `script` with one of the sets of `options`."""

    script: str
    options: List[List[str]]


def survey_slurm(python: str, needs_array_limits: bool, detections: Dict[str, str]) -> SlurmFacts:
    """`detections` has bash that succeeds if the runtime is there. The first that does ends the search."""
    if not commands.has("sbatch"):
        return SlurmFacts(False)
    found = (name for name, test in detections.items() if commands.run(["bash", "-c", test]).ok)
    return SlurmFacts(
        True, can_run_agent(python), array_limits() if needs_array_limits else [], next(found, None)
    )


def can_run_agent(python: str) -> bool:
    program = commands.find(python)
    is_this_one = program is not None and os.path.samefile(program, sys.executable)
    return is_this_one or commands.run([python, "-E", "-S", "-c", VERSION_TEST]).ok


def array_limits() -> List[int]:
    settings = commands.run(["scontrol", "show", "config"]).output
    return [int(each) for each in re.findall(r"(?:MaxArraySize *= |max_array_tasks=)(\d+)", settings)]


def architectures(partitions: List[Optional[str]]) -> List[str]:
    """None is the default partition. If Slurm reports no architecture, the login node's is used."""
    rows = [
        line.split()
        for line in commands.run(["sinfo", "--noheader", "--Node", "--format=%P %N"]).output.splitlines()
    ]
    found = []
    for wanted in partitions:
        nodes = [
            row[-1]
            for row in rows
            if row and (row[0].rstrip("*") == wanted.partition(",")[0] if wanted else row[0].endswith("*"))
        ]
        # Up to 20 nodes, because a node that is powered down has not reported its architecture.
        shown = commands.run(["scontrol", "show", "node", ",".join(nodes[:20])]).output if nodes else ""
        found.append([*re.findall(r"\bArch=(\w+)", shown), os.uname().machine][0])
    return found


def refusal_of(trial: Trial) -> Optional[str]:
    """What sbatch says against the job, or None."""
    for options in trial.options:
        reply = _test_job(trial.script, options)
        if reply.ok:
            return None
    return reply.said


def refusal_of_many(script: str, count: int) -> Optional[str]:
    """Asks about one array. That is capped at MaxArraySize, so a higher submit limit goes unnoticed."""
    count = min([count, *array_limits()])
    return refusal_of(Trial(script, [[f"--array=0-{count - 1}"]])) if count > 1 else None


def _test_job(script: str, options: List[str]) -> commands.Reply:
    """Just after its controller restarts, Slurm knows no node's state, and says that no job fits."""
    command, environment = ["sbatch", "--test-only", *options], slurm.submit_environment()
    reply = commands.run(command, script, environment)
    if reply.ok or "node configuration is not available" not in reply.said:
        return reply
    unknown = ["sinfo", "--noheader", "--all", "--Node", "--responding", "--states=unknown", "--format=%N"]
    files.wait_for(lambda: not commands.run(unknown).output.strip(), 30, 1)
    return commands.run(command, script, environment)


def node_kinds() -> str:
    """One line for each kind of node in each partition. A star marks the default partition."""
    return commands.run(["sinfo", "--noheader", "--all", "--exact", "--format=%P|%D|%c|%m|%G|%l|%F"]).output

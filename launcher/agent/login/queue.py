"""Watching and stopping a run's Slurm jobs.

They are found by the ending of their names, which also finds a job whose id was never recorded.
"""

import re
import time
from contextlib import suppress
from typing import List, NamedTuple, Optional

from .. import commands, files, slurm

QUEUE_FIELDS = "JobArrayID:0|,State:0|,exit_code:0|,RestartCnt:0|,Name:0|,Reason:0"


class QueueReport(NamedTuple):
    queue: str
    history: str
    error: Optional[str]


def query_queue(hasten: List[str], cancel: List[str], forgotten: List[str]) -> QueueReport:
    """`history` is what sacct knows of the `forgotten` jobs."""
    for job in hasten:  # Slurm delays a requeued job by two minutes, and only a command from outside helps
        if re.search("failed.requeued.held|JobHoldMaxRequeue", slurm.job_column(job, "%r") or ""):
            commands.run(["scontrol", "release", job])
        commands.run(["scontrol", "update", f"JobId={job}", "StartTime=now+2"])
    if cancel:
        commands.run(["scancel", "--quiet", *cancel])
    reply = slurm.own_jobs("--states=all", f"--Format={QUEUE_FIELDS}")
    history = forgotten and slurm.history(
        "--format=JobID,State,ExitCode,JobName", f"--jobs={','.join(forgotten)}"
    )
    return QueueReport(reply.output, history or "", None if reply.ok else reply.said)


def failed_nodes(job: str) -> List[str]:
    """From sacct, because squeue does not show where a requeued job ran before."""
    lines = slurm.history("--duplicates", "--format=NodeList", f"--jobs={job}").splitlines()
    return sorted({line for line in lines if not line.startswith("None")})


def cancel_jobs(
    name_ending: str, ids: Optional[List[str]], markers: List[str], tasks: List[str]
) -> Optional[str]:
    """`ids` None is all of them. So are those of `tasks`. Returns Slurm's complaint, or None."""
    for marker in markers:
        with suppress(OSError):
            files.touch(marker)
    if ids == []:
        return None
    reply = slurm.own_jobs("--format=%F %j")
    pairs = (line.partition(" ") for line in reply.output.splitlines())
    own = ((job, name.split(".")[1]) for job, _, name in pairs if name.endswith(name_ending))
    jobs = {job for job, task in own if ids is None or job in ids or task in tasks}
    if reply.ok and jobs:
        reply = commands.run(["scancel", "--quiet", *sorted(jobs)])
    return None if reply.ok else reply.said


def clear_run(secrets: str, name_ending: Optional[str]) -> bool:
    """Deletes its secrets, and with `name_ending` ends its jobs. False if Slurm refuses.

    A job that has written its result is about to end, so it gets a moment to end by itself.
    """
    error = None
    with suppress(OSError):
        files.delete_tree(secrets)
    for turn in range(60):
        if not name_ending or name_ending not in slurm.own_jobs("--format=%j").output:
            break
        if turn == 2:
            error = cancel_jobs(name_ending, None, [], [])
        time.sleep(0.25)
    return error is None


def may_be_queued(run_ids: List[str]) -> bool:
    """For anyone's runs. True also if squeue fails."""
    if not run_ids or not commands.has("squeue"):
        return False
    reply = commands.run(["squeue", "--noheader", "--all", "--format=%j"])
    return not reply.ok or any(f".{run_id}" in reply.output for run_id in run_ids)


def remove_secrets(prefixes: List[str]) -> None:
    for prefix in prefixes:
        files.remove_starting(prefix)

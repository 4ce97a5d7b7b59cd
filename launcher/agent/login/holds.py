"""Holds, from the login node.

Slurm's queue is the only list of them: a hold is a job called PREFIX + NAME.
"""

import os
import re
import time
from contextlib import suppress
from typing import List, NamedTuple, Optional

from .. import commands, files, slurm
from .site import Trial, refusal_of

PREFIX = "launcher-hold."
ALIVE = "--states=PENDING,CONFIGURING,RUNNING,SUSPENDED"


class HoldRow(NamedTuple):
    """As squeue prints them. `entries` are RUN.SUBMISSION."""

    name: str
    job: str
    state: str
    time_left: str
    nodes: str
    reason: str
    folder: str
    entries: List[str]


class HoldList(NamedTuple):
    rows: List[HoldRow]
    error: Optional[str]


class Started(NamedTuple):
    job: Optional[str]
    error: str = ""


class Description(NamedTuple):
    """`job` is None if there is no hold of that name. `text` is what scontrol shows."""

    job: Optional[str]
    uid: int
    text: str = ""
    error: Optional[str] = None


def list_holds() -> HoldList:
    if not commands.has("sbatch"):
        return HoldList([], "there is no sbatch")
    reply, rows = slurm.own_jobs(ALIVE, "--format=%j|%i|%T|%L|%D|%r|%Z"), []
    for line in reply.output.splitlines():
        if line.startswith(PREFIX):
            name, job, state, left, nodes, reason, folder = line[len(PREFIX) :].split("|", 6)
            names = [*files.names(f"{folder}/inbox"), *files.names(f"{folder}/running")]
            entries = list(filter(re.compile(r"\d.*-.*-.*\.").match, names))
            rows.append(HoldRow(name, job, state, left, nodes, reason, folder, entries))
    return HoldList(rows, None if reply.ok else reply.said)


def start_hold(base: str, name: str, script: str) -> Started:
    # sbatch would queue a job that is too large, and it would never start.
    refusal = refusal_of(Trial(script, [[]]))
    if refusal:
        return Started(None, refusal)
    folder = f"{base}/.hold-{name}-{os.urandom(4).hex()}"
    try:
        files.make_shared_folder(base)
        for each in (folder, f"{folder}/inbox", f"{folder}/running"):
            os.mkdir(each, 0o700)
    except OSError:
        return Started(None, f"{base} cannot be written")
    reply = commands.run(["sbatch", "--parsable", f"--chdir={folder}"], script, slurm.submit_environment())
    job = slurm.accepted_job(reply)
    if job:
        return Started(job)
    files.delete_tree(folder)
    return Started(None, reply.said)


def _await_removals(folder: str) -> None:
    """Of the containers of tasks that have just succeeded. Slurm would kill a slow removal."""

    def is_recent(name: str) -> bool:
        found = files.status(f"{folder}/{name}")
        return found is not None and time.time() - found.st_mtime < 180

    markers = [name for name in files.names(folder) if re.search(r"removing-\d", name)]
    files.wait_for(lambda: not any(map(is_recent, markers)), 100)


def release_hold(job: str, folder: str) -> Optional[str]:
    """Returns Slurm's complaint, or None."""
    _await_removals(folder)
    reply = commands.run(["scancel", job])
    if reply.ok and "/.hold-" in folder and files.is_own(folder):
        with suppress(OSError):  # its keeper deletes it too
            files.delete_tree(folder)
    return None if reply.ok else reply.said


def describe_allocation(name: str) -> Description:
    """`name` is a hold's, or the id of any job."""
    job: Optional[str] = name
    if not name.isdecimal():
        reply = slurm.own_jobs(ALIVE, "--format=%i %j")
        if not reply.ok:
            return Description(name, os.getuid(), error=reply.said)
        pairs = (line.partition(" ") for line in reply.output.splitlines())
        job = next((each for each, _, called in pairs if called == PREFIX + name), None)
    if job is None:
        return Description(None, os.getuid())
    reply = slurm.show_job(job)
    return Description(job, os.getuid(), reply.output, None if reply.ok else reply.said)


def await_runner(stem: str) -> bool:
    """False if it is still stopping. It has not begun if there is no log."""
    if not files.exists(f"{stem}.ended"):
        _await_removals(os.path.dirname(stem))
    return files.wait_for(
        lambda: files.exists(f"{stem}.ended") or not os.path.exists(f"{stem}.log"), 15, 0.05
    )

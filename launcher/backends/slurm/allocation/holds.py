"""Finding, starting and ending the allocations that runs can be sent into."""

import re
from typing import Any, NamedTuple

from launcher.agent.allocation.room import Room, job_fields, room_of, seconds_left
from launcher.agent.commands import agent
from launcher.agent.login import holds as login
from launcher.agent.slurm import seconds_of
from launcher.backends.slurm.queue import tidy_complaint
from launcher.backends.slurm.script import allocation_options, batch_script
from launcher.backends.survey import library_questions, survey_target
from launcher.errors import InputError, TargetError
from launcher.model.pipeline import Cluster, Resources
from launcher.plan.shell import join
from launcher.store.final_status import load_summary
from launcher.store.paths import RunFolder, runs_folder
from launcher.transport.base import Transport
from launcher.transport.questions import Question


class Hold(NamedTuple):
    name: str
    job_id: str
    state: str
    seconds_left: int | None
    nodes: int
    reason: str | None
    runs: list[str]
    folder: str

    def describe(self) -> dict[str, Any]:
        return {key: value for key, value in self._asdict().items() if key != "folder"}


class Allocation(NamedTuple):
    """`folder` is None for a job that `hold start` did not create.

    `may_grow` is true for a pending job that asked for whole nodes, whose real size is not known yet.
    """

    job_id: str
    folder: str | None
    room: Room
    seconds_left: int | None
    is_pending: bool
    may_grow: bool


def list_holds(transport: Transport) -> list[Hold]:
    rows, error = transport.ask(login.list_holds)
    if error is not None:
        raise TargetError(f"the holds on {transport.name} cannot be listed: {error}")
    holds = []
    for name, job, state, left, nodes, reason, folder, entries in rows:
        is_running = state == "RUNNING"
        holds.append(
            Hold(
                name,
                job,
                "running" if is_running else "pending",
                0 if left == "INVALID" else seconds_of(left),  # past its time limit, until Slurm notices
                int(nodes.partition("-")[0]),
                None if is_running or reason == "None" else reason,
                sorted({entry.partition(".")[0] for entry in entries if not _has_ended(entry)}),
                folder,
            )
        )
    return sorted(holds)


def _has_ended(entry: str) -> bool:
    """`entry` is RUN.SUBMISSION. It stays until the hold has begun, or has removed the run's containers."""
    run_id, _, number = entry.partition(".")
    return number.isdecimal() and load_summary(RunFolder(runs_folder() / run_id), int(number)) is not None


def find_hold(transport: Transport, cluster: Cluster, name: str) -> Hold:
    holds = list_holds(transport)
    for hold in holds:
        if name in (hold.name, hold.job_id):
            return hold
    raise _no_such_hold(cluster, name, holds)


def _no_such_hold(cluster: Cluster, name: str, holds: list[Hold]) -> InputError:
    others = f"Its holds are {', '.join(each.name for each in holds)}" if holds else "It may have ended"
    return InputError(
        f"cluster {cluster.name} has no hold {name!r}. {others}; "
        f"start one with `launcher hold start NAME --cluster {cluster.name}`"
    )


def read_allocation(
    transport: Transport, cluster: Cluster, name: str, found: login.Description
) -> Allocation:
    """`name` is a hold's name, or the id of any job."""
    if not (job := found.job):
        raise _no_such_hold(cluster, name, list_holds(transport))
    if found.error is not None:
        kind = InputError if "Invalid job id" in found.error else TargetError
        raise kind(f"--in {name}: Slurm does not show job {job}: {found.error}")
    fields = job_fields(found.text)
    if not fields["UserId"].endswith(f"({found.uid})"):
        raise InputError(f"--in {name}: job {job} belongs to {fields['UserId']}; use one of your own jobs")
    if fields["JobState"] not in ("PENDING", "CONFIGURING", "RUNNING"):
        raise InputError(f"--in {name}: job {job} is {fields['JobState']}; use a running or pending job")
    if re.search(r"\A.* (ArrayJobId|HetJobId)=", found.text):
        raise InputError(
            f"--in {name}: job {job} is part of an array or a heterogeneous job; use an ordinary job, such "
            "as one from salloc"
        )
    is_pending = fields["JobState"] != "RUNNING"
    may_grow = is_pending and fields.get("OverSubscribe") in ("NO", "EXCLUSIVE")
    hold = re.match(rf"JobId=\d+ JobName={re.escape(login.PREFIX)}(?s:.*?)\n *WorkDir=(.*)", found.text)
    folder = hold[1] if hold else None
    return Allocation(job, folder, room_of(found.text), seconds_left(fields), is_pending, may_grow)


def start_hold(transport: Transport, cluster: Cluster, name: str, wants: Resources, idle: int) -> str:
    """Returns its job id."""
    if any(each.name == name for each in list_holds(transport)):
        raise InputError(
            f"cluster {cluster.name} already has a hold {name!r}; use it, release it, or choose another name"
        )
    options = allocation_options(wants, cluster.gpu_option)
    options |= {"job-name": login.PREFIX + name, "no-requeue": None, "output": "/dev/null"}
    target = survey_target(cluster, transport, [], None).target
    script = batch_script(
        options, [f"exec {join(agent(target.library, 'hold', str(idle), python=cluster.python))}"]
    )
    question = Question(login.start_hold, target.base, name, script)
    transport.settle([*library_questions(target), question])
    if question.answer.job is None:
        raise TargetError(f"Slurm refused the hold: {tidy_complaint(question.answer.error)}")
    return question.answer.job


def release_hold(transport: Transport, hold: Hold) -> None:
    if (error := transport.ask(login.release_hold, hold.job_id, hold.folder)) is not None:
        raise TargetError(f"Slurm could not end the hold: {error}; try again")

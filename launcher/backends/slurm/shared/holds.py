"""Finding, starting and ending the allocations that runs can be sent into."""

import re
from typing import Any, NamedTuple

from launcher.backends.slurm.queue import tidy_complaint
from launcher.backends.slurm.script import allocation_options, batch_script
from launcher.backends.survey import survey_target
from launcher.errors import InputError, TargetError
from launcher.model.pipeline import Cluster, Resources
from launcher.model.units import parse_time
from launcher.sandbox.hold.room import Room, job_fields, room_of, seconds_left
from launcher.store.final_status import load_summary
from launcher.store.paths import RunFolder, runs_folder
from launcher.transport.base import Answers, Transport
from launcher.transport.calls import SANDBOX

PREFIX = "launcher-hold."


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
    answers = transport.call("login/holds.sh:sb_list_holds")
    if "error" in answers:
        raise TargetError(f"the holds on {transport.name} cannot be listed: {answers['error'].strip()}")
    holds = []
    for key, runs in answers.items():
        name, job, state, left, nodes, reason, folder = key.removeprefix(f"hold {PREFIX}").split("|", 6)
        is_running = state == "RUNNING"
        holds.append(
            Hold(
                name,
                job,
                "running" if is_running else "pending",
                _seconds_left(left),
                int(nodes.partition("-")[0]),
                None if is_running or reason == "None" else reason,
                sorted({entry.partition(".")[0] for entry in runs.split() if not _has_ended(entry)}),
                folder,
            )
        )
    return sorted(holds)


def _seconds_left(text: str) -> int | None:
    if text == "INVALID":  # past its time limit, until Slurm notices
        return 0
    return parse_time(text) if ":" in text else None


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
        f"start one with `launcher hold start --cluster {cluster.name}`"
    )


def read_allocation(transport: Transport, cluster: Cluster, name: str, answers: Answers) -> Allocation:
    """From the answers of `sb_describe_allocation`. `name` is a hold's name, or the id of any job."""
    if not (job := answers["job_id"]):
        raise _no_such_hold(cluster, name, list_holds(transport))
    if "error" in answers:
        kind = InputError if "Invalid job id" in answers["error"] else TargetError
        raise kind(f"--in {name}: Slurm does not show job {job}: {answers['error'].strip()}")
    fields = job_fields(answers["job"])
    if not fields["UserId"].endswith(f"({answers['uid']})"):
        raise InputError(f"--in {name}: job {job} belongs to {fields['UserId']}; use one of your own jobs")
    if fields["JobState"] not in ("PENDING", "CONFIGURING", "RUNNING"):
        raise InputError(f"--in {name}: job {job} is {fields['JobState']}; use a running or pending job")
    if re.search(r"\A.* (ArrayJobId|HetJobId)=", answers["job"]):
        raise InputError(
            f"--in {name}: job {job} is part of an array or a heterogeneous job; use an ordinary job, such "
            "as one from salloc"
        )
    is_pending = fields["JobState"] != "RUNNING"
    may_grow = is_pending and fields.get("OverSubscribe") in ("NO", "EXCLUSIVE")
    hold = re.match(rf"JobId=\d+ JobName={re.escape(PREFIX)}(?s:.*?)\n *WorkDir=(.*)", answers["job"])
    folder = hold[1] if hold else None
    return Allocation(job, folder, room_of(answers["job"]), seconds_left(fields), is_pending, may_grow)


def start_hold(transport: Transport, cluster: Cluster, name: str, wants: Resources, idle: int) -> str:
    """Returns its job id."""
    if any(each.name == name for each in list_holds(transport)):
        raise InputError(
            f"cluster {cluster.name} already has a hold {name!r}; use it, release it, or choose another name"
        )
    options = allocation_options(wants, cluster.gpu_option)
    options |= {"job-name": PREFIX + name, "no-requeue": None, "output": "/dev/null"}
    lines = [(SANDBOX / "hold" / file).read_text() for file in ("release_images.sh", "keeper.sh")]
    script = batch_script(options, [*lines, f"sb_keep_hold {idle}"])
    base = survey_target(cluster, transport, [], None)[0].target.base
    answers = transport.call("login/holds.sh:sb_start_hold", base, name, script)
    if "job" not in answers:
        raise TargetError(f"Slurm refused the hold: {tidy_complaint(answers['error'])}")
    return answers["job"].partition(";")[0]


def release_hold(transport: Transport, hold: Hold) -> None:
    answers = transport.call("login/holds.sh:sb_release_hold", hold.job_id, hold.folder)
    if "error" in answers:
        raise TargetError(f"Slurm could not end the hold: {answers['error'].strip()}; try again")

"""The one place that decides a shard's state. It is pure: it reads no file and no clock."""

import re
from enum import Enum, auto
from typing import NamedTuple

from launcher.model.states import Cause, State, Verdict
from launcher.store.attempts import Attempt

SUCCEEDED = Verdict(State.SUCCEEDED, exit_code=0)
CANCELLED = Verdict(State.CANCELLED, "cancelled", cause=Cause.CANCEL)
PRUNED = Verdict(State.SKIPPED, "pruned", cause=Cause.PRUNED)
OUT_OF_MEMORY = re.compile(r"oom[-_]kill|Out Of Memory|ran out of memory")
MAY_HIDE_OUT_OF_MEMORY = (Cause.EXIT, Cause.INSTALL, Cause.LAUNCH, Cause.SERVICE)


class Records(NamedTuple):
    """What the run's files say about one shard."""

    attempt: Attempt | None = None  # the latest of this submission
    launch_log: str = ""  # the end of what srun or the runtime printed, if the attempt failed
    is_submitted: bool = True  # a resume leaves out the shards that have succeeded
    succeeded_before: bool = False
    is_cancelled: bool = False  # the user cancelled the run
    is_pruned: bool = False  # the user pruned the shard
    held_back: Verdict | None = None  # the verdict that its dependencies impose, if it has not started


class JobState(Enum):
    UNSEEN = auto()  # the scheduler reported nothing, so only the records show whether it started
    NOT_SUBMITTED = auto()  # the submission failed; `cause` is None if another task's job was at fault
    QUEUED = auto()
    RUNNING = auto()
    COMPLETED = auto()
    CANCELLED = auto()
    FAILED = auto()  # it ended in any other way, or vanished; `cause` and `reason` say how


class JobView(NamedTuple):
    """What Slurm, or the supervisor's lock, shows of the job that runs one shard."""

    state: JobState = JobState.UNSEEN
    reason: str | None = None
    cause: Cause | None = None
    exit_code: int | None = None
    restarts: int = 0
    records_may_lag: bool = False  # it has only just ended, or its records are not copied here yet


def judge(records: Records, job: JobView) -> Verdict:
    if verdict := final_verdict(records):
        return verdict
    attempt = records.attempt
    if job.state is JobState.NOT_SUBMITTED:
        if job.cause is Cause.CANCEL:
            return CANCELLED
        return Verdict(State.FAILED if job.cause else State.SKIPPED, job.reason, cause=job.cause)
    is_idle = attempt is None or attempt.is_waiting or (attempt.ended is not None and bool(attempt.next))
    if records.is_pruned and is_idle and (not records.held_back or records.held_back.state is State.PENDING):
        return PRUNED  # its job ends as soon as it starts
    if records.held_back:
        return records.held_back
    if job.state is JobState.QUEUED and (attempt is None or job.restarts > attempt.restart):
        return Verdict(State.PENDING, job.reason)
    if job.state is JobState.UNSEEN and attempt is None:
        return Verdict(State.PENDING, job.reason)
    if job.state in (JobState.UNSEEN, JobState.QUEUED, JobState.RUNNING):
        return Verdict(State.RUNNING)
    return _after_the_job_ended(records, job)


def final_verdict(records: Records) -> Verdict | None:
    """The verdict if the records alone are final, and None if the scheduler must be asked."""
    if not records.is_submitted:
        if records.succeeded_before:
            return SUCCEEDED
        if records.is_pruned:
            return PRUNED
        return Verdict(State.FAILED, "it was not resumed, and no record shows a success", cause=Cause.LOST)
    attempt = records.attempt
    if attempt is None or attempt.ended is None or attempt.next:
        return None
    if attempt.is_pruned:
        return PRUNED
    if failure := _recorded_failure(records):
        return None if failure.cause is Cause.INTERRUPTED else failure
    return SUCCEEDED if attempt.succeeded else None


def _recorded_failure(records: Records) -> Verdict | None:
    attempt = records.attempt
    if attempt is None:
        return None
    failure = attempt.failure
    if failure and failure.cause is Cause.CANCEL:
        return CANCELLED._replace(exit_code=failure.exit_code)
    if attempt.disk_was_full:
        reason = "the disk is full, so a log or record could not be written"
        return Verdict(State.FAILED, reason, failure.exit_code if failure else None, Cause.DISK)
    if failure is None:
        return None
    cause, reason = failure.cause, failure.reason
    if attempt.site_fault:
        cause = Cause.SITE
        reason = f"the site failed to start it on {attempt.site_host}: {attempt.site_fault}"
    elif failure.phase == "allocation":  # a shared allocation ended; its time limit is not the task's
        pass
    elif cause is Cause.INTERRUPTED and "DUE TO TIME LIMIT" in records.launch_log and not attempt.next:
        cause, reason = Cause.TIME, "time limit"
    elif cause in MAY_HIDE_OUT_OF_MEMORY and OUT_OF_MEMORY.search(records.launch_log):
        # After an OOM kill, Slurm fails the step even if the command itself survived and exited 0.
        detail = "the kernel killed one of its processes" if cause is Cause.LAUNCH else reason
        cause, reason = Cause.MEMORY, f"out of memory: {detail}"
    if attempt.requeue_refusal is not None:
        reason += f"; Slurm refused to requeue the job for another attempt ({attempt.requeue_refusal})"
    return Verdict(State.FAILED, reason, failure.exit_code, cause)


def _after_the_job_ended(records: Records, job: JobView) -> Verdict:
    """The job is over, but its attempt has no result, or the retry that should follow never started."""
    attempt, recorded = records.attempt, _recorded_failure(records)
    exit_code = recorded.exit_code if recorded else None
    if records.is_cancelled and (job.state is JobState.CANCELLED or job.cause is Cause.LOST):
        return CANCELLED._replace(exit_code=exit_code)
    if job.state is JobState.CANCELLED:
        return Verdict(State.CANCELLED, job.reason, exit_code, Cause.CANCEL)
    if recorded and recorded.cause is Cause.DISK:  # on a full disk, no result will ever be written
        return recorded
    has_result = attempt is not None and attempt.ended is not None and attempt.restart >= job.restarts
    if job.records_may_lag and not has_result:
        return Verdict(State.RUNNING, "waiting for its result")
    if job.state is JobState.COMPLETED:  # the batch script exits 0 only after a success, or if it is pruned
        return PRUNED if records.is_pruned else SUCCEEDED
    # After a node failure, errors from ranks on other nodes are only effects, so Slurm's reason wins.
    if recorded and recorded.cause is not Cause.INTERRUPTED and job.cause not in (Cause.NODE, Cause.SITE):
        return recorded
    if job.cause is not Cause.LAUNCH:  # the scheduler reported a specific cause, not just an exit code
        return Verdict(State.FAILED, job.reason, exit_code or job.exit_code, job.cause)
    if records.is_cancelled:
        return CANCELLED._replace(exit_code=exit_code)
    return recorded or Verdict(State.FAILED, job.reason, job.exit_code, job.cause)

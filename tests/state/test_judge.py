"""Every way in which a shard's records and its job can stand, and the verdict for each."""

from itertools import product
from pathlib import Path

import pytest

from launcher.model.states import LIVE, Cause, State, Verdict
from launcher.state.judge import JobState, JobView, Records, final_verdict, judge
from launcher.store.attempts import Attempt, Failure


def attempt(cause=None, reason="", exit_code=None, *, log="", cancelled=False, **fields):
    failure = Failure(cause=Cause(cause), reason=reason, exit_code=exit_code) if cause else None
    started = {"path": Path(), "number": 1, "submission": 1, "restart": 0, "host": "n1", "started": 1.0}
    return Records(Attempt(**started | fields, failure=failure), log, is_cancelled=cancelled)


def exited(**fields):
    return attempt("exit", "exit code 7", 7, **fields)


def interrupted(**fields):
    return attempt("interrupted", "stopped by Slurm", 143, ended=2.0, **fields)


NOTHING, BEGUN, DONE = Records(), attempt(), attempt(ended=2.0, succeeded=True)
WAITS = Records(held_back=Verdict(State.PENDING, "needs a"))
DISK_FULL = attempt(disk_was_full=True)

UNSEEN, RUNNING, COMPLETED = JobView(), JobView(JobState.RUNNING), JobView(JobState.COMPLETED)
QUEUED = JobView(JobState.QUEUED, "Priority")
REQUEUED = JobView(JobState.QUEUED, "BeginTime", restarts=1)
SCANCELLED = JobView(JobState.CANCELLED, "cancelled in Slurm")
EXITED = JobView(JobState.FAILED, "left no record", Cause.LAUNCH, 9)
TIMED_OUT = JobView(JobState.FAILED, "time limit", Cause.TIME)
NODE_FAILED = JobView(JobState.FAILED, "node failure", Cause.NODE)
LOST = JobView(JobState.FAILED, "the supervisor died", Cause.LOST)
UNPREPARED = JobView(JobState.FAILED, "no such image", Cause.PREPARE, 1)
REFUSED = JobView(JobState.NOT_SUBMITTED, "bad account", Cause.REFUSED)
WITHDRAWN = JobView(JobState.NOT_SUBMITTED, "Slurm refused a")
JOBS = [value for value in list(vars().values()) if isinstance(value, JobView)]

SUCCESS = ("succeeded", None, 0, None)
IS_RUNNING = ("running", None, None, None)
LAGS = ("running", "waiting for its result", None, None)
EXIT_7 = ("failed", "exit code 7", 7, "exit")
CANCELLED = ("cancelled", "cancelled", None, "cancel")
DISK = ("failed", "the disk is full, so a log or record could not be written", None, "disk")


def lagging(job):
    return job._replace(records_may_lag=True)


TABLE = {
    "not started": (NOTHING, UNSEEN, ("pending", None, None, None)),
    "queued": (NOTHING, QUEUED, ("pending", "Priority", None, None)),
    "waits for a parent": (WAITS, QUEUED, ("pending", "needs a", None, None)),
    "started before its record shows": (NOTHING, RUNNING, IS_RUNNING),
    "started since the last query": (BEGUN, QUEUED, IS_RUNNING),
    "running under a supervisor": (BEGUN, UNSEEN, IS_RUNNING),
    "a rank failed and the others are stopping": (exited(), RUNNING, IS_RUNNING),
    "succeeded": (DONE, RUNNING, SUCCESS),
    "failed": (exited(ended=2.0), RUNNING, EXIT_7),
    "about to retry": (exited(ended=2.0, next="retry"), RUNNING, IS_RUNNING),
    "queued to retry": (exited(ended=2.0, next="retry"), REQUEUED, ("pending", "BeginTime", None, None)),
    "the retry never came": (exited(ended=2.0, next="retry"), lagging(EXITED), EXIT_7),
    "the retry's record is late": (
        exited(ended=2.0, next="retry"),
        lagging(EXITED._replace(restarts=1)),
        LAGS,
    ),
    "the result is late": (BEGUN, lagging(COMPLETED), LAGS),
    "only Slurm saw the success": (BEGUN, COMPLETED, SUCCESS),
    "no record": (NOTHING, EXITED, ("failed", "left no record", 9, "launch")),
    "killed for memory": (
        exited(ended=2.0, log="Detected 1 oom_kill event"),
        RUNNING,
        ("failed", "out of memory: exit code 7", 7, "memory"),
    ),
    "a gate failed, whatever the log says": (
        attempt("gate", "too low", 1, ended=2.0, log="oom-kill"),
        RUNNING,
        ("failed", "too low", 1, "gate"),
    ),
    "interrupted, and Slurm has not said why": (interrupted(), RUNNING, IS_RUNNING),
    "the log shows the time limit": (
        interrupted(log="CANCELLED DUE TO TIME LIMIT"),
        RUNNING,
        ("failed", "time limit", 143, "time"),
    ),
    "Slurm shows the time limit": (interrupted(), TIMED_OUT, ("failed", "time limit", 143, "time")),
    "interrupted for no known reason": (
        interrupted(),
        EXITED,
        ("failed", "stopped by Slurm", 143, "interrupted"),
    ),
    "failed before the time limit": (exited(), TIMED_OUT, EXIT_7),
    "a node failure outranks its effects": (exited(), NODE_FAILED, ("failed", "node failure", 7, "node")),
    "scancel by hand": (interrupted(), SCANCELLED, ("cancelled", "cancelled in Slurm", 143, "cancel")),
    "cancelled in the queue": (Records(is_cancelled=True), SCANCELLED, CANCELLED),
    "cancelled, and the job saw the marker": (Records(is_cancelled=True), EXITED, CANCELLED),
    "cancelled, and the supervisor is gone": (attempt(cancelled=True), LOST, CANCELLED),
    "cancelled after it failed": (exited(ended=2.0, cancelled=True), SCANCELLED, EXIT_7),
    "the supervisor died": (BEGUN, LOST, ("failed", "the supervisor died", None, "lost")),
    "the supervisor died after a failure": (exited(), LOST, EXIT_7),
    "its image could not be fetched": (NOTHING, UNPREPARED, ("failed", "no such image", 1, "prepare")),
    "refused, whatever it needs": (WAITS, REFUSED, ("failed", "bad account", None, "refused")),
    "another task was refused": (NOTHING, WITHDRAWN, ("skipped", "Slurm refused a", None, None)),
    "cancelled during submission": (NOTHING, REFUSED._replace(cause=Cause.CANCEL), CANCELLED),
    "the disk is full, and it still runs": (DISK_FULL, RUNNING, IS_RUNNING),
    "the disk is full, and the supervisor is gone": (DISK_FULL, LOST, DISK),
    "the disk is full, and the job is gone": (DISK_FULL, lagging(EXITED), DISK),
    "the disk is full, and the job exited 0": (DISK_FULL, COMPLETED, DISK),
    "the disk was full, and there is a result": (attempt(ended=2.0, disk_was_full=True), RUNNING, DISK),
    "the disk was full, and it was cancelled": (
        attempt("cancel", "cancelled", ended=2.0, disk_was_full=True),
        RUNNING,
        CANCELLED,
    ),
    "a cause from a later release": (
        attempt("new", "why", 1, ended=2.0),
        RUNNING,
        ("failed", "why", 1, "unknown"),
    ),
    "succeeded before the resume": (Records(is_submitted=False, succeeded_before=True), LOST, SUCCESS),
    "not resumed, and no sign of a success": (
        Records(is_submitted=False),
        COMPLETED,
        ("failed", "it was not resumed, and no record shows a success", None, "lost"),
    ),
}


@pytest.mark.parametrize(("records", "job", "expected"), TABLE.values(), ids=TABLE)
def test_verdict(records, job, expected):
    assert judge(records, job) == expected


def test_any_records_with_any_job():
    for (records, _, _), job in product(TABLE.values(), JOBS):
        verdict = judge(records, job)
        if verdict.state is State.SUCCEEDED:
            assert records is DONE or records.succeeded_before or job is COMPLETED
        if verdict.state is State.FAILED:
            assert verdict.reason and verdict.cause
        if job.state is JobState.FAILED and not records.held_back:
            assert verdict.state not in LIVE
        assert final_verdict(records) in (None, verdict)

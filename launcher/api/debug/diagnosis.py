"""Why a run failed: the failure that came first, since the later ones are usually its effects."""

import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from launcher.agent import files
from launcher.agent.specs import COMMAND
from launcher.api.debug.causes import ENTRYPOINT, Known, allocation_ended, full_disk, likely_cause
from launcher.api.debug.hangs import explain_silent_timeout, explain_stall, with_memory_peak
from launcher.api.live.stacks import LIBRARY
from launcher.api.run import Run
from launcher.errors import LauncherError
from launcher.model.secrets import without_values
from launcher.model.states import Cause, State, Verdict
from launcher.state.items import CLOSING
from launcher.state.tasks import ShardState, TaskState
from launcher.store.attempts import Attempt, Failure, all_attempts, failed_step_folder
from launcher.store.files import read_fields
from launcher.store.preparations import unfinished_logs

LINES_SHOWN = 15
BYTES_SEARCHED = 1 << 16
ALARMING = re.compile(r"error|exception|fatal|fail|denied|killed|not found|no such", re.IGNORECASE)
SCHEDULER_CHATTER = re.compile(
    r"^srun: (error: \S+: tasks? |launch/slurm|Terminating|Job step aborted|got SIG|forcing)"
)
FRAME = re.compile(r'  File "(.+)", line \d+')
ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
PHASES = {
    Cause.REFUSED: "submit",
    Cause.LOST: "unknown",
    Cause.LAUNCH: "launch",
    Cause.SITE: "launch",
    Cause.PREPARE: "prepare",
}


class Diagnosis(NamedTuple):
    """`cause` and `fix` are None where the logs match no known cause."""

    task: str
    shard: int | None
    attempt: int | None
    phase: str
    service: str | None
    rank: int | None
    node: int | None
    host: str | None
    reason: str | None
    exit_code: int | None
    log: str | None
    lines: list[str]
    cause: str | None
    fix: str | None
    stack: str | None = None  # of a task that stalled
    point: str | None = None  # of a sweep, such as `lr=0.3 bs=64`


def diagnose(run: Run) -> Diagnosis | None:
    """None if nothing has failed or stalled. A task that was allowed to fail comes last."""
    failed = [
        (task, number, shard)
        for task in run.tasks()
        for number, shard in task.shards.items()
        if shard.verdict.state is State.FAILED
    ]
    if not failed:  # with `for_each`, a task can fail although none of its shards has
        tasks = (task for task in run.tasks() if task.verdict.state is State.FAILED)
        failed = [(task, CLOSING, ShardState(task.verdict, None)) for task in tasks]
    if not failed:
        return _earlier_stall(run)
    task, number, shard = min(failed, key=lambda each: (each[0].record.allow_to_fail, _failed_at(each[2])))
    return _diagnose_shard(run, task, number, shard)


def _earlier_stall(run: Run) -> Diagnosis | None:
    """A stall is reported even if a retry succeeded, since it wasted time and may happen again."""
    submission = run.record.latest.number
    for task in run.tasks():
        for number, (_, last) in task.shards.items():
            for attempt in all_attempts(last.path.parent) if last and last.number > 1 else ():
                failure = attempt.failure
                if failure and failure.cause is Cause.STALL and attempt.submission == submission:
                    verdict = Verdict(State.FAILED, failure.reason, failure.exit_code, failure.cause)
                    return _diagnose_shard(run, task, number, ShardState(verdict, attempt))
    return None


def _failed_at(shard: ShardState) -> float:
    attempt = shard.attempt
    if attempt and shard.verdict.cause is Cause.DISK:  # it could not record when it failed
        return attempt.started
    return (attempt and ((attempt.failure and attempt.failure.time) or attempt.ended)) or float("inf")


def _diagnose_shard(run: Run, task: TaskState, number: int, shard: ShardState) -> Diagnosis:
    verdict, name, cause = shard.verdict, task.record.name, shard.verdict.cause or Cause.UNKNOWN
    attempt = shard.attempt
    if attempt and attempt.submission != run.record.latest.number:
        attempt = None
    unrecorded = Failure(cause=cause, reason="", phase=PHASES.get(cause, "command"))
    failure = (attempt and attempt.failure) or unrecorded
    hang = explain_stall(attempt, task.record.ranks) if attempt and cause is Cause.STALL else None
    if attempt and hang and hang.rank is not None:
        place = read_fields(attempt.path / f"rank-{hang.rank}.where") or {}
        node = int(place["node"]) if place else None
        failure = replace(failure, rank=hang.rank, node=node, host=place.get("host"))
    candidates = _candidate_logs(attempt, failure) if attempt else []
    if cause is Cause.PREPARE:
        candidates += unfinished_logs(run.record, name)
    if job_id := run.monitor.job_id(name):
        candidates.append(run.record.folder.backend_log(f"slurm-{job_id}"))
    tails = {path: lines for path in candidates if (lines := _tail(path, run.credentials))}
    log = next(iter(tails), None)
    evidence = [verdict.reason or "", *(line for lines in tails.values() for line in reversed(lines))]
    key = f"services.{str(failure.step).partition('.')[0]}" if failure.server else f"tasks.{name}"
    known = likely_cause(cause, failure.phase, evidence, f"{run.run_id} pipeline.{key}")
    if known and run.record.latest.runtime in (None, "host"):  # there is no image, and so no entrypoint
        known = known._replace(fix=known.fix.removesuffix(f". {ENTRYPOINT}"))
    ending = allocation_ended(run.record, verdict.reason or "")
    if hang:
        known = hang.known
    elif attempt and cause is Cause.TIME:
        known = explain_silent_timeout(attempt, ending) or ending or known
    elif ending:
        known = ending
    elif (
        attempt and known and (cause is Cause.MEMORY or "memory" in known.cause) and "GPU" not in known.cause
    ):
        known = with_memory_peak(known, attempt)
    elif cause is Cause.DISK:
        known = full_disk(run.record)
    elif cause in (Cause.EXIT, Cause.SERVICE):
        known = _missing_thing(run, name, evidence, known) or known
    return Diagnosis(
        task=name,
        shard=number if task.record.shards is not None and number != CLOSING else None,
        attempt=attempt.number if attempt else None,
        phase=failure.phase,
        service=None if failure.step == COMMAND else failure.step,
        rank=failure.rank,
        node=failure.node,
        host=(attempt.site_host or failure.host or attempt.host or None) if attempt else None,
        reason=verdict.reason,
        exit_code=verdict.exit_code,
        log=str(log) if log else None,
        lines=_telling_lines(tails[log], known.line if known else None) if log else [],
        cause=known.cause if known else None,
        fix=known.fix if known else None,
        stack=hang.stack if hang else None,
        point=task.point_name(number) or None,
    )


def _missing_thing(run: Run, task: str, evidence: list[str], known: Known | None) -> Known | None:
    """Only lines from the end of the log count, and none that came before the line of a known cause."""
    from launcher.api.debug.missing import MissingThings

    lines = evidence[: 1 + LINES_SHOWN]
    if known and known.line in lines:
        lines = lines[: lines.index(known.line) + 1]
    with suppress(OSError, LauncherError):  # the project may have moved, or be someone else's
        missing = MissingThings(run.record, task)
        for line in lines:
            if found := missing.explain(line):
                return found._replace(line=line)
    return None


def _candidate_logs(attempt: Attempt, failure: Failure) -> list[Path]:
    """The likeliest first: that of the rank that failed, then what the runtime said."""
    folder = failed_step_folder(attempt, failure)
    rank, launch = folder / f"rank-{failure.rank or 0}.log", folder / "launch.log"
    if failure.rank is not None:
        return [rank, folder / "probe.txt", launch]
    return (
        [launch, rank]
        if attempt.failure and failure.phase in ("launch", "setup", "service")
        else [rank, launch]
    )


def _tail(path: Path, credentials: list[str]) -> list[str]:
    text = without_values(ESCAPES.sub("", files.text(path, BYTES_SEARCHED)), credentials)
    lines = (line.rstrip("\r").rpartition("\r")[2][:500] for line in text.split("\n"))
    return [line for line in lines if line.strip() and not SCHEDULER_CHATTER.match(line)]


def _telling_lines(lines: list[str], matched: str | None) -> list[str]:
    """The end of the log.

    The line that shows the error, and the user's last frame, go in front if earlier.
    """
    last, earlier = lines[-LINES_SHOWN:], lines[:-LINES_SHOWN]
    front = _own_frame(lines)
    if not (matched in last or (matched is None and any(map(ALARMING.search, last)))):
        front += filter(
            None, [matched if matched in earlier else next(filter(ALARMING.search, reversed(earlier)), None)]
        )
    return [*front, "...", *last[len(front) + 1 :]] if front else last


def _own_frame(lines: list[str]) -> list[str]:
    """The last frame of a traceback that is in no library, with its code. Empty if it is shown anyway."""
    frames = [
        at for at, line in enumerate(lines) if (found := FRAME.search(line)) and not LIBRARY.search(found[1])
    ]
    if not frames or frames[-1] >= len(lines) - LINES_SHOWN:
        return []
    frame, code = lines[frames[-1] : frames[-1] + 2]
    return [frame] if FRAME.search(code) else [frame, code]

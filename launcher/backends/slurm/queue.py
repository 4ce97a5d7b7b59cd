"""Queries Slurm, parses squeue and sacct, and reads the ledger: the file of jobs that sbatch accepted."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from launcher.agent import files
from launcher.agent.login.queue import QueueReport, query_queue
from launcher.errors import TargetError
from launcher.model.ranges import parse_ranges
from launcher.model.states import Cause
from launcher.transport.base import Transport

JOB = re.compile(r"(\d+)(?:_(\d+)|_\[([\d,:%-]+)\])?")
STUCK = "STUCK"  # our own state: Slurm held the job after failed launches, and we gave up on it
MOST_RELEASES = 3
HELD_BY_FAULT = re.compile(r"(?i)failed.requeued.held|JobHoldMaxRequeue")
FORGOTTEN = "FORGOTTEN"  # our own state: squeue no longer lists the job
QUEUED = frozenset({"PENDING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD", "SPECIAL_EXIT"})


class Fault(NamedTuple):
    cause: Cause
    reason: str  # for a task that has its own Slurm job
    of_allocation: str = "ended"  # for a shared allocation, as in "hold dev was preempted"


FAULTS = {
    "TIMEOUT": Fault(Cause.TIME, "time limit", "reached its time limit"),
    "DEADLINE": Fault(Cause.TIME, "time limit: its deadline passed", "reached its time limit"),
    "OUT_OF_MEMORY": Fault(Cause.MEMORY, "out of memory", "ran out of memory"),
    "NODE_FAIL": Fault(Cause.NODE, "node failure", "ended with a node failure"),
    "BOOT_FAIL": Fault(Cause.NODE, "node failure: it did not boot", "ended with a node failure"),
    "PREEMPTED": Fault(Cause.PREEMPTED, "preempted", "was preempted"),
    "REVOKED": Fault(
        Cause.LOST, "Slurm revoked the job, because another cluster of the federation started it"
    ),
    FORGOTTEN: Fault(
        Cause.LOST, "the job left the queue with no result, and Slurm has forgotten how it ended"
    ),
}


class Sighting(Struct, frozen=True, array_like=True):
    """A job or array element as Slurm showed it. `since` is when it was first seen in this state."""

    state: str
    exit_code: int = 0
    restarts: int = 0
    reason: str = ""
    since: float = 0.0
    host: str = ""  # where its launch failed, if accounting knows

    @property
    def is_held_by_fault(self) -> bool:
        return self.state in QUEUED and HELD_BY_FAULT.search(self.reason) is not None

    @property
    def is_over(self) -> bool:
        return self.state in ("COMPLETED", "FAILED", "CANCELLED", STUCK, *FAULTS)


class Piece(NamedTuple):
    """One job or array that sbatch accepted. An array index is the shard's number minus `offset`."""

    task: str
    offset: int
    job_id: str
    name: str


class Ledger(NamedTuple):
    pieces: list[Piece]
    is_complete: bool
    refusal: tuple[str, str] | None


class Queue:
    """Queries Slurm. Monitors of several runs share one answer; a monitor's second call queries again."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._report: QueueReport | TargetError = QueueReport("", "", None)
        self._used_by: set[object] | None = None

    def ask(
        self, asker: object, *, hasten: Collection[str], cancel: Collection[str], forgotten: Collection[str]
    ) -> tuple[str, str]:
        """Returns what squeue prints, and what sacct prints about the `forgotten` jobs."""
        if self._used_by is None or asker in self._used_by or hasten or cancel or forgotten:
            try:
                self._report = self._transport.ask(
                    query_queue, sorted(hasten), sorted(cancel), sorted(forgotten)
                )
            except TargetError as error:
                self._report = error
            self._used_by = set()  # only now, because Ctrl-C may have cut the query short
        self._used_by.add(asker)
        if isinstance(self._report, TargetError):
            raise self._report
        if self._report.error is not None:
            raise TargetError(f"squeue failed: {self._report.error}")
        return self._report.queue, self._report.history


def tidy_complaint(complaint: str) -> str:
    pieces = re.split(
        r"(?:sbatch: (?:error: )?|allocation failure: |Batch job submission failed: )+", complaint
    )
    return "; ".join(dict.fromkeys(" ".join(piece.split()) for piece in pieces if piece.strip()))


def parse_ledger(text: str) -> Ledger:
    pieces, refusal = [], None
    lines = text.split("\n")[:-1]  # leaves out a line that is still being written
    for line in lines:
        kind, *fields = line.split(" ", 4 if line.startswith("job ") else 2)
        if kind == "job" and len(fields) == 4 and fields[1].isdecimal():
            pieces.append(Piece(fields[0], int(fields[1]), fields[2], fields[3]))
        elif kind == "refused" and len(fields) == 2:
            refusal = (fields[0], fields[1])
    return Ledger(pieces, "submitted" in lines or refusal is not None, refusal)


def read_ledger(path: Path) -> Ledger:
    return parse_ledger(files.text(path))


def job_keys(text: str) -> list[str]:
    """Expands `12`, `12_3` or `12_[3-9%2]` into one key for each element. Other forms give no keys."""
    match = JOB.fullmatch(text)
    if match is None:
        return []
    if not match[3]:
        return [text]
    try:
        return [f"{match[1]}_{index}" for index in parse_ranges(match[3])]
    except ValueError:
        return []


def parse_squeue(output: str, run_id: str) -> Iterator[tuple[str, Sighting]]:
    """Matches jobs by the run id in their name, because Slurm reuses job ids after a counter reset."""
    for line in output.splitlines():
        fields = [field.strip() for field in line.split("|", 5)]
        if len(fields) == 6 and fields[4].endswith(run_id) and fields[1]:
            job, state, status, restarts, _, reason = fields
            sighting = Sighting(
                state, _exit_code(status), _count(restarts), "" if reason == "None" else reason
            )
            yield from ((key, sighting) for key in job_keys(job))


def parse_sacct(output: str, run_id: str) -> Iterator[tuple[str, Sighting]]:
    for line in output.splitlines():
        fields = line.split("|", 3)
        if len(fields) == 4 and fields[3].endswith(run_id) and fields[1].strip():
            state = fields[1].split()[0]  # "CANCELLED by 1000"
            sighting = Sighting(state, _exit_code(fields[2]))
            yield from ((key, sighting) for key in job_keys(fields[0]))


def _exit_code(text: str) -> int:
    """sacct and newer squeues print CODE:SIGNAL, such as `3:0`. Older squeues print the wait status, 768."""
    if ":" in text:
        code, signal = map(_count, text.split(":", 1))
    else:
        code, signal = _count(text) >> 8 & 0xFF, _count(text) & 0x7F
    return 128 + signal if signal else code


def _count(text: str) -> int:
    return int(text) if text.isascii() and text.isdecimal() and len(text) < 12 else 0

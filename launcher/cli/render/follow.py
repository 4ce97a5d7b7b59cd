"""Following a run: its logs as they grow, and its tasks as they change."""

import io
import re
import sys
import time
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from launcher.api.run import Run
from launcher.cli.render.output import is_terminal, one_line, tell, write
from launcher.cli.render.summary import elapsed
from launcher.model.states import LIVE, State
from launcher.model.sweeps import point_name
from launcher.state.document import task_span
from launcher.state.tasks import TaskState
from launcher.store.attempts import Attempt, all_attempts
from launcher.store.logs import Log, LogReader, logs_of_attempt
from launcher.store.runs import TaskRecord
from launcher.store.samples import LogClock

if TYPE_CHECKING:
    from launcher.api.live.log_ends import LogEnds
    from launcher.cli.render.terminal import LiveTable

# Each rank and shard writes these to its own log. Errors start with `launcher: ` alone, and may repeat.
_NOTE = re.compile(rb"^launcher: (?:note|warning): .*\n", re.MULTILINE)


def label(log: Log, *, is_array: bool, has_ranks: bool, point: str = "") -> bytes:
    words = [f"{log.task}/{log.shard}" if is_array else log.task, point, log.service]
    if log.rank is not None and has_ranks:
        words.append(f"rank {log.rank}")
    if log.attempt > 1:
        words.append(f"attempt {log.attempt}")
    return f"[{' '.join(filter(None, words))}] ".encode()


def labelled(chunk: bytes, prefix: bytes) -> bytes:
    body = chunk[:-1] if chunk.endswith((b"\n", b"\r")) else chunk
    return prefix + body.replace(b"\n", b"\n" + prefix) + b"\n"


class LogFeed:
    """What is new in the logs of a run's attempts, from submission `since` on."""

    def __init__(
        self,
        run: Run,
        since: int,
        wanted: Callable[[Log], bool] = lambda log: True,
        *,
        tail: int | None = None,
        timestamps: bool = False,
        ends: "LogEnds | None" = None,
        notes_once: bool = False,
    ) -> None:
        """With `ends`, the logs are read from there and not from the run's records.

        With `notes_once`, a note or warning of the launcher is shown only the first time that it appears.
        """
        self._run, self._since, self._wanted = run, since, wanted
        self._timestamps, self._ends = timestamps, ends
        self._reader = LogReader(tail)
        self._notes_once = notes_once
        self._notes_shown: set[bytes] = set()
        self._drained: dict[
            tuple[str, int], int
        ] = {}  # for each shard, the last attempt that was read in full

    def read(self, tasks: list[TaskState], *, with_labels: bool = True) -> Iterator[bytes]:
        unread = list(self._unread(tasks))
        if self._ends:
            self._ends.fetch([attempt for _, _, attempt, _ in unread])
        for task, number, attempt, complete in unread:
            folder = self._ends.folder_of(attempt) if self._ends else attempt.path
            point = point_name(task.sweep, number)
            for log in filter(self._wanted, logs_of_attempt(folder, task.name, number)):
                has_ranks = bool(log.rank) or (task.ranks > 1 and log.service is None)
                prefix = label(log, is_array=task.shards is not None, has_ranks=has_ranks, point=point)
                chunks = self._reader.read(log, complete=complete)
                if self._notes_once:
                    chunks = filter(None, map(self._without_repeated_notes, chunks))
                if self._timestamps:
                    chunks = self._stamped(chunks, log, attempt, attempt.path / log.path.relative_to(folder))
                yield from (labelled(chunk, prefix) if with_labels else chunk for chunk in chunks)
            if complete and not self._run.trouble:  # after a failed copy, more may come
                self._drained[task.name, number] = attempt.number
        self._reader.start_later_logs_at_the_top()

    def _without_repeated_notes(self, chunk: bytes) -> bytes:
        def if_new(note: re.Match[bytes]) -> bytes:
            is_new = note[0] not in self._notes_shown
            self._notes_shown.add(note[0])
            return note[0] if is_new else b""

        return _NOTE.sub(if_new, chunk) if b"launcher: " in chunk else chunk

    def _unread(self, tasks: list[TaskState]) -> Iterator[tuple[TaskRecord, int, Attempt, bool]]:
        """The last item says whether the attempt's logs are complete."""
        for task in tasks:
            for number, (verdict, last) in task.shards.items():
                drained = self._drained.get((task.record.name, number), 0)
                if last is None or last.number == drained:
                    continue
                for attempt in [last] if last.number == drained + 1 else all_attempts(last.path.parent):
                    if attempt.number > drained and attempt.submission >= self._since:
                        yield (
                            task.record,
                            number,
                            attempt,
                            verdict.state not in LIVE or attempt.number < last.number,
                        )

    def _stamped(
        self, chunks: Iterator[bytes], log: Log, attempt: Attempt, original: Path
    ) -> Iterator[bytes]:
        clock = None
        for chunk in chunks:
            clock = clock or LogClock(original, attempt.ended or time.time())
            offset, lines = self._reader.offsets[log.path] - len(chunk), []
            for line in io.BytesIO(chunk):
                offset += len(line)
                lines += [_stamp(int(clock.when(offset))), line]
            yield b"".join(lines)


@lru_cache(maxsize=1)
def _stamp(seconds: int) -> bytes:
    return f"{datetime.fromtimestamp(seconds).astimezone().isoformat()} ".encode()


def _progress(task: TaskState) -> str | None:
    if task.record.shards is None or not task.is_live:
        return task.verdict.reason
    states = [shard.verdict.state for shard in task.shards.values()]
    counts = (
        f"{count} {state}"
        for state in (State.SUCCEEDED, State.FAILED, State.RUNNING, State.PENDING)
        if (count := states.count(state))
    )
    return ", ".join(counts) + (f" ({task.verdict.reason})" if task.verdict.reason else "")


class _Display:
    """A live table on a terminal; in a pipe, a line for each change."""

    def __init__(self, log_stream: TextIO | None, submitted: float) -> None:
        self._log_stream, self._submitted = log_stream, submitted
        self._table: LiveTable | None = None
        self._drawn_at = 0.0
        self._told: dict[str, tuple[str, str | None]] = {}
        if is_terminal(sys.stderr):
            from launcher.cli.render import terminal

            self._table = terminal.LiveTable()

    def log(self, chunk: bytes) -> None:
        assert self._log_stream
        if self._table and self._log_stream.isatty():
            self._table.print_above(chunk.decode(errors="replace"))
        else:
            write(self._log_stream, chunk)

    def note(self, text: str) -> None:
        if self._table:
            self._table.print_above(f"{text}\n")
        else:
            tell(text)

    def update(self, tasks: list[TaskState]) -> None:
        if self._table is None:
            for task in tasks:
                self._tell_change(task)
        elif time.monotonic() - self._drawn_at > 0.2:
            self._drawn_at = time.monotonic()
            order = {"running": 0, "failed": 1, "pending": 2}
            room = self._table.room
            shown = (
                tasks
                if len(tasks) <= room
                else sorted(tasks, key=lambda task: order.get(task.verdict.state, 3))
            )
            rows = [
                [task.record.name, task.verdict.state, self._time(task), _progress(task)]
                for task in shown[:room]
            ]
            more = [[f"and {len(tasks) - room} more", "", "", ""]] if len(tasks) > room else []
            self._table.update(["TASK", "STATE", "TIME", "DETAIL"], rows + more)

    def _time(self, task: TaskState) -> str:
        return (
            elapsed(self._submitted, None) if task.verdict.state == "pending" else elapsed(*task_span(task))
        )

    def _tell_change(self, task: TaskState) -> None:
        name, (state, reason, *_) = task.record.name, task.verdict
        if reason == state or (state == "running" and reason and reason.startswith("needs ")):
            reason = None  # it adds nothing, or is about the shards that have not started
        is_plain_wait = state == "pending" and (reason is None or reason.startswith("needs "))
        if self._told.get(name) != (state, reason) and not is_plain_wait:
            self._told[name] = (state, reason)
            tell(f"{name}: {state}" + (f" ({one_line(reason)})" if reason else ""))

    def close(self) -> None:
        if self._table:
            self._table.close()


def follow(run: Run, feed: LogFeed | None, log_stream: TextIO | None, timeout: float | None = None) -> bool:
    """Shows the run until it ends. Returns False if it is still going after `timeout` seconds."""
    began = time.monotonic()
    display, trouble = _Display(log_stream, run.record.latest.created), None
    try:
        for tasks in run.watch(with_logs=feed is not None):
            for chunk in feed.read(tasks) if feed else ():
                display.log(chunk)
            display.update(tasks)
            if bool(run.trouble) != bool(trouble):
                display.note(
                    f"warning: {run.trouble}; still trying"
                    if run.trouble
                    else "the cluster is responding again"
                )
            trouble = run.trouble
            if timeout is not None and time.monotonic() - began >= timeout and any(t.is_live for t in tasks):
                return False
        if feed and trouble:
            display.note(f"warning: the logs above may be incomplete; run `launcher logs {run.run_id}` later")
    finally:
        display.close()
    return True

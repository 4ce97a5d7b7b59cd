"""Following a run: its logs as they grow, and its tasks as they change."""

import io
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from launcher.api.run import Run
from launcher.cli.render.output import Row, is_terminal, one_line, tell, write
from launcher.cli.render.summary import elapsed
from launcher.model.secrets import without_values
from launcher.model.states import LIVE, State
from launcher.state.document import task_span
from launcher.state.tasks import TaskState
from launcher.store.attempts import Attempt, all_attempts
from launcher.store.logs import Log, LogReader, logs_of_attempt
from launcher.store.samples import LogClock

if TYPE_CHECKING:
    from launcher.api.live.log_ends import LogEnds
    from launcher.cli.render.terminal import LiveTable

# Each rank and shard writes these to its own log. Errors start with `launcher: ` alone, and may repeat.
_NOTE = re.compile(rb"^launcher: (?:note|warning): .*\n", re.MULTILINE)
# What pip and uv say; see sandbox/packages/output.py. A failed install repeats it without this mark.
_INSTALLER = re.compile(rb"^launcher: install: .*\n", re.MULTILINE)


def label(log: Log, state: TaskState) -> bytes:
    task = state.record
    name = task.name if task.shards is None else f"{task.name}/{log.shard}"
    words = [name, state.point_name(log.shard), log.service]
    if not task.ranks and log.service and task.shards is None:  # a shared service
        words = [log.service]
    if log.rank or (log.rank == 0 and task.ranks > 1 and log.service is None):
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

        With `notes_once`, a note or warning of the launcher is shown only the first time that it appears,
        and the output of an install only if it fails.
        """
        self._run, self._since, self._wanted = run, since, wanted
        self._timestamps, self._ends = timestamps, ends
        self._reader = LogReader(tail)
        self._notes_once = notes_once
        self._notes_shown: set[bytes] = set()
        # For each shard, the last attempt that was read in full.
        self._drained: dict[tuple[str, int], int] = {}

    def read(self, tasks: list[TaskState], *, with_labels: bool = True) -> Iterator[bytes]:
        unread = list(self._unread(tasks))
        if self._ends:
            self._ends.fetch([attempt for _, _, attempt, _ in unread])
        for state, number, attempt, complete in unread:
            task = state.record
            folder = self._ends.folder_of(attempt) if self._ends else attempt.path
            for log in filter(self._wanted, logs_of_attempt(folder, task.name, number)):
                chunks = self._reader.read(log, complete=complete)
                if self._notes_once:
                    chunks = filter(None, map(self._without_repeated_notes, chunks))
                if self._timestamps:
                    chunks = self._stamped(chunks, log, attempt, attempt.path / log.path.relative_to(folder))
                if known := self._run.credentials:
                    chunks = (os.fsencode(without_values(os.fsdecode(each), known)) for each in chunks)
                yield from (labelled(chunk, label(log, state)) if with_labels else chunk for chunk in chunks)
            if complete and not self._run.trouble:  # after a failed copy, more may come
                self._drained[task.name, number] = attempt.number
        self._reader.start_later_logs_at_the_top()

    def _without_repeated_notes(self, chunk: bytes) -> bytes:
        def if_new(note: re.Match[bytes]) -> bytes:
            is_new = note[0] not in self._notes_shown
            self._notes_shown.add(note[0])
            return note[0] if is_new else b""

        return _NOTE.sub(if_new, _INSTALLER.sub(b"", chunk)) if b"launcher: " in chunk else chunk

    def _unread(self, tasks: list[TaskState]) -> Iterator[tuple[TaskState, int, Attempt, bool]]:
        """The last item says whether the attempt's logs are complete."""
        for task in tasks:
            for number, (verdict, last) in task.shards.items():
                drained = self._drained.get((task.record.name, number), 0)
                if last is None or last.number == drained:
                    continue
                for attempt in [last] if last.number == drained + 1 else all_attempts(last.path.parent):
                    if attempt.number > drained and attempt.submission >= self._since:
                        complete = verdict.state not in LIVE or attempt.number < last.number
                        yield task, number, attempt, complete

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
    if task.record.shards is None or not task.is_live or not task.shards:
        return task.verdict.reason
    states = [shard.verdict.state for shard in task.shards.values()]
    counts = (
        f"{count} {state}"
        for state in (State.SUCCEEDED, State.FAILED, State.RUNNING, State.PENDING)
        if (count := states.count(state))
    )
    return ", ".join(counts) + (f" ({task.verdict.reason})" if task.verdict.reason else "")


def _table_row(task: TaskState, submitted: float) -> Row:
    span = (submitted, None) if task.verdict.state == "pending" else task_span(task)
    return [task.record.name, task.verdict.state, elapsed(*span), _progress(task)]


def _draw(table: "LiveTable", tasks: list[TaskState], submitted: float) -> None:
    room, order = table.room, {"running": 0, "failed": 1, "pending": 2}
    if len(tasks) > room:
        tasks = sorted(tasks, key=lambda task: order.get(task.verdict.state, 3))
    rows = [_table_row(task, submitted) for task in tasks[:room]]
    table.draw(["TASK", "STATE", "TIME", "DETAIL"], rows, len(tasks))


def _tell_changes(tasks: list[TaskState], told: dict[str, tuple[str, str | None]]) -> None:
    for task in tasks:
        name, (state, reason, *_) = task.record.name, task.verdict
        if reason == state or (state == "running" and reason and reason.startswith("needs ")):
            reason = None  # it adds nothing, or is about the shards that have not started
        is_plain_wait = state == "pending" and (reason is None or reason.startswith("needs "))
        if told.get(name) != (state, reason) and not is_plain_wait:
            told[name] = (state, reason)
            tell(f"{name}: {state}" + (f" ({one_line(reason)})" if reason else ""))


def follow(run: Run, feed: LogFeed | None, log_stream: TextIO, timeout: float | None = None) -> bool:
    """Shows the run until it ends. Returns False if it is still going after `timeout` seconds.

    A terminal gets a live table, and a pipe a line for each change.
    """
    began, drawn_at, table, trouble = time.monotonic(), 0.0, None, None
    told: dict[str, tuple[str, str | None]] = {}
    if is_terminal(sys.stderr):
        from launcher.cli.render import terminal

        table = terminal.LiveTable()
    note = table.note if table else tell
    with table or nullcontext():
        for tasks in run.watch(with_logs=feed is not None):
            for chunk in feed.read(run.with_services(tasks)) if feed else ():
                if table and log_stream.isatty():
                    table.print_above(chunk.decode(errors="replace"))
                else:
                    write(log_stream, chunk)
            if table is None:
                _tell_changes(run.with_services(tasks), told)
            elif time.monotonic() - drawn_at > 0.2:
                drawn_at = time.monotonic()
                _draw(table, run.with_services(tasks), run.record.latest.created)
            if run.trouble and not trouble:
                note(f"warning: {run.trouble}; still trying")
            elif trouble and not run.trouble:
                note("the cluster is responding again")
            trouble = run.trouble
            if timeout is not None and time.monotonic() - began >= timeout and any(t.is_live for t in tasks):
                return False
        if feed and trouble:
            note(f"warning: the logs above may be incomplete; run `launcher logs {run.run_id}` later")
    return True

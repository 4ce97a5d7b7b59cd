"""Finding a run's logs, and following them in bounded memory."""

import codecs
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from launcher.agent import files

CHUNK = 1 << 18
LONGEST_TAIL = (1 << 24) - 8192  # bytes; a little less than agent/login/live.py sends
LOG_NAME = re.compile(r"rank-(\d+)\.log|launch\.log")


class Log(NamedTuple):
    """`rank` is None for what the runtime or the scheduler said while starting the step."""

    path: Path
    task: str
    shard: int
    attempt: int
    service: str | None
    rank: int | None


def logs_of_attempt(folder: Path, task: str, shard: int) -> list[Log]:
    services = folder / "services"
    steps = [(None, folder), *((name, services / name) for name in _names(services))]
    logs = [
        Log(step / name, task, shard, int(folder.name), service, int(match[1]) if match[1] else None)
        for service, step in steps
        for name in _names(step)
        if (match := LOG_NAME.fullmatch(name))
    ]
    return sorted(logs, key=lambda log: (log.service or "", log.rank is None, log.rank))


def _names(folder: Path) -> list[str]:
    try:
        return files.names(folder)
    except OSError:
        return []


class LogReader:
    """Yields the new bytes of each log. While a log may still grow, it yields only whole lines."""

    def __init__(self, tail: int | None = None) -> None:
        """With `tail`, each log starts that many lines before the end that it has when first read."""
        self._tail = tail
        self.offsets: dict[Path, int] = {}

    def start_later_logs_at_the_top(self) -> None:
        """Stops applying `tail`: a log that appears while following is shown from its first line."""
        self._tail = None

    def read(self, log: Log, *, complete: bool) -> Iterator[bytes]:
        try:
            file = files.open_afresh(log.path)
        except OSError:
            return
        with file:
            if log.path not in self.offsets:
                self.offsets[log.path] = 0 if self._tail is None else _start_of_last_lines(file, self._tail)
            offset = self.offsets[log.path]
            # Up to its present end, so that one chatty rank cannot starve the others.
            remaining = os.fstat(file.fileno()).st_size - offset
            while remaining > 0:
                file.seek(offset)
                data = file.read(min(CHUNK, remaining))
                if not (complete and len(data) == remaining):
                    # A progress bar ends its lines with a carriage return.
                    line_end = data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1
                    data = data[:line_end] if line_end or len(data) < CHUNK else _whole_characters(data)
                if not data:
                    return
                offset, remaining = offset + len(data), remaining - len(data)
                self.offsets[log.path] = offset
                yield data


def _start_of_last_lines(file: BinaryIO, lines: int) -> int:
    """At most LONGEST_TAIL bytes from the end: a progress bar can be one line of gigabytes."""
    size = position = file.seek(0, os.SEEK_END)
    while lines and position > max(0, size - LONGEST_TAIL):
        end, position = position, max(0, position - 4096)
        file.seek(position)
        data = file.read(min(end, size - 1) - position)  # the last newline starts no line
        if (count := data.count(b"\n")) >= lines:
            return position + len(data.rsplit(b"\n", lines)[0]) + 1
        lines -= count
    return position


def _whole_characters(data: bytes) -> bytes:
    """Leaves a UTF-8 character that the chunk ends in the middle of for the next chunk."""
    return data[: codecs.utf_8_decode(data, "ignore", False)[1]]

"""Finding a run's logs, and following them in bounded memory."""

import codecs
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

CHUNK = 1 << 18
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
        return os.listdir(folder)
    except OSError:
        return []


class LogReader:
    """Hands out what is new in each log, in whole lines while the log may still grow."""

    def __init__(self) -> None:
        self._offsets: dict[Path, int] = {}

    def read(self, log: Log, *, complete: bool) -> Iterator[bytes]:
        offset = self._offsets.get(log.path, 0)
        try:
            file = open(log.path, "rb")  # noqa: SIM115 - only a failure to open is excused
        except OSError:
            return
        with file:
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
                self._offsets[log.path] = offset
                yield data


def _whole_characters(data: bytes) -> bytes:
    """Leaves a UTF-8 character that the chunk ends in the middle of for the next chunk."""
    return data[: codecs.utf_8_decode(data, "ignore", False)[1]]

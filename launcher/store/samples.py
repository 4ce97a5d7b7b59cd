"""Reading what the watcher measured. sandbox/watch/sample.sh describes a sample's line."""

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from launcher.agent import files
from launcher.store.attempts import read_tail

LONGEST_HISTORY = 1 << 20  # bytes; a year of 16 GPUs is a third of it


class Gpu(NamedTuple):
    """None where nvidia-smi says [N/A]."""

    number: int
    utilization: float | None
    memory_mib: float | None
    power_watts: float | None


class Sample(NamedTuple):
    time: int
    cpu_seconds: float
    memory_mib: float
    quiet_seconds: int
    cpu_percent: int
    gpus: tuple[Gpu, ...]


def parse_sample(line: str) -> Sample | None:
    """None for a line that is incomplete."""
    words = line.split()
    with suppress(ValueError):
        time, ticks, kibibytes, quiet, percent = map(int, words[:5])
        return Sample(time, ticks / 100, kibibytes / 1024, quiet, percent, tuple(map(_parse_gpu, words[5:])))
    return None


def _parse_gpu(word: str) -> Gpu:
    number, *figures = word.split(":")
    load, memory, watts = (float(text) if text.replace(".", "", 1).isdecimal() else None for text in figures)
    return Gpu(int(number), load, memory, watts)


def read_samples(step_folder: Path, rank: int) -> list[Sample]:
    """Oldest first. Each sums up the time since the one before it."""
    lines = read_tail(step_folder / f"rank-{rank}.samples", LONGEST_HISTORY).split("\n")[:-1]
    return list(filter(None, map(parse_sample, lines)))


class LogClock:
    """When each byte of a log was written, to about a second."""

    def __init__(self, log: Path, fallback: float) -> None:
        """`fallback` is for what the watcher has not seen: the end of a log, or all of a short task's."""
        self.fallback = fallback
        marks = list(_marks(log.with_suffix(".times")))
        self._times, self._sizes = [time for time, _ in marks], [size for _, size in marks]

    def when(self, offset: int) -> float:
        position = bisect_left(self._sizes, offset)
        return self._times[position] if position < len(self._times) else self.fallback


def _marks(path: Path) -> Iterator[tuple[int, int]]:
    with suppress(OSError), files.open_afresh(path) as file:
        for line in file:
            time, _, size = line.partition(b" ")
            if time.isdigit() and size[:-1].isdigit():
                yield int(time), int(size)

"""Reading what the watcher measured. sandbox/watch/sample.sh describes a sample's line."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from launcher.agent import files
from launcher.store.files import read_fields

LONGEST_HISTORY = 1 << 26  # bytes; a year of a rank with 16 GPUs is a third of a MiB
HISTORY = re.compile(r"(node|rank)-(\d+)\.samples")
NODE_TIMES = re.compile(r"node-\d+\.times")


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


def read_samples(step_folder: Path, names: Iterable[str]) -> dict[int, list[Sample]]:
    """By rank, oldest first. Each sums up the time since the one before it. `names` are the folder's."""
    found: dict[int, dict[Sample, None]] = defaultdict(dict)  # a line may have been sent twice
    for match in filter(None, map(HISTORY.fullmatch, names)):
        for line in files.text(step_folder / match[0], LONGEST_HISTORY).split("\n")[:-1]:
            # Older releases wrote a file for each rank.
            rank, _, figures = (match[2], "", line) if match[1] == "rank" else line.partition(" ")
            if rank.isdecimal() and (sample := parse_sample(figures)):
                found[int(rank)][sample] = None
    return {rank: sorted(samples, key=lambda each: each.time) for rank, samples in found.items()}


class LogClock:
    """When each byte of a log was written, to about a second."""

    def __init__(self, log: Path, fallback: float) -> None:
        """`fallback` is for what the watcher has not seen: the end of a log, or all of a short task's."""
        self.fallback = fallback
        marks = sorted(_marks(log), key=lambda mark: mark[::-1])
        self._times, self._sizes = [time for time, _ in marks], [size for _, size in marks]

    def when(self, offset: int) -> float:
        position = bisect_left(self._sizes, offset)
        return self._times[position] if position < len(self._times) else self.fallback


def _marks(log: Path) -> Iterator[tuple[int, int]]:
    rank = log.stem.removeprefix("rank-")
    node = (read_fields(log.with_suffix(".where")) or {}).get(
        "node"
    )  # it is known once the command has begun
    names = [f"node-{node}.times"] if node else filter(NODE_TIMES.fullmatch, files.names(log.parent))
    sources = [(log.parent / name, f"{rank} ".encode()) for name in names]
    for path, prefix in (*sources, (log.with_suffix(".times"), b"")):  # the last is an older release's
        with suppress(OSError), files.open_afresh(path) as file:
            for line in file:
                if line.startswith(prefix):
                    time, _, size = line[len(prefix) :].partition(b" ")
                    if time.isdigit() and size[:-1].isdigit():
                        yield int(time), int(size)

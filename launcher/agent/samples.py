"""The newest news of a step's ranks. sandbox/watch/sample.sh describes the files."""

import re
from typing import Dict

from . import files

NEWEST = re.compile(r"\.(node|rank)-(\d+)\.now")
TIMES = re.compile(r"(node|rank)-(\d+)\.times")
TAIL = 1 << 14  # bytes


def newest_samples(folder: str) -> Dict[int, str]:
    """By rank."""
    samples = {}
    for found in filter(None, map(NEWEST.fullmatch, files.names(folder))):
        line = files.text(f"{folder}/{found.group(0)}").partition("\n")[0]
        for rank, sample in re.findall(r"(\d+) ([^|;]*)\|[^;]*", _owner(found) + line):
            samples[int(rank)] = sample
    return samples


def last_outputs(folder: str) -> Dict[int, int]:
    """When each rank's log last grew. A rank that has long been quiet among busy ones is left out."""
    times: Dict[int, int] = {}
    for found in filter(None, map(TIMES.fullmatch, files.names(folder))):
        tail = files.read(f"{folder}/{found.group(0)}", TAIL)
        for line in tail.decode(errors="replace").split("\n")[len(tail) == TAIL : -1]:
            mark = re.fullmatch(r"(\d+) (\d+) \d+", _owner(found) + line)
            if mark:
                rank = int(mark.group(1))
                times[rank] = max(times.get(rank, 0), int(mark.group(2)))
    return times


def _owner(name: "re.Match[str]") -> str:
    """Runs of older releases have a file for each rank, whose lines do not name it."""
    return f"{name.group(2)} " if name.group(1) == "rank" else ""

"""The files outside its run that a task names: the state of those that it read, and which it wrote."""

import hashlib
import json
import os
import stat
from collections import Counter
from contextlib import suppress
from functools import lru_cache
from itertools import chain, islice
from math import inf
from typing import Dict, Iterator, List, NamedTuple, Optional, Set

from .. import files
from ..records import field, newest_attempt
from ..specs import shard_records
from .folder import Attempt

MOST_HASHED = 1 << 20  # bytes
MOST_LISTED = 200  # of each folder; the job holds its GPUs meanwhile


def note_named_files(attempt: Attempt) -> None:
    with suppress(OSError):
        began, paths = os.stat(attempt.path("started")).st_mtime_ns, attempt.task.named_files
        states = {path: state for path, state in ((each, _state(each, began)) for each in paths) if state}
        inner = (each for path in paths for each in islice(_nearest_first(path), MOST_LISTED))
        written = [each for each in inner if _written_at(each) >= began and not each.endswith(".log")]
        for name, found in (("named.json", states), ("written.json", written)):
            if found:
                files.publish(attempt.path(name), json.dumps(found).encode())


def _state(path: str, began: float) -> Optional[str]:
    """None for one that was written meanwhile, which is an output. A private one's hash could be guessed."""
    with suppress(OSError):
        found = files.status(path)
        if found and stat.S_ISREG(found.st_mode) and found.st_mtime_ns < began:
            is_hashed = found.st_size <= MOST_HASHED and found.st_mode & stat.S_IRGRP
            data = files.read(path) if is_hashed else f"{found.st_size} {found.st_mtime_ns}".encode()
            return hashlib.sha256(data).hexdigest()[:16]
    return None


def _nearest_first(top: str) -> Iterator[str]:
    pending = [top]
    for path in pending:  # the loop appends to it
        yield path
        with suppress(OSError), os.scandir(path) as entries:
            pending += [each.path for each in islice(entries, MOST_LISTED)]


def _written_at(path: str) -> int:
    with suppress(OSError):
        found = os.stat(path)
        return found.st_mtime_ns if stat.S_ISREG(found.st_mode) else 0
    return 0


class _Run(NamedTuple):
    end: int
    logs: Set[str]  # the files that several of its tasks wrote


class Overwrites:
    """Finds a file that a task left outside its run for other tasks, and that a later run has replaced."""

    def __init__(self) -> None:
        self._runs: Dict[str, _Run] = {}

    def of(self, job_folder: str, attempt: str, wanted: List[str]) -> Optional[str]:
        """`wanted` are the paths that the other tasks name."""
        for path in _written_by(attempt) if wanted else ():
            found = files.is_within(path, *wanted) and files.status(path)
            if (
                found
                and found.st_mtime_ns > self._run(job_folder).end
                and path not in self._run(job_folder).logs
            ):
                return path
        return None

    def _run(self, job_folder: str) -> _Run:
        if job_folder not in self._runs:
            tasks = [[*_attempts(job_folder, task)] for task in files.names(f"{job_folder}/records/tasks")]
            results = filter(None, (files.status(f"{each}/result") for task in tasks for each in task))
            writers = Counter(path for task in tasks for path in set(chain(*map(_written_by, task))))
            self._runs[job_folder] = _Run(
                max((each.st_mtime_ns for each in results), default=0),
                {path for path, count in writers.items() if count > 1},
            )
        return self._runs[job_folder]


def _written_by(attempt: str) -> List[str]:
    return list(json.loads(files.read(f"{attempt}/written.json") or "[]"))


class Change(NamedTuple):
    task: str
    path: str
    is_output: bool


def changes_since(job_folder: str, tasks: List[str], wanted: List[str]) -> List[Change]:
    """Of the files that the successful shards of these tasks read, or wrote at a `wanted` path."""
    overwrites, state_now, found = Overwrites(), lru_cache(None)(_state), set()
    for task in tasks:
        for attempt in _attempts(job_folder, task):
            if field(f"{attempt}/result", "state") != "succeeded":
                continue
            states = json.loads(files.read(f"{attempt}/named.json") or "{}")
            found |= {Change(task, path, False) for path in states if state_now(path, inf) != states[path]}
            output = overwrites.of(job_folder, attempt, wanted)
            found |= {Change(task, output, True)} if output else set()
    return sorted(found)


def _attempts(job_folder: str, task: str) -> Iterator[str]:
    for shard in files.numbers(f"{job_folder}/records/tasks/{task}"):
        yield newest_attempt(shard_records(job_folder, task, shard))

"""The files outside its run that a task names: the state of those that it read, and which it wrote."""

import hashlib
import json
import os
import re
import stat
import time
import zlib
from collections import Counter
from contextlib import suppress
from functools import lru_cache
from itertools import chain, islice, takewhile
from pathlib import Path
from typing import Dict, Iterator, List, NamedTuple, Optional, Set, Tuple

from .. import files
from ..records import field, newest_attempt
from ..specs import RUN_ID, shard_records
from .folder import Attempt

MOST_HASHED = 1 << 20  # bytes
MOST_RUNS = 200  # the newest, among which the writer of a file is looked for
MOST_LISTED = 200  # entries of each folder
PATIENCE = 0.25  # seconds in all; the job holds its GPUs meanwhile


def note_named_files(attempt: Attempt) -> None:
    states: Dict[str, str] = {}
    written: Dict[str, List[int]] = {}
    with suppress(OSError):
        began, give_up_at = os.stat(attempt.path("started")).st_mtime_ns, time.monotonic() + PATIENCE
        for path in takewhile(lambda _: time.monotonic() < give_up_at, attempt.task.named_files):
            times = _times_in(path)
            fresh = [each for each, moment in times.items() if moment >= began]
            written.update((each, _ending(each)) for each in fresh if not _is_log(each))
            if times and not fresh:
                states[path] = _state(path, times)
        for name, found in (("named.json", states), ("wrote.json", written)):
            if found:
                files.publish(attempt.path(name), json.dumps(found).encode())


def _is_log(path: str) -> bool:
    """Or a link to the newest one, as wandb keeps."""
    return path.endswith((".log", ".out", ".err", ".lock")) or os.path.islink(path)


def _times_in(top: str) -> Dict[str, int]:
    """When that file was last written, or the nearest files in that folder."""
    times, pending = {}, [top]
    files.status(top)  # past NFS's cache
    for path in islice(pending, MOST_LISTED):  # the loop appends to it
        with suppress(OSError):
            found = os.stat(path)
            if stat.S_ISREG(found.st_mode):
                times[path] = found.st_mtime_ns
            elif stat.S_ISDIR(found.st_mode) and len(pending) < MOST_LISTED:
                with os.scandir(path) as entries:
                    inner = (each.path for each in entries if each.name != "__pycache__")
                    pending += islice(inner, MOST_LISTED)
    return times


def _state(path: str, times: Dict[str, int]) -> str:
    """Of a small file, its content counts, unless it is private: that hash could be guessed."""
    data = ascii(sorted(times.items())).encode()
    with suppress(OSError):
        if os.path.isfile(path) and os.path.getsize(path) <= MOST_HASHED and _is_public(path):
            data = files.read(path)
    return hashlib.sha256(data).hexdigest()[:16]


def _is_public(path: str) -> bool:
    real = Path(os.path.realpath(path))
    return bool(real.stat().st_mode & stat.S_IRGRP) and all(
        each.stat().st_mode & 0o011 for each in real.parents
    )


def _ending(path: str, size: Optional[int] = None) -> List[int]:
    """Its size, and a short checksum of its last bytes, which an addition to the file leaves as they are."""
    with suppress(OSError), open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size if size is None else size
        return [size, zlib.crc32(os.pread(file.fileno(), min(size, 4096), max(0, size - 4096))) & 0xFFFF]
    return [0, 0]


def _written_at(path: str) -> int:
    with suppress(OSError):
        found = os.stat(path)
        return found.st_mtime_ns if stat.S_ISREG(found.st_mode) else 0
    return 0


class Overwrites:
    """Finds a file that a task left outside its run for other tasks, and that was replaced after the run."""

    def __init__(self) -> None:
        self._survey = lru_cache(None)(_survey)

    def of(self, job_folder: str, attempt: str, wanted: List[str]) -> Optional[str]:
        """`wanted` are the paths that the other tasks name. A file that only grows is a log."""
        for path, ending in _written_by(attempt).items() if wanted else ():
            found = files.is_within(path, *wanted) and files.status(path)
            if found:
                end, logs = self._survey(job_folder)
                is_log = path in logs or (found.st_size > ending[0] and _ending(path, ending[0]) == ending)
                if found.st_mtime_ns > end and not is_log:
                    return path
        return None


def _survey(job_folder: str) -> Tuple[int, Set[str]]:
    """When the run ended, and the files that several of its tasks wrote, which are logs too."""
    tasks = [[*_attempts(job_folder, task)] for task in files.names(f"{job_folder}/records/tasks")]
    results = filter(None, (files.status(f"{each}/result") for each in chain(*tasks)))
    writers = Counter(path for task in tasks for path in set(chain(*map(_written_by, task))))
    return max((each.st_mtime_ns for each in results), default=0), {
        path for path in writers if writers[path] > 1
    }


def _written_by(attempt: str) -> Dict[str, List[int]]:
    return dict(json.loads(files.read(f"{attempt}/wrote.json") or "{}"))


def _is_of_another_run(path: str, job_folder: str) -> bool:
    runs, own = os.path.split(job_folder)
    others = sorted(name for name in files.names(runs) if re.fullmatch(RUN_ID, name) and name != own)
    for other in reversed(others[-MOST_RUNS:]):
        with suppress(OSError):  # it may be a teammate's
            for each in _all_attempts(f"{runs}/{other}"):
                if path in _written_by(each) and _written_at(f"{each}/wrote.json") >= _written_at(path):
                    return True
    return False


def _was_written(path: str, job_folder: str) -> bool:
    """By the run itself."""
    return any(files.is_within(each, path) for at in _all_attempts(job_folder) for each in _written_by(at))


def _all_attempts(job_folder: str) -> Iterator[str]:
    return (
        each for task in files.names(f"{job_folder}/records/tasks") for each in _attempts(job_folder, task)
    )


class Change(NamedTuple):
    task: str
    path: str
    by_another_run: bool


def changes_since(job_folder: str, tasks: List[str], wanted: List[str]) -> List[Change]:
    """Of the files that the successful shards of these tasks read, or wrote at a `wanted` path."""
    overwrites, was_written, found = Overwrites(), lru_cache(None)(_was_written), set()
    state_now, is_of_another_run = (
        lru_cache(None)(lambda path: _state(path, _times_in(path))),
        lru_cache(None)(_is_of_another_run),
    )
    for task in tasks:
        for attempt in _attempts(job_folder, task):
            if field(f"{attempt}/result", "state") != "succeeded":
                continue
            states = json.loads(files.read(f"{attempt}/named.json") or "{}")
            changed = (path for path in states if state_now(path) != states[path])
            found |= {Change(task, each, False) for each in changed if not was_written(each, job_folder)}
            output = overwrites.of(job_folder, attempt, wanted)
            found |= {Change(task, output, is_of_another_run(output, job_folder))} if output else set()
    return sorted(found)


def _attempts(job_folder: str, task: str) -> Iterator[str]:
    for shard in files.numbers(f"{job_folder}/records/tasks/{task}"):
        yield newest_attempt(shard_records(job_folder, task, shard))

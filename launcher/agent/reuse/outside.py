"""Whether the files outside a run, as attempt/named_files.py noted them, have changed since."""

import json
import os
import re
import stat
from collections import Counter
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from typing import Dict, Iterable, Iterator, List, NamedTuple, Optional, Set, Tuple

from .. import files
from ..attempt.named_files import ending_of, state_now
from ..records import field, newest_attempt
from ..specs import RUN_ID, shard_records

MOST_RUNS = 200  # the newest, among which the writer of a file is looked for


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
                is_log = path in logs or (found.st_size > ending[0] and ending_of(path, ending[0]) == ending)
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


def _written_at(path: str) -> int:
    with suppress(OSError):
        found = os.stat(path)
        return found.st_mtime_ns if stat.S_ISREG(found.st_mode) else 0
    return 0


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
    attempts = ((task, each) for task in tasks for each in _attempts(job_folder, task))
    kept = ((task, each) for task, each in attempts if field(f"{each}/result", "state") == "succeeded")
    return _changes(job_folder, kept, wanted)


def changes_for_shards(job_folder: str, shards: Dict[str, List[int]]) -> List[Change]:
    """Of the files that these shards read, however they ended."""
    records = ((task, shard_records(job_folder, task, each)) for task in shards for each in shards[task])
    return _changes(job_folder, ((task, newest_attempt(each)) for task, each in records), [])


def missing(paths: List[str]) -> List[str]:
    return [path for path in paths if not files.exists(path)]


def _changes(job_folder: str, attempts: Iterable[Tuple[str, str]], wanted: List[str]) -> List[Change]:
    overwrites, was_written, found = Overwrites(), lru_cache(None)(_was_written), set()
    state_of, is_of_another_run = lru_cache(None)(state_now), lru_cache(None)(_is_of_another_run)
    for task, attempt in attempts:
        states = json.loads(files.read(f"{attempt}/named.json") or "{}")
        changed = (path for path in states if state_of(path) != states[path])
        found |= {Change(task, each, False) for each in changed if not was_written(each, job_folder)}
        output = overwrites.of(job_folder, attempt, wanted)
        found |= {Change(task, output, is_of_another_run(output, job_folder))} if output else set()
    return sorted(found)


def _attempts(job_folder: str, task: str) -> Iterator[str]:
    for shard in files.numbers(f"{job_folder}/records/tasks/{task}"):
        yield newest_attempt(shard_records(job_folder, task, shard))

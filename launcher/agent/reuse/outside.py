"""Whether the files outside a run, as attempt/named_files.py noted them, have changed since."""

import json
import os
import re
import stat
from contextlib import suppress
from functools import lru_cache
from typing import Dict, Iterable, Iterator, List, NamedTuple, Optional, Tuple

from .. import files
from ..attempt.named_files import ending_of, names_for, state_now
from ..records import field, newest_attempt
from ..specs import RUN_ID, shard_records

MOST_RUNS = 200  # the newest, among which the writer of a file is looked for
_TABLE = re.compile(r"(result|score|metric|summar|history|leaderboard|report|runs)[^/]*$", re.IGNORECASE)


class Overwrites:
    """Finds a file that a task left outside its run for other tasks, and that something else has changed."""

    def __init__(self) -> None:
        self._noted = lru_cache(None)(_noted)

    def of(self, job_folder: str, attempt: str, wanted: List[str]) -> Optional[str]:
        """`wanted` are the paths that the other tasks name."""
        named = set(wanted)
        for path, mark in _written_by(attempt).items() if named else ():
            found = None if named.isdisjoint(names_for(path)) else files.status(path)
            if not found or mark[2:] == [found.st_mtime_ns]:
                continue
            own = self._noted(job_folder).get(path, {})
            is_shared = len(set(own.values())) > 1  # mostly a log, which the user may empty
            is_table = is_shared or _TABLE.search(path)
            if is_table and found.st_size > mark[0] and ending_of(path, mark[0]) == mark[:2]:
                continue  # each task or run adds its lines
            is_later = found.st_mtime_ns > max(own, default=0)
            if (is_later and not is_shared) or self.is_of_another_run(path, job_folder):
                return path
        return None

    def was_written(self, path: str, job_folder: str) -> bool:
        """By the run itself."""
        return any(each.startswith(path) and path in names_for(each) for each in self._noted(job_folder))

    def is_of_another_run(self, path: str, job_folder: str) -> bool:
        """A reused result has the notes of the run that made it."""
        runs, written_at = os.path.dirname(job_folder), _written_at(path)
        own = self._noted(job_folder).get(path, {})
        others = sorted(name for name in files.names(runs) if re.fullmatch(RUN_ID, name))
        notes = (self._noted(f"{runs}/{other}").get(path, ()) for other in reversed(others[-MOST_RUNS:]))
        return any(moment >= written_at and moment not in own for each in notes for moment in each)


def _noted(job_folder: str) -> Dict[str, Dict[int, str]]:
    """By file, when a task of the run found it new, and which."""
    found: Dict[str, Dict[int, str]] = {}
    with suppress(OSError):  # it may be a teammate's
        for task in files.names(f"{job_folder}/records/tasks"):
            for attempt in _attempts(job_folder, task):
                moment = _written_at(f"{attempt}/wrote.json")
                for path in _written_by(attempt) if moment else ():
                    found.setdefault(path, {})[moment] = task
    return found


def _written_by(attempt: str) -> Dict[str, List[int]]:
    return dict(json.loads(files.read(f"{attempt}/wrote.json") or "{}"))


def _written_at(path: str) -> int:
    with suppress(OSError):
        found = os.stat(path)
        return found.st_mtime_ns if stat.S_ISREG(found.st_mode) else 0
    return 0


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
    overwrites, state_of, found = Overwrites(), lru_cache(None)(state_now), set()
    for task, attempt in attempts:
        states = json.loads(files.read(f"{attempt}/named.json") or "{}")
        changed = (path for path in states if state_of(path) != states[path])
        found |= {
            Change(task, each, False) for each in changed if not overwrites.was_written(each, job_folder)
        }
        output = overwrites.of(job_folder, attempt, wanted)
        found |= {Change(task, output, overwrites.is_of_another_run(output, job_folder))} if output else set()
    return sorted(found)


def _attempts(job_folder: str, task: str) -> Iterator[str]:
    for shard in files.numbers(f"{job_folder}/records/tasks/{task}"):
        yield newest_attempt(shard_records(job_folder, task, shard))

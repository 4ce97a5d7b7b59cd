"""Whether the files outside a run, as attempt/named_files.py noted them, have changed since."""

import json
import os
import re
import stat
from contextlib import suppress
from functools import lru_cache
from typing import Dict, Iterable, Iterator, List, NamedTuple, Optional, Set, Tuple

from .. import files
from ..attempt.named_files import ending_of, mark_of, names_for, state_now
from ..records import field, newest_attempt
from ..specs import RUN_ID, shard_records

MOST_RUNS = 200  # the newest, among which the writer of a file is looked for
FEW_ROWS = 8192  # bytes
_RESULTS = re.compile(r"(?i)(result|score|metric|summar|history|leaderboard|report|runs)[^/]*$")
_DATABASE = re.compile(r"\.(db|sqlite3?)(-\w+)?$")
Notes = Dict[int, Tuple[str, List[int]]]
"""By when a task found a file new: that task, and the file's mtime if it is on record."""


class Overwrites:
    """Finds a file that a task left outside its run for other tasks, and that something else has changed."""

    def __init__(self) -> None:
        self._noted = lru_cache(None)(_noted)

    def of(self, job_folder: str, attempt: str, wanted: List[str]) -> Optional[str]:
        """`wanted` are the paths that the other tasks name."""
        named = set(wanted)
        for path, mark in _written_by(attempt).items() if named else ():
            found = _is_named(path, named) and files.status(path)
            if not found or _is_as_noted(path, found, mark):
                continue
            notes = self._noted(job_folder).get(path, {})
            is_later = found.st_mtime_ns > max(notes, default=0)
            if not _is_common(path, found, mark, notes) and (
                is_later or self.is_of_another_run(path, job_folder)
            ):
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


def _is_named(path: str, named: Set[str]) -> bool:
    """What exists is no stem."""
    return any(
        files.is_within(path, each) or not os.path.exists(each)
        for each in named.intersection(names_for(path))
    )


def _is_as_noted(path: str, found: os.stat_result, mark: List[int]) -> bool:
    if mark[2:3] == [found.st_mtime_ns]:
        return True
    return bool(mark[3:]) and found.st_size == mark[0] and mark_of(path)[3:] == mark[3:]


def _is_common(path: str, found: os.stat_result, mark: List[int], notes: Notes) -> bool:
    """Whether it is a log, table or database, to which every task or run adds.

    A task also notes what another run wrote while it ran.
    """
    if len({task for task, mtime in notes.values() if mtime != [found.st_mtime_ns]}) > 1:
        return True
    is_shared, growth = len({task for task, _ in notes.values()}) > 1, found.st_size - mark[0]
    has_rows = _RESULTS.search(path) or (path.endswith((".csv", ".tsv", ".md")) and growth < FEW_ROWS)
    if growth > 0 and has_rows and ending_of(path, mark[0]) == mark[:2]:
        return True
    return is_shared and bool(_DATABASE.search(path))


def _noted(job_folder: str) -> Dict[str, Notes]:
    """By file."""
    found: Dict[str, Notes] = {}
    with suppress(OSError):  # it may be a teammate's
        for task in files.names(f"{job_folder}/records/tasks"):
            for attempt in _attempts(job_folder, task):
                moment = _written_at(f"{attempt}/wrote.json")
                for path, mark in _written_by(attempt).items() if moment else ():
                    found.setdefault(path, {})[moment] = task, mark[2:3]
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

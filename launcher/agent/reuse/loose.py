"""What is in the scratch folder, but in no task's output folder: who wrote it, and what a run began with."""

import os
import stat
from bisect import bisect_right
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate
from math import inf
from typing import Collection, Dict, Iterable, Iterator, List, NamedTuple, Optional, Set, Tuple

from .. import files
from ..attempt.listing import LEFT
from ..records import read_record
from .share import Copier

ORIGIN = "origin"


class _Span(NamedTuple):
    """Of an attempt, by the file server's clock. `found` has the loose files at its start, if known."""

    begin: float
    end: float
    found: Optional[List[str]]


class _Spans:
    def __init__(self, spans: Iterable[_Span]) -> None:
        self.all = sorted(spans, key=lambda span: span.begin)
        self._begins = [span.begin for span in self.all]
        self._ends = [0, *accumulate((span.end for span in self.all), max)]

    def last_end(self, moment: int) -> float:
        """Of those that had begun by then."""
        return self._ends[bisect_right(self._begins, moment)]


class Writers:
    """Tells by a file's time whether these tasks wrote it. If another task ran too, it is nobody's."""

    def __init__(self, job_folder: str, tasks: Collection[str]) -> None:
        self._job, every = job_folder, set(files.names(f"{job_folder}/records/tasks"))
        self.own = _Spans(
            each for task in every.intersection(tasks) for each in _attempts(job_folder, task, 0)
        )
        self._rest, self.others = every.difference(tasks), lru_cache(None)(self._find_others)

    def _find_others(self, but_for: str = "") -> _Spans:
        return _Spans(each for task in self._rest - {but_for} for each in _attempts(self._job, task, inf))

    def were_alone(self, moment: int, but_for: str = "") -> bool:
        return self.others(but_for).last_end(moment) < moment <= self.own.last_end(moment)


def loose_names(job_folder: str) -> List[str]:
    """In this order, since a task that starts meanwhile makes its records before its output folder."""
    names = set(files.names(f"{job_folder}/scratch"))
    return sorted(names.difference(files.names(f"{job_folder}/records/tasks")))


def written_by(job_folder: str, tasks: Dict[str, List[str]]) -> List[str]:
    """The loose files that these tasks made, and the folders with nothing but what they wrote.

    Each comes with the names that no task beside it uses. Those are its own also if it did not run alone.
    """
    scratch, names = f"{job_folder}/scratch", loose_names(job_folder)
    if not names or not tasks:
        return []
    writers = Writers(job_folder, tasks)
    own_names = {task: set(each) for task, each in tasks.items()}

    @lru_cache(None)
    def users_of(name: str) -> _Spans:
        users = (task for task in tasks if name in own_names[task])
        return _Spans(span for task in users for span in _attempts(job_folder, task, 0))

    def is_made(name: str, moment: int) -> bool:
        """And not only edited."""
        since = writers.others("").last_end(moment)
        spans = (*(span for span in writers.own.all if span.begin >= since), *users_of(name).all)
        return any(name not in (span.found or [name]) for span in spans)

    def search(name: str) -> Tuple[Set[bool], List[str]]:
        """Whether its files are theirs, and the largest parts of it that are."""
        found = files.own_status(f"{scratch}/{name}")
        if not stat.S_ISDIR(found.st_mode):
            moment, top = found.st_mtime_ns, name.partition("/")[0]
            is_theirs = writers.were_alone(moment) or moment <= users_of(top).last_end(moment)
            return {is_theirs}, [name] * (is_theirs and name == top and is_made(name, moment))
        if not os.access(f"{scratch}/{name}", os.R_OK | os.X_OK):
            return {False}, []
        inner = [search(f"{name}/{each}") for each in files.names(f"{scratch}/{name}")]
        kinds = {kind for each, _ in inner for kind in each}
        return kinds, [name] if kinds == {True} else [part for _, parts in inner for part in parts]

    return [part for name in names for part in search(name)[1]]


def _attempts(job_folder: str, task: str, no_end: float) -> Iterator[_Span]:
    """One that was reused had no job."""
    records = original_records(f"{job_folder}/records/tasks/{task}")
    for attempt in (f"{records}/{each}" for each in _attempts_in(records)):
        began, ended = (files.status(f"{attempt}/{name}") for name in ("started", "result"))
        fields = read_record(f"{attempt}/started") or {}
        if no_end and not ended:  # it was over by the time of the next one
            ended = files.status(f"{os.path.dirname(attempt)}/{int(os.path.basename(attempt)) + 1}/started")
        if began and fields.get("job"):
            found = fields["loose"].split("/") if "loose" in fields else None
            yield _Span(began.st_mtime_ns, ended.st_mtime_ns if ended else no_end, found)


def _attempts_in(records: str) -> Iterator[str]:
    return (f"{shard}/{n}" for shard in files.numbers(records) for n in files.numbers(f"{records}/{shard}"))


def original_records(records: str) -> str:
    """Of a task that came with --from, those of the attempts that made its outputs."""
    return f"{records}/{ORIGIN}" if os.path.isdir(f"{records}/{ORIGIN}") else records


def carry_origin(old_records: str, new_records: str) -> None:
    """With their times, so that the next run that builds on this one still knows who wrote a file."""
    old, copier = original_records(old_records), Copier(may_link=False)
    for attempt in _attempts_in(old):
        folder = f"{new_records}/{ORIGIN}/{attempt}"
        files.make_folder(folder)
        for name in ("started", "result", LEFT):
            with suppress(FileNotFoundError):
                copier.copy(f"{old}/{attempt}/{name}", f"{folder}/{name}")


def note_inherited(job_folder: str, names: List[str]) -> None:
    files.make_folder(f"{job_folder}/records")
    files.write(f"{job_folder}/records/inherited", os.fsencode("/".join(names)))


def as_inherited(job_folder: str, present: List[str]) -> Tuple[List[str], List[str]]:
    """Those that are as the run got them, and those that are not. Of an older run, any may be inherited."""
    record = f"{job_folder}/records/inherited"
    noted = files.status(record)
    names = list(filter(None, os.fsdecode(files.read(record)).split("/"))) if noted else present
    began = (noted or os.stat(f"{job_folder}/submissions/1/pipeline.json")).st_mtime_ns

    def is_intact(name: str) -> bool:
        path = f"{job_folder}/scratch/{name}"
        inner = files.walk(path) if os.path.isdir(path) and not os.path.islink(path) else ()
        return all(
            os.lstat(each).st_mtime_ns <= began for each in (path, *(entry.path for _, entry in inner))
        )

    intact = [name for name in names if name in present and is_intact(name)]
    return intact, [name for name in names if name not in intact]

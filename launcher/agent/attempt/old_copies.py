"""Fails a task that reads a project file which an earlier task has rewritten in its own working folder.

Typed one after the other, the second command would read the new file. As a task, it reads the project's.
Naming a file is not reading it, so the file's access time decides.
"""

import json
import os
import re
import time
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import islice
from typing import Container, Dict, Iterable, Iterator, List, Tuple

from .. import files
from ..records import HOST, newest_attempt
from ..specs import REWROTE
from .folder import Attempt, Guard
from .named_files import MOST_HASHED, MOST_LISTED, is_log

BUILT = re.compile(r"\.(py|so|o|ipynb)$|\.egg-info/")  # an install or a build rewrites these
LOOK_EVERY = 5  # seconds
MOST_NOTED = 2000  # files


class OldCopies(Guard):
    def __init__(self, attempt: Attempt, own: Container[str]) -> None:
        """`own` are the files that its earlier attempts wrote."""
        self._attempt, self._look_at = attempt, time.monotonic() + LOOK_EVERY
        self._watched: Dict[str, Tuple[os.stat_result, str]] = {}
        for path, writer in dict(_rewritten(attempt)).items():
            if path not in own:
                with suppress(OSError):
                    self._watch(path, writer)

    def _watch(self, path: str, writer: str) -> None:
        copy = f"{self._attempt.code}/{path}"
        old = (
            f"the project's old {path}, which {writer} rewrote only in its own working folder; "
            f"write that file to $SANDBOX_OUTPUT, and read it from $SANDBOX_SCRATCH/{writer}"
        )
        _mark_unread(copy)
        files.read(copy, 1)
        if (files.status(copy) or os.stat(copy)).st_atime_ns:
            self._watched[copy] = _mark_unread(copy), old
        else:  # mounted with noatime
            self._attempt.tell(f"warning: it may read {old}")

    def tick(self) -> None:
        if time.monotonic() >= self._look_at:
            self._look_at = time.monotonic() + LOOK_EVERY
            self.check()

    def check(self) -> None:
        for copy, (before, old) in list(self._watched.items()):
            now = files.status(copy)
            if now and now.st_ino == before.st_ino:
                if now.st_atime_ns < before.st_ctime_ns:
                    continue
                if now.st_mtime_ns == before.st_mtime_ns or now.st_atime_ns < now.st_mtime_ns:
                    self._attempt.fail("setup", f"it read {old}", exit_code=1, final=1, host=HOST)
                    return
            # It has replaced the file, or read it again after writing, and so hidden any earlier read.
            self._attempt.tell(f"warning: it may have read {old}")
            del self._watched[copy]


def _mark_unread(path: str) -> os.stat_result:
    """An NFS server learns of a read only if the file is not in the client's cache."""
    with open(path, "rb") as file:
        os.utime(file.fileno(), ns=(0, os.fstat(file.fileno()).st_mtime_ns))
        if hasattr(os, "posix_fadvise"):  # a Mac has none
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return os.fstat(file.fileno())


def note_rewritten(attempt: Attempt, sizes: Dict[str, int]) -> None:
    """`sizes` are those of the project's own files. The record is reused along with the result."""
    marks = {}
    for path in islice(sorted(each for each in sizes if not BUILT.search(each)), MOST_NOTED):
        copy = f"{attempt.code}/{path}"
        with suppress(OSError):
            if os.path.isfile(copy) and not is_log(copy):
                size = os.path.getsize(copy)
                marks[path] = (
                    [size, files.checksum(copy)] if size <= MOST_HASHED or size == sizes[path] else [size]
                )
    if marks:
        files.publish(attempt.path(REWROTE), json.dumps(marks).encode())


def agreed_marks(of_shards: Iterable[Dict[str, List[int]]]) -> Dict[str, List[int]]:
    """A file of which each shard makes its own version is a template."""
    versions: Dict[str, List[List[int]]] = {}
    for path, mark in (each for marks in of_shards for each in marks.items()):
        versions.setdefault(path, []).append(mark)
    return {path: marks[0] for path, marks in versions.items() if marks.count(marks[0]) == len(marks)}


def _rewritten(attempt: Attempt) -> Iterator[Tuple[str, str]]:
    """The files that the task names, each with the earlier task that has another version."""
    task = attempt.task
    writers = list(task.rewritten.items())
    for name, shards in task.before.items():
        folders = (newest_attempt(task.records_of(name, shard)) for shard in shards or [attempt.shard])
        records = (files.read(f"{each}/{REWROTE}").decode() or "{}" for each in folders)
        writers.append((name, agreed_marks(map(json.loads, records))))
    patterns = [each + below for each in task.project_paths for below in ("", "/*")]
    for name, marks in writers:
        named = (path for path in marks if any(fnmatchcase(path, each) for each in patterns))
        for path in islice(named, MOST_LISTED):
            copy, (size, *checksum) = f"{attempt.code}/{path}", marks[path]
            with suppress(OSError):  # the project has no such file
                if os.path.getsize(copy) != size or (checksum and checksum != [files.checksum(copy)]):
                    yield path, name

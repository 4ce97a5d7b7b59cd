"""Fails a task that reads a project file which an earlier task has rewritten in its own working folder.

Typed one after the other, the second command would read the new file. As a task, it reads the project's.
Naming a file is not reading it, so the file's access time decides.
"""

import filecmp
import glob
import os
import re
import time
from contextlib import suppress
from itertools import chain, islice
from typing import Container, Dict, Iterator, Tuple

from .. import files
from ..records import HOST, field, newest_attempt
from .folder import Attempt, Guard
from .named_files import MOST_LISTED, is_log

BUILT = re.compile(r"\.(py|so|o|ipynb)$|\.egg-info/")  # an install or a build rewrites these
LOOK_EVERY = 5  # seconds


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


def _rewritten(attempt: Attempt) -> Iterator[Tuple[str, str]]:
    """The files that the task names, each with the earlier task that has another version."""
    task = attempt.task
    for name in task.before:
        folder = field(f"{newest_attempt(task.records_of(name, 0))}/result", "code_folder")
        for pattern in task.project_paths if folder else ():
            yield from ((path, name) for path in _changed(str(folder), attempt.code, pattern))


def _changed(theirs: str, ours: str, pattern: str) -> Iterator[str]:
    files.refresh(theirs)
    top = f"{glob.escape(theirs)}/{pattern}"
    for found in islice(chain(glob.iglob(top), glob.iglob(f"{top}/**", recursive=True)), MOST_LISTED):
        path = os.path.relpath(found, theirs)
        with suppress(OSError):  # the project has no such file
            is_data = os.path.isfile(found) and not BUILT.search(path) and not is_log(found)
            if is_data and not filecmp.cmp(found, f"{ours}/{path}", shallow=False):
                yield path

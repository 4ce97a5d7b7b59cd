"""This machine as the target: a local run, or Slurm from its login node."""

import errno
import os
import shutil
import stat
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from launcher.agent.commands import context
from launcher.agent.files import refresh_down
from launcher.errors import Notify
from launcher.store.files import draft_of, link_or_copy
from launcher.transport.base import NoSuchFolder, Transport, is_sparse
from launcher.transport.environment import job_environment
from launcher.transport.questions import Question


def _copy_file(source: Path, status: os.stat_result, target: Path) -> None:
    """Like `copy2`, but the holes of a sparse file stay holes."""
    if stat.S_ISLNK(status.st_mode) or not is_sparse(status):
        shutil.copy2(source, target, follow_symlinks=False)
        return
    with open(source, "rb", buffering=0) as old, open(target, "wb") as new:
        new.truncate(status.st_size)
        position = 0
        while True:
            try:
                position = old.seek(position, os.SEEK_DATA)
            except OSError as error:
                if error.errno != errno.ENXIO:  # only a hole is left
                    raise
                break
            if not (data := old.read(1 << 16)):
                break
            if data.count(0) < len(data):  # some file systems report holes as data
                new.seek(position)
                new.write(data)
            position += len(data)
    shutil.copystat(source, target)


class LocalTransport(Transport):
    name = "this machine"

    def __init__(self, hidden: frozenset[str], slurm_cluster: str | None = None) -> None:
        self.environment = job_environment(hidden) | (
            {"SLURM_CLUSTERS": slurm_cluster} if slurm_cluster else {}
        )

    def _settle(self, questions: Sequence[Question[Any]], timeout: float | None) -> None:
        """In this process, which is quicker than any other."""
        context.environment, context.deadline = self.environment, timeout and time.monotonic() + timeout
        try:
            for each in questions:
                each.answer = each.function(*each.arguments)
        finally:
            context.environment = context.deadline = None

    def send_folder(self, base: Path, relative: Path, target_base: str, leave_out: str) -> None:
        ignore = shutil.ignore_patterns(leave_out)
        shutil.copytree(base / relative, target_base / relative, ignore=ignore, dirs_exist_ok=True)

    def send_file(self, source: Path, target: Path, notify: Notify) -> None:
        with draft_of(target) as draft:
            link_or_copy(source, draft)
            draft.replace(target)

    def fetch_folder(self, source: Path, target: Path, notify: Notify) -> None:
        refresh_down("/", str(source))
        if not source.is_dir():
            raise NoSuchFolder(f"{self.name} has no {source}")
        target.mkdir(parents=True, exist_ok=True)
        self.fetch_paths(source, os.listdir(source), target, notify)

    def fetch_paths(self, source: Path, names: Sequence[str], target: Path, notify: Notify) -> None:
        """Like rsync, it copies what it can before it fails, and lets a running task remove a file."""
        unread, waiting = None, list(names)
        for folder in {(source / name).parent for name in names}:
            refresh_down("/", str(folder))
            (target / folder.relative_to(source)).mkdir(parents=True, exist_ok=True)
        for name in waiting:  # the loop appends
            path, copy = source / name, target / name
            try:
                status = path.lstat()
                if stat.S_ISDIR(status.st_mode):
                    if copy.is_symlink():  # of an earlier fetch; the files would land where it leads
                        copy.unlink()
                    copy.mkdir(exist_ok=True)
                    waiting += [f"{name}/{each}" for each in os.listdir(path)]
                elif stat.S_ISLNK(status.st_mode) or stat.S_ISREG(status.st_mode):
                    copy.unlink(missing_ok=True)
                    _copy_file(path, status, copy)
            except PermissionError as error:
                unread = unread or error
            except FileNotFoundError:
                if os.path.lexists(path):
                    raise
        if unread:
            raise unread

    def command_line(self, command: list[str], *, terminal: bool) -> list[str]:
        return command

"""A shard's working folder: its own copy of the project, which its attempts share.

When the shard is over, only what it wrote stays, so that old runs do not use up an inode quota.
FOLDER.listing has the files as they were unpacked. It exists only while the copy is whole.
"""

import json
import os
import stat
import threading
from contextlib import suppress
from typing import Container, Dict, List, NamedTuple, Optional, Set

from .. import commands, files
from .file_times import COMPILED, renew_changed
from .folder import Attempt

Listing = Dict[str, List[int]]
"""By path. A file has its inode, size, mtime and ctime, and a folder has its mode."""


class Spares:
    """Copies that shards left as they were unpacked. Handing one on costs only a rename."""

    def __init__(self, shards: int) -> None:
        self._to_start = shards
        self._copies: List[str] = []
        self._lock = threading.Lock()

    def take(self, attempt: Attempt) -> bool:
        with self._lock:
            self._to_start -= 1
            spare = self._copies.pop() if self._copies else None
        if spare:
            files.make_folder(attempt.code)  # the spare replaces it, and takes its mode
            os.chmod(spare, stat.S_IMODE(os.stat(attempt.code).st_mode))
            _rename_copy(spare, attempt.code)
        return spare is not None

    def give(self, attempt: Attempt) -> bool:
        """False if no shard is left to take it."""
        with self._lock:
            if len(self._copies) >= self._to_start:
                return False
            spare = files.draft_name(attempt.code)
            _rename_copy(attempt.code, spare)
            self._copies.append(spare)
        return True

    def delete(self) -> None:
        """Those that are left because shards were skipped or cancelled."""
        with self._lock, suppress(OSError):
            self._to_start = 0
            while self._copies:
                delete_copy(self._copies.pop())


def spares_by_task(shards: Dict[str, int], with_own_files: Container[str]) -> Dict[str, Spares]:
    """The tasks that get the whole project share theirs."""
    common = Spares(sum(count for name, count in shards.items() if name not in with_own_files))
    return {name: Spares(count) if name in with_own_files else common for name, count in shards.items()}


def _rename_copy(source: str, target: str) -> None:
    os.rename(source, target)
    os.rename(f"{source}.listing", f"{target}.listing")


def delete_copy(folder: str) -> None:
    files.remove(f"{folder}.listing")
    files.delete_tree(folder)


def provide(attempt: Attempt, spares: Optional[Spares]) -> bool:
    """Makes the copy whole. True if an earlier attempt has left it. Raises OSError."""
    folder, is_there = attempt.code, files.exists(attempt.code)
    if os.path.exists(f"{folder}.listing") if is_there else spares and spares.take(attempt):
        _catch_up_on_times(attempt)
        return is_there
    draft = f"{folder}.draft"
    files.delete_tree(draft)
    files.make_folder(draft)
    _unpack(attempt, draft)
    listing = _list(draft)
    _renew_times(attempt, draft, listing, listing)
    if is_there:
        own = _list(folder)
        # These marks match no file, so a copy that has its own in the project's place is not handed on.
        displaced = {path: [0] * len(mark) for path, mark in listing.items() if path in own}
        _add_missing(draft, folder)
        files.delete_tree(draft)
        listing = {**{path: mark for path, mark in _list(folder).items() if path not in own}, **displaced}
    else:
        os.rename(draft, folder)
    files.publish(f"{folder}.listing", json.dumps(listing).encode())
    return is_there


def _ledger(attempt: Attempt) -> str:
    return f"{attempt.task.file_times}-{os.getuid()}"


def _renew_times(attempt: Attempt, folder: str, listing: Listing, untouched: Container[str]) -> None:
    sight = attempt.task.sight
    given = os.fsdecode(files.read(sight.files)).split("\0") if sight and sight.files else listing
    stats = {
        path: listing[path][1:3] for path in given if path in untouched and not _is_folder(listing[path])
    }
    if attempt.number > 1:  # or make would redo the steps that it has finished, such as a training
        stats = {path: each for path, each in stats.items() if path.endswith(COMPILED)}
    began = os.stat(attempt.path("started")).st_mtime_ns  # a later time means that the attempt wrote a file
    for path in renew_changed(folder, stats, _ledger(attempt), began):
        listing[path] = _mark(os.lstat(f"{folder}/{path}"))


def _catch_up_on_times(attempt: Attempt) -> None:
    """Another version of the project may have run since this copy was made."""
    path, ledger = f"{attempt.code}.listing", files.status(_ledger(attempt))
    if ledger and ledger.st_mtime_ns >= os.stat(path).st_mtime_ns:
        with suppress(ValueError):
            before, now, written = find_changes(attempt)
            _renew_times(attempt, attempt.code, before, (before.keys() & now.keys()) - written)
            files.publish(path, json.dumps(before).encode())


def _unpack(attempt: Attempt, folder: str) -> None:
    task = attempt.task
    command = ["tar", "-xof", f"{task.files}/code.tar", "-C", folder]
    if task.sight and task.sight.files:
        from ..reuse.withheld import withhold_project_files

        withhold_project_files(folder, task.sight)
        if not os.path.getsize(task.sight.files):
            return  # given an empty list, tar would unpack everything
        command += ["--null", "-T", task.sight.files]
    reply = commands.run(command, env={"PATH": os.environ.get("PATH", os.defpath), "LC_ALL": "C"})
    if not reply.ok:
        raise OSError(reply.said)


def _add_missing(source: str, target: str) -> None:
    for entry in list(os.scandir(source)):
        path = os.path.join(target, entry.name)
        if not os.path.lexists(path):
            os.rename(entry.path, path)
        elif entry.is_dir(follow_symlinks=False) and os.path.isdir(path) and not os.path.islink(path):
            _add_missing(entry.path, path)


def _list(folder: str, *, afresh: bool = False) -> Listing:
    return {
        path: _mark(files.status_of(entry) if afresh else entry.stat(follow_symlinks=False))
        for path, entry in files.walk(folder)
    }


def _mark(found: os.stat_result) -> List[int]:
    if stat.S_ISDIR(found.st_mode):
        return [found.st_mode]
    return [found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns]


def _is_folder(mark: List[int]) -> bool:
    return len(mark) == 1


class Changes(NamedTuple):
    before: Listing
    now: Listing
    written: Set[str]  # files and folders that the task made or changed


def find_changes(attempt: Attempt, *, afresh: bool = True) -> Changes:
    """Raises OSError or ValueError if the copy cannot be compared. `afresh` if other hosts wrote there."""
    before: Listing = json.loads(files.read(f"{attempt.code}.listing").decode())
    now = _list(attempt.code, afresh=afresh)
    # A new ctime alone is no change: Docker hands files back with chown, and a hard link has that effect too.
    written = {
        path
        for path, mark in now.items()
        if mark[:3] != before.get(path, [])[:3] and "__pycache__" not in path.split("/")
    }
    return Changes(before, now, written)


def tidy(attempt: Attempt, spares: Optional[Spares], *, afresh: bool, may_resume: bool = False) -> int:
    """Deletes what the shard did not write, and returns how many files it did."""
    folder = attempt.code
    try:
        before, now, written = find_changes(attempt, afresh=afresh)
        count = sum(not _is_folder(now[path]) for path in written)
        sizes = {path: before[path][1] for path in written & before.keys() if not _is_folder(before[path])}
        if sizes and not may_resume:
            from .old_copies import note_rewritten

            note_rewritten(attempt, sizes)
        if may_resume and not before.keys() <= now.keys():
            return count  # stays whole, or its next attempt would get back what it deleted
        if not (spares and all(now.get(path) == mark for path, mark in before.items())):
            _delete_all_but(folder, now, written)
        else:
            _hand_on(attempt, spares, before, now, written)
    except (OSError, ValueError):
        return 0  # what cannot be compared is kept
    return count


def _hand_on(attempt: Attempt, spares: Spares, before: Listing, now: Listing, written: Set[str]) -> None:
    """For a copy whose own files are untouched. What the shard added stays under the copy's name."""
    folder, kept = attempt.code, f"{attempt.code}.kept"
    for path in now.keys() - before.keys():
        parent = os.path.dirname(path)
        if parent and parent not in before:
            continue
        if path in written:
            files.make_folder(os.path.join(kept, parent))
            os.rename(f"{folder}/{path}", f"{kept}/{path}")
        else:
            files.delete_tree(f"{folder}/{path}")
    if not spares.give(attempt):
        delete_copy(folder)
    if written:
        os.rename(kept, folder)


def _delete_all_but(folder: str, now: Listing, written: Set[str]) -> None:
    files.remove(f"{folder}.listing")
    for path in reversed(list(now)):  # a folder comes after its content
        if path not in written:
            with suppress(OSError):  # a folder that still holds something stays
                (os.rmdir if _is_folder(now[path]) else os.unlink)(f"{folder}/{path}")
    with suppress(OSError):
        os.rmdir(folder)

"""A path that a task saved in its outputs must lead to the same file in the run that takes them over.

With no container, such a path names the earlier run. In a sweep, it has the shard's earlier number.
"""

import io
import os
import re
import stat
from fnmatch import fnmatchcase
from typing import Iterator, List, Match, NamedTuple, Optional, Sequence

from .. import files
from ..specs import HOST_VIEW, SCRATCH
from .digests import LARGE, is_large
from .share import Copier

PICKLE, ZIP = b"\x80", b"PK\x03\x04"  # how such files begin


class CannotMove(Exception):
    """Its message is a file that has such a path, in a format that cannot be rewritten."""


class Move(NamedTuple):
    """The folders of the `renumbered` tasks had `old_shard` for this point, and now have `new_shard`."""

    old_job: str
    new_job: str
    renumbered: Sequence[str] = ()
    old_shard: int = 0
    new_shard: int = 0

    def apply(self, data: bytes) -> bytes:
        old, new = self.old_job, self.new_job
        if os.path.dirname(old) == os.path.dirname(new):  # the rest may be spelled in other ways
            old, new = os.path.basename(old), os.path.basename(new)
        tasks = self.renumbered if self.old_shard != self.new_shard else ()
        if os.fsencode(old) not in data and not (tasks and SCRATCH.encode() in data):
            return data

        def moved(found: Match[bytes]) -> bytes:
            rest: bytes = found[2] or b""
            if found[3] and found[3].decode() in tasks and int(found[4]) == self.old_shard:
                rest = b"/%s/%d" % (found[3], self.new_shard)
            return os.fsencode(SCRATCH if found[1] else f"{new}/scratch") + rest

        in_job = rf"{re.escape(old)}/(?:scratch|records/tasks/[\w.-]+/\d+/\d+/{re.escape(HOST_VIEW)})"
        return re.sub(os.fsencode(rf"(?:({SCRATCH})|{in_job})(/([\w.-]+)/(\d+))?(?![\w-]|\.\w)"), moved, data)


def files_to_rewrite(folder: str, move: Move, ignored: Sequence[str]) -> List[str]:
    """Their paths from `folder`. Raises CannotMove."""
    found = []
    for path, entry in _files(folder):
        if any(fnmatchcase(path, each) or path.startswith(f"{each}/") for each in ignored):
            continue
        if is_large(entry.stat()):  # reading all of it would take minutes, and formats keep names at an end
            with files.open_afresh(entry.path) as file:
                data = file.read(LARGE) + files.read(entry.path, LARGE)
            rewritten = None if _has_path(data, move) else data
        else:
            data = files.read(entry.path)
            rewritten = _rewritten(data, move)
        if rewritten is None:
            raise CannotMove(path)
        if rewritten != data:
            found.append(path)
    return found


def text_files_to_rewrite(folder: str, move: Move) -> List[str]:
    """The same, for outputs that are taken over whatever else they hold."""
    small = ((path, files.read(entry.path)) for path, entry in _files(folder) if not is_large(entry.stat()))
    return [path for path, data in small if _rewritten(data, move) not in (None, data)]


def _files(folder: str) -> "Iterator[tuple[str, os.DirEntry[str]]]":
    """TensorBoard's logs quote a program's arguments, but nothing loads a file by them."""
    for path, entry in files.walk(folder):
        if entry.is_file(follow_symlinks=False) and ".tfevents." not in entry.name:
            yield path, entry


def _has_path(data: bytes, move: Move) -> bool:
    """Also in wide characters, as NumPy stores text."""
    return any(move.apply(each) != each for each in {data, data.replace(b"\0", b"")})


def _rewritten(data: bytes, move: Move) -> Optional[bytes]:
    """None if it has a path that cannot be changed."""
    if data.startswith(ZIP):
        return _rewritten_zip(data, move)
    moved = move.apply(data)
    if moved == data:
        return None if _has_path(data, move) else data
    if data.startswith(PICKLE) and len(moved) == len(data):  # it has each text's length
        return moved
    return None if b"\0" in data or data.startswith(PICKLE) else moved


def _rewritten_zip(data: bytes, move: Move) -> Optional[bytes]:
    """As torch.save writes it."""
    import zipfile

    if not _has_path(data, move):
        return data
    made = io.BytesIO()
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(made, "w") as new:
            for member in old.infolist():
                content = _rewritten(old.read(member), move)
                if content is None:
                    return None
                new.writestr(member, content)
    except (zipfile.BadZipFile, RuntimeError):
        return None
    return made.getvalue()


def rewrite(folder: str, paths: List[str], move: Move) -> None:
    """In copies. Each keeps its mode and time."""
    for path in (f"{folder}/{each}" for each in paths):
        found, data = os.stat(path), files.read(path)
        os.chmod(path, 0o600)
        files.write(path, _rewritten(data, move) or data)
        os.chmod(path, stat.S_IMODE(found.st_mode))
        os.utime(path, ns=(found.st_atime_ns, found.st_mtime_ns))


def repoint_links(path: str, move: Move) -> bool:
    """Absolute links that would still lead into the earlier run. True if there were any."""
    inner = [entry.path for _, entry in files.walk(path) if entry.is_symlink()] if os.path.isdir(path) else []
    has_changed = False
    for link in [path] if os.path.islink(path) else inner:
        aim = os.readlink(link)
        moved = os.fsdecode(move.apply(os.fsencode(aim)))
        if aim.startswith(f"{move.old_job}/code/") and os.path.exists(aim):
            os.unlink(link)
            Copier(may_link=False).copy(aim, link)
            has_changed = True
        elif moved != aim:
            os.unlink(link)
            os.symlink(moved, link)
            has_changed = True
    return has_changed

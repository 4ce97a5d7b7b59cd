"""A path that a task saved in its outputs must lead to the same file in the run that takes them over.

With no container, such a path names the earlier run. In a sweep, it has the shard's earlier number.
"""

import io
import os
import re
import stat
import zlib
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import IO, TYPE_CHECKING, Iterator, List, Match, NamedTuple, Optional, Sequence, Union

from .. import files
from ..specs import HOST_VIEW, SCRATCH
from .digests import LARGE, is_large
from .share import Copier

if TYPE_CHECKING:
    import zipfile

PICKLE, ZIP = b"\x80", b"PK\x03\x04"  # how such files begin
QUOTES_ONLY = re.compile(r"\.tfevents\.|\.(wandb|pyc)$")  # they name paths, but nothing loads a file by them
PIECE = 4 << 20  # bytes of a large file that are read at once
TENSOR, ALIGNMENT = re.compile(r"[^/]+/data/\d+"), 64  # in a file of torch.save's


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


class Crossing(NamedTuple):
    """For the outputs of a task that ran in a container and now has none, or the other way round."""

    old_job: str  # the one that they are in
    is_on_host: bool

    def apply(self, data: bytes) -> bytes:
        outside, inside = os.fsencode(f"{self.old_job}/scratch"), SCRATCH.encode()
        old, new = (inside, outside) if self.is_on_host else (outside, inside)
        return (
            re.sub(rb"(?<![\w.-])%s(?![\w-]|\.\w)" % re.escape(old), lambda _: new, data)
            if old in data
            else data
        )


Change = Union[Move, Crossing]


def files_to_rewrite(folder: str, move: Move, ignored: Sequence[str]) -> List[str]:
    """Their paths from `folder`. Raises CannotMove."""
    found = []
    for path, entry in _files(folder):
        if any(fnmatchcase(path, each) or path.startswith(f"{each}/") for each in ignored):
            continue
        if is_large(entry.stat()):  # reading all of it would take minutes, and formats keep names at an end
            if _has_path(_ends(entry.path), move):
                raise CannotMove(path)
        elif _names_a_path(entry.path, move):
            if not _copy_moved(entry.path, io.BytesIO(), move):
                raise CannotMove(path)
            found.append(path)
    return found


def repoint(path: str, move: Change, *, everywhere: bool) -> None:
    """The links and paths in a copied file or folder. Raises CannotMove.

    Unless `everywhere`, it passes over files that cannot be rewritten, and large ones but for lists of paths.
    """
    repoint_links(path, move)
    is_folder = os.path.isdir(path) and not os.path.islink(path)
    for each in [entry.path for _, entry in _files(path)] if is_folder else [path]:
        found = os.lstat(each)
        is_due = stat.S_ISREG(found.st_mode) and (
            everywhere or not is_large(found) or _lists_paths(each, move)
        )
        if is_due and _names_a_path(each, move) and not rewrite(each, move) and everywhere:
            raise CannotMove(each)


def _lists_paths(path: str, move: Change) -> bool:
    """Text that has a path at one of its ends. Copying a checkpoint for a path in it would take minutes."""
    ends = _ends(path)
    return b"\0" not in ends and _has_path(ends, move)


def _ends(path: str) -> bytes:
    with files.open_afresh(path) as file:
        return file.read(LARGE) + files.read(path, LARGE)


def _files(folder: str) -> "Iterator[tuple[str, os.DirEntry[str]]]":
    for path, entry in files.walk(folder):
        if entry.is_file(follow_symlinks=False) and not QUOTES_ONLY.search(entry.name):
            yield path, entry


def _has_path(data: bytes, move: Change) -> bool:
    """Also in wide characters, as NumPy stores text."""
    return any(move.apply(each) != each for each in (data, data.replace(b"\0", b"")))


def _pieces(file: IO[bytes]) -> Iterator[bytes]:
    """Each ends where no path is cut in two."""
    rest = b""
    for piece in iter(lambda: file.read(PIECE), b""):
        end = max(piece.rfind(b"\n"), piece.rfind(b'"')) + 1 if len(piece) == PIECE else 0
        end = end or len(piece)
        yield rest + piece[:end]
        rest = piece[end:]
    yield rest


def _open_zip(file: IO[bytes]) -> "Optional[zipfile.ZipFile]":
    start = file.read(len(ZIP))
    if start == ZIP:
        import zipfile

        with suppress(zipfile.BadZipFile):
            return zipfile.ZipFile(file)
    file.seek(0)
    return None


def _names_a_path(path: str, move: Change) -> bool:
    with files.open_afresh(path) as file:
        archive = _open_zip(file)
        if archive:
            with suppress(Exception):  # a member may be damaged or encrypted, and each decoder has its errors
                members = (archive.open(each) for each in archive.namelist() if not TENSOR.fullmatch(each))
                return any(_has_path(piece, move) for each in members for piece in _pieces(each))
            file.seek(0)
        return any(_has_path(piece, move) for piece in _pieces(file))


def _copy_moved(path: str, target: IO[bytes], move: Change) -> bool:
    """False if it has a path that cannot be changed."""
    with files.open_afresh(path) as file:
        archive = _open_zip(file)
        return _copy_zip(archive, target, move) if archive else _copy_pieces(file, target, move)


def _copy_pieces(source: IO[bytes], target: IO[bytes], move: Change) -> bool:
    is_pickle = None
    for piece in _pieces(source):
        is_pickle, moved = piece.startswith(PICKLE) if is_pickle is None else is_pickle, move.apply(piece)
        if moved == piece:
            is_sound = not _has_path(piece, move)
        else:  # a pickle has each text's length, and another binary format may have a checksum
            is_sound = len(moved) == len(piece) if is_pickle else b"\0" not in piece
        if not is_sound:
            return False
        target.write(moved)
    return True


def _copy_zip(archive: "zipfile.ZipFile", target: IO[bytes], move: Change) -> bool:
    """With its tensors aligned as torch.save leaves them, because they may be mapped into memory."""
    import shutil
    import zipfile

    with suppress(zipfile.BadZipFile, RuntimeError, zlib.error), zipfile.ZipFile(target, "w") as made:
        for member in archive.infolist():
            info, is_huge = zipfile.ZipInfo(member.filename, member.date_time), member.file_size > 1 << 30
            info.compress_type, info.external_attr = member.compress_type, member.external_attr
            gap = -(target.tell() + 34 + len(member.filename.encode()) + 20 * is_huge) % ALIGNMENT
            info.extra = b"FB" + gap.to_bytes(2, "little") + b"Z" * gap
            with archive.open(member) as old, made.open(info, "w", force_zip64=is_huge) as new:
                if TENSOR.fullmatch(member.filename):
                    shutil.copyfileobj(old, new, PIECE)
                elif not _copy_pieces(old, new, move):
                    return False
        return True
    return False


def rewrite(path: str, move: Change) -> bool:
    """A copy, which keeps its mode and time. False if it has a path that cannot be changed."""
    found, draft = os.stat(path), files.draft_name(path)
    try:
        with (
            open(os.open(draft, os.O_WRONLY | os.O_CREAT, 0o600), "wb") if is_large(found) else io.BytesIO()
        ) as target:
            if not _copy_moved(path, target, move):
                return False
            if isinstance(target, io.BytesIO):  # in place, because its folder may be read-only
                os.chmod(path, 0o600)
                files.write(path, target.getvalue())
        if is_large(found):
            os.rename(draft, path)
    finally:
        files.remove(draft)
    os.chmod(path, stat.S_IMODE(found.st_mode))
    os.utime(path, ns=(found.st_atime_ns, found.st_mtime_ns))
    return True


def repoint_links(path: str, move: Change) -> bool:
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

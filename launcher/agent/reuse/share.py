"""Giving a new run the outputs of an earlier one, so that neither can change the other's."""

import fcntl
import os
import stat
from contextlib import suppress
from typing import Dict, Tuple

from .. import files
from .digests import is_large

FICLONE = 0x40049409  # Linux: the two files share their blocks until one is written to
CHUNK = 1 << 20


class Copier:
    """Copies trees with their modes, times and inner hard links. Its methods raise OSError."""

    def __init__(self, *, may_link: bool, is_writable: bool = False) -> None:
        """`is_writable` gives back the right to write that linking has taken from large files."""
        self._may_link, self._is_writable = may_link, is_writable
        self._copied: Dict[Tuple[int, int], str] = {}
        self.has_linked = False  # the two trees now have files in common

    def copy(self, source: str, target: str) -> None:
        found = os.lstat(source)
        if stat.S_ISDIR(found.st_mode):
            os.mkdir(target, 0o700)
            for name in os.listdir(source):
                self.copy(f"{source}/{name}", f"{target}/{name}")
        elif stat.S_ISLNK(found.st_mode):
            os.symlink(os.readlink(source), target)
            return
        elif not stat.S_ISREG(found.st_mode):
            os.mknod(target, found.st_mode)
        elif (found.st_dev, found.st_ino) in self._copied:
            files.link_or_copy(self._copied[found.st_dev, found.st_ino], target)
            return
        elif not self._copy_file(source, target, found):
            return
        os.chmod(target, stat.S_IMODE(found.st_mode) | 0o200 * (self._is_writable and is_large(found)))
        os.utime(target, ns=(found.st_atime_ns, found.st_mtime_ns))

    def _copy_file(self, source: str, target: str, found: os.stat_result) -> bool:
        """False if it was linked."""
        if found.st_nlink > 1:
            self._copied[found.st_dev, found.st_ino] = target
        if is_large(found):
            if _clone(source, target):
                return True
            # A writable file with several links may belong to a data set, whose mode we must not change.
            if self._may_link and (found.st_nlink == 1 or not found.st_mode & 0o222):
                with suppress(OSError):
                    if found.st_mode & 0o222:
                        os.chmod(source, stat.S_IMODE(found.st_mode) & ~0o222)
                    os.link(source, target)
                    self.has_linked = True
                    return False
        _copy_content(source, target)
        return True


def _clone(source: str, target: str) -> bool:
    with open(source, "rb") as reader, open(target, "xb") as writer, suppress(OSError):
        fcntl.ioctl(writer.fileno(), FICLONE, reader.fileno())
        return True
    os.unlink(target)
    return False


def _copy_content(source: str, target: str) -> None:
    """A sparse file stays sparse."""
    hole = bytes(CHUNK)
    with open(source, "rb") as reader, open(os.open(target, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as writer:
        for piece in iter(lambda: reader.read(CHUNK), b""):
            if piece == hole:
                writer.seek(CHUNK, os.SEEK_CUR)
            else:
                writer.write(piece)
        writer.truncate()


def unlink_large_files(folder: str) -> None:
    """Root can write to a read-only file, so a task that runs as root on the host needs copies."""
    for _, entry in files.walk(folder):
        found = entry.stat(follow_symlinks=False)
        if is_large(found) and found.st_nlink > 1:
            draft = files.draft_name(entry.path)
            Copier(may_link=False).copy(entry.path, draft)
            os.rename(draft, entry.path)

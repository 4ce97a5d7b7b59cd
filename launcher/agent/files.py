"""Files that another host may have written: publish, look afresh, wait. Nothing else polls a path.

An NFS client trusts "no such file", and a file's size and time, for up to a minute. Opening a folder makes it
ask the server whether that folder has changed, and opening a file does the same for the file. So every look
here opens first.

What the agent creates is never writable by others: in a shared job_dir, whoever can write the records or the
code can run commands in the job.
"""

import fcntl
import os
import stat
import time
from contextlib import suppress
from typing import BinaryIO, Callable, Dict, Iterator, List, Optional, Tuple, Union

AnyPath = Union[str, "os.PathLike[str]"]
MOST_HOPS = 40  # links that one path may pass, as in Linux


def is_within(path: str, *folders: str) -> bool:
    """By its spelling. A folder is within itself."""
    return any(f"{path}/".startswith(f"{folder.rstrip('/')}/") for folder in folders)


def refresh(folder: AnyPath) -> None:
    """Makes this host forget what it knew about the names in `folder`."""
    parent = os.path.dirname(folder)
    try:
        os.close(os.open(folder or ".", os.O_RDONLY | os.O_DIRECTORY))
    except FileNotFoundError:  # each level of a path has a cache of its own
        if parent != os.fspath(folder):
            refresh(parent)
            with suppress(OSError):
                os.close(os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
    except OSError:
        pass


def refresh_down(top: str, folder: str) -> None:
    """Each level from `top` to `folder`. A folder that was moved aside would still answer to its old name."""
    if len(folder) > len(top):
        refresh_down(top, os.path.dirname(folder))
    refresh(folder)


def exists(path: AnyPath) -> bool:
    refresh(os.path.dirname(path))
    return os.path.exists(path)


def names(folder: AnyPath) -> List[str]:
    """Empty if there is no such folder."""
    with suppress(OSError):
        return os.listdir(folder)
    refresh(os.path.dirname(folder))
    with suppress(FileNotFoundError, NotADirectoryError):
        return os.listdir(folder)
    return []


def numbers(folder: AnyPath) -> List[int]:
    return sorted(int(name) for name in names(folder) if name.isdecimal())


def open_afresh(path: AnyPath) -> BinaryIO:
    try:
        return open(path, "rb")
    except FileNotFoundError:
        refresh(os.path.dirname(path))
        return open(path, "rb")


def read(path: AnyPath, last: Optional[int] = None) -> bytes:
    """The file, or its `last` bytes. Empty if it cannot be read."""
    try:
        with open_afresh(path) as file:
            if last is not None:
                file.seek(max(0, file.seek(0, os.SEEK_END) - last))
            return file.read()
    except OSError:
        return b""


def checksum(path: str) -> int:
    import zlib

    total = 0
    with open(path, "rb") as file:
        for block in iter(lambda: file.read(1 << 20), b""):
            total = zlib.crc32(block, total)
    return total


def text(path: AnyPath, last: Optional[int] = None) -> str:
    return read(path, last).decode(errors="replace")


def last_line(path: AnyPath) -> str:
    """What a program said last in this log."""
    return text(path, 4096).strip().rpartition("\n")[2]


def status(path: AnyPath) -> Optional[os.stat_result]:
    """Of the file that `path` leads to. None if there is none."""
    refresh(os.path.dirname(path))
    try:
        known = os.stat(path)
    except OSError:
        return None
    return _afresh(path, known)


def _afresh(path: AnyPath, known: os.stat_result) -> os.stat_result:
    if stat.S_ISREG(known.st_mode):
        with suppress(OSError):
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            try:
                return os.fstat(descriptor)
            finally:
                os.close(descriptor)
    return known


def walk(folder: str, prefix: str = "") -> Iterator[Tuple[str, "os.DirEntry[str]"]]:
    """(path from `folder`, entry), each folder before its content. Raises OSError where it cannot read."""
    for entry in list(os.scandir(folder)):
        yield prefix + entry.name, entry
        if entry.is_dir(follow_symlinks=False):
            yield from walk(entry.path, f"{prefix}{entry.name}/")


def readable_entries(folder: str) -> "Iterator[os.DirEntry[str]]":
    """Like `walk`, for a folder that may be absent, or change meanwhile."""
    with suppress(OSError):
        for entry in list(os.scandir(folder)):
            yield entry
            if entry.is_dir(follow_symlinks=False):
                yield from readable_entries(entry.path)


def links_in(folder: str) -> Iterator[str]:
    return (entry.path for entry in readable_entries(folder) if entry.is_symlink())


def entries_afresh(folder: str) -> "List[os.DirEntry[str]]":
    """By name. NFS sends the entries' attributes with a listing, so the one that it remembers is dropped."""
    if hasattr(os, "posix_fadvise"):
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        with suppress(OSError):
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        os.close(descriptor)
    return sorted(os.scandir(folder), key=lambda entry: os.fsencode(entry.name))


def status_of(entry: "os.DirEntry[str]") -> os.stat_result:
    """Of the entry itself, also if it is a link."""
    return _afresh(entry.path, entry.stat(follow_symlinks=False))


def own_status(path: str) -> os.stat_result:
    """The same by path. Raises OSError."""
    return _afresh(path, os.lstat(path))


def refresh_files(folder: str) -> None:
    """Before a program that goes by `stat`, such as rsync, reads them."""
    refresh_down("/", folder)
    for entry in readable_entries(folder):
        with suppress(OSError):
            status_of(entry)


def wait_for(condition: Callable[[], object], seconds: float, pause: float = 0.1) -> bool:
    give_up_at = time.monotonic() + seconds
    while not condition():
        if time.monotonic() >= give_up_at:
            return False
        time.sleep(pause)
    return True


def make_folder(path: str, mode: int = 0o755) -> None:
    """With its parents, which get the same mode."""
    try:
        os.mkdir(path, mode)
    except FileExistsError:
        pass
    except FileNotFoundError:
        make_folder(os.path.dirname(path), mode)
        with suppress(FileExistsError):
            os.mkdir(path, mode)


def make_shared_folder(path: str) -> None:
    """For a cache. The user's umask decides whether teammates may add to it."""
    make_folder(path, 0o777)


def is_own(path: str) -> bool:
    try:
        return exists(path) and os.lstat(path).st_uid == os.getuid()
    except OSError:
        return False


def open_lock(path: str) -> BinaryIO:
    """For writing, because NFS grants an exclusive lock only then."""
    return open_to_append(path, 0o666)


def try_lock(file: BinaryIO, *, shared: bool = False) -> bool:
    """False if another process has a lock that rules this one out."""
    try:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def open_to_append(path: str, mode: int = 0o644) -> BinaryIO:
    return open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, mode), "ab")


def append(path: str, text: str) -> None:
    with open_to_append(path) as file:
        file.write(encode(text))


def touch(path: str) -> None:
    open_to_append(path).close()


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def write(path: str, data: bytes, mode: int = 0o644) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as file:
        file.write(data)


def draft_name(path: str) -> str:
    folder, name = os.path.split(path)
    return os.path.join(folder, f".{name}.{os.urandom(6).hex()}")


def publish(path: str, data: bytes, *, replace: bool = True, mode: int = 0o644) -> None:
    """A reader sees all of the file or none. Without `replace`, the first writer wins."""
    draft = draft_name(path)
    try:
        write(draft, data, mode)
        if not replace:
            with suppress(OSError):  # a link never replaces a file, but some file systems have none
                os.link(draft, path)
        if replace or not exists(path):
            os.rename(draft, path)
    finally:
        remove(draft)


def publish_copy(source: str, path: str) -> None:
    draft = draft_name(path)
    try:
        with open(source, "rb") as old, open_to_append(draft) as new:
            for piece in iter(lambda: old.read(1 << 20), b""):
                new.write(piece)
        os.rename(draft, path)
    finally:
        remove(draft)


def remove(path: str) -> None:
    with suppress(FileNotFoundError, NotADirectoryError):
        os.unlink(path)


def remove_starting(prefix: str) -> None:
    """The files of one folder whose paths start so."""
    folder, start = os.path.split(prefix)
    for name in names(folder):
        if name.startswith(start):
            remove(f"{folder}/{name}")


def delete_tree(path: str, blocks: Optional[Dict[int, int]] = None) -> None:
    """Also read-only folders. Files keep their mode, because another run may share them.

    It notes in `blocks` how many each inode had, which saves a second walk.
    """
    with suppress(FileNotFoundError, NotADirectoryError):
        found = os.lstat(path)
        if blocks is not None:
            blocks[found.st_ino] = found.st_blocks
        if not stat.S_ISDIR(found.st_mode):
            os.unlink(path)
            return
        if not os.access(path, os.R_OK | os.W_OK | os.X_OK):
            os.chmod(path, 0o700)
        for entry in list(os.scandir(path)):
            if blocks is None and not entry.is_dir(follow_symlinks=False):
                remove(entry.path)
            else:
                delete_tree(entry.path, blocks)
        os.rmdir(path)


def link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        import shutil

        shutil.copy2(source, target)

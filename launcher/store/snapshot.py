"""The project as it was at submission: one tar file, named after its content.

One file suits cluster file systems and rsync's deltas. An index of file sizes and timestamps finds the
snapshot of an unchanged project without reading any file.

A file that not everyone could read is unpacked for its owner alone, and makes the whole archive private.
"""

import codecs
import hashlib
import io
import os
import re
import stat
import time
from collections.abc import Callable, Collection
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from launcher.errors import InputError
from launcher.model.names import short_hash
from launcher.store.credential_files import credentials_among
from launcher.store.files import create_private, draft_of, format_size, write_atomically
from launcher.store.paths import code_store, launcher_home
from launcher.store.project import unreadable

if TYPE_CHECKING:
    from tarfile import TarInfo

SETTLED_NS = 2_000_000_000  # a newer file could change again within its time stamp's precision
CHUNK = 1 << 20


class Snapshot(NamedTuple):
    """`name` is its name in a code store."""

    archive: Path
    code_hash: str
    name: str


def stored_name(root: str, code_hash: str) -> str:
    """The prefix that a project's snapshots share lets rsync find the last one to build on."""
    return f"{short_hash(os.fsencode(root), 8)}-{code_hash}.tar"


class _Member(NamedTuple):
    name: str
    source: str
    status: os.stat_result
    link: str | None
    is_private: bool


def take_snapshot(
    root: str,
    files: dict[str, str],
    shell_scripts: Collection[str],
    max_bytes: int,
    private: Collection[str] = (),
) -> Snapshot:
    """`shell_scripts` are converted to UTF-8 with no BOM and Unix line endings, so bash can run them.

    `private` has the real paths of files that are known to hold a secret, whoever can read them.
    """
    members = _members(os.path.realpath(root), files, private)
    _check_size(members, max_bytes)
    store = code_store(launcher_home())
    store.mkdir(parents=True, exist_ok=True)
    stamps = "\0".join(
        f"{name}\0{link}\0{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino} "
        f"{is_private}"
        for name, _, status, link, is_private in members
    )
    index = store / f"{short_hash(os.fsencode(stamps + repr(sorted(shell_scripts))), 64)}.index"
    if index.exists():
        known = index.read_text()
        if (archive := store / stored_name(root, known)).exists():
            return Snapshot(archive, known, archive.name)
    began = time.time_ns()
    with draft_of(store / "snapshot") as draft:
        if any(member.is_private for member in members):
            create_private(draft)
        code_hash = _write_archive(draft, members, shell_scripts)
        archive = store / stored_name(root, code_hash)
        if not archive.exists():
            draft.replace(archive)
    if all(began - member.status.st_ctime_ns > SETTLED_NS for member in members):
        write_atomically(index, code_hash.encode())
    return Snapshot(archive, code_hash, archive.name)


def adopt_snapshot(snapshot: Snapshot, run_id: str) -> Snapshot:
    """A copy in this user's store, if its content has the hash that a run's record gives it."""
    import shutil
    import tarfile

    archive = code_store(launcher_home()) / snapshot.name
    try:
        if not re.fullmatch("[0-9a-f]{64}", snapshot.code_hash):
            raise tarfile.TarError("it has no hash")
        if not archive.exists():
            archive.parent.mkdir(parents=True, exist_ok=True)
            with draft_of(archive) as draft:
                if not snapshot.archive.stat().st_mode & stat.S_IROTH:
                    create_private(draft)
                shutil.copyfile(snapshot.archive, draft)
                if _hash_of(draft) != snapshot.code_hash:
                    raise tarfile.TarError("it has been changed")
                draft.replace(archive)
    except (OSError, tarfile.TarError) as error:
        raise InputError(f"the code of run {run_id} cannot be used: {error}") from None
    return snapshot._replace(archive=archive)


def _hash_of(path: Path) -> str:
    import tarfile

    digest = hashlib.sha256()
    with tarfile.open(path) as archive:
        for info in archive:
            digest.update(_heading(info))
            file = archive.extractfile(info) if info.isreg() else None
            while file and (data := file.read(CHUNK)):
                digest.update(data)
    return digest.hexdigest()


def _heading(info: "TarInfo") -> bytes:
    """What the hash has of a member, besides its content."""
    rest = f"link\0{info.linkname}" if info.issym() else f"{info.mode}\0{info.size}"
    return os.fsencode(f"{info.name}\0{rest}\0")


def _members(root: str, files: dict[str, str], private: Collection[str]) -> list[_Member]:
    members, is_open, credentials = [], _openness(root), set(credentials_among(files, root))
    for name in sorted(files):
        source, link = files[name], None
        try:
            status = os.lstat(source)
        except (FileNotFoundError, NotADirectoryError):
            continue  # git knows it, but it was deleted
        except OSError as error:
            raise unreadable(source, error) from None
        if stat.S_ISLNK(status.st_mode):
            link = _link_in_snapshot(root, name, source, files)
            if link is None:
                status, source = os.stat(source), os.path.realpath(source)
        if link is not None or stat.S_ISREG(status.st_mode):
            is_public = status.st_mode & stat.S_IROTH and is_open(source.rpartition("/")[0])
            is_private = not is_public or source in private or name in credentials
            members.append(_Member(name, source, status, link, is_private))
    return members


def _openness(root: str) -> Callable[[str], bool]:
    """Tells whether everyone can enter a folder. The folders above the project are not asked."""

    @cache
    def is_open(folder: str) -> bool:
        if not folder or root.startswith(f"{folder}/"):
            return True
        return bool(os.stat(folder).st_mode & stat.S_IXOTH) and is_open(folder.rpartition("/")[0])

    return is_open


def _link_in_snapshot(root: str, name: str, source: str, files: dict[str, str]) -> str | None:
    """Where the link should point, or None if it is to be stored as the file that it names."""
    if not os.path.exists(source):
        return os.readlink(source)
    target = os.path.realpath(source)
    inside = os.path.relpath(target, root)
    if os.path.isdir(target):
        if inside.split("/")[0] == "..":
            return target  # often a data set, and far too large to ship
    elif inside not in files:
        return None
    return os.path.relpath(f"/{inside}", os.path.dirname(f"/{name}"))


def _check_size(members: list[_Member], max_bytes: int) -> None:
    total = sum(member.status.st_size for member in members)
    if total > max_bytes:
        largest = sorted(members, key=lambda member: -member.status.st_size)[:5]
        listing = "".join(f"\n    {format_size(each.status.st_size):>10}  {each.name}" for each in largest)
        raise InputError(
            f"the project holds {format_size(total)}, over the limit of {format_size(max_bytes)} of code; "
            f"leave files out with .gitignore or code.exclude, or raise code.max_size. The largest:{listing}"
        )


def _write_archive(path: Path, members: list[_Member], shell_scripts: Collection[str]) -> str:
    """Copies each file itself, to hash exactly the bytes that it stores even if the file is being edited."""
    import tarfile

    digest, now = hashlib.sha256(), time.time()
    with path.open("wb", buffering=CHUNK) as archive:
        for name, source, status, link, is_private in members:
            info = tarfile.TarInfo(name)
            info.mtime = max(0, int(min(status.st_mtime, now)))
            info.mode = (0o755 if status.st_mode & stat.S_IXUSR else 0o644) & (0o700 if is_private else 0o777)
            if link is not None:
                info.type, info.linkname = tarfile.SYMTYPE, link
                digest.update(_heading(info))
                archive.write(info.tobuf(tarfile.GNU_FORMAT))
                continue
            with _open(source, as_shell_script=name in shell_scripts) as file:
                left = info.size = file.seek(0, os.SEEK_END)
                file.seek(0)
                digest.update(_heading(info))
                archive.write(info.tobuf(tarfile.GNU_FORMAT))
                while left and (data := file.read(min(left, CHUNK))):
                    digest.update(data)
                    left -= archive.write(data)
            if left:
                raise InputError(
                    f"{source} became shorter while it was being shipped; "
                    "try again once it is written, or add it to code.exclude"
                )
            archive.write(bytes(-info.size % tarfile.BLOCKSIZE))
        archive.write(bytes(2 * tarfile.BLOCKSIZE))  # marks the end
        archive.write(bytes(-archive.tell() % tarfile.RECORDSIZE))
    return digest.hexdigest()


def _open(source: str, *, as_shell_script: bool) -> BinaryIO:
    try:
        if not as_shell_script:
            return open(source, "rb", buffering=0)
        data = Path(source).read_bytes()
    except OSError as error:
        raise unreadable(source, error) from None
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode("utf-16", "replace").encode()
    data = data.removeprefix(codecs.BOM_UTF8)
    saved_on_windows = data.partition(b"\n")[0].endswith(b"\r")
    return io.BytesIO(data.replace(b"\r\n", b"\n") if saved_on_windows else data)

"""The digest of each file in a snapshot. They are read from the archive, so they match what is shipped."""

import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from launcher.store.files import write_atomically
from launcher.store.paths import code_store, launcher_home
from launcher.store.snapshot import Snapshot

_OWN_NAMES = re.compile(rb"SANDBOX_\w*|SLURM_ARRAY_TASK_[A-Z]*")
# What may be a variable's name: a word in capitals, or any word where a shell or Python would read one.
_CAPITALS = re.compile(rb"[A-Z](?<!\w.)[A-Z0-9_]*+(?!\w)")
_READ = re.compile(
    rb"""(?:\$\{oc\.env: *|\$\{?|environ(?:\.get)?[\[(]\s*f?["']|getenv\(\s*f?["'])([A-Za-z_]\w*)"""
)
_CHUNK = 1 << 20


class Content(Struct, frozen=True, array_like=True):
    """`names` are the variables that it may read. `start` and `size` give its place in the archive."""

    digest: str
    names: tuple[str, ...] = ()
    link: str | None = None
    start: int = 0
    size: int = 0
    is_code: bool = False


def variables_named_in(data: bytes, *, is_code: bool = True) -> set[str]:
    # `in` is many times quicker than the pattern, and few files hold either word.
    names = _OWN_NAMES.findall(data) if b"SANDBOX_" in data or b"SLURM_ARRAY" in data else []
    names += [*_CAPITALS.findall(data), *_READ.findall(data)] if is_code else []
    return {name.decode() for name in set(names)}


def variables_read_in(data: bytes) -> set[str]:
    return {name.decode() for name in _READ.findall(data)}


def read_content(archive: Path, content: Content) -> bytes:
    with open(archive, "rb") as file:
        return os.pread(file.fileno(), content.size, content.start)


def contents_of(snapshot: Snapshot) -> dict[str, Content]:
    """In the order of the archive."""
    cache = code_store(launcher_home()) / f"{snapshot.code_hash}.contents-2"
    with suppress(OSError, msgspec.DecodeError):
        stored = msgspec.msgpack.decode(cache.read_bytes(), type=dict[bytes, Content])
        return {os.fsdecode(name): content for name, content in stored.items()}
    contents = _read_archive(snapshot)
    with suppress(OSError, UnicodeError):
        write_atomically(
            cache, msgspec.msgpack.encode({os.fsencode(name): each for name, each in contents.items()})
        )
    return contents


def _read_archive(snapshot: Snapshot) -> dict[str, Content]:
    import tarfile

    contents = {}
    with tarfile.open(snapshot.archive) as archive:
        for member in archive:
            if member.issym():
                contents[member.name] = Content(f"link to {member.linkname}", link=member.linkname)
                continue
            file = archive.extractfile(member)
            assert file
            digest, names = hashlib.sha256(b"755 " if member.mode & 0o100 else b"644 "), set[str]()
            is_code = member.size <= _CHUNK and not member.name.endswith((".md", ".rst"))
            while data := file.read(_CHUNK) + file.readline(_CHUNK):  # so that no name is cut in two
                digest.update(data)
                is_code = is_code and b"\0" not in data
                names |= variables_named_in(data, is_code=is_code)
            contents[member.name] = Content(
                digest.hexdigest()[:32], tuple(sorted(names)), None, member.offset_data, member.size, is_code
            )
    return contents

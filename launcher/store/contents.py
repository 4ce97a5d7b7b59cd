"""The digest of each file in a snapshot. They are read from the archive, so they match what is shipped."""

import hashlib
import os
import re
from contextlib import suppress

import msgspec
from msgspec import Struct

from launcher.store.files import write_atomically
from launcher.store.paths import code_store, launcher_home
from launcher.store.snapshot import Snapshot

# The variables whose values count for a task with `reuse` only if it names them.
_NAMES = re.compile(rb"SANDBOX_(?:VAR_\w+|SHARDS?\b|PROVENANCE\b)|SLURM_ARRAY_TASK_[A-Z]+")
_CHUNK = 1 << 20


class Content(Struct, frozen=True, array_like=True):
    digest: str
    names: tuple[str, ...] = ()
    link: str | None = None


def variables_named_in(data: bytes) -> set[str]:
    # `in` is many times quicker than the pattern, and few files hold either word.
    has_any = b"SANDBOX_" in data or b"SLURM_ARRAY" in data
    return {name.decode() for name in _NAMES.findall(data)} if has_any else set()


def contents_of(snapshot: Snapshot) -> dict[str, Content]:
    """In the order of the archive."""
    cache = code_store(launcher_home()) / f"{snapshot.code_hash}.contents"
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
            while data := file.read(_CHUNK) + file.readline(_CHUNK):  # so that no name is cut in two
                digest.update(data)
                names |= variables_named_in(data)
            contents[member.name] = Content(digest.hexdigest()[:32], tuple(sorted(names)))
    return contents

"""What tells whether a stored result still stands: its key, and digests of its outputs.

A result is reused only if the attempt's `reusable` and `result` records match, and its outputs are unchanged.
"""

import hashlib
import os
import stat
from contextlib import suppress
from typing import Iterable, Iterator, List, Optional

from .. import files

LARGE = 1 << 20  # a larger file is shared by a hard link, and a smaller one is copied
SAMPLED_FILES = 200  # reading a whole data set would keep the job's GPUs idle for too long


def digest_text(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:32]


def _digest_lines(lines: Iterable[str]) -> str:
    return hashlib.sha256(b"".join(sorted(os.fsencode(line) + b"\0" for line in lines))).hexdigest()[:32]


def _file_line(path: str, found: os.stat_result) -> str:
    return "{}\t{} {}.{:09d}0".format(path, found.st_size, *divmod(found.st_mtime_ns, 10**9))


def is_large(found: os.stat_result) -> bool:
    return stat.S_ISREG(found.st_mode) and found.st_size > LARGE


def digest_outputs(folder: str) -> str:
    """Of names, sizes and times. Raises OSError if a part cannot be listed."""

    def line(path: str, entry: "os.DirEntry[str]") -> str:
        found = files.status_of(entry)
        if stat.S_ISREG(found.st_mode):
            return _file_line(path, found)
        aim = os.readlink(entry.path) if entry.is_symlink() else ""
        return f"{path}\t{stat.filemode(found.st_mode)[0]} {aim}"

    return _digest_lines(line(*each) for each in files.walk(folder))


def sample_outputs(folder: str) -> str:
    """Of the content of the first small files."""
    entries = (entry for _, entry in files.walk(folder) if entry.is_file(follow_symlinks=False))
    small = sorted(os.fsencode(entry.path) for entry in entries if not is_large(entry.stat()))
    digest = hashlib.sha256()
    for path in small[:SAMPLED_FILES]:
        digest.update(files.read(os.fsdecode(path)))
    return digest.hexdigest()[:32]


def make_key(fingerprint: str, needs_digest: str, inputs: List[str]) -> str:
    return digest_text(" ".join([fingerprint, needs_digest, *inputs]))


def outputs_were_touched(job_folder: str, task: str, shard: Optional[int] = None) -> bool:
    """Whether they were modified after the task ended.

    A write sets the mtime and the ctime. A hard link from another run changes only the ctime, and a file from
    an archive may have an mtime in the future.
    """
    ends = [found.st_mtime_ns for found in map(files.status, end_records(job_folder, task, shard)) if found]
    if not ends:
        return False
    last, folder = max(ends), f"{job_folder}/scratch/{task}" + ("" if shard is None else f"/{shard}")

    def is_newer(found: os.stat_result) -> bool:
        return last < found.st_mtime_ns <= found.st_ctime_ns

    with suppress(OSError):
        files.refresh(folder)
        return is_newer(os.stat(folder)) or any(
            is_newer(files.status_of(each)) for _, each in files.walk(folder)
        )
    return False


def end_records(job_folder: str, task: str, shard: Optional[int] = None) -> Iterator[str]:
    """The files whose times tell when the task's outputs were complete. They need not exist."""
    records = f"{job_folder}/records/tasks/{task}"
    yield f"{records}/inherited"
    for each in files.numbers(records) if shard is None else [shard]:
        yield from (f"{records}/{each}/{number}/result" for number in files.numbers(f"{records}/{each}"))

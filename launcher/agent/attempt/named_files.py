"""Notes the files outside its run that a task names: the state of those it read, and which it wrote."""

import hashlib
import json
import os
import re
import stat
import time
import zlib
from contextlib import suppress
from itertools import islice, takewhile
from pathlib import Path
from typing import Dict, Iterator, List, Optional

from .. import files
from .folder import Attempt

MOST_HASHED = 1 << 20  # bytes
MOST_LISTED = 200  # entries of each folder
PATIENCE = 0.25  # seconds in all; the job holds its GPUs meanwhile


def note_named_files(attempt: Attempt) -> None:
    states: Dict[str, str] = {}
    written: Dict[str, List[int]] = {}
    with suppress(OSError):
        began, give_up_at = os.stat(attempt.path("started")).st_mtime_ns, time.monotonic() + PATIENCE
        task, point = attempt.task, attempt.item.source if attempt.item else attempt.shard
        named = [*(task.shard(point).named_files if task.has_swept_files else ()), *task.named_files]
        for path in takewhile(lambda _: time.monotonic() < give_up_at, named):
            times = _times_in(path)
            fresh = [each for each, moment in times.items() if moment >= began]
            written.update((each, mark_of(each, give_up_at)) for each in fresh if not is_log(each))
            if times and not fresh and (path in times or path not in task.caches):
                states[path] = _state(path, times)
        for name, found in (("named.json", states), ("wrote.json", written)):
            if found:
                files.publish(attempt.path(name), json.dumps(found).encode())


def is_log(path: str) -> bool:
    """Or a link to the newest one, as wandb keeps."""
    return bool(re.search(r"(\.(log|out|err|lock)|[/_.-]log\.(txt|jsonl|csv))$", path)) or os.path.islink(
        path
    )


def names_for(path: str) -> Iterator[str]:
    """How a task may name it: in full, by a folder, or by a stem, as corpus stands for corpus_text.bin."""
    stems = re.finditer(r"(?<=[^/])(/|$|[._-](?=[^/]*$))", path)
    return (path[: each.start()] for each in stems)


def _times_in(top: str) -> Dict[str, int]:
    """When that file was last written, or the nearest files in that folder, or those with that stem."""
    times, pending = {}, [top]
    if not files.status(top):  # past NFS's cache
        with suppress(OSError), os.scandir(os.path.dirname(top)) as entries:
            alike = (each for each in islice(entries, 50 * MOST_LISTED) if each.path.startswith(top))
            pending = [each.path for each in alike if top in names_for(each.path) and each.is_file()]
    for path in islice(pending, MOST_LISTED):  # the loop appends to it
        with suppress(OSError):
            found = os.stat(path)
            if stat.S_ISREG(found.st_mode):
                times[path] = found.st_mtime_ns
            elif stat.S_ISDIR(found.st_mode) and len(pending) < MOST_LISTED:
                with os.scandir(path) as entries:
                    inner = (each.path for each in entries if each.name != "__pycache__")
                    pending += islice(inner, MOST_LISTED)
    for path in pending[1:6] if len(pending) >= MOST_LISTED and not times else ():  # so many folders
        times = times or _times_in(path)
    return times


def _state(path: str, times: Dict[str, int]) -> str:
    """Of a small file, its content counts, unless it is private: that hash could be guessed."""
    data = ascii(sorted(times.items())).encode()
    with suppress(OSError):
        if os.path.isfile(path) and os.path.getsize(path) <= MOST_HASHED and _is_public(path):
            data = files.read(path)
    return hashlib.sha256(data).hexdigest()[:16]


def state_now(path: str) -> str:
    return _state(path, _times_in(path))


def _is_public(path: str) -> bool:
    real = Path(os.path.realpath(path))
    return bool(real.stat().st_mode & stat.S_IRGRP) and all(
        each.stat().st_mode & 0o011 for each in real.parents
    )


def mark_of(path: str, give_up_at: float = float("inf")) -> List[int]:
    """Its ending and mtime, and if it is small, a checksum that is too short to guess it by."""
    size, ending = ending_of(path)
    with suppress(OSError):
        is_read = size <= MOST_HASHED and time.monotonic() < give_up_at
        return [size, ending, os.stat(path).st_mtime_ns, *([files.checksum(path) >> 16] if is_read else [])]
    return [size, ending]


def ending_of(path: str, size: Optional[int] = None) -> List[int]:
    """Its size, and a short checksum of its last bytes, which an addition to the file leaves as they are."""
    with suppress(OSError), open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size if size is None else size
        return [size, zlib.crc32(os.pread(file.fileno(), min(size, 4096), max(0, size - 4096))) & 0xFFFF]
    return [0, 0]

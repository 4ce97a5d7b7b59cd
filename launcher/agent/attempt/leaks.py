"""Secrets in the files that a task wrote, as when a program saves its arguments or its configuration."""

import json
import os
import re
import stat
import time
from contextlib import suppress
from itertools import takewhile
from typing import Iterable, Iterator, List

from .. import files
from ..specs import SHORTEST_SECRET, SHORTEST_TOKEN
from .folder import Attempt

NOT_FOR_EXPORT = ".files-with-secrets"  # in an output folder; common/scripts/exported_results.py reads it
MOST_READ = 1 << 20  # bytes, from the start of each file
MOST_LARGE = 50  # files
_STAND_IN = re.compile(
    r"(?i)(?=.*(token|key|dummy|fake|placeholder|need))[a-z]{2,11}([-_][a-z]{2,11})+\d{0,3}"
)
PATIENCE = 0.5  # seconds; the job holds its GPUs meanwhile


def guard_outputs(attempt: Attempt, credentials: Iterable[str]) -> None:
    """An output that holds one becomes private, and exports leave it out."""
    real = {each for each in credentials if len(each) >= SHORTEST_TOKEN and not _STAND_IN.fullmatch(each)}
    spellings = {os.fsencode(spelling) for each in real for spelling in _in_json(each)}
    if not spellings:
        return
    found, marker = set(), f"{attempt.output}/{NOT_FOR_EXPORT}"
    with suppress(OSError, ValueError):  # an earlier attempt may have had another credential
        began = os.stat(attempt.path("started")).st_mtime_ns
        old = {name: files.status(f"{attempt.output}/{name}") for name in json.loads(files.text(marker))}
        found = {name for name, each in old.items() if each and each.st_mtime_ns < began}
    for path in _files_to_search(attempt.output):
        with suppress(OSError), files.open_afresh(path) as file:
            start = file.read(MOST_READ)
            if any(each in start for each in spellings):
                found.add(os.path.relpath(path, attempt.output))
                os.chmod(path, os.stat(path).st_mode & 0o700)
    with suppress(OSError):
        if found:
            files.publish(marker, json.dumps(sorted(found)).encode())
            attempt.tell(f"note: outputs with a credential are private, and not exported: {min(found)}")
        else:
            files.remove(marker)


def _files_to_search(top: str) -> Iterator[str]:
    """The nearest first, and large ones last: settings are saved in small files."""
    pending, large, give_up_at = [top], [], time.monotonic() + PATIENCE
    for path in takewhile(lambda _: time.monotonic() < give_up_at, pending):  # the loop appends to it
        with suppress(OSError):
            found = os.lstat(path)
            if stat.S_ISDIR(found.st_mode):
                pending += (f"{path}/{name}" for name in os.listdir(path))
            elif stat.S_ISREG(found.st_mode) and found.st_size > MOST_READ:
                large.append(path)
            elif stat.S_ISREG(found.st_mode):
                yield path
    yield from takewhile(lambda _: time.monotonic() < give_up_at, large[:MOST_LARGE])


def read_masked(path: str, credentials: List[str]) -> bytes:
    """A file that has one becomes private."""
    data = files.read(path)
    masked = _masked(data, credentials)
    if masked != data:
        with suppress(OSError):
            os.chmod(path, 0o600)
    return masked


def _masked(data: bytes, credentials: List[str]) -> bytes:
    """A program may report its arguments or variables. Only JSON's strings change, so that no number does."""
    spellings = {os.fsencode(spelling) for each in credentials for spelling in _in_json(each)}
    for secret in sorted(spellings, key=len, reverse=True):
        if len(secret) >= SHORTEST_SECRET and secret in data:
            parts = re.split(rb'("[^"\\]*(?:\\.[^"\\]*)*")', data)
            parts[1::2] = (each.replace(secret, b"***") for each in parts[1::2])
            data = b"".join(parts)
    return data


def _in_json(secret: str) -> List[str]:
    """How JSON may spell it. Of one that is JSON itself, also its long texts, which may be parsed out."""
    inner = re.findall(r'"((?:[^"\\]|\\.){40,}?)"(?=\s*[,}])', secret) if secret.startswith("{") else []
    return [*inner, *(json.dumps(secret, ensure_ascii=escapes)[1:-1] for escapes in (True, False))]

"""Secrets in the files that a task wrote, as when a program saves its arguments or its configuration."""

import json
import os
import re
import time
from contextlib import suppress
from typing import List

from .. import files
from ..specs import SHORTEST_SECRET, SHORTEST_TOKEN
from .folder import Attempt

NOT_FOR_EXPORT = ".files-with-secrets"  # in an output folder; common/scripts/exported_results.py reads it
MOST_READ = 1 << 20  # bytes, from the start of each file
PATIENCE = 0.5  # seconds; the job holds its GPUs meanwhile


def guard_outputs(attempt: Attempt, credentials: List[str]) -> None:
    """An output that holds one becomes private, and exports leave it out. A short one is a mere stand-in."""
    spellings = {
        os.fsencode(it) for each in credentials if len(each) >= SHORTEST_TOKEN for it in _in_json(each)
    }
    pending, found, give_up_at = [attempt.output], [], time.monotonic() + PATIENCE
    for path in pending if spellings else ():  # the nearest first; the loop appends to it
        if time.monotonic() > give_up_at:
            break
        with suppress(OSError):
            if os.path.islink(path):
                continue
            if os.path.isdir(path):
                pending += (f"{path}/{name}" for name in files.names(path))
            elif os.path.isfile(path):
                with files.open_afresh(path) as file:
                    start = file.read(MOST_READ)
                if any(each in start for each in spellings):
                    found.append(os.path.relpath(path, attempt.output))
                    os.chmod(path, os.stat(path).st_mode & 0o700)
    with suppress(OSError):
        if found:
            files.publish(f"{attempt.output}/{NOT_FOR_EXPORT}", json.dumps(found).encode())
        else:
            files.remove(f"{attempt.output}/{NOT_FOR_EXPORT}")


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

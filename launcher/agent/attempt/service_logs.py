"""A service can log a credential that a client sent it. It was not given that one, so it cannot mask it."""

import mmap
import os
from contextlib import suppress
from typing import List

from .. import files
from ..specs import SHORTEST_SECRET
from .folder import RANK_LOG, Attempt


def blank_out_credentials(attempt: Attempt) -> None:
    """Once its services have stopped. A log keeps its length, since someone may be following it."""
    secrets = [os.fsencode(each) for each in attempt.sent_to_services if len(each) >= SHORTEST_SECRET]
    for folder in map(attempt.step_folder, attempt.task.steps[1:]):
        for name in filter(RANK_LOG.fullmatch, files.names(folder)):
            with suppress(OSError, ValueError):  # an empty file cannot be mapped
                _blank_out(f"{folder}/{name}", secrets)


def _blank_out(path: str, secrets: List[bytes]) -> None:
    with open(path, "r+b") as log, mmap.mmap(log.fileno(), 0, access=mmap.ACCESS_READ) as text:
        for secret in sorted(secrets, key=len, reverse=True):
            at = text.find(secret, 0)
            while at >= 0:
                os.pwrite(log.fileno(), b"*" * len(secret), at)
                at = text.find(secret, at + len(secret))

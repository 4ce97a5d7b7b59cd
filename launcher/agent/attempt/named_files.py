"""Notes the state of the files outside its run that a task names, such as a config, for `diff` and means."""

import hashlib
import json
import os
import stat
from contextlib import suppress
from typing import Optional

from .. import files
from .folder import Attempt

MOST_HASHED = 1 << 20  # bytes


def note_named_files(attempt: Attempt) -> None:
    with suppress(OSError):
        began = os.stat(attempt.path("started")).st_mtime_ns
        states = {path: _state(path, began) for path in attempt.task.named_files}
        if any(states.values()):
            found = {path: state for path, state in states.items() if state}
            files.publish(attempt.path("named.json"), json.dumps(found).encode())


def _state(path: str, began: int) -> Optional[str]:
    """None for one that was written meanwhile, which is an output. A private one's hash could be guessed."""
    with suppress(OSError):
        found = files.status(path)
        if found and stat.S_ISREG(found.st_mode) and found.st_mtime_ns < began:
            is_hashed = found.st_size <= MOST_HASHED and found.st_mode & stat.S_IRGRP
            data = files.read(path) if is_hashed else f"{found.st_size} {found.st_mtime_ns}".encode()
            return hashlib.sha256(data).hexdigest()[:16]
    return None

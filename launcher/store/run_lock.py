"""The lock that a run has while it is being submitted or supervised."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from launcher.agent import files
from launcher.errors import InputError, TargetError
from launcher.store.paths import RunFolder


@contextmanager
def hold_run(folder: RunFolder, patience: float = 3.0) -> Iterator[int]:
    """Locks the run, to submit or supervise it. A child that inherits the descriptor keeps the lock."""
    with open(folder.lock, "a+b") as file:
        deadline = time.monotonic() + patience
        while not _try_lock(file, folder, shared=False):
            if time.monotonic() > deadline:
                raise InputError(f"run {folder.root.name} is still live; wait for it, or cancel it first")
            time.sleep(0.02)
        yield file.fileno()


def is_held(folder: RunFolder) -> bool:
    with suppress(FileNotFoundError), open(folder.lock, "rb") as file:
        return not _try_lock(file, folder, shared=True)
    return False


def _try_lock(file: BinaryIO, folder: RunFolder, *, shared: bool) -> bool:
    try:
        return files.try_lock(file, shared=shared)
    except OSError as error:
        raise TargetError(
            f"{folder.lock} cannot be locked ({error.strerror}); set LAUNCHER_HOME to a folder on a file "
            "system that supports locks, and set the cluster's job_dir to the shared one"
        ) from None

"""The lock that a run has while it is being submitted or supervised."""

import fcntl
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from launcher.agent import files
from launcher.errors import InputError, TargetError
from launcher.store.paths import RunFolder

_awaited: dict[Path, threading.Event] = {}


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


def when_released(folder: RunFolder) -> threading.Event:
    """Only a hint that it is time to ask `is_held`, which also reports what is wrong with the lock."""
    if known := _awaited.get(folder.lock):  # a program may open a run and wait for it again and again
        return known
    released = _awaited[folder.lock] = threading.Event()

    def wait() -> None:
        with suppress(OSError), open(folder.lock, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH)
            fcntl.flock(file, fcntl.LOCK_UN)  # a child that was forked meanwhile has the file open too
        _awaited.pop(folder.lock, None)
        released.set()

    threading.Thread(target=wait, daemon=True).start()
    return released


def _try_lock(file: BinaryIO, folder: RunFolder, *, shared: bool) -> bool:
    try:
        return files.try_lock(file, shared=shared)
    except OSError as error:
        raise TargetError(
            f"{folder.lock} cannot be locked ({error.strerror}); set LAUNCHER_HOME to a folder on a file "
            "system that supports locks, and set the cluster's job_dir to the shared one"
        ) from None

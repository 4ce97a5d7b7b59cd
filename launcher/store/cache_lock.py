"""Keeps `gc` and `image rm` away from a run that is being submitted.

Such a run has already chosen its snapshot and images, but has no record yet that says so.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress

from launcher.store.paths import launcher_home


@contextmanager
def using_caches() -> Iterator[None]:
    """Any number of submissions hold this at once. It waits while a clean-up chooses what to remove."""
    with _locked(fcntl.LOCK_SH):
        yield


def clearing_caches() -> AbstractContextManager[bool]:
    """Gives False at once if a submission or another clean-up is under way."""
    return _locked(fcntl.LOCK_EX | fcntl.LOCK_NB)


@contextmanager
def _locked(kind: int) -> Iterator[bool]:
    with ExitStack() as stack:
        is_free = True
        with suppress(OSError):  # a home that cannot be written or locked has no runs; a submission says why
            launcher_home().mkdir(parents=True, exist_ok=True)
            descriptor = os.open(launcher_home() / "caches.lock", os.O_RDWR | os.O_CREAT, 0o666)
            stack.callback(os.close, descriptor)
            try:
                fcntl.flock(descriptor, kind)
                stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # a forked supervisor has a copy
            except BlockingIOError:
                is_free = False
        yield is_free

"""Keeps `gc` and `image rm` away from a run that is being submitted.

Such a run has already chosen its snapshot and images, but has no record yet that says so.
"""

import fcntl
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress

from launcher.store.paths import launcher_home


@contextmanager
def using_caches() -> Iterator[None]:
    """A shared lock for submissions. It blocks while a cleanup chooses what to remove."""
    with _locked(fcntl.LOCK_SH):
        yield


def clearing_caches() -> AbstractContextManager[bool]:
    """An exclusive lock. Yields False at once if a submission or another cleanup holds the lock."""
    return _locked(fcntl.LOCK_EX | fcntl.LOCK_NB)


@contextmanager
def _locked(kind: int) -> Iterator[bool]:
    with ExitStack() as stack:
        is_free = True
        with suppress(OSError):  # such a home has no runs, and a submission reports the error later
            launcher_home().mkdir(parents=True, exist_ok=True)
            file = stack.enter_context(open(launcher_home() / "caches.lock", "a+b"))
            try:
                fcntl.flock(file, kind)
                stack.callback(fcntl.flock, file, fcntl.LOCK_UN)  # a forked supervisor has a copy
            except BlockingIOError:
                is_free = False
        yield is_free

"""The user's own salt. Without it, a teammate could guess a short value from its hash in a run's records."""

import os
from contextlib import suppress

from launcher.agent import files
from launcher.store.paths import launcher_home


def private_salt() -> bytes:
    path = str(launcher_home() / "salt")
    if not files.exists(path):
        with suppress(OSError):
            files.make_shared_folder(os.path.dirname(path))
            files.publish(path, os.urandom(32), replace=False, mode=0o600)
    return files.read(path) or os.urandom(32)  # which matches nothing

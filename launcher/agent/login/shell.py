"""The attempt in which `launcher shell` runs."""

import os
from contextlib import suppress
from typing import Optional

from .. import files
from ..attempt import links, setup, workdir
from ..attempt.folder import Attempt
from ..specs import TaskSpec


def begin_shell(task: TaskSpec, shard: int, secrets: str) -> Optional[str]:
    """Returns why it cannot begin, or None. The secrets go in a file, since the terminal is its input."""
    attempt = Attempt(task, shard, 1)
    if not setup.begin(attempt, "shell", 0):
        return attempt.read("failure").get("reason", "its folder cannot be written")
    files.write(attempt.path(".private"), os.fsencode(secrets), 0o600)
    return None


def keep_what_was_written(task: TaskSpec, shard: int, folder: str) -> bool:
    """Moves the files that were edited or written in the shell to `folder`. False if there are none."""
    attempt = Attempt(task, shard, 1)
    began = files.status(attempt.path("started"))
    if began is None:
        return False
    with suppress(OSError):
        links.keep_linked_files(attempt)
    workdir.tidy(attempt, None, afresh=True)
    points = {
        os.path.realpath(os.path.join(attempt.folder, each.point)) for each in task.mounts if each.point
    }
    parts = {"code": attempt.code}
    parts.update({f"scratch/{name}": f"{task.scratch}/{name}" for name in files.names(task.scratch)})
    written = [name for name, path in parts.items() if _has_new_file(path, began.st_ctime_ns, points)]
    for name in written:
        setup.move_aside(parts[name], f"{folder}/{name}")
    return bool(written)


def _has_new_file(path: str, since: int, mount_points: "set[str]") -> bool:
    """What cannot be read counts as new."""
    if not os.path.isdir(path) or os.path.islink(path):
        return (
            os.path.lexists(path)
            and os.path.realpath(path) not in mount_points
            and _changed_at(path) >= since
        )
    try:
        return any(_has_new_file(f"{path}/{name}", since, mount_points) for name in os.listdir(path))
    except OSError:
        return True


def _changed_at(path: str) -> int:
    return ((not os.path.islink(path) and files.status(path)) or os.lstat(path)).st_ctime_ns

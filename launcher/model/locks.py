"""Which requirements files are lock files, and where a snapshot holds what was read from one."""

import os
import re

from launcher.model.names import short_hash
from launcher.model.pipeline import Lock, Program

FOLDERS = ".launcher-locks/"
MANIFEST = "packages.json"


def is_lock_file(path: str | None) -> bool:
    return bool(re.fullmatch(r"uv\.lock|pylock(\.[^.]+)?\.toml", os.path.basename(path or "")))


def lock_folder(program: Program) -> str | None:
    """In the snapshot. Programs that want the same part of the same lock file share it."""
    if not (program.reqs_file and is_lock_file(program.reqs_file)):
        return None
    lock, path = program.lock or Lock(), os.path.normpath(program.reqs_file)
    choice = ascii([path, *map(sorted, (lock.extras, lock.groups, lock.from_image))])
    choice += "" if lock.default_groups else " without default groups"
    return f"{FOLDERS}{os.path.basename(path)}-{short_hash(choice.encode(), 12)}"

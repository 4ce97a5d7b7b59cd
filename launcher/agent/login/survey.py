"""The target's folders, free space and missing paths, before a submission."""

import os
from contextlib import suppress
from typing import List, NamedTuple, Optional

from .. import files
from .library import has_library, library_folder

SHARED_FOLDERS = (
    *(".code", ".reuse", ".reuse/last", "images", "images/.work", "images/names"),
    *("cache", "cache/reqs", "cache/pip", "cache/huggingface", "cache/kernels"),
)


class Folders(NamedTuple):
    """`store` has the snapshots, images and caches. `unwritable` is why nothing can be put there."""

    home: str
    base: str
    store: str
    library: str
    has_library: bool
    has_uv: bool
    has_code: bool
    unwritable: Optional[str]
    free_bytes: Optional[int]
    missing: List[str]


def survey_folders(base: str, library: str, snapshot: Optional[str], paths: List[str]) -> Folders:
    """`snapshot` is a path inside the store. Without one, no folder is created."""
    home = os.path.expanduser("~")
    base = os.path.normpath(os.path.join(home, _expand_home(base)))
    store = choose_store(base)
    if snapshot:
        with suppress(OSError):
            files.make_shared_folder(os.path.dirname(f"{store}/{snapshot}"))
    existing, unwritable, free = nearest_existing(base), None, None
    if not (os.path.isdir(existing) and os.access(existing, os.W_OK)):
        unwritable = existing
    elif store != base and os.path.lexists(store) and not files.is_own(store):
        unwritable = store
    with suppress(OSError):
        disk = os.statvfs(existing)
        free = disk.f_bavail * disk.f_frsize if disk.f_blocks else None
    folder = library_folder(base, library)
    has_code = bool(snapshot) and files.is_own(f"{store}/{snapshot}")
    missing = [path for path in paths if not files.exists(_expand_home(path))]
    has_uv = files.is_own(f"{folder}/uv") and os.access(f"{folder}/uv", os.X_OK)
    return Folders(
        home, base, store, folder, has_library(folder), has_uv, has_code, unwritable, free, missing
    )


def own_store(base: str) -> str:
    return f"{base}/.user-{os.getuid()}"


def choose_store(base: str) -> str:
    """The job_dir itself, or a folder of their own for a user who may not write to a teammate's caches.

    Opening the teammate's would let each change what the other's jobs run.
    """
    folders = (f"{base}/{name}" for name in SHARED_FOLDERS)
    is_shut_out = any(
        os.path.isdir(each) and not os.access(each, os.W_OK) and not files.is_own(each) for each in folders
    )
    return own_store(base) if is_shut_out or files.is_own(own_store(base)) else base


def nearest_existing(path: str) -> str:
    while not os.path.lexists(path) and path != "/":
        path = os.path.dirname(path)
    return path


def _expand_home(path: str) -> str:
    return os.path.expanduser(path) if path == "~" or path.startswith("~/") else path

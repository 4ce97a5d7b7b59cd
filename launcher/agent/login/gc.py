"""Removing in two steps. First a path is renamed, which is quick, so a task never finds half of it.

Then it is deleted, which may take minutes. With `dry_run`, both steps only report.
"""

import glob
import os
import re
import time
from contextlib import suppress
from itertools import chain
from typing import Dict, List, Optional

from .. import commands, files
from ..reuse.index import Index
from ..specs import ASIDE, RUN_ID
from .queue import may_be_queued
from .survey import own_store

SETTLING_SECONDS = 600  # anything newer may belong to a submission from another machine
DELETERS = 8  # threads; deleting mostly waits for the disk or the file server
KEPT = "kept"

Kinds = Dict[str, str]
"""By path, what it is, or `KEPT` if it could not be set aside."""


def _aside(path: str) -> str:
    folder, name = os.path.split(path)
    return path if name.startswith(ASIDE) else f"{folder}/{ASIDE}{name}"


def set_aside(dry_run: bool, kind: str, paths: List[str]) -> Kinds:
    found = {}
    for path in paths:
        files.refresh(os.path.dirname(path))
        if os.path.lexists(path):
            found[path] = kind
            try:
                if not dry_run and path != _aside(path):
                    files.delete_tree(_aside(path))
                    os.rename(path, _aside(path))
            except OSError:
                found[path] = KEPT
    return found


def delete(dry_run: bool, kinds: Kinds) -> Dict[str, Optional[int]]:
    """The bytes that each took, or None if it is kept."""
    sizes: Dict[str, Optional[int]] = dict.fromkeys(kinds)
    remaining = iter(kinds)

    def delete_the_rest() -> None:
        for path in remaining:
            try:
                blocks = _blocks(path) if dry_run else {}
                if not dry_run:
                    files.delete_tree(_aside(path), blocks)
                sizes[path] = 512 * sum(blocks.values())
            except OSError:
                if kinds[path] in ("run", "outputs"):  # so that `gc RUN` can be tried again
                    with suppress(OSError):
                        os.rename(_aside(path), path)

    commands.at_once([delete_the_rest] * min(DELETERS, len(kinds)))
    return sizes


def _blocks(path: str) -> Dict[int, int]:
    """By inode, as far as they can be listed."""
    inner = (entry.path for entry in files.readable_entries(path))
    found = {}
    for each in [path] if os.path.islink(path) else chain([path], inner):
        with suppress(OSError):
            status = os.lstat(each)
            found[status.st_ino] = status.st_blocks
    return found


def _store_of(base: str) -> str:
    return own_store(base) if files.is_own(own_store(base)) else base


def _is_settled(path: str) -> bool:
    return time.time() - os.stat(path).st_mtime > SETTLING_SECONDS


def set_aside_unused(dry_run: bool, base: str, runs: str) -> Kinds:
    store, unused = _store_of(base), []
    for name in files.names(f"{store}/.code"):
        path = f"{store}/.code/{name}"
        found = files.status(path)  # a run holds a hard link to its snapshot
        if (
            found
            and found.st_nlink == 1
            and files.is_own(path)
            and os.path.isfile(path)
            and _is_settled(path)
        ):
            unused.append(path)
    # What an interrupted gc renamed but did not delete.
    left = [f"{runs}/{name}" for name in files.names(runs) if re.fullmatch(re.escape(ASIDE) + RUN_ID, name)]
    if not dry_run:
        Index(f"{store}/.reuse", runs).prune()
    return {**set_aside(dry_run, "snapshot", unused), **set_aside(dry_run, "leftover", left)}


def set_aside_requirements(dry_run: bool, base: str, ended: List[str]) -> Kinds:
    """Nothing, if a run in `base` that is not among the `ended` may be live. Another machine may share it."""
    store = _store_of(base)
    runs = [name for name in set(files.names(base)).difference(ended) if re.fullmatch(RUN_ID, name)]
    runs = [
        name
        for name in runs
        if os.path.isdir(f"{base}/{name}") and (store == base or files.is_own(f"{base}/{name}"))
    ]
    on_slurm = [name for name in runs if os.path.exists(f"{base}/{name}/records/jobs-1")]
    if any(_has_recent_work(f"{base}/{name}") for name in runs) or may_be_queued(on_slurm):
        return {}
    cache = f"{store}/cache/reqs"
    names = [
        name for name in files.names(cache) if name.startswith((".draft-", ASIDE)) or not name.startswith(".")
    ]
    kernels = [f"{store}/cache/kernels/{name}" for name in files.names(f"{store}/cache/kernels")]
    installs = set_aside(dry_run, "requirements", [f"{cache}/{name}" for name in names])
    return {**installs, **set_aside(dry_run, "kernels", kernels)}


def _has_recent_work(job_folder: str) -> bool:
    if os.path.exists(f"{job_folder}/submissions") and not _is_settled(f"{job_folder}/submissions"):
        return True
    begun = glob.iglob(f"{glob.escape(job_folder)}/records/tasks/*/*/*/started")
    return any(not files.exists(f"{os.path.dirname(each)}/result") for each in begun)

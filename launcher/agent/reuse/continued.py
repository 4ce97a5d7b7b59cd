"""Gives the shards of a run with `--continue` their own copies of an earlier run's outputs."""

import os
from typing import Collection, Dict, List

from .. import files
from ..specs import PRUNED, STALE_METRICS
from . import saved_paths
from .intrusions import delete_within
from .query import Source
from .share import Copier


def copy_starts(
    source: Source, left_out: List[str], job_folder: str, on_host: Collection[str], dry_run: bool
) -> Dict[str, List[int]]:
    """Returns the shards that have something to start with. Raises OSError or CannotMove."""
    started: Dict[str, List[int]] = {}
    whole = saved_paths.Move(source.job_folder, job_folder)
    for task, shards in source.starts.items():
        is_array = task in source.arrays
        for shard, old in shards.items():
            old_name, name = (f"{task}/{each}" if is_array else task for each in (old, shard))
            places = (f"{source.job_folder}/{folder}/{old_name}" for folder in ("scratch", PRUNED))
            path = next((each for each in places if _has_files(each)), None)
            if path:
                started.setdefault(task, []).append(shard)
            if path and not dry_run:
                alike = [each for each in source.arrays if source.starts[each].get(shard) == old]
                move = whole._replace(renumbered=alike, old_shard=old, new_shard=shard)
                _copy(os.path.realpath(path), f"{job_folder}/scratch/{name}", move, task in on_host)
                delete_within(left_out, old_name, f"{job_folder}/scratch/{name}")
        for name in files.names(f"{source.job_folder}/scratch/{task}") if is_array and not dry_run else ():
            if not name.isdecimal():  # what its shards share
                _copy(
                    f"{source.job_folder}/scratch/{task}/{name}",
                    f"{job_folder}/scratch/{task}/{name}",
                    whole,
                    task in on_host,
                )
    return started


def _has_files(folder: str) -> bool:
    return bool(files.names(folder)) and any(
        not each.is_dir(follow_symlinks=False) for _, each in files.walk(folder)
    )


def _copy(old: str, new: str, move: saved_paths.Move, is_on_host: bool) -> None:
    """Never with hard links: the task will write to these files, and to the paths that it saved in them."""
    files.make_folder(os.path.dirname(new))
    Copier(may_link=False, is_writable=True).copy(old, new)
    saved_paths.repoint(new, move, everywhere=is_on_host or move.old_shard != move.new_shard)
    if not os.path.islink(new) and os.path.lexists(f"{new}/metrics.json"):
        files.touch(f"{new}/{STALE_METRICS}")

"""With no container, a task with `reuse` can read any file, also by a path that nothing names.

Its Python programs note such reads (sandbox/rank/hook/sandbox_reads.py), and the result is then not reused.
"""

import os
import time
from typing import List, Optional, Set

from .. import files
from ..attempt.folder import Attempt
from ..specs import Uncounted
from .inputs import roots_of

COUNTED, OTHERS = "counted", "counted.not"
MOST_NAMED = 3


def list_what_counts(attempt: Attempt) -> None:
    """Writes the time, and then paths and `$VARIABLE`s. A shared service gets those of all of its users."""
    task, key = attempt.task, attempt.task.shard(attempt.shard).key
    lists = [_settled(each.inputs, each.uncounted) for each in task.watched.values()]
    lists += [_settled(key.inputs, task.reuse.uncounted)] if key and task.reuse else []
    if lists:
        entries = [str(time.time()), *_with_real_paths({task.job_folder, *set.intersection(*lists)})]
        files.write(attempt.path(COUNTED), os.fsencode("\0".join(entries)))


def _settled(inputs: List[str], uncounted: Uncounted) -> Set[str]:
    roots = {root for each in inputs for root in roots_of(each, uncounted)}
    return {*roots, *uncounted.ignored, *uncounted.own, *(f"${name}" for name in uncounted.variables)}


def _with_real_paths(entries: Set[str]) -> Set[str]:
    return entries | {os.path.realpath(each) for each in entries if each.startswith("/")}


def uncounted_reads(attempt: Attempt) -> Optional[str]:
    noted = (files.read(each.path(OTHERS)).split(b"\0") for each in (attempt, *attempt.servers))
    paths = list(dict.fromkeys(os.fsdecode(path) for each in noted for path in each if path))
    if not paths:
        return None
    return (
        f"read {', '.join(paths[:MOST_NAMED])}{' and more' * (len(paths) > MOST_NAMED)}, which nothing "
        "names; list such data, or its folder, in reuse.inputs, or in reuse.ignore if it makes no difference"
    )

"""With no container, a task with `reuse` can read any file, also by a path that nothing names.

Its Python programs note such reads (sandbox/rank/hook/sandbox_reads.py), and the result is then not reused.
"""

import os
import time
from typing import Optional, Set

from .. import files
from ..attempt.folder import Attempt
from ..specs import Uncounted
from .inputs import roots_of

COUNTED, OTHERS = "counted", "counted.not"
MOST_NAMED = 3


def list_what_counts(attempt: Attempt, roots: Set[str]) -> None:
    """Writes the time, and then paths and `$VARIABLE`s. A shared service gets those of all of its users."""
    task = attempt.task
    lists = [_settled(roots, task.reuse.uncounted)] if task.reuse else []
    for user in task.watched.values():
        theirs = {root for each in user.inputs for root in roots_of(each, user.uncounted)}
        lists.append(_settled(theirs, user.uncounted))
    if lists:
        entries = [str(time.time()), *_with_real_paths({task.job_folder, *set.intersection(*lists)})]
        files.write(attempt.path(COUNTED), os.fsencode("\0".join(entries)))


def _settled(roots: Set[str], uncounted: Uncounted) -> Set[str]:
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

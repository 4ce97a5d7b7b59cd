"""What a task wrote into the output folder of an earlier one, such as predictions beside a checkpoint.

When the writer starts again, it must not find that.
"""

import os
from contextlib import suppress
from typing import Callable, Collection, Iterable, List, NamedTuple

from .. import files
from ..attempt.listing import read_listing
from ..attempt.named_files import is_log
from ..records import newest_attempt
from .loose import Writers, original_records


class Intrusions(NamedTuple):
    """Paths in the scratch folder. A file counts as `edited` unless it is known to be new."""

    added: List[str]
    edited: List[str]


def find_intrusions(
    job_folder: str, writers: Collection[str], owners: Iterable[str], arrays: Collection[str]
) -> Intrusions:
    found, wrote = Intrusions([], []), Writers(job_folder, writers)
    for owner in owners if wrote.own.all else ():

        def is_theirs(moment: int, owner: str = owner) -> bool:
            return wrote.were_alone(moment, but_for=owner)

        records = original_records(f"{job_folder}/records/tasks/{owner}")
        for shard in files.numbers(records):
            folder = owner + f"/{shard}" * (owner in arrays)
            with suppress(OSError):
                last = newest_attempt(f"{records}/{shard}")
                _Search(f"{job_folder}/scratch", folder, last, is_theirs).add_to(found)
    return found


def delete_within(added: List[str], folder: str, copy: str) -> None:
    """From the `copy` of a `folder` of the scratch folder."""
    for path in added:
        if path.startswith(f"{folder}/"):
            files.delete_tree(copy + path[len(folder) :])


class _Search:
    """In one output folder, which `attempt` has filled."""

    def __init__(self, scratch: str, folder: str, attempt: str, is_theirs: Callable[[int], bool]) -> None:
        self._top, self._folder, self._is_theirs = f"{scratch}/{folder}", folder, is_theirs
        self._end, self._left = os.stat(f"{attempt}/result").st_mtime_ns, read_listing(attempt)

    def add_to(self, found: Intrusions, prefix: str = "") -> None:
        entries, left = files.entries_afresh(f"{self._top}/{prefix}"), set(self._left.get(prefix, ()))
        # If a name is gone, a new file may have taken its place, as after a conversion.
        is_known = prefix in self._left and left.issubset(each.name for each in entries)
        for entry in entries:
            path = f"{self._folder}/{prefix}{entry.name}"
            if is_known and entry.name not in left and self._is_all_theirs(entry):
                found.added.append(path)
            elif entry.is_dir(follow_symlinks=False):
                self.add_to(found, f"{prefix}{entry.name}/")
            elif self._is_all_theirs(entry) and not is_log(entry.path):
                found.edited.append(path)

    def _is_all_theirs(self, entry: "os.DirEntry[str]") -> bool:
        inner = files.readable_entries(entry.path) if entry.is_dir(follow_symlinks=False) else ()
        leaves = [each for each in inner if not each.is_dir(follow_symlinks=False)] or [entry]
        moments = (files.status_of(each).st_mtime_ns for each in leaves)
        return all(moment > self._end and self._is_theirs(moment) for moment in moments)

"""What a task wrote into the output folder of an earlier one, such as predictions beside a checkpoint.

When the writer starts again, it must not find that.
"""

import os
from contextlib import suppress
from typing import Callable, Collection, Iterable, Iterator, List, NamedTuple, Optional, Set, Tuple

from .. import files
from ..attempt.named_files import is_log
from ..attempt.result import LEFT
from ..records import newest_attempt
from .loose import Writers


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

        for folder, end, left in _output_folders(job_folder, owner, owner in arrays):
            with suppress(OSError):
                _Search(f"{job_folder}/scratch", folder, end, left, is_theirs).add_to(found)
    return found


def delete_within(added: List[str], folder: str, copy: str) -> None:
    """From the `copy` of a `folder` of the scratch folder."""
    for path in added:
        if path.startswith(f"{folder}/"):
            files.delete_tree(copy + path[len(folder) :])


def _output_folders(job_folder: str, task: str, is_array: bool) -> Iterator[Tuple[str, int, str]]:
    """Each with the time at which it was complete, and the file that lists what it held then."""
    records = f"{job_folder}/records/tasks/{task}"
    lasts = {shard: newest_attempt(f"{records}/{shard}") for shard in files.numbers(records)}
    places = [(task + f"/{shard}" * is_array, last, "result") for shard, last in lasts.items()]
    for folder, place, record in places or [(task, records, "inherited")]:
        end = files.status(f"{place}/{record}")
        if end:
            yield folder, end.st_mtime_ns, f"{place}/{LEFT}"


class _Search:
    def __init__(
        self, scratch: str, folder: str, end: int, listing: str, is_theirs: Callable[[int], bool]
    ) -> None:
        self._top, self._folder, self._end, self._is_theirs = f"{scratch}/{folder}", folder, end, is_theirs
        self._left: Optional[Set[str]] = None
        if files.exists(listing):
            self._left = set(os.fsdecode(files.read(listing)).split("\0"))

    def add_to(self, found: Intrusions, prefix: str = "") -> None:
        for entry in files.entries_afresh(f"{self._top}/{prefix}"):
            path, is_folder = prefix + entry.name, entry.is_dir(follow_symlinks=False)
            if self._left is not None and path not in self._left and self._is_all_theirs(entry):
                found.added.append(f"{self._folder}/{path}")
            elif is_folder:
                self.add_to(found, f"{path}/")
            elif self._is_all_theirs(entry) and not is_log(entry.path):
                found.edited.append(f"{self._folder}/{path}")

    def _is_all_theirs(self, entry: "os.DirEntry[str]") -> bool:
        inner = files.readable_entries(entry.path) if entry.is_dir(follow_symlinks=False) else ()
        leaves = [each for each in inner if not each.is_dir(follow_symlinks=False)] or [entry]
        moments = (files.status_of(each).st_mtime_ns for each in leaves)
        return all(moment > self._end and self._is_theirs(moment) for moment in moments)

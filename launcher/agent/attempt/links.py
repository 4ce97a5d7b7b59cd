"""Links that a task made to its working folder or its item. They are replaced by what they lead to.

Such a link would dangle once the folder is tidied. One that was made in a container would lead each later
task to its own copy of the project.
"""

import itertools
import os
from contextlib import suppress
from typing import Dict, Iterator, NamedTuple, Optional

from .. import files
from ..records import read_record
from ..reuse.loose import loose_names
from ..specs import CODE, ITEMS, SCRATCH
from .folder import Attempt
from .workdir import find_changes

# Of the scratch folder's entries that are no task's outputs. Each shard looks at them, so there is a limit.
MOST_SHARED_ENTRIES = 10_000


class _Passing(NamedTuple):
    """A folder that does not outlast the shard."""

    path: str
    in_container: str


def seen_from_outside(path: str, scratch: str) -> str:
    """Follows a link to /scratchspace/..., which was made in a container."""
    real = os.path.realpath(path)
    is_inside = real.startswith(f"{SCRATCH}/") and not os.path.exists(real)
    return scratch + real[len(SCRATCH) :] if is_inside else path


def keep_linked_files(attempt: Attempt) -> None:
    """Raises OSError if one cannot be kept."""
    code = _Passing(attempt.code, CODE)
    for link in files.links_in(attempt.output):
        _replace(code, link, _aim(code, link), {})
    for link in _shared_links(attempt):
        aim = _aim(code, link)
        if aim and (not os.readlink(link).startswith(CODE) or _is_ours(attempt, link, aim)):
            _replace(code, link, aim, {})
    if attempt.item:  # looks again, since a folder that was just copied may have such links
        item = _Passing(attempt.item.folder, f"{ITEMS}/{attempt.shard}")
        for link in (*files.links_in(attempt.output), *_shared_links(attempt)):
            _replace(item, link, _aim(item, link), {})


def has_linked_files(attempt: Attempt) -> bool:
    code = _Passing(attempt.code, CODE)
    return any(_aim(code, link) for link in (*files.links_in(attempt.output), *_shared_links(attempt)))


def _shared_links(attempt: Attempt) -> Iterator[str]:
    paths = [f"{attempt.task.scratch}/{name}" for name in loose_names(attempt.task.job_folder)]
    yield from filter(os.path.islink, paths)
    inner = (entry for path in paths if not os.path.islink(path) for entry in files.readable_entries(path))
    yield from (entry.path for entry in itertools.islice(inner, MOST_SHARED_ENTRIES) if entry.is_symlink())


def _aim(folder: _Passing, link: str) -> Optional[str]:
    """Where the link leads, if its way goes through the folder.

    A link in that folder may lead out again, to a path that only a container has. That is not followed.
    """
    real, (here, name) = os.path.realpath(folder.path), os.path.split(link)
    here, parts, hops, has_entered = os.path.realpath(here), [name], 0, False
    while parts:
        here = os.path.normpath(os.path.join(here, parts.pop(0)))
        has_entered = has_entered or files.is_within(here, real)
        try:
            aim = os.readlink(here)
        except OSError:  # it is no link, or another shard has just replaced it
            continue
        for spelling in (folder.in_container, folder.path):
            aim = real + aim[len(spelling) :] if files.is_within(aim, spelling) else aim
        if has_entered and os.path.isabs(aim) and not files.is_within(aim, real):
            return os.path.join(aim, *parts)
        hops += 1
        if hops > files.MOST_HOPS:
            return None
        here, parts = "/" if os.path.isabs(aim) else os.path.dirname(here), aim.split("/") + parts
    return here if has_entered and os.path.exists(here) else None


def _is_ours(attempt: Attempt, link: str, aim: str) -> bool:
    """All containers have one path for their working folders, so a link to it may be another shard's."""
    made = os.lstat(link).st_mtime
    if made < os.path.getmtime(attempt.of_this_submission()[0].path("started")):
        return False
    path = os.path.relpath(aim, os.path.realpath(attempt.code))
    with suppress(ValueError):
        written = find_changes(attempt).written
        if not files.is_within(path, "..") and not any(
            path in (".", each) or each.startswith(f"{path}/") for each in written
        ):
            return True  # it is the same in every copy
    return not any(_was_running(other, made) for other in _other_attempts(attempt))


def _other_attempts(attempt: Attempt) -> Iterator[str]:
    task = attempt.task
    for name in files.names(f"{task.job_folder}/records/tasks"):
        for shard in files.numbers(os.path.dirname(task.records_of(name, 0))):
            if (name, shard) != (task.name, attempt.shard):
                folder = task.records_of(name, shard)
                yield from (f"{folder}/{number}" for number in files.numbers(folder))


def _was_running(attempt: str, moment: float) -> bool:
    """By the times of files, which all come from the file server's clock."""
    if not read_record(f"{attempt}/started") or os.path.getmtime(f"{attempt}/started") > moment:
        return False
    return not read_record(f"{attempt}/result") or os.path.getmtime(f"{attempt}/result") >= moment


def _replace(folder: _Passing, link: str, aim: Optional[str], copies: Dict[str, str]) -> None:
    """`copies` has the folders that the link is in a copy of, and where each copy is."""
    if aim is None:
        return
    draft = files.draft_name(link)
    copied = next((each for each in copies if files.is_within(aim, each)), None)
    if copied:
        os.symlink(os.path.relpath(copies[copied] + aim[len(copied) :], os.path.dirname(link)), draft)
    elif not files.is_within(aim, os.path.realpath(folder.path)):
        os.symlink(aim, draft)
    elif os.path.isdir(aim):
        import shutil

        shutil.copytree(aim, draft, symlinks=True, copy_function=files.link_or_copy)
        for inner in list(files.links_in(draft)):
            _replace(folder, inner, _aim(folder, aim + inner[len(draft) :]), {**copies, aim: draft})
        os.unlink(link)
    else:
        files.link_or_copy(aim, draft)
    os.rename(draft, link)

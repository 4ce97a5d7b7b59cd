"""Glob patterns over files that other hosts wrote."""

import glob
import os
import re
from pathlib import PurePath
from typing import Iterator, List

from .. import files
from ..specs import SCRATCH


def matches(folder: str, pattern: str) -> List[str]:
    """`**` stands for any depth. `glob` alone would trust what this host knows of a name with no wildcard."""
    parent, name = os.path.split(pattern.rstrip("/"))
    if not name:
        return [os.path.join(folder, parent)]
    found: List[str] = []
    for each in matches(folder, parent) if parent else [folder]:
        if not re.search(r"[*?[]", name):
            files.refresh(each)
            found += filter(os.path.lexists, [os.path.join(each, name)])
        else:
            found += glob.glob(os.path.join(glob.escape(each), name), recursive=True)
    return sorted(set(map(os.path.normpath, found)))


def _aims_of_links(scratch: str, name: str) -> Iterator[str]:
    top = f"{scratch}/{name}"
    for link in [top] if os.path.islink(top) else files.links_in(top):
        aim = os.path.normpath(os.path.join(os.path.dirname(link), os.readlink(link)))
        for root in (scratch, SCRATCH):
            if aim.startswith(f"{root}/") and os.path.lexists(scratch + aim[len(root) :]):
                yield aim[len(root) + 1 :]


def matching_outputs(scratch: str, patterns: List[str]) -> List[str]:
    """Their paths from `scratch`, without those inside another. With what links lead to in `scratch`."""
    pending = [os.path.relpath(path, scratch) for each in patterns for path in matches(scratch, each)]
    found = set(pending)
    for name in pending:  # the loop appends to it
        fresh = set(_aims_of_links(scratch, name)) - found
        found |= fresh
        pending += fresh
    for name in found:
        files.status(f"{scratch}/{name}")  # so that a copy gets the size that it has now
    return sorted(name for name in found if not any(str(each) in found for each in PurePath(name).parents))


def absent_outputs(scratch: str, names: List[str]) -> List[str]:
    """Of these paths from `scratch`. Each folder is listed once."""
    listed = {folder: set(files.names(f"{scratch}/{folder}")) for folder in set(map(os.path.dirname, names))}
    return [name for name in names if os.path.basename(name) not in listed[os.path.dirname(name)]]

"""Glob patterns over files that other hosts wrote."""

import glob
import os
import re
from pathlib import PurePath
from typing import List

from .. import files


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


def matching_outputs(scratch: str, patterns: List[str]) -> List[str]:
    """Their paths from `scratch`, without those inside another. A link stands for itself."""
    found = {os.path.relpath(path, scratch) for each in patterns for path in matches(scratch, each)}
    for name in found:
        files.status(f"{scratch}/{name}")  # so that a copy gets the size that it has now
    return sorted(name for name in found if not any(str(each) in found for each in PurePath(name).parents))

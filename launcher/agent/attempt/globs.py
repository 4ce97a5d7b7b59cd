"""Glob patterns over files that other hosts wrote."""

import glob
import os
import re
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

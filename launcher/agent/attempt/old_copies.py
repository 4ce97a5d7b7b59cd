"""Finds a project file that a task names, and that an earlier task has rewritten in its own working folder.

Typed one after the other, the second command would read the new file. As a task, it would read the project's.
"""

import filecmp
import glob
import os
import re
from contextlib import suppress
from itertools import chain, islice
from typing import Optional

from .. import files
from ..records import field, newest_attempt
from .folder import Attempt
from .named_files import MOST_LISTED, is_log

BUILT = re.compile(r"\.(py|so|o|ipynb)$|\.egg-info/")  # an install or a build rewrites these


def why_outdated(attempt: Attempt) -> Optional[str]:
    task = attempt.task
    for name in task.before:
        folder = field(f"{newest_attempt(task.records_of(name, 0))}/result", "code_folder")
        for pattern in task.project_paths if folder else ():
            path = _first_changed(str(folder), attempt.code, pattern)
            if path:
                return (
                    f"it would read the project's old {path}, which {name} rewrote only in its own working "
                    f"folder; write that file to $SANDBOX_OUTPUT, and read it from $SANDBOX_SCRATCH/{name}. "
                    "If it does not read the file, list it in code.exclude"
                )
    return None


def _first_changed(theirs: str, ours: str, pattern: str) -> Optional[str]:
    files.refresh(theirs)
    top = f"{glob.escape(theirs)}/{pattern}"
    for found in islice(chain(glob.iglob(top), glob.iglob(f"{top}/**", recursive=True)), MOST_LISTED):
        path = os.path.relpath(found, theirs)
        with suppress(OSError):  # the project has no such file
            is_data = os.path.isfile(found) and not BUILT.search(path) and not is_log(found)
            if is_data and not filecmp.cmp(found, f"{ours}/{path}", shallow=False):
                return path
    return None

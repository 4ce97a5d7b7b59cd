"""The names in an attempt's output folder at its end. reuse/intrusions.py tells by them what came later."""

import json
import os
from contextlib import suppress
from itertools import islice
from typing import Dict, List

from .. import files
from .folder import Attempt

LEFT = "left.json"
MOST_LEFT = 2000  # the job holds its GPUs meanwhile


def list_outputs(attempt: Attempt) -> None:
    """By folder, the nearest first. A folder is listed whole, or not at all."""
    listed: Dict[str, List[str]] = {}
    pending, room = [""], MOST_LEFT
    with suppress(OSError):
        for prefix in pending:  # the loop appends to it
            with os.scandir(f"{attempt.output}/{prefix}") as found:
                entries = list(islice(found, room))
            room -= len(entries)
            if not room:
                break
            listed[prefix] = [each.name for each in entries]
            pending += (f"{prefix}{each.name}/" for each in entries if each.is_dir(follow_symlinks=False))
        files.write(attempt.path(LEFT), json.dumps(listed).encode())


def read_listing(attempt: str) -> Dict[str, List[str]]:
    with suppress(ValueError):
        return dict(json.loads(files.read(f"{attempt}/{LEFT}")))
    return {}

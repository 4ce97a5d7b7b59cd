"""Telling shards that they are pruned."""

import os
from typing import List, Tuple

from .. import files
from ..specs import prune_marker


def mark_pruned(job_folder: str, shards: List[Tuple[str, int]]) -> None:
    """In this order. A follower comes first, so that it has its marker when its twin stops."""
    for task, shard in shards:
        marker = prune_marker(job_folder, task, shard)
        files.make_folder(os.path.dirname(marker))
        files.touch(marker)

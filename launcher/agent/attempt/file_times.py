"""A project file looks new whenever it differs from the version that your last task on this target got.

make and ninja go by that. With a file's own time, a kept build folder would pass for current after
an undo, in a `rerun`, or if an earlier run in the queue did its build after the edit.
"""

import json
import os
from contextlib import suppress
from typing import Any, Dict, List

from .. import files

MOST_KNOWN = 100_000  # files, of all projects; then it starts afresh


def renew_changed(folder: str, stats: Dict[str, List[int]], ledger: str, began: int) -> List[str]:
    """`stats` has the size and mtime of each file. Returns those that got another, before `began`.

    The ledger has, by path: those two, a checksum or None, and the mtime that tasks get.
    It is for all projects, because containers have each of them at the same path.
    """
    known: Dict[str, List[Any]] = {}
    with suppress(ValueError):
        known = json.loads(files.read(ledger).decode())
    news: Dict[str, List[Any]] = {}
    renewed = []
    newest = max((mtime for _, mtime in stats.values()), default=0)
    for path, (size, mtime) in stats.items():
        last = known.get(path)
        # Times in a snapshot are whole seconds, so the newest files may have changed again in theirs.
        is_racy = mtime == newest or (last and last[2] is not None)
        mark = [size, mtime, _checksum(f"{folder}/{path}") if is_racy and size < 1 << 20 else None]
        if not last or last[:3] != mark:
            news[path] = [*mark, mtime]
    # In their own order, since one may be built from another.
    ranks = {
        mtime: rank for rank, mtime in enumerate(sorted({stats[path][1] for path in news}, reverse=True), 1)
    }
    for path in news.keys() & known.keys():
        news[path][3] = began - 1000 * ranks[stats[path][1]]
    for path, (_, mtime) in stats.items():
        given = (news.get(path) or known[path])[3]
        if given != mtime:
            os.utime(f"{folder}/{path}", ns=(given, given), follow_symlinks=False)
            renewed.append(path)
    if news:
        kept = {path: each for path, each in known.items() if len(known) < MOST_KNOWN or path in stats}
        with suppress(OSError):
            files.publish(ledger, json.dumps({**kept, **news}).encode(), mode=0o600)
    return renewed


def _checksum(path: str) -> int:
    return 0 if os.path.islink(path) else files.checksum(path)

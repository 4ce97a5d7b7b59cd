"""A project file looks new whenever it differs from the version that your last task on this target got.

make and ninja go by that. With a file's own time, a kept build folder would pass for current after
an undo, in a `rerun`, or if an earlier run in the queue did its build after the edit.
One ledger serves all projects, because containers have each of them at the same path.
"""

import json
import os
from contextlib import suppress
from typing import Dict, List, NamedTuple

from .. import files

COMPILED = (".c", ".cc", ".cpp", ".cxx", ".cu", ".cuh", ".h", ".hpp", ".hip", ".pyx", ".rs", ".f90")
MOST_KNOWN = 100_000  # files, of all projects; then it starts afresh
MOST_READ = 1 << 20  # bytes; a larger file is known by its size and time


class Version(NamedTuple):
    size: int
    content: int
    mtime: int  # its own
    given: int  # what tasks see


def renew_changed(folder: str, stats: Dict[str, List[int]], ledger: str, began: int) -> List[str]:
    """`stats` has the size and mtime of each file. Returns those that got another, before `began`."""
    known: Dict[str, Version] = {}
    with suppress(ValueError, TypeError, AttributeError):  # any task can write there
        known = {path: Version(*each) for path, each in json.loads(files.read(ledger).decode()).items()}
    news = _other_versions(folder, stats, known)
    changed = {path for path in news.keys() & known.keys() if news[path][:2] != known[path][:2]}
    if changed:  # what was made from them afterwards has to stay newer
        oldest = min(news[path].mtime for path in changed)
        changed |= {path for path, each in news.items() if each.mtime > oldest - (path not in known)}
    moments = sorted({news[path].mtime for path in changed}, reverse=True)
    renewed = {moment: began - 1000 * rank for rank, moment in enumerate(moments, 1)}
    news.update((path, news[path]._replace(given=renewed[news[path].mtime])) for path in changed)
    if news:
        known = {path: each for path, each in known.items() if len(known) < MOST_KNOWN or path in stats}
        known.update(news)
        with suppress(OSError):
            files.publish(ledger, json.dumps(known).encode(), mode=0o600)
    touched = [path for path, (_, mtime) in stats.items() if known[path].given != mtime]
    for path in touched:
        os.utime(f"{folder}/{path}", ns=(known[path].given,) * 2, follow_symlinks=False)
    return touched


def _other_versions(
    folder: str, stats: Dict[str, List[int]], known: Dict[str, Version]
) -> Dict[str, Version]:
    """Times in a snapshot are whole seconds, so its newest files may have changed again in theirs."""
    found, newest = {}, max((mtime for _, mtime in stats.values()), default=0)
    for path, (size, mtime) in stats.items():
        last = known.get(path)
        if (
            last
            and last.size == size
            and (mtime == last.given != last.mtime or mtime == last.mtime != newest)
        ):
            continue
        copy = f"{folder}/{path}"
        content = mtime if size > MOST_READ or os.path.islink(copy) else files.checksum(copy)
        version = Version(size, content, mtime, last.given if last else mtime)
        if version != last:
            found[path] = version
    return found

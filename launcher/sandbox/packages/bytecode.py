"""Adds the bytecode that a task's imports compiled to the cached installs, after the command has ended.

Compiling every file would take longer than all the rest of an install, and a task imports few of them.
"""

import contextlib
import os
import sys

from . import archives, shared

ORDER = "keep-bytecode.json"  # in the node's folder; its time is the end of the install


def order(node_dir: str, entries: "list[str]") -> None:
    if entries:
        shared.write(os.path.join(node_dir, ORDER), entries)


def _compiled(root: str, folders: "list[str]", installed_at: int) -> "dict[str, int]":
    """The time of each, by path. It leaves out the bytecode of a file that the task has changed."""
    found = {}
    for folder in folders:
        with contextlib.suppress(OSError):
            for entry in os.scandir(f"{root}/{folder}__pycache__"):
                source = f"{root}/{folder}{entry.name.partition('.')[0]}.py"
                with contextlib.suppress(OSError):
                    if entry.name.endswith(".pyc") and os.stat(source).st_ctime_ns < installed_at:
                        found[f"{folder}__pycache__/{entry.name}"] = entry.stat().st_mtime_ns
    return found


def main() -> None:
    root, path = (os.path.join(sys.argv[1], name) for name in ("overlay", ORDER))
    installed_at = os.stat(path).st_mtime_ns
    site = [f"lib/{name}/site-packages/" for name in os.listdir(f"{root}/lib")]
    for entry in shared.read(path):
        about = shared.read(f"{entry}/about.json")
        if not about or about["is_compiled"] or not os.access(entry, os.W_OK):
            continue
        found = _compiled(root, [*site, *about["folders"]], installed_at)
        if max(found.values(), default=0) >= installed_at:
            with shared.draft_of(f"{entry}/{archives.BYTECODE}") as draft:
                archives.pack(root, {draft: list(found)})
                os.rename(draft, f"{entry}/{archives.BYTECODE}")

"""For `launcher check`: what a run would otherwise hit only later."""

import os
import re
import time
from contextlib import suppress
from typing import Iterator, List, NamedTuple, Optional

from .. import commands
from ..images.enroot_settings import enroot_setting
from .survey import nearest_existing

# A mount may hold a data set of millions of files, so the search is bounded.
MOST_LINKS, SECONDS = 5000, 20


class Link(NamedTuple):
    name: str
    destination: str
    dangles: bool


class MountFacts(NamedTuple):
    is_writable: bool
    links: List[Link]


def inspect_mount(folder: str, depth: int) -> MountFacts:
    give_up_at = time.monotonic() + SECONDS

    def links_in(name: str, levels: int) -> Iterator[Link]:
        with suppress(OSError):
            for entry in os.scandir(os.path.join(folder, name)):
                path = os.path.join(name, entry.name)
                if time.monotonic() > give_up_at:
                    return
                if entry.is_symlink():
                    yield Link(path, os.readlink(entry.path), _dangles(entry.path))
                elif levels > 1 and entry.is_dir():
                    yield from links_in(path, levels - 1)

    # A home folder is searched one level deep, but its caches are often links to a larger disk.
    searches = [("", depth)] + [(".cache", 2)] * (depth == 1 and not os.path.islink(f"{folder}/.cache"))
    links = (link for search in searches for link in links_in(*search))
    is_writable = os.access(folder, os.W_OK) or not os.path.exists(folder)
    return MountFacts(is_writable, [link for _, link in zip(range(MOST_LINKS), links)])


def _dangles(link: str) -> bool:
    try:
        os.stat(link)
    except OSError as error:
        return not isinstance(error, PermissionError)
    return False


def free_inodes(folder: str) -> Optional[int]:
    """The lower of the file system's free inodes and those left in the quota. None if neither limits."""
    folder = nearest_existing(folder)
    disk = os.statvfs(folder)
    reply = commands.run(["lfs", "quota", "-q", "-u", str(os.getuid()), folder])
    if not reply.ok:
        while not os.path.ismount(folder):
            folder = os.path.dirname(os.path.realpath(folder))
        reply = commands.run(["quota", "--no-wrap", "--raw-grace", "--filesystem-list", folder])
    return min([disk.f_favail] * bool(disk.f_files) + left_in_quota(reply.output), default=None)


def left_in_quota(report: str) -> List[int]:
    """Both tools print: file system, blocks, quota, limit, grace, files, quota, limit, grace."""
    own = re.search(r"\s(\d+)\*?\s+(\d+)\s+(\d+)\s+\S+\s*\Z", report)
    used, *limits = map(int, own.groups() if own else ["0"])
    return [max(0, limit - used) for limit in limits if limit]


def enroot_data_path() -> str:
    """Unexpanded. Empty with no enroot."""
    home = commands.environment().get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")
    return (enroot_setting("DATA_PATH") or f"{home}/enroot") if commands.has("enroot") else ""

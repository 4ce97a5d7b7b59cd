"""The image cache, as launcher/images uses it."""

import os
import re
import signal
import time
from contextlib import suppress
from typing import Dict, List, NamedTuple, Optional

from .. import files
from ..images import cache

FILE = re.compile(r"([0-9a-f]{64})-(\w+)\.(sqsh|sif)")
DAY = 86400


class CachedImage(NamedTuple):
    """`names` is empty if every tag that pointed to this image now points to a newer one."""

    names: List[str]
    digest: str
    architecture: str
    format: str
    size: int
    last_used: int
    path: str


def prepare_for_archive(image: cache.Wanted, digest: str) -> bool:
    """True if the cache has that image already."""
    with suppress(OSError):
        files.make_shared_folder(f"{image.folder}/.work")
    return cache.name_if_cached(image, digest)


def import_image(image: cache.Wanted, log: str, refresh: bool, archive: Optional[str]) -> cache.Imported:
    """With no `archive`, it pulls from the registry."""
    try:
        files.make_shared_folder(os.path.dirname(log))
        files.touch(log)
    except OSError:
        return cache.Imported(None, error=f"{os.path.dirname(log)} cannot be written")
    try:
        if archive and image.digest:
            return cache.convert(image, image.digest, archive, log)
        return cache.fetch(image, log, refresh)
    finally:
        files.remove(log)


def read_progress(log: str) -> str:
    """The tools also print tables of statistics, which are left out."""
    lines = re.findall(r"(?m)^(?:\[?INFO|Copying|waiting).*", files.text(log, 1 << 16))
    return "".join(lines[-1:]).strip()


def stop_import(log: str) -> None:
    with suppress(OSError, ValueError):
        os.killpg(int(files.read(f"{log}.pid")), signal.SIGTERM)


def digest_behind(link: str) -> Optional[str]:
    found = FILE.fullmatch(os.path.basename(os.path.realpath(link))) if files.exists(link) else None
    return f"sha256:{found.group(1)}" if found else None


def _files_by_name(folder: str) -> Dict[str, List[str]]:
    """For each key in names/: the file that it stands for, and the image's name."""
    named = {}
    for key in files.names(f"{folder}/names"):
        digest, _, name = files.text(f"{folder}/names/{key}").strip().partition("\n")
        if name and not key.startswith("."):
            named[key] = [f"{digest.rpartition(':')[2]}-{key.partition('-')[2]}", name]
    return named


def list_images(folder: str) -> List[CachedImage]:
    """The most recently used first."""
    images, named = [], _files_by_name(folder).values()
    for file in files.names(folder):
        parts, found = FILE.fullmatch(file), files.status(f"{folder}/{file}")
        if parts and found:
            names = sorted(name for each, name in named if each == file)
            checksum, architecture, kind = parts.groups()
            size, used = found.st_size, int(found.st_mtime)
            images.append(
                CachedImage(names, f"sha256:{checksum}", architecture, kind, size, used, f"{folder}/{file}")
            )
    return sorted(images, key=lambda image: -image.last_used)


def remove_images(folder: str, paths: List[str]) -> Optional[str]:
    """Also removes what killed imports left a day ago or more. Returns an error, or None."""
    error = None
    for path in paths:
        try:
            files.remove(path)
        except OSError as complaint:
            error = str(complaint)
    for key, (file, _) in _files_by_name(folder).items():
        with suppress(OSError):
            if not os.path.exists(f"{folder}/{file}"):
                files.remove(f"{folder}/names/{key}")
    for name in files.names(f"{folder}/.work"):
        with suppress(OSError):
            if not name.endswith(".lock") and time.time() - os.lstat(f"{folder}/.work/{name}").st_mtime > DAY:
                files.delete_tree(f"{folder}/.work/{name}")
    return error

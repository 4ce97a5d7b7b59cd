"""Digests of what a task reads outside its run: data, and the packages of a Python with no container."""

import glob
import hashlib
import os
import re
import stat
import time
from contextlib import suppress
from typing import Dict, FrozenSet, Iterator, List, Set, Tuple

from .. import files
from ..specs import ASIDE, RUN_ID, Uncounted

# What an input starts with, if it is not simply a path that must exist.
OPTIONAL, PACKAGES, SOURCES, PROGRAM = "?", "packages:", "sources:", "program:"
# What stands in for a digest.
ABSENT, MISSING, TOO_LARGE = "absent", "missing", "too-large"

PATIENCE = 5  # seconds to list one input
OPENED_FILES = 100  # see _Listing._status
SYSTEM_FOLDER = re.compile(r"/(usr|s?bin|lib\w*|etc)/")  # each node has a copy, with inodes of its own
# Settings and modules name these for their tools or their own files.
NO_DATA = re.compile(
    SYSTEM_FOLDER.pattern + r"|/(dev|proc|sys|run)/|(/(tmp|var|var/tmp|home|root|opt)|~(/\.cache)?)/+$"
)
LAUNCHERS_OWN = re.compile(rf"({re.escape(ASIDE)})?{RUN_ID}$|\.(launcher|user)-\d+$")
SETTINGS, MANIFESTS = (".yaml", ".yml", ".toml", ".json", ".sh"), (".jsonl", ".csv", ".tsv", ".txt", ".lst")
NAMED_PATH, MOST_SEARCHED = re.compile(rb"""(?<![^\s"'=,\[])/[\w.+@-]+/[^\s"'`,;:$*\]}\\\0]+"""), 1 << 20
MOST_NAMED = 200  # looking at a whole data set would keep the job's GPUs waiting
PACKAGE_RECORDS = {".dist-info": "/RECORD", ".egg-info": "", ".egg-link": "", ".pth": "", ".py": ""}


class _TooLarge(Exception):
    pass


def split_input(text: str) -> Tuple[str, str]:
    """Its kind, and its path."""
    kind = next((each for each in (OPTIONAL, PACKAGES, SOURCES, PROGRAM) if text.startswith(each)), "")
    return kind, text[len(kind) :]


class InputDigests:
    """Each input is listed once, for all the tasks that have it and ignore the same parts of it."""

    def __init__(self, patience: float = PATIENCE) -> None:
        self._patience = patience
        self._known: Dict[Tuple[str, str], str] = {}
        self.roots: Set[str] = set()  # what the inputs so far stood for

    def of(self, inputs: List[str], uncounted: Uncounted) -> List[str]:
        view = repr((uncounted.ignored, uncounted.mounts))
        for text in inputs:
            if (text, view) not in self._known:
                self._known[text, view] = self._digest(text, uncounted)
        return [self._known[text, view] for text in inputs]

    def _digest(self, text: str, uncounted: Uncounted) -> str:
        kind, path = split_input(text)
        if not path.startswith("/"):
            return MISSING
        for each in {path, os.path.realpath(path)}:
            files.refresh_down("/", os.path.dirname(each))
        roots = roots_of(text, uncounted)
        if not roots:
            return ABSENT if kind else MISSING
        self.roots.update(roots)
        digest = hashlib.sha256()
        listing = _Listing(uncounted, time.monotonic() + self._patience, only_sources=kind == SOURCES)
        try:
            for real in map(os.path.realpath, roots):
                lines = _packages(real) if kind == PACKAGES else listing.lines(real, os.path.basename(real))
                if kind == PROGRAM:  # each node may have a copy
                    lines = iter([_line(real, files.status(real) or os.stat(real), is_system=True)])
                for line in lines:
                    digest.update(os.fsencode(line))
        except OSError:
            return MISSING
        except _TooLarge:
            return TOO_LARGE
        return digest.hexdigest()[:32]


def roots_of(text: str, uncounted: Uncounted) -> List[str]:
    """The files and folders that an input stands for now."""
    kind, path = split_input(text)
    if kind == PACKAGES:
        return _packages_folders(path)
    if os.path.islink(path) and _followed(path, uncounted.mounts) != os.path.realpath(path):
        path = _followed(path, uncounted.mounts)
    if not os.path.exists(path):
        return _files_with_stem(path) if kind == OPTIONAL else []
    named = _named_in(path, uncounted.mounts) if kind in ("", OPTIONAL) and os.path.isfile(path) else []
    return [path, *(each for each in named if not files.is_within(each, *uncounted.ignored, *uncounted.own))]


def _outside(path: str, mounts: Dict[str, str]) -> str:
    """Where a container's path is on this machine."""
    target = max((each for each in mounts if files.is_within(path, each)), key=len, default=None)
    return path if target is None else mounts[target] + path[len(target) :]


def _followed(link: str, mounts: Dict[str, str]) -> str:
    """Where it leads for the task. One that was made in a container has that container's path."""
    for _ in range(files.MOST_HOPS):
        if not os.path.islink(link):
            break
        aim = os.readlink(link)
        link = _outside(aim, mounts) if os.path.isabs(aim) else os.path.join(os.path.dirname(link), aim)
    return os.path.realpath(link)


def _named_in(path: str, mounts: Dict[str, str]) -> List[str]:
    """The data that a file of settings, a script or a manifest names. A manifest names no folders."""
    may_be_folder = path.endswith(SETTINGS)
    if not (may_be_folder or path.endswith(MANIFESTS)) or not os.access(path, os.R_OK):
        return []
    with files.open_afresh(path) as file:
        named = set(map(os.fsdecode, NAMED_PATH.findall(file.read(MOST_SEARCHED))))
    data = [each for each in sorted(named) if not NO_DATA.match(f"{each}/")][:MOST_NAMED]
    data = sorted({*data, *(_outside(each, mounts) for each in data)})  # a service may have other mounts
    data = [each if os.path.exists(each) else _followed(each, mounts) for each in data]
    return [each for each in data if os.path.isfile(each) or (may_be_folder and os.path.isdir(each))]


def _files_with_stem(path: str) -> List[str]:
    """A data set may be named by what its files begin with: corpus for corpus.bin and corpus1.idx."""
    folder, stem = os.path.split(path)
    with suppress(OSError):
        names = (name for name in os.listdir(folder) if re.match(re.escape(stem) + r"[\d._-]", name))
        return sorted(filter(os.path.isfile, (os.path.join(folder, name) for name in names)))
    return []


def _packages_folders(path: str) -> List[str]:
    """`path` is one, or an environment that has one."""
    inner = "" if path.endswith("-packages") else "/lib/python*/site-packages"
    return sorted(glob.glob(glob.escape(path) + inner))


def _packages(folder: str) -> Iterator[str]:
    """What is installed there. An installer writes a package's RECORD anew, even for the same version."""
    for name in sorted(set(os.listdir(folder)) - {"__pycache__"}):
        record = PACKAGE_RECORDS.get(os.path.splitext(name)[1])
        yield f"{name}\0"
        if record is not None:
            with suppress(FileNotFoundError):
                found = os.stat(f"{folder}/{name}{record}")
                yield f"{found.st_size} {found.st_mtime_ns}\0"


class _Listing:
    """A file counts with its inode and ctime, so one that is replaced differs, whatever its size and time."""

    def __init__(self, uncounted: Uncounted, give_up_at: float, *, only_sources: bool) -> None:
        self._give_up_at, self._only_sources = give_up_at, only_sources
        self._ignored = tuple(f"{spelling}/" for each in uncounted.ignored for spelling in _spellings(each))
        self._skipped = {each[:-1] for each in self._ignored}.union(*map(_spellings, uncounted.own))
        self._runs = os.path.realpath(uncounted.runs)
        self._to_open, self._mounts = OPENED_FILES, uncounted.mounts

    def lines(self, path: str, name: str, above: FrozenSet[str] = frozenset()) -> Iterator[str]:
        """`path` has no links in it, and `name` is what the task would call it."""
        if not os.path.isdir(path):
            found = files.status(path)
            yield _line(name, found, is_system=bool(SYSTEM_FOLDER.match(path))) if found else f"{name}\0"
            return
        yield f"{name}/\0"
        if path in above or not os.access(path, os.X_OK):  # the task cannot look into it either
            return
        is_system, above = bool(SYSTEM_FOLDER.match(f"{path}/")), above | {path}
        for entry in files.entries_afresh(path):
            if time.monotonic() > self._give_up_at:
                raise _TooLarge
            if not self._counts(path, entry):
                continue
            inner = f"{name}/{entry.name}"
            if entry.is_file(follow_symlinks=False):
                yield _line(inner, self._status(entry), is_system=is_system)
            elif not entry.is_symlink():
                yield from self.lines(entry.path, inner, above)
            else:
                yield f"{inner} -> {os.readlink(entry.path)}\0"
                here = os.path.realpath(entry.path)
                for_task = _followed(entry.path, self._mounts) if self._mounts else here
                for real in dict.fromkeys((here, for_task)):
                    if not f"{real}/".startswith(self._ignored):
                        yield from self.lines(real, inner, above)

    def _counts(self, folder: str, entry: "os.DirEntry[str]") -> bool:
        name = entry.name
        if entry.path in self._skipped or name == "__pycache__":
            return False
        if self._only_sources and entry.is_dir():
            return name.isidentifier() and not os.path.exists(f"{entry.path}/pyvenv.cfg")
        if self._only_sources:  # a package may read its other files too
            return name.endswith((".py", ".so")) or os.path.exists(f"{folder}/__init__.py")
        return not (folder == self._runs and LAUNCHERS_OWN.match(name))

    def _status(self, entry: "os.DirEntry[str]") -> os.stat_result:
        """Opening a file is the sure way past NFS's cache, but costs a round trip for each."""
        self._to_open -= 1
        return files.status_of(entry) if self._to_open >= 0 else entry.stat(follow_symlinks=False)


def _spellings(path: str) -> FrozenSet[str]:
    """As a walk comes upon it, and where it leads if it is a link."""
    folder, name = os.path.split(os.path.normpath(path))
    return frozenset((os.path.join(os.path.realpath(folder), name), os.path.realpath(path)))


def _line(name: str, found: os.stat_result, *, is_system: bool) -> str:
    if not stat.S_ISREG(found.st_mode):
        return f"{name}\0"
    if is_system:
        return f"{name} {found.st_size} {found.st_mtime_ns}\0"
    return f"{name} {found.st_size} {found.st_mtime_ns} {found.st_ctime_ns} {found.st_ino}\0"

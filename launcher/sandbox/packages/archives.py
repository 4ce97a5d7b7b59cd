"""A cached install: the files that it added to an overlay, as a folder with a few archives.

An entry appears by rename, so it is whole or absent, however many runs build it at once. Only its bytecode
is replaced later (see bytecode.py).
"""

import contextlib
import os
import shutil
import subprocess
import tempfile

from . import shared
from .overlay import LAYERS_FILE, Overlay

PARTS = 4  # packed and unpacked side by side
BYTECODE = "bytecode.tar"
_SMALL = 1 << 22  # bytes; a further process does not pay for less
_COST_OF_A_FILE = 1 << 15  # as bytes
_NOT_INSTALLED = ("borrowed", ".lock", LAYERS_FILE)


def listing(root: str) -> "dict[str, tuple[int, int, int]]":
    """Size, inode and time by path. The path of a folder ends with a slash."""
    found, folders = {}, [""]
    for folder in folders:  # the loop appends
        for entry in os.scandir(os.path.join(root, folder)):
            if entry.name in _NOT_INSTALLED and (not folder or entry.name == LAYERS_FILE):
                continue
            if entry.is_dir(follow_symlinks=False):
                folders.append(f"{folder}{entry.name}/")
                found[folders[-1]] = (0, 0, 0)
            else:
                status = entry.stat(follow_symlinks=False)
                found[folder + entry.name] = (status.st_size, status.st_ino, status.st_mtime_ns)
    return found


def _tar(calls: "list[list[str]]", root: str) -> None:
    environment = dict(os.environ, LC_ALL="C", TAR_OPTIONS="", COPYFILE_DISABLE="1")
    processes = [
        subprocess.Popen(["tar", "-b2048", "-C", root, *words], env=environment, stderr=subprocess.PIPE)
        for words in calls
    ]
    complaints = [process.communicate()[1] for process in processes]
    for process, said in zip(processes, complaints):
        if process.returncode:
            raise OSError(said.decode(errors="replace").strip().partition("\n")[0] or "tar was killed")


def _has_gnu_tar() -> bool:
    """It is several times as fast as Python's. BusyBox's lacks options."""
    program = shutil.which("tar")
    return bool(program) and "busybox" not in os.path.realpath(program or "")


def pack(root: str, archives: "dict[str, list[str]]") -> None:
    if not _has_gnu_tar():
        import tarfile

        for archive, paths in archives.items():
            with tarfile.open(archive, "w") as file:
                for path in paths:
                    file.add(os.path.join(root, path), path)
        return
    with tempfile.TemporaryDirectory(dir=os.path.dirname(root)) as lists:
        for number, paths in enumerate(archives.values()):
            with open(f"{lists}/{number}", "wb") as names:
                names.writelines(os.fsencode(f"./{path}\0") for path in paths)
        _tar([["-cf", each, "--null", "-T", f"{lists}/{n}"] for n, each in enumerate(archives)], root)


def unpack(root: str, archives: "list[str]") -> None:
    if _has_gnu_tar():
        _tar([["-xf", each, "--no-same-owner"] for each in archives], root)
        return
    import tarfile

    for archive in archives:
        try:
            with tarfile.open(archive) as file:
                file.extraction_filter = getattr(tarfile, "tar_filter", None)
                file.extractall(root)
        except tarfile.TarError as error:
            raise OSError(str(error)) from None


def _drop_queries(overlay: Overlay) -> None:
    """An installer records the URL of a package without its password, but with a token in its query."""
    for path in overlay.source_records():
        source = shared.read(path)
        if source and "?" in source.get("url", ""):
            os.unlink(path)  # it may be a hard link
            shared.write(path, {**source, "url": source["url"].partition("?")[0]})


def store(entry: str, overlay: Overlay, before: "dict[str, tuple[int, int, int]]") -> bool:
    """False if another host was quicker."""
    _drop_queries(overlay)
    after = listing(overlay.root)
    changed = sorted(path for path, stamp in after.items() if before.get(path) != stamp)
    files = [path for path in changed if not path.endswith("/")]
    share = max(_SMALL, sum(after[path][0] + _COST_OF_A_FILE for path in files) // PARTS + 1)
    parts: dict[str, list[str]] = {}
    done = 0
    for path in files:
        parts.setdefault(f"{done // share}.tar", []).append(path)
        done += after[path][0] + _COST_OF_A_FILE
    with shared.draft_of(entry) as draft:
        os.mkdir(draft)
        pack(overlay.root, {f"{draft}/{name}": paths for name, paths in parts.items()})
        about = {
            "parts": {name: os.path.getsize(f"{draft}/{name}") for name in parts},
            "python": overlay.python,
            "folders": [path for path in changed if path.endswith("/")],
            "scripts": [path for path in files if os.path.dirname(path) == "bin"],
            "removed": sorted(set(before) - set(after), reverse=True),
            "is_compiled": 2 * sum(path.endswith(".pyc") for path in files)
            > sum(path.endswith(".py") for path in files),
        }
        shared.write(f"{draft}/about.json", about)
        try:
            os.rename(draft, entry)
        except OSError:
            if shared.exists(entry):
                return False
            raise
    return True


def restore(entry: str, overlay: Overlay) -> None:
    """Raises OSError."""
    about = shared.read(f"{entry}/about.json")
    # tar takes a file that was cut between two members for a whole one.
    if not about or any(os.path.getsize(f"{entry}/{name}") != size for name, size in about["parts"].items()):
        raise OSError(f"{entry} is damaged")
    for path in about["removed"]:
        with contextlib.suppress(OSError):
            (os.rmdir if path.endswith("/") else os.unlink)(os.path.join(overlay.root, path))
    for folder in about["folders"]:
        with contextlib.suppress(FileExistsError):
            os.mkdir(os.path.join(overlay.root, folder))
    parts = [f"{entry}/{name}" for name in (*about["parts"], BYTECODE)]
    unpack(overlay.root, parts if os.path.exists(parts[-1]) else parts[:-1])
    for script in about["scripts"]:
        _redirect(overlay, os.path.basename(script), os.fsencode(about["python"]))
    with contextlib.suppress(OSError):
        os.utime(entry)


def _redirect(overlay: Overlay, script: str, old_python: bytes) -> None:
    with open(os.path.join(overlay.bin, script), "rb") as file:
        first = file.readline(4096)
        # Where the path is too long for a #! line, an installer writes three lines of sh instead.
        if first == b"#!/bin/sh\n" and old_python in file.readline(4096):
            overlay.write_script(script, file.read().partition(b"\n")[2])
        elif first.startswith(b"#!" + old_python):
            overlay.write_script(script, file.read())

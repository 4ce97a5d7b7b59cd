"""Compiles a fresh install on idle CPUs while the command starts, so that its first imports find bytecode."""

import contextlib
import os
import py_compile
from importlib.util import cache_from_source

_LEAST = 1 << 20  # bytes of source; with less, there is nothing to gain
_MOST = 32 << 20  # a few seconds of work
_LAZY = 16 << 20  # a larger package imports its modules on demand, and few of them
_WORKERS = 4


def compile_ahead(site: str) -> None:
    """Returns at once. The workers end with the rank at the latest, like its other processes."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    workers = min(_WORKERS, cpus - 1)
    sources = _likely_imports(site) if workers else []
    for worker in range(workers if sources else 0):
        with contextlib.suppress(OSError):
            if os.fork() == 0:
                try:
                    _detach()
                    for source in sources[worker::workers]:
                        _compile(source)
                finally:
                    os._exit(0)


def _detach() -> None:
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):  # the log ends only when nobody holds it
        os.dup2(nowhere, stream)
    os.closerange(3, 1024)
    os.nice(19)


def _likely_imports(site: str) -> "list[str]":
    packages = []
    for top in os.scandir(site):
        size, sources, folders = 0, [], [top.path] if top.is_dir() else []
        while folders and size <= _LAZY:
            for entry in os.scandir(folders.pop()):
                if entry.name.endswith(".py") and entry.is_file():
                    size += entry.stat().st_size
                    sources.append(entry.path)
                elif entry.is_dir(follow_symlinks=False) and entry.name not in ("tests", "test"):
                    folders.append(entry.path)
        if size <= _LAZY:
            packages.append((size, sources))
    total, found = 0, []
    for size, sources in sorted(packages, reverse=True):
        if total + size <= _MOST:
            total += size
            found += sources
    return found if total >= _LEAST else []


def _compile(source: str) -> None:
    target = cache_from_source(source)
    with contextlib.suppress(OSError, py_compile.PyCompileError):
        if not os.path.exists(target):
            before = os.stat(source).st_ctime_ns
            py_compile.compile(source, f"{target}.draft", doraise=True)
            if os.stat(source).st_ctime_ns == before:  # the command may patch a file meanwhile
                os.rename(f"{target}.draft", target)

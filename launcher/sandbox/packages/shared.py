"""Files in the cache, which other hosts write too. The rules are those of agent/files.py."""

import contextlib
import json
import os
import shutil
from typing import Any, Iterator


def exists(path: str) -> bool:
    """NFS trusts "no such file" for up to a minute, but asks the server about a folder that is opened."""
    return os.path.exists(path) or _has_appeared(path)


def _has_appeared(path: str) -> bool:
    folder = os.path.dirname(path)
    with contextlib.suppress(OSError):
        if os.path.dirname(folder) == folder or exists(folder):
            os.close(os.open(folder, os.O_RDONLY))
    return os.path.exists(path)


@contextlib.contextmanager
def draft_of(path: str) -> Iterator[str]:
    """A free name beside `path`. `launcher gc` removes what a killed writer leaves."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    draft = os.path.join(os.path.dirname(path), f".draft-{os.urandom(8).hex()}")
    try:
        yield draft
    finally:
        try:
            os.unlink(draft)
        except OSError:
            shutil.rmtree(draft, ignore_errors=True)


def write(path: str, value: object) -> None:
    with open(path, "w") as file:
        json.dump(value, file)


def read(path: str) -> Any:
    """None if it is absent or damaged."""
    with contextlib.suppress(OSError, ValueError):
        try:
            return _load(path)
        except FileNotFoundError:
            if _has_appeared(path):
                return _load(path)
    return None


def _load(path: str) -> Any:
    with open(path) as file:
        return json.load(file)


def publish(path: str, value: object) -> Any:
    """The first writer wins, and all get its value. Raises OSError."""
    with draft_of(path) as draft:
        write(draft, value)
        try:
            os.link(draft, path)
            return value
        except OSError:  # a link never replaces a file, but some file systems have none
            if not exists(path):
                os.rename(draft, path)
    first = read(path)
    if first is None:
        raise OSError(f"{path} cannot be read")
    return first

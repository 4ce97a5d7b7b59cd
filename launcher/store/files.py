"""Writing files so that a reader sees all of one or none, and the KEY=VALUE records of attempts."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from launcher.agent.files import draft_name, open_afresh
from launcher.agent.records import parse_record


@contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    """A hidden name beside `path`. Whatever still has that name after the block is deleted."""
    draft = Path(draft_name(str(path)))
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def write_atomically(path: Path, data: bytes, *, private: bool = False) -> None:
    with draft_of(path) as draft:
        if private:
            create_private(draft)
        draft.write_bytes(data)
        draft.replace(path)


def create_private(path: Path) -> None:
    """Makes an empty file that only this user can ever have opened."""
    path.unlink(missing_ok=True)
    path.touch(mode=0o600, exist_ok=False)


def link_or_copy(source: str | Path, target: str | Path) -> None:
    try:
        os.link(source, target)
    except OSError:
        import shutil

        if not os.stat(source).st_mode & 0o077:
            create_private(Path(target))
        shutil.copyfile(source, target)


def read_fields(path: str | Path) -> dict[str, str] | None:
    """None if the record is absent, or is a copy that has not reached its last line yet."""
    try:
        with open_afresh(path) as file:
            return parse_record(file.read())
    except (FileNotFoundError, NotADirectoryError):
        return None


def format_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:.4g} {unit}"
        size /= 1024
    return f"{size:.4g} TiB"

"""A run's tags. Each is an empty file in its folder, so two commands never undo each other's."""

import os
import re

from launcher.errors import InputError, quoted
from launcher.store.paths import RunFolder

TAG = r"\w[\w.+-]{0,99}"
_LIKE_AN_ID = r"last|[0-9]{4}[0-9-]*|[0-9]{8}-[0-9]{6}-.*|(?=.*[0-9])[0-9a-f]{6}"


def check_tag(name: str) -> str:
    if not re.fullmatch(TAG, name, re.ASCII):
        raise InputError(f"{quoted(name)} cannot be a tag; use up to 100 letters, digits and _ . + -")
    if re.fullmatch(_LIKE_AN_ID, name):
        raise InputError(f"the tag {quoted(name)} could be taken for a run's id; try run-{name}")
    return name


def read_tags(root: str | os.PathLike[str]) -> list[str]:
    """`root` is the run's folder."""
    try:
        return sorted(os.listdir(f"{root}/tags"))
    except (FileNotFoundError, NotADirectoryError):
        return []


def add_tag(folder: RunFolder, name: str) -> None:
    folder.tags.mkdir(exist_ok=True)
    (folder.tags / check_tag(name)).touch()


def remove_tag(folder: RunFolder, name: str) -> None:
    if name not in (tags := read_tags(folder.root)):
        has = f"its tags are {', '.join(tags)}" if tags else "it has none"
        raise InputError(f"run {folder.root.name} has no tag {quoted(name)}; {has}")
    (folder.tags / name).unlink(missing_ok=True)

"""Copies local packages, because builds write into their source folder and concurrent ones collide."""

import os
import shutil

from .requirements import EDITABLE_OPTIONS, split_option, without_extras


def withheld(folder: str, names: "list[str]") -> "list[str]":
    """The placeholders of a task with `reuse`."""
    return [name for name in names if os.lstat(os.path.join(folder, name)).st_mode & 0o777 == 0]


def private_sources(words: "list[str]", node_dir: str) -> "tuple[list[str], str]":
    project = os.path.join(node_dir, "project")
    shutil.copytree(".", project, symlinks=True, ignore=withheld)
    private: list[str] = []
    for position, word in enumerate(words):
        option, value = split_option(word)
        if option in EDITABLE_OPTIONS and value:
            private.append(option)
            word = value
        path = without_extras(word)
        is_package = any(os.path.isfile(os.path.join(path, name)) for name in ("pyproject.toml", "setup.py"))
        if is_package and path.startswith(("/", "..")):
            copy = os.path.join(node_dir, f"source-{position}", os.path.basename(os.path.abspath(path)))
            shutil.copytree(path, copy, symlinks=True)
            word = copy + word[len(path) :]
        private.append(word)
    return private, project

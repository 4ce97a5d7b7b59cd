"""Whether a program's requirements would install the same versions at each run."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from launcher.model import sweeps
from launcher.model.locks import lock_folder
from launcher.model.pipeline import Program
from launcher.plan.packages import pip_arguments
from launcher.sandbox.packages.requirements import PINNED, Requirements, without_extras

Read = Callable[[str], str]
"""The text of a file, by the path that a task would use. Raises OSError."""

_IMMUTABLE = re.compile(r"@[0-9a-f]{40}\b|#sha\d+=")  # a commit, or a download with its hash
_NAME = re.compile(r"[A-Za-z0-9][\w.-]*")
_ARCHIVES = (".whl", ".tar.gz", ".zip")


class Packages(NamedTuple):
    """`words` are pip's arguments with those of nested files. `paths` are the local ones among them."""

    words: list[str]
    paths: set[str]
    unpinned: list[str]


def describe_packages(program: Program, sweep: sweeps.Sweep, read: Read) -> Packages:
    found = Packages([], set(), [])
    arguments = program.reqs if lock_folder(program) else pip_arguments(program)
    for spelling in sweeps.spellings("\0".join(arguments), sweep) if arguments else ():
        wanted = Requirements(spelling.split("\0"), read)
        found.words.extend(wanted.content)
        found.paths.update(wanted.files, wanted.link_folders)
        pinned = {_name(word) for word in wanted.content if PINNED.match(word)}  # also by a constraint
        for word in (each for each in wanted.loose if not each.startswith("-")):
            path = without_extras(re.sub(r"^.*?file:(//)?", "", word))
            needed = [word]
            if "://" not in path and (path.startswith(".") or "/" in path or path.endswith(_ARCHIVES)):
                found.paths.add(path)
                is_fixed = path.endswith(_ARCHIVES) or "--no-deps" in wanted.content
                needed = [] if is_fixed else _dependencies(path, word, read)
            if "--no-index" not in wanted.content or "://" in path:  # else only local files can be installed
                found.unpinned.extend(each for each in needed if not _is_pinned(each, pinned))
    return found


def _name(requirement: str) -> str:
    found = _NAME.match(requirement)
    return re.sub(r"[-_.]+", "-", found[0].lower()) if found else ""


def _is_pinned(requirement: str, pinned: set[str]) -> bool:
    if "://" in requirement:
        return bool(_IMMUTABLE.search(requirement))
    return bool(PINNED.match(requirement)) or _name(requirement) in pinned


def _dependencies(folder: str, word: str, read: Read) -> list[str]:
    """Of a local project. If only a build could tell, the project itself stands for them."""
    import tomllib

    with suppress(OSError, ValueError, KeyError, TypeError):
        project = tomllib.loads(read(os.path.join(folder, "pyproject.toml")))["project"]
        extras = _NAME.findall(word[len(without_extras(word)) :])
        if "dependencies" not in project.get("dynamic", ()):
            more = (each for extra in extras for each in project["optional-dependencies"][extra])
            return [*project.get("dependencies", ()), *more]
    return [f"what {word} depends on"]

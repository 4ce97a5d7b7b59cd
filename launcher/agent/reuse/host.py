"""What a task with no container would find on the target: the shell's variables, and programs."""

import os
import re
from contextlib import suppress
from typing import Dict, List, NamedTuple, Optional

from .. import commands, files
from .inputs import PACKAGES, SOURCES

DESCRIBE = "import sys; print('', sys.version, sys.prefix, sys.base_prefix, *sys.path, '', sep='\\0')"


class Python(NamedTuple):
    """`inputs` are the folders that it imports from, without its standard library."""

    name: str
    inputs: List[str]


class Host(NamedTuple):
    """`pythons` and `programs` are by the value of PATH, which is empty for the shell's own."""

    variables: Dict[str, str]
    pythons: Dict[str, Optional[Python]]
    programs: Dict[str, Dict[str, str]]


def describe_host(paths: List[str]) -> Host:
    variables = commands.environment()
    return Host(
        variables,
        {path: _python({**variables, "PATH": path} if path else variables) for path in paths},
        {path: _programs(path or variables.get("PATH", "")) for path in paths},
    )


def _programs(search_path: str) -> Dict[str, str]:
    """The path of each, by name. The system's own are left out, and so is Python, which counts by version."""
    found: Dict[str, str] = {}
    for folder in reversed(search_path.split(":")):
        if folder.startswith("/") and not re.fullmatch(r"(/usr)?/s?bin/?", folder):
            with suppress(OSError):
                found.update((name, os.path.join(folder, name)) for name in os.listdir(folder))
    return {name: path for name, path in found.items() if not re.fullmatch(r"python[\d.]*", name)}


def _python(variables: Dict[str, str]) -> Optional[Python]:
    for program in ("python", "python3"):
        said = commands.run([program, "-c", DESCRIBE], env=variables).output.split("\0")[1:-1]
        if said:
            version, prefix, base, *folders = said
            inputs = [each for folder in folders if folder.startswith("/") for each in _inputs(folder, base)]
            return Python(f"{prefix} {version}", inputs)
    return None


def _inputs(folder: str, base: str) -> List[str]:
    if not folder.endswith("-packages"):
        return [] if folder.startswith(f"{base}/lib") else [SOURCES + folder]
    # An editable install may lead to its sources through a module that lists them.
    finders = (name for name in files.names(folder) if "editable" in name and name.endswith(".py"))
    texts = (read_text(f"{folder}/{name}") or "" for name in finders)
    sources = {path for text in texts for path in re.findall(r"""['"](/\w[^'"\n]*)['"]""", text)}
    named = (path if os.path.exists(path) else f"{path}.py" for path in sorted(sources))
    return [PACKAGES + folder, *(SOURCES + path for path in named)]


def read_text(path: str) -> Optional[str]:
    return os.fsdecode(files.read(path)) if files.exists(path) else None

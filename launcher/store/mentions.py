"""Which of the launcher's variables the project's files name, and which of those files a command reaches."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from functools import cached_property, partial
from math import inf
from pathlib import Path

Files = Mapping[str, Callable[[], bytes]]
_LARGEST = 1 << 20  # a larger file is data
_NAMES = re.compile(rb"SANDBOX_(?:VAR_|SWEEP_)\w*|SANDBOX_PROVENANCE")
_OUTPUTS = re.compile(rb"""(?:SCRATCH|scratchspace)[]}"')]*/[\w-]+""")  # a task's name, not a file's
_WORD = re.compile(rb"[\w-]+")
_COMMANDS = re.compile(rb"""(?m)^"?([\w-]+)"? *= *["'][\w.]+:[\w.]+["']""")  # of [project.scripts]


def run_by(base: str) -> str:
    """The program that reads a file of this name unasked, or else the name."""
    return {"makefile": "make", "gnumakefile": "make", "justfile": "just"}.get(base.lower(), base)


def names_in(data: bytes) -> set[str]:
    return {name.decode() for name in _NAMES.findall(data)} if b"SANDBOX_" in data else set()


def _read(path: str | Path, start: int = 0, size: int = _LARGEST + 1) -> bytes:
    with suppress(OSError), open(path, "rb") as file:
        if size <= _LARGEST or os.fstat(file.fileno()).st_size <= _LARGEST:
            return os.pread(file.fileno(), size, start)
    return b""


def on_disk(files: Mapping[str, str]) -> Files:
    return {name: partial(_read, source) for name, source in files.items() if os.path.isfile(source)}


def in_archive(archive: Path) -> Files:
    """Empty if the archive is gone."""
    import tarfile

    with suppress(OSError, tarfile.TarError), tarfile.open(archive) as opened:
        small = (each for each in opened if each.isfile() and each.size <= _LARGEST)
        return {each.name: partial(_read, archive, each.offset_data, each.size) for each in small}
    return {}


def leaving_out(files: Files, own: Collection[str]) -> Files:
    """No task reads a variable because the pipeline's `own` files, or a manual, name it."""
    return {
        name: read for name, read in files.items() if name not in own and not name.endswith((".md", ".rst"))
    }


class Mentions:
    """Nothing is listed or read until it is asked."""

    def __init__(self, files: Callable[[], Files]) -> None:
        self._list = files
        self._links: dict[str, list[tuple[bytes, str]]] = {}

    @cached_property
    def _files(self) -> Files:
        return self._list()

    @cached_property
    def by_file(self) -> dict[str, set[str]]:
        return {name: found for name, read in self._files.items() if (found := names_in(read()))}

    @cached_property
    def _by_word(self) -> dict[bytes, list[str]]:
        """A file is called by its name without the ending, and a package by its folder."""
        found = defaultdict(list)
        for name in self._files:
            folder, base = os.path.split(name)
            stem = os.path.basename(folder) if base in ("__init__.py", "__main__.py") else run_by(base)
            if word := _WORD.search(os.fsencode(stem)):
                found[word[0]].append(name)
            for command in _COMMANDS.findall(self._files[name]()) if base == "pyproject.toml" else ():
                found[command].append(name)
        return found

    @cached_property
    def _by_part(self) -> dict[bytes, list[tuple[bytes, str]]]:
        """`exp_base.yaml` is under `exp_` and `_base`, each with the rest: a program may join the two."""
        found: dict[bytes, list[tuple[bytes, str]]] = defaultdict(list)
        for word, names in self._by_word.items():
            for start, end in (each.span() for each in re.finditer(rb"(?<=[^_-])[_-](?=[^_-])", word)):
                found[word[:end]] += [(word[end:], name) for name in names]
                found[word[start:]] += [(word[:start], name) for name in names]
        return found

    def _named_in(self, data: bytes) -> list[tuple[bytes, str]]:
        """Each file with the word that its name still lacks, if any."""
        words = set(_WORD.findall(_OUTPUTS.sub(b"", data)))
        parts = (each for each in words if each.strip(b"_-") != each and not each.startswith(b"--"))
        built = (each for part in parts for each in self._by_part.get(part, ()))
        found = {(b"", name) for word in words for name in self._by_word.get(word, ())}
        return sorted(found | {(b"" if rest in words else rest, name) for rest, name in built})

    def reached_from(self, text: str, most: float = inf) -> set[str]:
        """The files that the text names, those that they name, and so on. It errs towards too many."""
        found: set[str] = set()
        given, pending = {b"", *_WORD.findall(os.fsencode(text))}, self._named_in(os.fsencode(text))
        for rest, name in pending:  # the loop appends to it
            if rest in given and name not in found and len(found) < most:
                found.add(name)
                if name not in self._links:
                    self._links[name] = self._named_in(self._files[name]())
                pending += self._links[name]
        return found

    def contents(self, names: Iterable[str]) -> dict[str, bytes]:
        """Of those that exist."""
        return {name: self._files[name]() for name in names if name in self._files}

"""What a task's requirements refer to: whether they are all pinned, and which are local."""

import codecs
import os
import re
import shlex
from typing import Callable

PINNED = re.compile(r"[A-Za-z0-9][\w.-]*\s*(\[[\w\s.,-]*\])?\s*===?\s*[\w.!+-]+\s*(;.*)?$")
FILE_OPTIONS = ("-r", "--requirement", "-c", "--constraint")
LOCK_OPTION = "--launcher-lock"  # not pip's: it comes first, and names the manifest of a lock file
EDITABLE_OPTIONS = ("-e", "--editable")
LINK_OPTIONS = ("-f", "--find-links")
VALUE_OPTIONS = ("-i", "--index-url", "--extra-index-url", "--trusted-host", "--only-binary", "--no-binary")
# What commonly decides how a package is built from source.
BUILD_VARIABLE = re.compile(
    r"(?!SANDBOX_)(CC|CXX|FC|CUDACXX|(C|CPP|CXX|F|LD|RUST|NVCC_\w+_)FLAGS|CMAKE_ARGS|FORCE_(CMAKE|CUDA)"
    r"|(SKBUILD|DS_BUILD)_\w+|\w+_FORCE_BUILD|\w*(CUDA|ROCM)_?ARCH\w*)$"
)
HARMLESS_FLAGS = (
    "--no-index",
    "--no-deps",
    "--pre",
    "--prefer-binary",
    "--require-hashes",
    "--hash",
    "-q",
    "--no-build-isolation",
)


def read_text(path: str) -> str:
    with open(path, "rb") as file:
        return decode(file.read())


def decode(data: bytes) -> str:
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if is_wide else "utf-8-sig", "replace")


def build_settings() -> "list[str]":
    return [f"{name}={value}" for name, value in sorted(os.environ.items()) if BUILD_VARIABLE.match(name)]


def logical_lines(text: str) -> "list[tuple[str, str]]":
    """Of a requirements file: each line's requirement, which may be empty, and its options."""
    found = []
    for line in re.sub(r"\\\r?\n", " ", text).splitlines():
        line = re.sub(r"(^|\s)#.*", "", line).strip()
        requirement, options = (
            ("", line) if line.startswith("-") else [*re.split(r"\s(?=--)", line, maxsplit=1), ""][:2]
        )
        found.append((requirement.strip(), options))
    return found


def words_of(text: str) -> "list[str]":
    words: list[str] = []
    for requirement, options in logical_lines(text):
        words += [requirement] * bool(requirement) + shlex.split(options)
    return words


def split_option(word: str) -> "tuple[str, str]":
    """pip takes a value as the next word, or joined on: `-rFILE`, `--requirement=FILE`."""
    if re.match(r"-[rcefi]", word):
        return word[:2], word[2:]
    option, _, value = word.partition("=")
    return option, value


def without_extras(word: str) -> str:
    return re.sub(r"\[[\w\s.,-]*\]$", "", word)


class Requirements:
    """Whatever is not understood counts as unpinned, so that it is never taken from the cache."""

    def __init__(self, words: "list[str]", read: Callable[[str], str] = read_text) -> None:
        self._read = read
        self.loose: list[str] = []  # the words that are not pinned
        self.files: list[str] = []  # those that the words include
        self.has_local = False
        self.content: list[str] = []  # the words, with those of nested files
        self.link_folders: list[str] = []
        try:
            self._scan(words, ".", depth=0)
        except (OSError, ValueError):
            self.loose.append(self.files[-1])  # pip reports the error later

    @property
    def pinned(self) -> bool:
        return not self.loose

    def _scan(self, words: "list[str]", folder: str, depth: int) -> None:
        if depth > 20:
            raise ValueError("requirement files include each other")
        self.content.extend(words)
        remaining = iter(words)
        for word in remaining:
            option, value = split_option(word)
            if option in EDITABLE_OPTIONS:
                self.loose.append(value or next(remaining, ""))
                path = without_extras(self.loose[-1])
                self.has_local |= "file:" in path or os.path.isdir(path)
            elif option in FILE_OPTIONS + LINK_OPTIONS + VALUE_OPTIONS:
                value = value or next(remaining, "")
                if option in FILE_OPTIONS:
                    path = os.path.join(folder, value)
                    self.files.append(path)
                    self._scan(words_of(self._read(path)), os.path.dirname(path), depth + 1)
                elif option in LINK_OPTIONS:
                    self.link_folders += [value, os.path.join(folder, value)]
                self.loose += [option] * ("${" in value)
            elif option not in HARMLESS_FLAGS and not PINNED.match(word):
                self.loose.append(word)
                path = without_extras(word)
                self.has_local |= "file:" in path or (
                    (path.startswith(".") or "/" in path) and os.path.isdir(path)
                )

"""pip's arguments taken apart, with the files that they include, so that either installer can take them."""

import copy
import os
import re
import shlex
from typing import Callable, NamedTuple
from urllib.parse import unquote

from .requirements import logical_lines, read_text, split_option, without_extras

_LONG = {
    "-r": "--requirement",
    "-c": "--constraint",
    "-e": "--editable",
    "-f": "--find-links",
    "-i": "--index-url",
    "-U": "--upgrade",
    "-I": "--ignore-installed",
    "-q": "--quiet",
}
_VALUES = ("index-url", "extra-index-url", "find-links", "trusted-host", "only-binary", "no-binary")
_FLAGS = ("no-index", "pre", "prefer-binary", "require-hashes")
_ARGUMENT_FLAGS = ("no-deps", "quiet", "no-build-isolation", "upgrade", "ignore-installed", "force-reinstall")
_ARCHIVE = re.compile(r"\.(whl|zip|tar|tgz|tar\.(gz|bz2|xz))$")
_NAMED_URL = re.compile(r"[\w.-]+\s*(\[[^]]*\])?\s*@\s*")
_GIT = re.compile(r"(?P<repository>git\+\w+://[^/\s]*/[^@#\s]+)(@[^#\s]+)?")
CREDENTIALS = re.compile(r"(?<=://)[^/\s]*@")


def normal_name(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def expanded(text: str) -> str:
    """As pip does in a file."""
    return re.sub(r"\$\{([A-Z0-9_]+)\}", lambda found: os.environ.get(found[1]) or found[0], text)


def location(target: str, folder: str) -> str:
    """A URL or path, spelled so that it is equal however an installer reports it. It has no revision."""
    address, _, fragment = CREDENTIALS.sub("", _GIT.sub(r"\g<repository>", target)).partition("#")
    inner = "".join(re.findall(r"subdirectory=([^&]*)", fragment))
    address = re.sub(r"^(git\+)?file:(//(localhost)?)?", "", unquote(without_extras(address)))
    return f"{address if '://' in address else os.path.realpath(os.path.join(folder, address))}#{inner}"


class Line(NamedTuple):
    """One requirement. `file` is empty for an argument."""

    text: str
    file: str = ""
    hashes: str = ""
    is_editable: bool = False

    @property
    def name(self) -> str:
        return normal_name(re.split(r"[^\w.-]", self.text)[0])

    @property
    def target(self) -> str:
        """Its URL or path. Empty if it comes from an index."""
        text = expanded(self.text)
        text = re.split(r"\s;|;\s" if "://" in text else ";", text)[0].strip()
        named = _NAMED_URL.match(text)
        if named:
            return text[named.end() :]
        is_path = "/" in text or text.startswith(".") or _ARCHIVE.search(without_extras(text))
        return text if is_path or self.is_editable else ""

    @property
    def is_git(self) -> bool:
        return bool(_GIT.match(self.target))

    def at(self, commit: str) -> "Line":
        return self._replace(text=_GIT.sub(rf"\g<repository>@{commit}", self.text))


class Request:
    """Paths start at `folder`. With an `unread` word, only pip can read it, from the original `words`."""

    def __init__(self, words: "list[str]", folder: str) -> None:
        self.words, self.folder, self.unread, self._cloning = words, folder, "", ""
        self.arguments: list[tuple[str, str]] = []  # options without their dashes; a flag has no value
        self.file_options: list[tuple[str, str]] = []
        self.lines: list[Line] = []
        self.constraints: list[Line] = []
        self.held: list[str] = []  # further constraints, the launcher's own
        try:
            self._scan(words, "", self.lines, depth=0)
        except (OSError, ValueError):  # pip reports the error, or downloads the file
            self.unread = "a requirements file"

    def only(self, lines: "list[Line]") -> "Request":
        """With the same indexes, for lines that are already resolved."""
        part = copy.copy(self)
        part.lines, part.constraints, part.held = lines, [], []
        return part

    def holding(self, pins: "list[str]") -> "Request":
        part = copy.copy(self)
        part.held = [*self.held, *pins]
        return part

    @property
    def unknown(self) -> str:
        """A word that only pip can serve."""
        return self.unread or self._cloning

    @property
    def has_hashes(self) -> bool:
        return any(line.hashes for line in self.lines)

    @property
    def has_files(self) -> bool:
        """Paths or URLs, whose content may change."""
        return any(line.target and not line.is_git for line in self.lines)

    def parts(self) -> "list[Request]":
        """pip takes hashes for all of a request or for none of it, so files that have them go first."""
        files = {line.file for line in self.lines if line.hashes}
        # A folder cannot have a hash.
        hashed = [each for each in self.lines if each.hashes or (each.file in files and not each.target)]
        if self.unknown or len(hashed) in (0, len(self.lines)) or ("require-hashes", "") in self.arguments:
            return [self]
        first, rest = copy.copy(self), self.holding([line.text for line in hashed if not line.target])
        rest.held = [re.sub(r"\[[^]]*\]", "", each) for each in rest.held]  # a constraint has no extras
        first.lines, rest.lines = hashed, [line for line in self.lines if line not in hashed]
        rest.file_options = [each for each in self.file_options if each[0] != "require-hashes"]
        return [first, rest]

    def _scan(self, words: "list[str]", file: str, lines: "list[Line]", depth: int) -> None:
        remaining, options = iter(words), self.file_options if file else self.arguments
        for word in remaining:
            option, value = split_option(word)
            name = _LONG.get(option, option)[2:]
            if not file and re.search(r"\$\{|\s#|\n|\s-", word):  # in a file, it would mean something else
                self.unread = word
            elif not word.startswith("-"):
                lines.append(Line(word))
            elif name in ("requirement", "constraint"):
                path = os.path.join(os.path.dirname(file), expanded(value or next(remaining, "")))
                self._read(path, self.lines if name == "requirement" else self.constraints, depth + 1)
            elif name == "editable":
                lines.append(Line(value or next(remaining, ""), file, is_editable=True))
                if re.match(r"(?!file:).*://", lines[-1].target):  # pip keeps a clone of it
                    self._cloning = option
            elif name in _VALUES:
                value = value or next(remaining, "")
                beside = os.path.join(os.path.dirname(file), value)
                is_beside = name == "find-links" and os.path.exists(os.path.join(self.folder, beside))
                options.append((name, beside if is_beside else value))
            elif not value and (name in _FLAGS or (name in _ARGUMENT_FLAGS and not file)):
                options.append((name, ""))
            else:
                self.unread = option

    def _read(self, file: str, lines: "list[Line]", depth: int) -> None:
        if depth > 20:
            raise ValueError("requirement files include each other")
        for requirement, rest in logical_lines(read_text(os.path.join(self.folder, file))):
            if not requirement:
                self._scan(shlex.split(rest), file, lines, depth)
            elif rest and (lines is not self.lines or not re.fullmatch(r"(--hash[= ]\S+\s*)+", rest)):
                self.unread = rest.split()[0].partition("=")[0]
            else:
                lines.append(Line(requirement, file, rest))

    def as_arguments(self, lists: str, options: "list[str]", quote: Callable[[str], str]) -> "list[str]":
        """Writes its files into the folder `lists`. Variables, which may be secrets, stay unexpanded."""
        lines = [
            f"-e {quote(line.text)}" if line.is_editable else f"{line.text} {line.hashes}"
            for line in self.lines
        ]
        file = write_lines(f"{lists}/requirements.txt", [*options, *lines])
        return ["-r", file, *self.constraint_arguments(lists, [line.text for line in self.constraints])]

    def constraint_arguments(self, lists: str, own: "list[str]") -> "list[str]":
        lines = [*own, *self.held]
        return ["-c", write_lines(f"{lists}/constraints.txt", lines)] if lines else []


def write_lines(path: str, lines: "list[str]") -> str:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "w", encoding="utf-8", errors="surrogateescape") as file:
        file.writelines(line + "\n" for line in lines)
    return path

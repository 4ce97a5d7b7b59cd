"""A tree of text that remembers where each piece was written."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from launcher.errors import clip, quoted
from launcher.model.secrets import MASK, masked

MAX_DEPTH = 100
MAX_NODES = 1_000_000
MISSING = "???"
NULL_WORDS = frozenset({"~", "null", "Null", "NULL"})
_EXCERPT_WIDTH = 120


class Effect(Struct, eq=False):
    """What an override of a task or of `defaults` did. `key` is its path under that, with a `+` if it adds.

    `displaced` and `added_axes` are as in `Feed`, by task. There, `defaults` has the empty name.
    """

    number: int
    key: str
    source: "Source"
    displaced: dict[str, set[str]] = {}
    added_axes: dict[str, list[str]] = {}

    @property
    def text(self) -> str:
        """The value as it was typed, without its secrets."""
        return self.source.shown(f"{self.key}={self.source.text}").partition("=")[2]


class Source:
    """A file, an override or a flag. `layer` is set if all its values have one precedence, as a flag's do."""

    def __init__(self, name: str, text: str = "", *, layer: str = "", file: str | None = None) -> None:
        self.name = name
        self.text = text
        self.layer = layer
        self.file = file
        self.node_count = 0  # with aliases expanded, once it is parsed
        self.effect: Effect | None = None
        self.typed: tuple[int, str] | None = None  # of an override: its number, and its key
        self.secrets: set[str] = set()  # the values in it that were taken out

    @cached_property
    def lines(self) -> list[str]:
        return re.split("\r\n|[\n\r\x85\u2028\u2029]", self.text)  # YAML's line breaks

    def locate(self, line: int) -> tuple[str, str, str | None, int | None]:
        """The place, excerpt, file and line of a `Problem` or an `Origin`."""
        if not (self.file and line):
            return self.name if self.file else self.shown(self.name), "", self.file, None
        text = self.lines[line - 1][:1000].strip() if line <= len(self.lines) else ""
        return f"{self.name}:{line}", clip(self.shown(text), _EXCERPT_WIDTH), self.file, line

    def shown(self, text: str) -> str:
        for value in self.secrets:
            text = (
                re.sub(rf"(?<!\w){re.escape(value[:40])}(?:{re.escape(value[40:])}|\S*)", MASK, text)
                if len(value) > 5
                else text
            )
        return masked(text)


class Node(Struct, gc=False):
    """Scalars stay text; the key that they belong to gives them a type. Aliases share nodes."""

    value: "str | list[Node] | dict[str, Node]"
    source: Source
    line: int = 0  # of the key, for a value in a mapping
    plain: bool = False  # unquoted, so it may be a number, a boolean or null
    verbatim: bool = False  # tagged `!literal`: nothing in it is substituted
    span: tuple[int, int] | None = None  # of a `[...]` or `{...}` in the source's text
    adds: bool = False  # an override made it, to add to a list or mapping that is not written there

    @property
    def is_empty(self) -> bool:
        return isinstance(self.value, str) and (not self.value or (self.plain and self.value in NULL_WORDS))

    @property
    def is_missing(self) -> bool:
        """A required value that nothing has filled in."""
        return self.value == MISSING and not self.verbatim

    @property
    def shape(self) -> str:
        if isinstance(self.value, str):
            return quoted(self.value) if self.value else "nothing"
        return "a list" if isinstance(self.value, list) else "a mapping"

    @property
    def spelling(self) -> str | None:
        """A `[...]` or `{...}` as it was typed."""
        return self.source.text[self.span[0] : self.span[1]] if self.span else None

    def entries(self, *path: str) -> "dict[str, Node]":
        """Of this mapping, or of the one at `path` below it. Empty if there is no mapping."""
        found = self.value if isinstance(self.value, dict) else {}
        if not path:
            return found
        return found[path[0]].entries(*path[1:]) if path[0] in found else {}

    def items(self) -> "list[Node]":
        """One item may stand for a list of one."""
        return self.value if isinstance(self.value, list) else [] if self.is_empty else [self]

    def texts(self) -> Iterator["Node"]:
        """Every scalar at or below this node."""
        if isinstance(self.value, str):
            yield self
        else:
            for child in self.value.values() if isinstance(self.value, dict) else self.value:
                yield from child.texts()

    def holding(self, value: "str | list[Node] | dict[str, Node]") -> "Node":
        return replace(self, value=value, span=None)


class Placed(Struct):
    """A value that was made from the user's own configuration, and where in that it came from."""

    value: Any
    at: Node


def guess_scalar(text: str) -> object:
    """The type of an unquoted scalar where nothing declares one. Only JSON's spellings count."""
    if not text or text in NULL_WORDS:
        return None
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if re.fullmatch(r"-?(0|[1-9][0-9]{0,30})", text):
        return int(text)
    if re.fullmatch(r"-?(0|[1-9][0-9]{0,30})(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?", text):
        return float(text)
    return text

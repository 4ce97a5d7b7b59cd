"""A tree of text that remembers where each piece was written."""

import re
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from launcher.errors import clip, quoted

MAX_DEPTH = 100
MAX_NODES = 1_000_000
NULL_WORDS = frozenset({"~", "null", "Null", "NULL"})
_EXCERPT_WIDTH = 120


class Source:
    """A file, an override or a flag. `layer` is set where the source alone decides its strength."""

    def __init__(self, name: str, text: str = "", *, layer: str = "") -> None:
        self.name = name
        self.text = text
        self.layer = layer

    @cached_property
    def lines(self) -> list[str]:
        return re.split("\r\n|[\n\r\x85\u2028\u2029]", self.text)  # YAML's line breaks

    def place(self, line: int) -> str:
        return f"{self.name}:{line}" if line and not self.layer else self.name

    def excerpt(self, line: int) -> str:
        if self.layer or not 0 < line <= len(self.lines):
            return ""
        return clip(self.lines[line - 1][:1000].strip(), _EXCERPT_WIDTH)


class Node(Struct, gc=False):
    """Scalars stay text; the key that they belong to gives them a type. Aliases share nodes."""

    value: "str | list[Node] | dict[str, Node]"
    source: Source
    line: int = 0  # of the key, for a value in a mapping
    plain: bool = False  # unquoted, so it may be a number, a boolean or null
    verbatim: bool = False  # tagged `!literal`: nothing in it is substituted
    span: tuple[int, int] | None = None  # of a `[...]` or `{...}` in the source's text

    @property
    def is_empty(self) -> bool:
        return isinstance(self.value, str) and (not self.value or (self.plain and self.value in NULL_WORDS))

    @property
    def shape(self) -> str:
        if isinstance(self.value, str):
            return quoted(self.value) if self.value else "nothing"
        return "a list" if isinstance(self.value, list) else "a mapping"

    @property
    def spelling(self) -> str | None:
        """A `[...]` or `{...}` as it was typed."""
        return self.source.text[self.span[0] : self.span[1]] if self.span else None

    def holding(self, value: "str | list[Node] | dict[str, Node]") -> "Node":
        return replace(self, value=value, span=None)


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

"""Writes YAML whose texts come back byte for byte, with nothing substituted in them."""

import re
from collections.abc import Iterator
from typing import Any

from launcher.config.syntax.variables import MISSING, PLACEHOLDER
from launcher.config.syntax.yaml_reader import LITERAL_TAG

_PLAIN = re.compile(r"(?:[A-Za-z_/]|--?[A-Za-z])[A-Za-z0-9_./=+-]*")
_KEYWORDS = frozenset({"null", "true", "false", "yes", "no", "on", "off", "y", "n"})
_ESCAPES = {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\t": "\\t"}


def emit(data: dict[str, Any]) -> str:
    return "".join(f"{line}\n" for line in _mapping(data, ""))


def _mapping(data: dict[str, Any], indent: str) -> Iterator[str]:
    for key, value in data.items():
        start = f"{indent}{_text(key)}:"
        if isinstance(value, dict) and value:
            yield start
            yield from _mapping(value, indent + "  ")
        elif isinstance(value, list) and value:
            yield start
            yield from (f"{indent}  - {_flow(item)}" for item in value)
        elif isinstance(value, str) and _fits_a_block(value):
            yield f"{start} {_tag(value)}|{'' if value.endswith(chr(10)) else '-'}"
            yield from (f"{indent}  {line}" if line else "" for line in value.removesuffix("\n").split("\n"))
        else:
            yield f"{start} {_flow(value)}"


def _fits_a_block(text: str) -> bool:
    if "\n" not in text or text[0] in " \n" or not text.removesuffix("\n").rpartition("\n")[2].strip():
        return False
    return text.replace("\n", "").isprintable()


def _flow(value: Any) -> str:
    if isinstance(value, str):
        return _tag(value) + _text(value)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_text(key)}: {_flow(child)}" for key, child in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_flow, value)) + "]"
    return "null" if value is None else repr(value).lower()


def _tag(text: str) -> str:
    return f"{LITERAL_TAG} " if text == MISSING or "${oc.env:" in text or PLACEHOLDER.search(text) else ""


def _text(text: str) -> str:
    if _PLAIN.fullmatch(text) and text.lower() not in _KEYWORDS:
        return text
    return (
        '"'
        + "".join(_ESCAPES.get(char) or (char if char.isprintable() else _escape(char)) for char in text)
        + '"'
    )


def _escape(char: str) -> str:
    return f"\\u{ord(char):04x}" if ord(char) < 0x10000 else f"\\U{ord(char):08x}"

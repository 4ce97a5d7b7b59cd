"""Splits an item of `args` by shell quoting, and writes a word so that it splits back."""

import re
from collections.abc import Callable, Iterable
from itertools import groupby

from launcher.config.syntax.variables import PLACEHOLDER, SWEEP
from launcher.errors import Mistake, quoted
from launcher.model.pipeline import EnvReference, Word

_MAX_LENGTH = 1 << 20
_BLANKS = " \t\r\n"
_ORDINARY = r"""[^ \t\r\n'"\\$<}]+|""" + PLACEHOLDER
_REFERENCE = r"(?a)\$(?:([A-Za-z_]\w*)|\{([A-Za-z_]\w*)(\}|:-))"
_Parts = list[str | EnvReference]


def split_words(text: str, *, references: bool = True) -> list[Word]:
    """Placeholders pass through whole, so that the caller can fill them in afterwards."""
    if len(text) > _MAX_LENGTH:
        raise Mistake("over the limit of 1 MiB for one item; pass the text in a file")
    scanner = _Scanner(text, references)
    words = []
    while scanner.position < len(text):
        if text[scanner.position] in _BLANKS:
            scanner.position += 1
        elif references and text.startswith("~/", scanner.position):
            scanner.position += 1
            words.append(_joined([EnvReference("HOME", braced=False), *scanner.read_until(_BLANKS)]))
        elif parts := scanner.read_until(_BLANKS):
            words.append(_joined(parts))
    return words


def map_text(word: Word, change: Callable[[str], str]) -> Word:
    return _joined(
        change(part)
        if isinstance(part, str)
        else EnvReference(part.name, part.default and change(part.default), part.braced)
        for part in word
    )


def is_json_object(text: str) -> bool:
    if not text.lstrip().startswith("{"):
        return False
    import json

    try:
        json.loads(SWEEP.sub("0", re.sub(PLACEHOLDER, "0", text)), parse_int=str)
    except (ValueError, RecursionError):
        return False
    return True


def quote_text(text: str) -> str:
    return text if re.fullmatch(r"[\w@%+=:,./-]+", text) else _single_quoted(text)


def quote_word(word: Word) -> str:
    pieces = []
    after_bare_name = False
    for part in word:
        if isinstance(part, str):
            pieces.append(_single_quoted(part) if after_bare_name and part[:1] != "/" else quote_text(part))
        elif part.default:
            pieces.append(f"${{{part.name}:-{quote_text(part.default)}}}")
        else:
            pieces.append(str(part))
        after_bare_name = isinstance(part, EnvReference) and not part.braced
    return "".join(pieces)


def _single_quoted(text: str) -> str:
    return "'" + text.replace("'", "'\\''") + "'"


def _joined(parts: Iterable[str | EnvReference]) -> Word:
    """The one form of a word: no empty or adjacent texts, but `("",)` for the empty word."""
    word: _Parts = []
    for is_text, group in groupby(parts, key=lambda part: isinstance(part, str)):
        if is_text:
            word.append("".join(map(str, group)))
        else:
            word += group
    return tuple(part for part in word if part != "") or ("",)


class _Scanner:
    def __init__(self, text: str, references: bool) -> None:
        self.text = text
        self.references = references
        self.position = 0
        self.in_default = False

    def read_until(self, stops: str, *, in_quotes: bool = False) -> _Parts:
        parts: _Parts = []
        text, ordinary, reference = self.text, re.compile(_ORDINARY), re.compile(_REFERENCE)
        while self.position < len(text) and (char := text[self.position]) not in stops:
            start = self.position
            if match := ordinary.match(text, start):
                parts.append(match[0])
                self.position = match.end()
            elif char == "$" and self.references and (match := reference.match(text, start)):
                parts.append(self._reference(match, in_quotes))
            elif char == "\\":
                parts += self._escape(in_quotes)
            elif char == '"':
                self.position += 1
                parts += ["", *self.read_until('"', in_quotes=True)]
                self._close('"')
            elif char == "'" and not in_quotes:
                end = text.find("'", start + 1)
                self.position = end if end >= 0 else len(text)
                parts.append(text[start + 1 : self.position])
                self._close("'")
            else:
                parts.append(char)
                self.position += 1
        return parts

    def _close(self, closer: str) -> None:
        if self.position >= len(self.text):
            raise Mistake(
                f"no closing {closer} in {quoted(self.text)}; add it, or put the text in a nested list, "
                "which is taken word for word"
            )
        self.position += 1

    def _escape(self, in_quotes: bool) -> _Parts:
        following = self.text[self.position + 1 : self.position + 2]
        if not following or (in_quotes and following not in '$`"\\\n'):
            self.position += 1
            return ["\\"]
        self.position += 2
        return [] if following == "\n" else [following]

    def _reference(self, match: re.Match[str], in_quotes: bool) -> EnvReference:
        if self.in_default:
            raise Mistake(f"a default cannot hold another variable, as in {quoted(self.text)}; use inline")
        self.position = match.end()
        if match[3] != ":-":
            return EnvReference(match[1] or match[2], braced=bool(match[2]))
        self.in_default = True
        default = "".join(map(str, self.read_until("}", in_quotes=in_quotes)))
        self.in_default = False
        self._close("}")
        return EnvReference(match[2], default, braced=True)

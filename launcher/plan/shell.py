"""Turning text into bash that gives the same text back. Nothing else builds shell from user text."""

import re
import shlex
from collections.abc import Iterable, Sequence

from launcher.model.pipeline import EnvReference, Word

SWEEP_PLACEHOLDER = re.compile(r"<<sweep\.([^<>]+)>>")


def quote(value: object) -> str:
    return shlex.quote(str(value))


def join(words: Iterable[object]) -> str:
    return " ".join(map(quote, words))


def assignments(**values: object) -> str:
    """`sb_NAME=value` for each. False and None are empty, True is 1, a list is an array."""

    def spelled(value: object) -> str:
        if isinstance(value, list | tuple):
            return f"({join(value)})"
        return "" if value is None or value is False else quote(1 if value is True else value)

    return " ".join(f"sb_{name}={spelled(value)}" for name, value in values.items())


def quote_path(path: str) -> str:
    """A leading `~` stands for the home folder of whichever machine reads it."""
    return f'"$HOME"{quote(path[1:])}' if path == "~" or path.startswith("~/") else quote(path)


def quote_with_sweep(text: str, sweep: Sequence[str]) -> str:
    """Each `<<sweep.x>>` becomes the shard's value of it."""
    pieces, done = [], 0
    for match in SWEEP_PLACEHOLDER.finditer(text):
        if match[1] in sweep:
            pieces += [_quote_some(text[done : match.start()]), f'"${{sb_sweep[{sweep.index(match[1])}]}}"']
            done = match.end()
    return "".join([*pieces, _quote_some(text[done:])]) or "''"


def word_assignment(word: Word, sweep: Sequence[str]) -> str:
    """Sets sb_word. An assignment, because there bash never splits or globs what it expands."""

    def part(piece: str | EnvReference) -> str:
        if isinstance(piece, str):
            return quote_with_sweep(piece, sweep)
        default = "" if piece.default is None else f":-{quote_with_sweep(piece.default, sweep)}"
        return f"${{{piece.name}{default}}}"

    return "sb_word=" + "".join(map(part, word))


def _quote_some(text: str) -> str:
    return quote(text) if text else ""

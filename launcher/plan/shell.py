"""Quotes text for bash. All user text that reaches a script goes through this module."""

import re
import shlex
from collections.abc import Iterable, Sequence

from launcher.model import secrets
from launcher.model.pipeline import EnvReference, Word
from launcher.model.sweeps import PLACEHOLDER


class Quoted(str):
    """Bash that has been quoted already."""


def quote(value: object) -> str:
    return value if isinstance(value, Quoted) else shlex.quote(str(value))


def join(words: Iterable[object]) -> str:
    return " ".join(map(quote, words))


def assignments(**values: object) -> str:
    return " ".join(assignment(name, value) for name, value in values.items())


def assignment(name: str, value: object) -> str:
    """False and None are empty, True is 1, a list is an array."""
    if value is None or value is False:
        return f"sb_{name}="
    if isinstance(value, int):
        return f"sb_{name}={value:d}"
    if isinstance(value, (list, tuple)):
        return f"sb_{name}=({join(value) if value else ''})"
    return f"sb_{name}={quote(value)}"


def quote_with_sweep(text: str, sweep: Sequence[str]) -> Quoted:
    """Each `<<sweep.x>>` becomes the shard's value of it, and each `<<secret.NAME>>` the secret."""
    pieces, done = [], 0
    for match in PLACEHOLDER.finditer(text):
        if match[1] in sweep:
            pieces += [_quote_some(text[done : match.start()]), f'"${{sb_sweep[{sweep.index(match[1])}]}}"']
            done = match.end()
    return Quoted("".join([*pieces, _quote_some(text[done:])]) or "''")


def argument_lines(words: Sequence[Word], sweep: Sequence[str]) -> list[str]:
    """Bash that sets sb_arguments in one command: thousands of commands in a row overflow bash's stack."""
    defaults: list[str] = []  # in an array, since quotes work differently inside "${NAME:-...}"

    def part(piece: str | EnvReference) -> str:
        if isinstance(piece, str):
            return quote_with_sweep(piece, sweep)
        if piece.default is None:
            return f'"${{{piece.name}}}"'
        defaults.append(quote_with_sweep(piece.default, sweep))
        return f'"${{{piece.name}:-${{sb_defaults[{len(defaults) - 1}]}}}}"'

    arguments = " ".join("".join(map(part, word)) or "''" for word in words)
    return [f"sb_defaults=({' '.join(defaults)})"] * bool(defaults) + [f"sb_arguments=({arguments})"]


def _quote_some(text: str) -> str:
    if secrets.MARK not in text:
        return quote(text) if text else ""
    pieces = enumerate(re.split(secrets.PLACEHOLDER, text))
    return "".join(
        f'"${{sb_secret_{each}}}"' if number % 2 else quote(each) for number, each in pieces if each
    )

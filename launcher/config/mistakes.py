"""Collects mistakes, so that the user sees all of them at once."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NoReturn

from launcher.config.syntax.nodes import Node
from launcher.errors import InputError, Mistake, Problem, clip, quoted

MAX_PROBLEMS = 100
_MAX_LISTED = 30


class AlreadyReported(Exception):
    """A value cannot be worked out, and the report already says why."""


class Report:
    def __init__(self) -> None:
        self.problems: dict[Problem, None] = {}
        self.warnings: dict[Problem, None] = {}
        self.secrets: dict[str, str] = {}  # the values that were taken out of what was read
        self.modules: set[str] = set()  # the project's files that were imported for typed tasks
        self.has_secrets = False  # also those that come from the shell

    def add(self, node: Node, message: str, near: str = "") -> None:
        self.problems[_placed(node, message, near)] = None
        if len(self.problems) >= MAX_PROBLEMS:
            raise InputError([*self.in_order(), Problem(f"stopped after {MAX_PROBLEMS} mistakes")])

    @contextmanager
    def catching(self, node: Node, prefix: str = "", near: str = "") -> Iterator[None]:
        """A mistake ends the block, and is reported at `node`."""
        try:
            yield
        except Mistake as mistake:
            self.add(node, f"{prefix}{mistake}", near)
        except AlreadyReported:
            pass

    def warn(self, node: Node, message: str, near: str = "") -> None:
        self.warnings[_placed(node, message, near)] = None

    def stop(self, node: Node, message: str) -> NoReturn:
        """For a mistake after which reading on makes no sense."""
        self.add(node, message)
        raise InputError(self.in_order())

    def raise_if_any(self) -> None:
        if self.problems:
            raise InputError(self.in_order())

    def in_order(self) -> list[Problem]:
        files: dict[str, int] = {}

        def position(problem: Problem) -> tuple[int, int]:
            if not (problem.file and problem.line):
                return MAX_PROBLEMS, 0
            return files.setdefault(problem.file, len(files)), problem.line

        return sorted(self.problems, key=position)


def _placed(node: Node, message: str, near: str = "") -> Problem:
    line = node.line
    if near and line and isinstance(node.value, str):  # point into a block of several lines
        block = node.source.lines[line - 1 : line + node.value.count("\n") + 50]
        line += next((offset for offset, text in enumerate(block) if near in text), 0)
    return Problem(message, *node.source.locate(line))


def one_of(choices: Mapping[str, Any], text: str) -> Any:
    if text not in choices:
        raise Mistake(unknown("value", text, choices))
    return choices[text]


def nearest(name: str, known: Iterable[str]) -> str | None:
    from difflib import get_close_matches

    by_lower = {candidate.lower(): candidate for candidate in known}
    name = name[:100].lower()
    matches = get_close_matches(name, by_lower, n=1, cutoff=0.65)
    matches = matches or [other for other in by_lower if len(name) > 2 and other.startswith(name)]
    return by_lower[matches[0]] if matches else None


def unknown(what: str, name: str, known: Iterable[str]) -> str:
    """The message for a name that is not one of `known`."""
    names = list(known)
    if match := nearest(name, names):
        return f"unknown {what} {quoted(name)}; did you mean {quoted(match)}?"
    if not names:
        return f"unknown {what} {quoted(name)}; none is defined"
    more = ", ..." if len(names) > _MAX_LISTED else ""
    return f"unknown {what} {quoted(name)}; choose from {', '.join(map(clip, names[:_MAX_LISTED]))}{more}"

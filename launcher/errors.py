"""The errors that users are meant to see. Anything else that escapes is a bug."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

INTERRUPTED = 130  # the exit code after Ctrl-C
TIMED_OUT = 124  # of `wait --timeout`, as of the `timeout` program
Notify = Callable[[str], None]  # takes a warning or a line of progress for the user


class Problem(NamedTuple):
    """One mistake: what is wrong and what to do, and where (`file:line`, an override, a flag)."""

    message: str
    place: str = ""
    excerpt: str = ""
    file: str | None = None
    line: int | None = None

    @property
    def headline(self) -> str:
        return f"{self.place}: {self.message}" if self.place else self.message

    def describe(self) -> dict[str, str | int | None]:
        """An item of `errors` in JSON. A place that is not a file, such as a flag, starts the message."""
        return {"file": self.file, "line": self.line, "message": self.message if self.file else self.headline}

    def __str__(self) -> str:
        return f"{self.headline}\n    {self.excerpt}" if self.excerpt else self.headline


class LauncherError(Exception):
    """Carries every problem that was found, and the exit code of the command."""

    exit_code = 1

    def __init__(self, problems: str | Iterable[Problem]) -> None:
        self.problems = [Problem(problems)] if isinstance(problems, str) else list(dict.fromkeys(problems))
        super().__init__("\n".join(map(str, self.problems)))


class InputError(LauncherError):
    """The pipeline, a profile or the command line is wrong."""

    exit_code = 2


class TargetError(LauncherError):
    """The machine or the cluster cannot do what was asked."""

    exit_code = 3


class Mistake(ValueError):
    """Raised by a parser that knows what is wrong, and placed by the caller that knows where."""


def shortened(text: str, width: int = 60) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."


def clip(text: str, width: int = 60) -> str:
    """Shorten text for a message, and keep control characters off the terminal."""
    shown = shortened(text, width)
    if shown.isprintable():
        return shown
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in shown)


def quoted(text: str) -> str:
    return f"'{clip(text)}'"


def warn(message: str) -> None:
    """A `Notify` for programs, which get only the warnings."""
    import warnings

    if message.startswith("warning: "):
        warnings.warn(message.removeprefix("warning: "), stacklevel=4)


def warn_of(problems: Iterable[Problem]) -> None:
    for problem in problems:
        warn(f"warning: {problem}")

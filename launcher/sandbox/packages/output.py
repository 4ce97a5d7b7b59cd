"""Runs an installer. Its output goes to the log, marked so that a terminal shows it only after a failure."""

import os
import subprocess
import sys
from typing import NamedTuple

from .request import CREDENTIALS

DETAIL = "launcher: install: "  # cli/render/follow.py leaves out the lines that start so
REPEATED_LINES = 100


class Outcome(NamedTuple):
    status: int
    lines: "list[str]"


def _write(text: str) -> None:
    sys.stderr.buffer.write(text.encode("utf-8", "surrogateescape"))
    sys.stderr.buffer.flush()


def say(message: str) -> None:
    _write(f"launcher: {message}\n")


def log(line: str) -> None:
    _write(f"{DETAIL}{CREDENTIALS.sub('****@', line)}\n")


def run(command: "list[str]", folder: str, environment: "dict[str, str] | None" = None) -> Outcome:
    """Exits if the program is killed."""
    lines = []
    with subprocess.Popen(
        command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as process:
        for data in process.stdout or ():
            for line in data.decode("utf-8", "surrogateescape").splitlines():
                lines.append(CREDENTIALS.sub("****@", line))
                log(line)
    outcome = Outcome(process.returncode, lines)
    if outcome.status in (-9, -15, -2, -1):
        require(outcome)
    return outcome


def require(outcome: Outcome) -> None:
    if outcome.status:
        _write("".join(line + os.linesep for line in outcome.lines[-REPEATED_LINES:]))
        sys.exit(128 - outcome.status if outcome.status < 0 else outcome.status)

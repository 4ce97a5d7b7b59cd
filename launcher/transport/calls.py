"""Calls to the bash functions in launcher/sandbox. Their text is sent along, so the target needs no files."""

import re
from collections.abc import Sequence
from pathlib import Path

from launcher.plan.shell import join

SANDBOX = Path(__file__).parents[1] / "sandbox"
# How one script includes another. shellcheck follows such a line, and `_read` replaces it with the file.
INCLUDE = re.compile(r'^source "\$\{BASH_SOURCE%/\*\}/(.+)"$', re.MULTILINE)


class Call:
    """`function` is `FILE:NAME`, with the file's path from launcher/sandbox.

    Each argument arrives as one word and appears in no process's command line, so it may be a secret.
    None and False arrive as an empty word, and True as 1.
    """

    def __init__(self, function: str, *arguments: object) -> None:
        self.file, name = function.split(":")
        words = ("" if each is None or each is False else 1 if each is True else each for each in arguments)
        self.line = join([name, *words])


def script_for(calls: Sequence[Call]) -> str:
    files = dict.fromkeys(call.file for call in calls)
    return "\n".join([*(_read(SANDBOX / file) for file in files), *(call.line for call in calls)])


def _read(path: Path) -> str:
    return INCLUDE.sub(lambda line: _read(path.parent / line[1]), path.read_text(encoding="utf-8"))

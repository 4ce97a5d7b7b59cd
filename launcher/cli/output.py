"""Printing: results to standard output, everything else to standard error."""

import json
import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import TextIO

CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
STYLES = {"succeeded": "green", "ok": "green", "failed": "bold red", "cancelled": "yellow", "running": "cyan"}


def write(stream: TextIO, data: str | bytes) -> None:
    """A reader that has gone (`| head`) must not change the run or its exit code."""
    with suppress(BrokenPipeError):
        if isinstance(data, bytes):
            stream.buffer.write(data)
        else:
            stream.write(data)
        stream.flush()
        return
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def show(text: str = "") -> None:
    write(sys.stdout, f"{text}\n")


def tell(text: str) -> None:
    write(sys.stderr, f"{text}\n")


def show_json(document: object) -> None:
    show(json.dumps(document, indent=2, allow_nan=False))


def one_line(text: object) -> str:
    """A name or reason is the user's text, and must not move the cursor."""
    return CONTROL.sub(lambda match: repr(match[0])[1:-1], "" if text is None else str(text))


def is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 60:
        return f"{max(seconds, 0):.1f}s"
    minutes, hours = int(seconds // 60), int(seconds // 3600)
    return f"{hours}h{minutes % 60:02}m" if hours else f"{minutes}m{int(seconds % 60):02}s"


def print_table(
    header: Sequence[str], rows: Sequence[Sequence[object]], stream: TextIO | None = None
) -> None:
    """Plain columns in a pipe. On a terminal, colour and wrapping, for which rich is worth its import."""
    stream = stream or sys.stdout
    if is_terminal(stream):
        from launcher.cli.terminal import console_for, make_table

        console_for(stream).print(make_table(header, rows, wrap=True))
        return
    cells = [list(header), *([one_line(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = (
        "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
        for row in cells
    )
    write(stream, "".join(f"{line}\n" for line in lines))

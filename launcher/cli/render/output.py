"""Printing: results to standard output, everything else to standard error."""

import os
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TextIO

import click

Item = dict[str, Any]
Row = Sequence[object]
CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
COLOURS = {"succeeded": "green", "ok": "green", "failed": "red", "cancelled": "yellow", "running": "cyan"}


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


def show(text: str = "", stream: TextIO | None = None) -> None:
    write(stream or sys.stdout, f"{text}\n")


def tell(text: str) -> None:
    write(sys.stderr, f"{text}\n")


def show_json(document: object) -> None:
    import json

    show(json.dumps(document, indent=2, allow_nan=False))


def indented(document: object) -> str:
    """For a large document: json's own indenting runs in pure Python, and is several times slower."""
    import json

    import msgspec

    return msgspec.json.format(json.dumps(document, allow_nan=False), indent=2)


def show_list(
    items: Sequence[Item], header: Sequence[str], cells: Callable[[Item], Row], as_json: bool, empty: str = ""
) -> None:
    """As JSON, or as a table with a row of `cells` for each item. `empty` is said if there is none."""
    if as_json:
        show_json(items)
    elif items:
        print_table(header, list(map(cells, items)))
    else:
        tell(empty)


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


def print_table(header: Sequence[str], rows: Sequence[Row], stream: TextIO | None = None) -> None:
    """Aligned columns. On a terminal, states have colour, and the last column, which is prose, is wrapped."""
    stream = stream or sys.stdout
    cells = [list(header), *([one_line(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) + 2 for column in zip(*cells, strict=True)][:-1]
    columns = (os.get_terminal_size(stream.fileno()).columns or 80) if is_terminal(stream) else None
    has_colour = bool(columns) and not os.environ.get("NO_COLOR")
    lines = []
    for *fixed, prose in cells:
        start = "".join(
            (click.style(cell, fg=COLOURS[cell]) if has_colour and cell in COLOURS else cell)
            + " " * (width - len(cell))
            for cell, width in zip(fixed, widths, strict=True)
        )
        lines.append((start + _fitted(prose, sum(widths), columns)).rstrip())
    write(stream, "".join(f"{line}\n" for line in lines))


def _fitted(prose: str, indent: int, columns: int | None) -> str:
    if columns is None or indent + len(prose) <= columns:
        return prose
    import textwrap

    has_room = columns - indent >= 30
    margin = " " * (indent if has_room else 4)  # else it goes below its row
    # A path stays in one piece, so that it can be copied.
    pieces = textwrap.wrap(
        prose, max(columns - len(margin), 10), break_long_words=False, break_on_hyphens=False
    )
    return f"\n{margin}".join(pieces if has_room else ["", *pieces])

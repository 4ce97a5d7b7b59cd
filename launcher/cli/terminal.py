"""Everything that uses rich, which is imported only for a terminal."""

import os
import sys
from collections.abc import Sequence
from typing import TextIO

from rich.console import Console
from rich.live import Live
from rich.segment import Segment, Segments
from rich.table import Table
from rich.text import Text

from launcher.cli.output import STYLES, one_line


def console_for(stream: TextIO) -> Console:
    return Console(
        file=stream, highlight=False, color_system=None if os.environ.get("NO_COLOR") else "standard"
    )


def make_table(header: Sequence[str], rows: Sequence[Sequence[object]], *, wrap: bool) -> Table:
    """In a narrow window the last column, which is prose, gives way first."""
    table = Table(box=None, pad_edge=False, header_style="bold")
    for name in header[:-1]:
        table.add_column(Text(name), overflow="fold" if wrap else "ellipsis")
    table.add_column(Text(header[-1]), overflow="fold" if wrap else "ellipsis")
    for row in rows:
        cells = (one_line(cell) for cell in row)
        table.add_row(*(Text(cell, STYLES.get(cell, ""), no_wrap=not wrap) for cell in cells))
    return table


class LiveTable:
    """A table at the foot of the terminal, with the logs scrolling above it."""

    def __init__(self) -> None:
        self._console = console_for(sys.stderr)
        self._live = Live(
            console=self._console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._live.start()

    @property
    def room(self) -> int:
        return max(3, self._console.height // 2)

    def update(self, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
        self._live.update(make_table(header, rows, wrap=False), refresh=True)

    def print_above(self, text: str) -> None:
        self._console.print(Segments([Segment(text)]), crop=False, end="")

    def close(self) -> None:
        self._live.stop()

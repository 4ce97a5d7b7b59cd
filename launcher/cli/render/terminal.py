"""The live table. It uses rich, which is imported only for a terminal."""

import os
import sys
from collections.abc import Sequence

from rich.console import Console
from rich.live import Live
from rich.segment import Segment, Segments
from rich.table import Table
from rich.text import Text

from launcher.cli.render.output import COLOURS, Row, one_line


class LiveTable(Live):
    """A table at the foot of the terminal, with the logs scrolling above it. Use it in a `with` block."""

    def __init__(self) -> None:
        console = Console(file=sys.stderr, color_system=None if os.environ.get("NO_COLOR") else "standard")
        super().__init__(
            console=console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
        )

    @property
    def room(self) -> int:
        return max(3, self.console.height // 2)

    def draw(self, header: Sequence[str], rows: Sequence[Row], total: int) -> None:
        """`rows` are the first of `total`."""
        table = Table(*header, box=None, pad_edge=False)
        for row in rows:
            table.add_row(*(Text(cell, COLOURS.get(cell, ""), no_wrap=True) for cell in map(one_line, row)))
        if total > len(rows):
            table.add_row(Text(f"and {total - len(rows)} more", no_wrap=True))
        self.update(table, refresh=True)

    def print_above(self, text: str) -> None:
        self.console.print(Segments([Segment(text)]), crop=False, end="")

    def note(self, line: str) -> None:
        self.print_above(f"{line}\n")

"""The live table. It uses rich, which is imported only for a terminal."""

import os
import sys
from collections.abc import Sequence

from rich.console import Console
from rich.live import Live
from rich.segment import Segment, Segments
from rich.table import Table
from rich.text import Text

from launcher.cli.render.output import COLOURS, one_line


class LiveTable:
    """A table at the foot of the terminal, with the logs scrolling above it."""

    def __init__(self) -> None:
        self._console = Console(
            file=sys.stderr, color_system=None if os.environ.get("NO_COLOR") else "standard"
        )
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
        table = Table(*header, box=None, pad_edge=False)
        for row in rows:
            table.add_row(*(Text(cell, COLOURS.get(cell, ""), no_wrap=True) for cell in map(one_line, row)))
        self._live.update(table, refresh=True)

    def print_above(self, text: str) -> None:
        self._console.print(Segments([Segment(text)]), crop=False, end="")

    def close(self) -> None:
        self._live.stop()

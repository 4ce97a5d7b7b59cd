"""Sets of shard numbers in Slurm's spelling: `0-3,7`."""

from collections.abc import Iterable
from itertools import groupby


def format_ranges(numbers: Iterable[int]) -> str:
    pieces = []
    for _, group in groupby(enumerate(sorted(numbers)), key=lambda pair: pair[1] - pair[0]):
        stretch = [number for _, number in group]
        pieces.append(str(stretch[0]) if len(stretch) == 1 else f"{stretch[0]}-{stretch[-1]}")
    return ",".join(pieces)


def parse_ranges(text: str) -> list[int]:
    """Also reads Slurm's `1-9:2` and a trailing `%2`. Raises ValueError for anything else."""
    numbers: list[int] = []
    for piece in filter(None, text.partition("%")[0].split(",")):
        span, _, step = piece.partition(":")
        first, _, last = span.partition("-")
        stretch = range(int(first), int(last or first) + 1, int(step or 1))
        if stretch.stop - stretch.start > 4_000_001:  # Slurm's own ceiling
            raise ValueError(f"{piece} is too long for an array")
        numbers.extend(stretch)
    return numbers

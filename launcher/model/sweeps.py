"""Which values each shard of a sweep gets."""

import re
from collections.abc import Mapping, Sequence
from math import prod

from msgspec import Struct

from launcher.errors import shortened

Point = dict[str, str]
Sweep = Mapping[str, Sequence[str]] | Sequence[Mapping[str, str]]
"""A grid (`{lr: [0.1, 0.3]}`, the last name varying fastest), or a list of points with the same names."""

PLACEHOLDER = re.compile(r"<<sweep\.([^<>\n]*)>>")


class Axis(Struct, frozen=True):
    """Shard `n` has `values[n // stride % len(values)]`."""

    values: Sequence[str]
    stride: int

    def at(self, shard: int) -> str:
        return self.values[shard // self.stride % len(self.values)]


def size(sweep: Sweep) -> int:
    """The number of shards; 0 if there is no sweep."""
    return prod(map(len, sweep.values())) if sweep and isinstance(sweep, Mapping) else len(sweep)


def axes(sweep: Sweep) -> dict[str, Axis]:
    """Each name's values, in the order of the file."""
    if not isinstance(sweep, Mapping):
        return {name: Axis([each[name] for each in sweep], 1) for name in (sweep[0] if sweep else ())}
    found, stride = {}, size(sweep)
    for name, values in sweep.items():
        stride //= len(values)
        found[name] = Axis(values, stride)
    return found


def point(sweep: Sweep, shard: int) -> Point:
    """Empty if there is no sweep."""
    if sweep and not isinstance(sweep, Mapping):
        return dict(sweep[shard])
    return {name: axis.at(shard) for name, axis in axes(sweep).items()}


def point_name(sweep: Sweep, shard: int) -> str:
    """For messages, such as `lr=0.1 bs=32`: one short line. Empty if there is no sweep."""
    values = ((name, " ".join(value.split())) for name, value in point(sweep, shard).items())
    text = " ".join(f"{name}={value if len(value) <= 30 else f'...{value[-27:]}'}" for name, value in values)
    return one_line(text)


def one_line(text: str) -> str:
    text = "".join(each if each.isprintable() else "?" for each in text)
    return shortened(text, 80)


def shard_name(sweep: Sweep, shard: int) -> str:
    """Such as `shard 1 (lr=0.3)`."""
    return f"shard {shard} ({point_name(sweep, shard)})" if sweep else f"shard {shard}"


def fill(text: str, values: Point) -> str:
    """`text` with each `<<sweep.x>>` replaced by its value."""
    return PLACEHOLDER.sub(lambda match: values.get(match[1], match[0]), text)


def spellings(text: str, sweep: Sweep) -> list[str]:
    """Every different text that `text` becomes in some shard."""
    if not sweep or not PLACEHOLDER.search(text):
        return [text]
    return list(dict.fromkeys(fill(text, point(sweep, shard)) for shard in range(size(sweep))))

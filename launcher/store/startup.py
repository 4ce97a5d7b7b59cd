"""Where the time went between an attempt's start and its command's. rank/entry.sh records it."""

from contextlib import suppress
from typing import NamedTuple

from launcher.store.attempts import Attempt
from launcher.store.files import read_fields

PARTS = ("sandbox", "packages", "services")  # in the order in which they happen


class Startup(NamedTuple):
    """`seconds` has each of `PARTS`. An image that is not mounted may come with the reason."""

    seconds: dict[str, float]
    is_mounted: bool
    why_unpacked: str | None


def read_startup(attempt: Attempt) -> Startup | None:
    """None if its command has not begun."""
    fields = read_fields(attempt.path / "startup") or {}
    with suppress(KeyError, ValueError):
        seconds, end = {}, float(fields["time"])
        for part in reversed(PARTS):
            begin = attempt.started if part == "sandbox" else float(fields.get(part, end))
            seconds[part], end = max(0.0, end - begin), begin  # the two clocks may be those of two nodes
        return Startup(seconds, fields.get("image") == "mounted", fields.get("why_unpacked"))
    return None

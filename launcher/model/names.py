"""Lists of names, as flags such as `--only a,b --only c` give them."""

from collections.abc import Iterable


def split_names(given: str | Iterable[str]) -> list[str]:
    """Each name once, in order. An item may hold several, separated by commas."""
    items = [given] if isinstance(given, str) else given
    return list(dict.fromkeys(name.strip() for item in items for name in item.split(",")))

"""Names: lists of them, as flags such as `--only a,b --only c` give them, and names made by hashing."""

from collections.abc import Iterable


def as_list(given: str | Iterable[str]) -> list[str]:
    """From Python, one text may stand for a list of one."""
    return [given] if isinstance(given, str) else list(given or ())


def split_names(given: str | Iterable[str]) -> list[str]:
    """Each name once, in order. An item may hold several, separated by commas."""
    return list(dict.fromkeys(name.strip() for item in as_list(given) for name in item.split(",")))


def short_hash(data: bytes, length: int = 32) -> str:
    from hashlib import sha256  # it loads OpenSSL, which most commands do not need

    return sha256(data).hexdigest()[:length]

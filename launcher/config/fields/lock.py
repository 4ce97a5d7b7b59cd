"""The value of `lock`: which part of a lock file is installed."""

import re

from launcher.config.fields.kinds import Key, Kind, Table, list_of, record
from launcher.config.fields.reader import Reader
from launcher.config.syntax.nodes import Node
from launcher.errors import Mistake, quoted
from launcher.model.pipeline import Lock


def _read_name(reader: Reader, node: Node) -> str:
    name = reader.line(node)
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]*", name):
        raise Mistake(f"{quoted(name)} is not a name; list bare names, like [one, two]")
    return name


_NAME = Kind(_read_name)
LOCK_KEYS: Table = {
    "extras": Key(list_of("extras", _NAME), "Extras of the project to install too", "[gpu]"),
    "groups": Key(list_of("groups", _NAME), "Dependency groups to install beside the default ones", "[eval]"),
    "from_image": Key(
        list_of("from_image", _NAME),
        "Packages to take from the image instead of installing, along with dependencies that only they use",
        "[torch]",
    ),
}
LOCK = record("lock", LOCK_KEYS, Lock)

"""The code that runs on a target: the agent, and the scripts of `sandbox/`. See agent/login/library.py."""

import os
from functools import cache
from typing import NamedTuple

from launcher.model.names import short_hash

PACKAGE = os.path.dirname(os.path.dirname(__file__))
ENTRY = "from agent.main import main\n\nmain()\n"  # makes `python3 LIBRARY` work


class Library(NamedTuple):
    """`name` is a digest of the `texts`, which are by path."""

    name: str
    texts: dict[str, str]


@cache
def read_library() -> Library:
    texts = {"__main__.py": ENTRY}
    for part in ("agent", "sandbox"):
        for folder, inner, names in os.walk(f"{PACKAGE}/{part}"):
            inner[:] = sorted(set(inner) - {"__pycache__"})
            for name in sorted(names):
                if name.endswith((".sh", ".py")) or folder.endswith("/bin"):
                    with open(f"{folder}/{name}", "rb") as file:
                        texts[f"{folder[len(PACKAGE) + 1 :]}/{name}"] = file.read().decode()
    return Library(short_hash("\0".join((*texts, *texts.values())).encode(), 16), texts)

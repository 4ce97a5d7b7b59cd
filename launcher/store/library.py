"""The scripts of `sandbox/`. Each run gets a copy, so that an upgrade changes no job that is queued."""

import os
from pathlib import Path

from launcher import sandbox


def copy_library(library: Path) -> None:
    source = os.path.dirname(sandbox.__file__)
    for folder, inner, names in os.walk(source):
        inner[:] = set(inner) - {"login"}  # the text of those scripts travels with each call
        if scripts := [name for name in names if name.endswith((".sh", ".py"))]:
            copy = f"{library}{folder.removeprefix(source)}"
            os.makedirs(copy, exist_ok=True)
            for name in scripts:
                with open(f"{folder}/{name}", "rb") as script, open(f"{copy}/{name}", "wb") as file:
                    file.write(script.read())

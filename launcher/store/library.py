"""The scripts of `sandbox/`. Each run gets a copy, so that an upgrade changes no job that is queued."""

import os
from pathlib import Path

from launcher import sandbox


def copy_library(library: Path) -> None:
    source = os.path.dirname(sandbox.__file__)
    for folder, inner, names in os.walk(source):
        inner[:] = set(inner) - {"login"}  # the text of those scripts travels with each call
        are_programs = folder.endswith("/bin")
        if scripts := [name for name in names if are_programs or name.endswith((".sh", ".py"))]:
            copy = f"{library}{folder.removeprefix(source)}"
            os.makedirs(copy, exist_ok=True)
            for name in scripts:
                with open(f"{folder}/{name}", "rb") as script, open(f"{copy}/{name}", "wb") as file:
                    file.write(script.read())
                    if are_programs:  # whoever may read it may run it
                        mode = os.fstat(file.fileno()).st_mode
                        os.fchmod(file.fileno(), mode | (mode & 0o444) >> 2)

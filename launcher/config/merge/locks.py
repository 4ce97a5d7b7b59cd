"""How `lock`, `reqs_file` and `reqs` go together."""

import os
import re

from launcher.config.merge.settings import Layer, value_of
from launcher.config.mistakes import Report
from launcher.model.locks import is_lock_file

_THE_PROJECT = re.compile(r"(-e ?)?\./?(\[.*\])?")


def settle_lock(program: Layer, root: str, report: Report) -> None:
    """A `lock` in `defaults` reaches only the programs that have a lock file."""
    if is_lock_file(value_of(program, "reqs_file")):
        return
    if value_of(program, "lock"):
        found = program.pop("lock")
        if found.origin.layer != "defaults":
            report.add(
                found.node, "lock applies to `reqs_file: uv.lock` or pylock.toml; add that, or remove lock"
            )
    if any(map(_THE_PROJECT.fullmatch, value_of(program, "reqs", ()))) and os.path.exists(f"{root}/uv.lock"):
        report.warn(
            program["reqs"].node,
            "pip does not read uv.lock, so versions may differ from it; use `reqs_file: uv.lock` instead",
        )

"""The uv that was installed with the launcher. The target gets it once for each `library`."""

import sys
from pathlib import Path

from launcher.agent.login.library import has_program
from launcher.errors import Notify, TargetError
from launcher.transport.base import Transport


def own_uv() -> Path | None:
    try:
        from uv import find_uv_bin

        return Path(find_uv_bin()).resolve()
    except (ImportError, FileNotFoundError):
        return None


def send_uv(transport: Transport, library: str, notify: Notify) -> None:
    """Without it, pip installs the requirements."""
    if (transport.is_remote and sys.platform != "linux") or not (program := own_uv()):
        return
    try:
        transport.send_file(program, Path(library, "uv"), notify)
        transport.ask(has_program, f"{library}/uv")
    except (OSError, TargetError) as error:
        notify(f"warning: uv could not be copied to {transport.name}, so pip will install the reqs: {error}")

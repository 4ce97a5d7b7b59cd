"""uv and py-spy, which were installed with the launcher. The target gets each once for each `library`."""

import sys
from contextlib import suppress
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
    _send(own_uv(), transport, Path(library, "uv"), notify, "pip will install the reqs")


def send_py_spy(transport: Transport, library: str, notify: Notify) -> None:
    from importlib.metadata import PackageNotFoundError, files

    with suppress(PackageNotFoundError):
        found = (Path(str(each.locate())) for each in files("py-spy") or () if each.name == "py-spy")
        if not transport.ask(has_program, f"{library}/py-spy"):
            _send(next(found, None), transport, Path(library, "py-spy"), notify, "stacks may be missing")


def _send(program: Path | None, transport: Transport, target: Path, notify: Notify, otherwise: str) -> None:
    if not program or (transport.is_remote and sys.platform != "linux"):
        return
    try:
        transport.send_file(program, target, notify)
        transport.ask(has_program, str(target))
    except (OSError, TargetError) as error:
        notify(f"warning: {target.name} could not be copied to {transport.name}, so {otherwise}: {error}")

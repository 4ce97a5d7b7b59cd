"""Notes the first withheld file that this Python tries to read. See agent/reuse/withheld.py."""

import os
import stat
import sys


def watch(record: str) -> None:
    folders = tuple(os.environ.get(name, "\0") + "/" for name in ("SANDBOX_CODE", "SANDBOX_SCRATCH"))
    noted: list[str] = []

    def hear(event: str, details: "tuple[str, str, int]") -> None:
        if event != "open" or noted or isinstance(details[0], int) or details[2] & os.O_WRONLY:
            return
        try:
            path = os.fsdecode(details[0])
            if path.startswith("/") and not path.startswith(folders):
                return
            mode = os.lstat(path).st_mode
            if mode == stat.S_IFREG or (stat.S_ISLNK(mode) and os.readlink(path).startswith("/proc/sys/")):
                noted.append(path)
                with open(record, "ab") as file:
                    file.write(os.fsencode(path) + b"\0")
        except (OSError, TypeError, ValueError):  # the program's own call reports it
            return

    sys.addaudithook(hear)  # type: ignore[attr-defined,arg-type,unused-ignore]

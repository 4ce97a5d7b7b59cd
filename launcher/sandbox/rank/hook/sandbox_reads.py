"""Notes the data that this Python reads although it does not count for `reuse`. See agent/reuse/reads.py."""

import os
import stat
import sys

TYPE_CHECKING = False  # typing is slow to import
if TYPE_CHECKING:
    from typing import Any

EVENTS = frozenset(("open", "os.listdir", "os.scandir", "sqlite3.connect", "subprocess.Popen"))
SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc", "/run", "/dev", "/proc", "/sys", "/nix")
OF_PACKAGES = ("-packages/", ".egg-info/", ".dist-info/", "/_version.")
# In the name of a variable that leads to downloads, tools or credentials.
NOT_DATA = ("CACHE", "_HOME", "CREDENTIALS", "TOKEN_", "_CERT", "CA_BUNDLE", "NETRC", "SANDBOX_CODE")
IMPORTERS = (
    "importlib",
    "_frozen_importlib",
    "pkgutil",
    "pkg_resources",
)  # they list each folder of sys.path
MOST_NOTED = 4  # by each process


def watch(listing: str) -> None:
    try:
        with open(listing, "rb") as file:
            began, *entries = os.fsdecode(file.read()).split("\0")
    except OSError:  # this process has outlived its run
        return
    ignored = {prefix + each[1:] for each in entries if each[0] == "$" for prefix in ("", "SANDBOX_VAR_")}
    settled = {sys.prefix, sys.base_prefix, os.path.dirname(os.path.dirname(__file__))} | {
        value
        for name, value in os.environ.items()
        if name in ignored or any(part in name for part in NOT_DATA)
    }
    settled = {each for each in settled if each.startswith("/")}
    settled |= {*map(os.path.realpath, settled), *entries, *SYSTEM}
    folders = tuple(f"{each.rstrip('/')}/" for each in settled if each.startswith("/") and each != "/")
    home = os.path.expanduser("~")
    skipped = (*folders, f"{home}/.", f"{os.path.realpath(home)}/.")  # the settings and caches of tools
    noted: set[str] = set()

    def is_data(path: str) -> bool:
        """What the attempt has written itself is none, nor is a folder on the way to what counts."""
        if f"{path}/".startswith(skipped) or any(part in f"{path}/" for part in OF_PACKAGES):
            return False
        found = os.stat(path)
        if found.st_ctime >= float(began) or f"{os.path.realpath(path)}/".startswith(skipped):
            return False
        if stat.S_ISDIR(found.st_mode):
            is_for_import = sys._getframe(2).f_globals.get("__name__", "").startswith(IMPORTERS)
            return not is_for_import and not any(each.startswith(f"{path.rstrip('/')}/") for each in folders)
        return stat.S_ISREG(found.st_mode) and found.st_size > 0

    def hear(event: str, details: "tuple[Any, ...]") -> None:
        if event not in EVENTS or len(noted) >= MOST_NOTED:
            return
        flags = details[2] if event == "open" else 0
        if isinstance(details[0], int) or flags & (os.O_WRONLY | os.O_TRUNC):
            return
        # A program that it starts may read what its arguments name.
        for name in details[1][1:] if event == "subprocess.Popen" else [details[0] or "."]:
            try:
                path = os.path.abspath(os.fsdecode(name))
                if path not in noted and is_data(path):
                    noted.add(path)
                    with open(f"{listing}.not", "ab") as file:
                        file.write(os.fsencode(_source_of(path)) + b"\0")
            except (OSError, TypeError, ValueError):  # the program's own call reports it
                continue

    sys.addaudithook(hear)  # type: ignore[attr-defined,unused-ignore]


def _source_of(path: str) -> str:
    folder, is_compiled, name = path.rpartition("/__pycache__/")
    return f"{folder}/{name.partition('.')[0]}.py" if is_compiled else path

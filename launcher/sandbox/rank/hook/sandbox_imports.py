"""Notes the versions of what this Python imports from the host, which no image or `reqs` fix.

A mean then keeps runs apart between which a package was upgraded, or a library beside the project was edited.
"""

import atexit
import os
import sys

MOST_HASHED = 2000  # modules


def note_at_exit(record: str) -> None:
    own = [os.environ.get(f"SANDBOX_{name}", "") for name in ("CODE", "SCRATCH", "OUTPUT", "CACHE")]
    skipped = (*(f"{each}/" for folder in own if folder for each in (folder, os.path.realpath(folder))),)
    atexit.register(_note, record, skipped)


def _note(record: str, skipped: "tuple[str, ...]") -> None:
    try:
        began = os.stat(os.path.dirname(record) + "/started").st_mtime
        lines = [f"{name}\t{version}\n" for name, version in _versions(skipped, began).items() if version]
        if lines:
            with open(record, "a+", encoding="utf-8") as file:
                file.seek(0)
                known = set(file)
                file.write("".join(line for line in lines if line not in known))
    except Exception:  # it may have outlived its run, and a program can put anything in sys.modules
        return


def _versions(skipped: "tuple[str, ...]", began: float) -> "dict[str, str]":
    found: dict[str, str] = {}
    listed: dict[str, dict[str, str]] = {}
    standard = os.path.dirname(os.__file__)
    for name, module in list(sys.modules.items()):
        # Not getattr, which would make a lazy module load.
        fields = object.__getattribute__(module, "__dict__") if issubclass(type(module), type(os)) else {}
        path = fields.get("__file__")
        if not isinstance(path, str) or path[:1] != "/" or path.startswith(skipped) or name[:1] == "_":
            continue
        site, is_installed, _ = path.rpartition(
            "/site-packages/" if "/site-packages/" in path else "/dist-packages/"
        )
        if is_installed and "." not in name:
            if site not in listed:
                listed[site] = _installed_in(site + is_installed)
            version = listed[site].get(name.lower()) or fields.get("__version__")
            found[name] = version if isinstance(version, str) else ""
        elif not (
            is_installed or path.startswith(standard) or name.startswith(("sandbox_", "sitecustomize"))
        ):
            found[name] = _hash_of(path, began) if len(found) < MOST_HASHED else ""
    return found


def _installed_in(site: str) -> "dict[str, str]":
    stems = (each[: -len(".dist-info")] for each in os.listdir(site) if each.endswith(".dist-info"))
    return {name.lower(): version for name, _, version in (each.partition("-") for each in stems)}


def _hash_of(path: str, began: float) -> str:
    from binascii import crc32

    try:
        changed = os.stat(path).st_mtime
        if changed < began:
            with open(path, "rb") as file:
                return f"(hash {crc32(file.read(1 << 20)):08x})"
    except OSError:
        return ""
    is_generated = any(part in path.lower() for part in ("/tmp", "cache", "/."))
    return "" if is_generated else f"(edited while it ran, at {changed:.0f})"

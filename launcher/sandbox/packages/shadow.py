"""An environment for uv to resolve in. uv sees only one folder, so this one describes every package in sight.

Nothing is installed into it or imported from it, so the task never meets these descriptions.
"""

import os
import re
import shutil

from .overlay import make_environment
from .request import normal_name, write_lines

_VERSION = re.compile(
    r"v?(\d+!)?\d+(\.\d+)*([._-]?(a|b|c|rc|alpha|beta|pre|preview)[._-]?\d*)?"
    r"(-\d+|[._-]?(post|rev|r)[._-]?\d*)?([._-]?dev[._-]?\d*)?(\+[a-z0-9]+([._-][a-z0-9]+)*)?",
    re.IGNORECASE,
)


def make_shadow(root: str, folders: "list[str]") -> "set[str]":
    """Returns the names of the packages whose versions uv could not read."""
    shutil.rmtree(root, ignore_errors=True)
    site = make_environment(root)
    seen, odd = set(), set()
    for folder in folders:
        for entry in os.listdir(folder):
            name, version, metadata = _describe(os.path.join(folder, entry))
            if not name or name in seen:
                continue
            seen.add(name)
            if not _VERSION.fullmatch(version):
                odd.add(name)
                continue
            stub = f"{site}/{name.replace('-', '_')}-{version.replace('-', '_')}.dist-info"
            write_lines(f"{stub}/RECORD", [])
            if isinstance(metadata, str):
                os.symlink(metadata, f"{stub}/METADATA")
            else:
                write_lines(f"{stub}/METADATA", metadata)
    return odd


def _describe(path: str) -> "tuple[str, str, str | list[str]]":
    """The name, the version, and the METADATA's path or lines. The name is empty if it is no package."""
    if path.endswith(".dist-info") and os.path.isfile(f"{path}/METADATA"):
        with open(f"{path}/METADATA", "rb") as file:  # the folder's name may have another version
            start = file.read(4096).decode(errors="replace")
        name, version = (re.search(rf"(?mi)^{key}: *(\S+)", start) for key in ("Name", "Version"))
        if name and version:
            return normal_name(name[1]), version[1], os.path.abspath(f"{path}/METADATA")
    if not path.endswith((".dist-info", ".egg-info", "/EGG-INFO")):
        return "", "", []
    from importlib.metadata import Distribution  # uv runs only for a Python that has it

    found = Distribution.at(path)
    if not any(map(found.read_text, ("METADATA", "PKG-INFO", ""))):
        return "", "", []
    fields = {key: "".join(found.metadata.get_all(key, [])[:1]) for key in ("Name", "Version")}
    lines = ["Metadata-Version: 2.1", *(f"{key}: {value}" for key, value in fields.items())]
    lines += [f"Requires-Dist: {each}" for each in found.requires or ()]
    lines += [f"Provides-Extra: {each}" for each in found.metadata.get_all("Provides-Extra", [])]
    return normal_name(fields["Name"]), fields["Version"], lines

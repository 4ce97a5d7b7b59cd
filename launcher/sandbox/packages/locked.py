"""Installs from a lock file, by the manifest that launcher/api/locks/shipping.py put in the task's code."""

import html
import json
import os
import shutil
import subprocess
import sys

from .overlay import Overlay, distributions
from .requirements import read_text

_ACCEPTS = """import sys
from pip._vendor.packaging.specifiers import SpecifierSet
sys.exit(0 if SpecifierSet(sys.argv[1]).contains(sys.argv[2]) else 9)"""
_SCRIPT = """import functools, importlib, sys
sys.exit(functools.reduce(getattr, {!a}, importlib.import_module({!a}))())
"""


def write_lines(path: str, lines: "list[str]") -> str:
    with open(path, "w", encoding="utf-8") as file:
        file.writelines(line + "\n" for line in lines)
    return path


class Locked:
    def __init__(self, manifest: str) -> None:
        self.folder = os.path.dirname(manifest)
        self.manifest = json.loads(read_text(manifest))
        self.wanted = self.manifest["install"]
        # It leaves out the editable projects, so that an edit of one installs nothing.
        self.identity = json.dumps(self.wanted, sort_keys=True)

    def check_image(self, overlay: Overlay) -> None:
        present = {each.partition("==")[0].replace(".", "-") for each in distributions(overlay.layers)}
        missing = ", ".join(name for name in self.manifest["from_image"] if name not in present)
        if missing:
            sys.exit(
                f"launcher: lock.from_image names {missing}, which {sys.executable} does not have; "
                "remove that from lock.from_image, or use an image that has it"
            )

    def check_python(self, overlay: Overlay) -> None:
        """The lock's versions and markers hold only for the Pythons that it was made for."""
        version, wanted = ".".join(map(str, sys.version_info[:3])), self.wanted["python"]
        if wanted and subprocess.call([overlay.python, "-c", _ACCEPTS, wanted, version], cwd="/") == 9:
            sys.exit(
                f"launcher: the lock file is for Python {wanted}, and this sandbox has {version}; "
                "use another image"
            )

    def pip_calls(self, node_dir: str) -> "list[tuple[list[str], str]]":
        """The arguments and the working folder of each. Builds write into their source, so it is copied."""
        folder = os.path.join(node_dir, "locked")
        shutil.copytree(self.folder, folder, ignore_dangling_symlinks=True)
        links = [f'<a href="{html.escape(url)}">file</a>' for url in self.wanted["links"]]
        write_lines(os.path.join(folder, "links.html"), ["<!DOCTYPE html>", *links])
        calls = []
        for number, batch in enumerate(self.wanted["batches"]):
            # An older pip, such as 23.0, rejects a URL that has no host.
            lines = [line.replace(" git+file:///", " git+file://localhost/") for line in batch["lines"]]
            file = write_lines(os.path.join(folder, f"locked-{number}.txt"), lines)
            # pip would take the image's 6.0+cpu, or any other build, for the 6.0 that is locked.
            calls.append((["--no-deps", "--ignore-installed", *batch["options"], "-r", file], folder))
        return calls

    def constraints(self, node_dir: str) -> "list[str]":
        """For the task's other `reqs`, which must not change a locked version."""
        return ["-c", write_lines(os.path.join(node_dir, "locked-versions.txt"), self.wanted["pins"])]

    def link_projects(self, overlay: Overlay) -> None:
        """As an editable install does: imports, metadata and scripts lead to the task's own code."""
        projects = self.manifest["projects"]
        paths = [*(path for project in projects for path in project["paths"]), *self.manifest["paths"]]
        lines = [f"import sys; sys.path.append({os.path.abspath(path)!a})" for path in paths]
        write_lines(os.path.join(overlay.site, "sandbox_projects.pth"), lines)
        for project in projects:
            name, version, groups = project["name"], project["version"], project["entry_points"]
            info = os.path.join(overlay.site, f"{name.replace('-', '_')}-{version}.dist-info")
            os.makedirs(info, exist_ok=True)
            write_lines(f"{info}/METADATA", ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"])
            lines = []
            for group, entries in groups.items():
                lines += [f"[{group}]", *(f"{key} = {value}" for key, value in entries.items())]
            write_lines(f"{info}/entry_points.txt", lines)
            for script, target in groups["console_scripts"].items():
                module, _, function = target.partition("[")[0].replace(" ", "").partition(":")
                if os.path.lexists(os.path.join(overlay.bin, script)):  # it may be a link into the cache
                    os.unlink(os.path.join(overlay.bin, script))
                overlay.write_script(script, _SCRIPT.format(function.split("."), module).encode())

"""Installs from a lock file, by the manifest that launcher/api/locks/shipping.py put in the task's code."""

import html
import json
import os
import shutil
import sys

from .installer import Installer
from .overlay import Overlay, distributions
from .precedence import has_any, modules_of
from .request import Request, write_lines
from .requirements import read_text

_SCRIPT = """import functools, importlib, sys
sys.exit(functools.reduce(getattr, {!a}, importlib.import_module({!a}))())
"""


class Locked:
    def __init__(self, manifest: str) -> None:
        self.folder = os.path.dirname(manifest)
        self.manifest = json.loads(read_text(manifest))
        self.wanted = self.manifest["install"]
        self.pins: list[str] = self.wanted["pins"]  # the task's other `reqs` must not change them
        self.project_names: list[str] = [each["name"] for each in self.manifest["projects"]]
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

    def install(self, installer: Installer) -> None:
        installer.add_layer(self.identity, lambda: self._install(installer))

    def _check_platform(self, overlay: Overlay) -> None:
        """The lock's versions and markers hold only where it was made for."""
        version, wanted = ".".join(map(str, sys.version_info[:3])), self.wanted["python"]
        if wanted and not overlay.is_python(wanted):
            sys.exit(
                f"launcher: the lock file is for Python {wanted}, and this sandbox has {version}; "
                "use another image"
            )
        for specifiers, markers in self.wanted.get("pythons", {}).items():
            if not overlay.is_python(specifiers) and overlay.fits_any(markers):
                sys.exit(
                    f"launcher: a locked package is for Python {specifiers}, and this sandbox has {version}"
                )
        environments = self.wanted.get("environments")  # a resumed run may have an older manifest
        if environments and not overlay.fits_any(environments):
            sys.exit(
                f"launcher: the lock file is only for {' or '.join(environments)}, and this sandbox is "
                f"{sys.platform} on {os.uname().machine} with Python {version}; lock it for that too"
            )

    def _install(self, installer: Installer) -> None:
        """Builds write into their source, so it is copied."""
        self._check_platform(installer.overlay)
        folder = os.path.join(installer.overlay.node_dir, "locked")
        shutil.copytree(self.folder, folder, ignore_dangling_symlinks=True)
        links = [f'<a href="{html.escape(url)}">file</a>' for url in self.wanted["links"]]
        write_lines(os.path.join(folder, "links.html"), ["<!DOCTYPE html>", *links])
        for number, batch in enumerate(self.wanted["batches"]):
            # An older pip, such as 23.0, rejects a URL that has no host.
            lines = [line.replace(" git+file:///", " git+file://localhost/") for line in batch["lines"]]
            write_lines(os.path.join(folder, f"locked-{number}.txt"), lines)
            request = Request([*batch["options"], "-r", f"locked-{number}.txt"], folder)
            installer.install_exactly(request, batch.get("uv"))

    def link_projects(self, overlay: Overlay) -> None:
        """As an editable install does: imports, metadata and scripts lead to the task's own code."""
        projects = self.manifest["projects"]
        paths = [*(path for project in projects for path in project["paths"]), *self.manifest["paths"]]
        lines = [f"import sys; sys.path.append({os.path.abspath(path)!a})" for path in paths]
        write_lines(os.path.join(overlay.site, "sandbox_projects.pth"), lines)
        in_image = {each.partition("==")[0] for each in distributions(overlay.layers)} if projects else set()
        for project in projects:
            name, version, groups = project["name"], project["version"], project["entry_points"]
            modules = modules_of(overlay.layers, {name}, {name}) if name in in_image else set()
            if has_any(overlay.layers, modules) and not has_any(paths, modules):
                sys.exit(
                    f"launcher: the project's folders have no package of {name}, so the copy that "
                    f"{sys.executable} has would run; keep it in a folder of its own name, or use "
                    "`reqs: -e .` and no lock file"
                )
            info = os.path.join(overlay.site, f"{name.replace('-', '_')}-{version}.dist-info")
            os.makedirs(info, exist_ok=True)
            write_lines(f"{info}/METADATA", ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"])
            lines = []
            for group, entries in groups.items():
                lines += [f"[{group}]", *(f"{key} = {value}" for key, value in entries.items())]
            write_lines(f"{info}/entry_points.txt", lines)
            for script, target in groups["console_scripts"].items():
                module, _, function = target.partition("[")[0].replace(" ", "").partition(":")
                overlay.write_script(script, _SCRIPT.format(function.split("."), module).encode())

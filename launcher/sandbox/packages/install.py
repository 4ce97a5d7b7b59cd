"""Installs a step's requirements for one node. Started by packages.sh with the sandbox's Python.

NODE_DIR STEP_DIR CACHE IMAGE PIP_ARGUMENT...     an empty CACHE installs afresh
"""

import os
import shutil
import sys

from . import bytecode, output, shared
from .ahead import compile_ahead
from .commits import by_repository, git_urls
from .held import read_held, warn_of_differences
from .installer import DamagedEntry, Installer
from .keys import Keys, digest_of
from .locked import Locked
from .overlay import Overlay, distributions
from .precedence import put_rivals_behind
from .request import Request, write_lines
from .requirements import LOCK_OPTION, Requirements
from .settings import read_settings
from .sources import private_sources
from .versions import Agreement, Outvoted
from .with_uv import UvFailed


class Step:
    def __init__(self, node_dir: str, step_dir: str, cache: str, image: str, *arguments: str) -> None:
        self._node_dir, self._step_dir, self._image = node_dir, step_dir, image
        self._locked = Locked(arguments[1]) if arguments[0] == LOCK_OPTION else None
        self._words = list(arguments[2:] if self._locked else arguments)
        self._requirements = Requirements(self._words)
        self._requirements.content += [self._locked.identity] if self._locked else []
        self._held = read_held(step_dir, image, list(arguments))
        self._requirements.content += [digest_of(self._held[1:])] if self._held else []
        # What a failed try has taught.
        self._use_cache, self._use_prepared, self._no_uv, self._is_outvoted = bool(cache), True, "", False

    def install(self) -> None:
        """Each kind of setback rules itself out for the next try, which starts from an empty overlay."""
        while True:
            try:
                self._try()
                return
            except UvFailed as reason:
                self._no_uv = str(reason)
                output.log(f"{reason}, so pip takes over")
            except Outvoted as reason:
                self._is_outvoted = True
                output.log(f"{reason}, so the install starts again")
            except DamagedEntry as error:
                self._use_cache = self._use_prepared = False
                output.say(f"warning: the cached install cannot be used; `launcher gc` removes it: {error}")
            for name in ("overlay", "sources", "locked"):
                shutil.rmtree(os.path.join(self._node_dir, name), ignore_errors=True)

    def _try(self) -> None:
        overlay, settings = Overlay(self._node_dir), read_settings()
        overlay.borrow_pip()
        if self._locked:
            self._locked.check_image(overlay)
        keys = Keys(self._step_dir, self._image, overlay, self._requirements, settings)
        installer = Installer(overlay, keys, settings, use_cache=self._use_cache, no_uv=self._no_uv)
        prepared = shared.read(keys.prepared()) if self._use_prepared else None
        if prepared is None:
            self._fill(installer)
        for name in prepared or ():
            installer.restore(os.path.join(keys.folder, name))
        if installer.is_preparing:
            shared.publish(keys.prepared(), [os.path.basename(entry) for entry in installer.entries])
        output.say(f"note: {_summary(installer, was_prepared=prepared is not None)}")
        if self._locked:
            self._locked.link_projects(overlay)
        pins, projects = (self._locked.pins, self._locked.project_names) if self._locked else ([], [])
        put_rivals_behind(overlay, self._requirements.content + pins, projects)
        if os.environ["SANDBOX_NODE"] == "0":
            packages = distributions([overlay.site, *overlay.layers])
            if self._held:
                warn_of_differences(self._held, packages)
            commits = by_repository(git_urls(overlay))
            if commits or any("git+" in word for word in self._requirements.content):
                shared.write(os.path.join(self._step_dir, "commits.json"), commits)
            draft = write_lines(os.path.join(self._step_dir, ".packages"), packages)
            os.replace(draft, os.path.join(self._step_dir, "packages.txt"))
            bytecode.order(self._node_dir, installer.entries)
        if "uv" in installer.tools and not installer.compiles:
            compile_ahead(overlay.site)

    def _fill(self, installer: Installer) -> None:
        if self._locked:
            self._locked.install(installer)
        if not self._words:
            return
        words, folder, wanted = self._words, ".", self._requirements
        if wanted.has_local:
            sources = os.path.join(self._node_dir, "sources")
            if installer.is_preparing and any(
                word.startswith(("-e", "--editable")) for word in wanted.content
            ):
                sources = installer.keys.path(os.urandom(16), "-sources")  # the tasks will import from there
            words, folder = private_sources(words, sources)
        request = Request(words, folder).holding(self._locked.pins if self._locked else [])
        for number, part in enumerate(request.parts()):
            agreement = Agreement(installer, part, number, self._step_dir, wanted.pinned)
            if self._held:
                agreement.hold(self._held.pins, self._held.commits)
            agreement.install(is_outvoted=self._is_outvoted)


def _summary(installer: Installer, *, was_prepared: bool) -> str:
    if was_prepared:
        return "the requirements were installed before the job, because of prepare_on"
    if "pip" in installer.tools:
        return "pip installed the requirements" + (
            f", because {installer.why_pip}" if installer.why_pip else ""
        )
    if installer.tools:
        return "uv installed the requirements"
    if installer.entries:
        return "these versions of the requirements are already installed; --no-cache installs them again"
    return "the sandbox's Python already has the requirements"


def main() -> None:
    try:
        if sys.argv[5] == "--launcher-nothing":  # see sb_project_is_installed
            Overlay(sys.argv[1])
        else:
            Step(*sys.argv[1:]).install()
    except OSError as error:
        sys.exit(f"launcher: the requirements could not be installed: {error}")

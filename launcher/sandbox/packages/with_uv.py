"""Resolving and installing with the uv that the launcher brings. If it fails, pip has the last word.

uv's cache is on the node and serves one install, so no file of a task is linked to a shared one.
"""

import contextlib
import glob
import os
import re
import shutil
import sys

from . import output, shared
from .overlay import Overlay
from .request import Request, normal_name, write_lines
from .requirements import read_text
from .shadow import make_shadow
from .translation import NeedsPip, Translation
from .with_pip import Found

PROGRAM = os.path.join(os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__)))), "uv")
_FIXED = ("--no-sources", "--no-python-downloads", "--no-progress", "--color=never", "--link-mode=hardlink")
_PLANNED = re.compile(r" \+ (?P<name>[\w.-]+)(==(?P<version>\S+)| @ (?P<url>\S+))")


class UvFailed(Exception):
    """It may have left half an install."""


def _machine(program: str) -> bytes:
    with open(program, "rb") as file:
        start = file.read(20)
    return start[18:] if start.startswith(b"\x7fELF") else b""


def obstacle() -> str:
    """Why uv cannot serve this sandbox. Empty if it may."""
    if sys.version_info[:2] < (3, 8) or sys.implementation.name != "cpython":
        return "uv needs CPython 3.8 or newer"
    with contextlib.suppress(OSError):
        if os.access(PROGRAM, os.X_OK) and _machine(PROGRAM) == _machine(sys.executable):
            return ""
    return "the launcher has no uv for this kind of node"


class Uv:
    """Raises NeedsPip before it has done anything. Wheels that it builds are shared through `wheels`."""

    def __init__(self, overlay: Overlay, request: Request, settings: "dict[str, str]", wheels: str) -> None:
        if request.unknown:
            raise NeedsPip(f"only pip is known to understand {request.unknown}")
        self._overlay, self._request = overlay, request
        self._translated = Translation(settings, request)
        self._wheels = wheels if self._translated.takes_any_wheel else ""
        self._cache = os.path.join(overlay.node_dir, "uv-cache")
        self._shadow = os.path.join(overlay.node_dir, "shadow")
        self._unreadable: set[str] = set()
        self._lists = os.path.join(overlay.node_dir, "lists")

    def look_around(self) -> None:
        """Notes what is installed, for `resolve`."""
        self._unreadable = make_shadow(self._shadow, self._overlay.search_path())

    def resolve(self) -> Found:
        lines = self._run(self._shadow, ["--dry-run", "--no-config"])
        planned = [each for each in map(_PLANNED.fullmatch, lines) if each]
        counts = re.findall(r"(?m)^Would (?:install (\d+) package|make no changes)", "\n".join(lines))
        if [int(each or 0) for each in counts] != [len(planned)]:
            raise UvFailed("uv's answer was not understood")
        if self._unreadable.intersection(normal_name(each["name"]) for each in planned):
            raise UvFailed("uv cannot read the version of a package that the image has")
        self._share_wheels()  # if it had to build one for its metadata, the install need not build it again
        pins = [f"{each['name']}=={each['version']}" for each in planned if each["version"]]
        return Found(pins, [each["url"] for each in planned if each["url"]])

    def install(self, *, compiled: bool, configuration: "list[str]") -> None:
        """The request's lines, without their dependencies. `configuration` has the lines of a uv.toml."""
        flags = ["--no-config"]
        if configuration:
            self._wheels = ""  # it changes what is built
            flags = [f"--config-file={write_lines(f'{self._lists}/uv.toml', configuration)}"]
        flags += ["--no-deps"] * ("--no-deps" not in self._translated.arguments)
        flags += ["--compile-bytecode"] * compiled
        if os.path.isdir(self._wheels):
            links = [self._wheels, self._translated.environment.get("UV_FIND_LINKS")]
            self._translated.environment["UV_FIND_LINKS"] = ",".join(filter(None, links))
        before = set(os.listdir(self._overlay.site))
        self._run(self._overlay.root, flags, is_final=bool(configuration))  # pip has no such settings
        self._check_python(set(os.listdir(self._overlay.site)) - before)
        self._share_wheels()

    def _run(self, root: str, flags: "list[str]", *, is_final: bool = False) -> "list[str]":
        command = [PROGRAM, "pip", "install", f"--python={root}/bin/python", f"--cache-dir={self._cache}"]
        command += [
            *_FIXED,
            *flags,
            *self._translated.arguments,
            *self._request.as_arguments(self._lists, [], str),
        ]
        environment = dict(self._translated.environment)
        environment["PATH"] = os.pathsep.join([self._overlay.bin, *os.get_exec_path()])
        try:
            outcome = output.run(command, self._request.folder, environment)
        except OSError as error:
            raise UvFailed(f"uv does not run here ({error.strerror})") from None
        if is_final:
            output.require(outcome)
        if outcome.status:
            raise UvFailed(f"uv ended with exit code {outcome.status}")
        return outcome.lines

    def _check_python(self, added: "set[str]") -> None:
        """uv ignores an upper bound in Requires-Python, where pip looks for another release."""
        bounds = set()
        for name in (each for each in added if each.endswith(".dist-info")):
            headers = read_text(f"{self._overlay.site}/{name}/METADATA").partition("\n\n")[0]
            for wanted in re.findall(r"(?mi)^Requires-Python:(.*)", headers):
                bounds.update(re.sub(r"\s", "", wanted).split(","))
        doubtful = [each for each in bounds if not re.fullmatch(r">.*|<4[.0]*|!=(2\..*|3\.[0-7]\b.*)|", each)]
        if doubtful and not self._overlay.is_python(",".join(doubtful)):
            raise UvFailed("uv chose a release that is not for this Python")

    def _share_wheels(self) -> None:
        """Those built from an index's source packages, whose name and version say what they hold."""
        for kind in ("pypi", "index/*") if self._wheels else ():
            for wheel in glob.glob(f"{glob.escape(self._cache)}/sdists-*/{kind}/*/*/*/*.whl"):
                target = os.path.join(self._wheels, os.path.basename(wheel))
                with contextlib.suppress(OSError), shared.draft_of(target) as draft:
                    shutil.copyfile(wheel, draft)
                    os.rename(draft, target)

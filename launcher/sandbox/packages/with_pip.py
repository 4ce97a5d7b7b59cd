"""Resolving and installing with the sandbox's pip."""

import contextlib
import json
import os
import re
import shlex
from typing import Any, Callable, NamedTuple

from . import output
from .overlay import Overlay
from .request import Request
from .requirements import read_text

_RUN_PIP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "run_pip.py")


class Found(NamedTuple):
    """What a resolver would install: `NAME==VERSION` from an index, and the rest by URL."""

    pins: "list[str]"
    urls: "list[str]"


def url_of(source: "dict[str, Any]") -> str:
    """`source` is in the format of direct_url.json."""
    url, inner = str(source["url"]), source.get("subdirectory")
    if "vcs_info" in source:
        url = f"{source['vcs_info']['vcs']}+{url}@{source['vcs_info']['commit_id']}"
    return f"{url}#subdirectory={inner}" if inner else url


def _options(options: "list[tuple[str, str]]") -> "list[str]":
    return [f"--{name}={value}" if value else f"--{name}" for name, value in options]


class Pip:
    """`builds` gives the folder for the wheels that a request builds, or an empty name to share none."""

    def __init__(self, overlay: Overlay, builds: Callable[[Request], str]) -> None:
        self._overlay, self._builds = overlay, builds
        self._lists = os.path.join(overlay.node_dir, "lists")

    def can_resolve(self) -> bool:
        """Without installing. That came with pip 22.2."""
        found = re.search(
            r"__version__ = .(\d+)\.(\d+)", read_text(f"{self._overlay.ensure_pip()}/__init__.py")
        )
        return bool(found and (int(found[1]), int(found[2])) >= (22, 2))

    def resolve(self, request: Request) -> Found:
        report = os.path.join(self._overlay.node_dir, "report.json")
        self.install(request, "--dry-run", f"--report={report}")
        found = Found([], [])
        for each in json.loads(read_text(report))["install"]:
            source, about = each["download_info"], each["metadata"]
            if not each["is_direct"]:
                found.pins.append(f"{about['name']}=={about['version']}")
                continue
            found.urls.append(url_of(source))
        os.unlink(report)
        return found

    def install(self, request: Request, *flags: str) -> None:
        self._overlay.ensure_pip()
        if request.unread:
            words = [*request.constraint_arguments(self._lists, []), *request.words]
        else:
            in_file = [
                (name, _absolute(value, request.folder) if name == "find-links" else value)
                for name, value in request.file_options
            ]
            lines = [shlex.quote(each) for each in _options(in_file)]
            words = [*_options(request.arguments), *request.as_arguments(self._lists, lines, shlex.quote)]
        command = [self._overlay.python, _RUN_PIP, "install", *flags, *words]
        output.require(output.run(command, request.folder, self._environment(request)))

    def _environment(self, request: Request) -> "dict[str, str]":
        elsewhere = ("PIP_TARGET", "PIP_PREFIX", "PIP_ROOT")
        environment = {name: value for name, value in os.environ.items() if name not in elsewhere}
        environment.update(PIP_USER="0", PIP_NO_INPUT="1", PIP_DISABLE_PIP_VERSION_CHECK="1")
        environment["PIP_CACHE_DIR"] = self._cache(self._builds(request))
        environment["PATH"] = os.pathsep.join([self._overlay.bin, *os.get_exec_path()])
        return environment

    def _cache(self, builds: str) -> str:
        """Shares downloads but not built wheels, which pip would reuse even with another CUDA or compiler."""
        shared = os.environ.get("PIP_CACHE_DIR", "")
        if shared != f"{os.environ['SANDBOX_CACHE']}/pip":
            return shared
        own = builds or f"{self._overlay.root}-pip"
        for name in ("http", "http-v2"):
            with contextlib.suppress(OSError):  # pip also works with no cache
                os.makedirs(f"{shared}/{name}", exist_ok=True)
                os.makedirs(own, exist_ok=True)
                os.symlink(f"../../{name}" if builds else f"{shared}/{name}", f"{own}/{name}")
        return own


def _absolute(source: str, folder: str) -> str:
    path = os.path.abspath(os.path.join(folder, source))
    return path if os.path.exists(path) else source

"""Fills one overlay, layer by layer: from the cache, or else with uv, or else with pip."""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import Callable

from . import archives, output, shared, with_uv
from .keys import Keys, digest_of
from .overlay import Overlay, distributions
from .request import Request
from .translation import NeedsPip
from .with_pip import Found, Pip
from .with_uv import Uv


class DamagedEntry(Exception):
    """It may have left half an install."""


class Installer:
    """`no_uv` is why uv is not to be tried."""

    def __init__(
        self, overlay: Overlay, keys: Keys, settings: "dict[str, str]", *, use_cache: bool, no_uv: str
    ) -> None:
        self.overlay, self.keys, self.use_cache = overlay, keys, use_cache
        self._settings, self._no_uv = settings, no_uv or with_uv.obstacle()
        self.is_preparing = "SANDBOX_PREPARING" in os.environ
        # Otherwise see bytecode.py. A preparation has the time, and some images forbid Python to write any.
        self.compiles = self.is_preparing or bool(os.environ.get("PYTHONDONTWRITEBYTECODE"))
        self.entries: list[str] = []  # those whose very files the overlay has
        self.tools: set[str] = set()  # those that installed something
        self.why_pip = ""
        self.guessed: object = None  # the next layer, which `resolve` has already unpacked
        self._below: list[object] = []
        self._pip = Pip(overlay, self._pip_builds)

    def _builds(self, request: Request, *more: object) -> str:
        """Where built wheels are shared, or empty. Another index may have other code under the same name."""
        if not self.use_cache or "no-cache-dir" in self._settings:
            return ""
        name = digest_of([self.keys.machine, options_of(request), *more])
        return f"{os.environ['SANDBOX_CACHE']}/pip/builds/{name}"

    def _pip_builds(self, request: Request) -> str:
        """pip may build with the packages of the layers below, and with options that only it knows."""
        return self._builds(
            request, distributions([self.overlay.site]), request.unknown and self.keys.content
        )

    def _uv(self, request: Request) -> "Uv | None":
        try:
            if self._no_uv:
                raise NeedsPip(self._no_uv)
            return Uv(self.overlay, request, self._settings, self._builds(request))
        except NeedsPip as reason:
            self.why_pip = str(reason)
            return None

    def can_resolve(self, request: Request) -> bool:
        """Without installing. pip might build a local package for that, and then again to install it."""
        if self._uv(request):
            return True
        return not (request.unknown or request.has_files) and self._pip.can_resolve()

    def resolve(self, request: Request, guess: object = None) -> Found:
        """`guess` is the identity of the next layer, probably. It is unpacked while uv asks the index."""
        uv = self._uv(request)
        if not uv:
            return self._pip.resolve(request)
        uv.look_around()
        entry = self._entry(guess)
        if not (entry and shared.exists(entry)):
            return uv.resolve()
        with ThreadPoolExecutor(1) as helper:
            unpacking = helper.submit(self.restore, entry)
            found = uv.resolve()
        unpacking.result()
        self.guessed = guess
        return found

    def install_exactly(self, request: Request, uv_configuration: "list[str] | None" = None) -> None:
        """Without dependencies, and whatever the image has."""
        uv = self._uv(request)
        if uv:
            uv.install(compiled=self.compiles, configuration=uv_configuration or [])
        elif uv_configuration:
            raise SystemExit(
                "launcher: the project's extra-build-dependencies and extra-build-variables need uv, but "
                f"{self.why_pip}; use no-build-isolation-package instead"
            )
        else:  # pip would take the image's 6.0+cpu for the 6.0 that is wanted
            self._pip.install(request, "--no-deps", "--ignore-installed")
        self.tools.add("uv" if uv else "pip")

    def install_with_pip(self, request: Request) -> None:
        self.why_pip = self.why_pip or (
            request.unknown and f"only pip is known to understand {request.unknown}"
        )
        self._pip.install(request)
        self.tools.add("pip")

    def add_layer(self, identity: object, install: Callable[[], None]) -> None:
        """`identity` says what `install` adds. With None, that is unknown, and nothing is cached."""
        entry = self._entry(identity)
        self._below.append(identity)
        if self.guessed:
            self.guessed = None
        elif entry and shared.exists(entry):
            self.restore(entry)
        elif self.is_preparing or (entry and os.environ["SANDBOX_NODE"] == "0"):
            before = archives.listing(self.overlay.root)
            install()
            self._store(entry or self.keys.path(os.urandom(16)), before)
        else:
            install()

    def _entry(self, identity: object) -> "str | None":
        layers = [*self._below, identity]
        return self.keys.path([self.keys.machine, layers]) if self.use_cache and None not in layers else None

    def restore(self, entry: str) -> None:
        try:
            archives.restore(entry, self.overlay)
        except OSError as error:
            raise DamagedEntry(str(error)) from None
        self.entries.append(entry)

    def _store(self, entry: str, before: "dict[str, tuple[int, int, int]]") -> None:
        try:
            if (
                not shared.exists(entry) and archives.store(entry, self.overlay, before)
            ) or self.is_preparing:
                self.entries.append(entry)
        except OSError as error:
            if self.is_preparing:
                raise
            output.say(f"warning: the requirements could not be cached for later runs: {error}")


def options_of(request: Request) -> "list[str]":
    return [
        os.path.expandvars(f"{name} {value}") for name, value in (*request.arguments, *request.file_options)
    ]

"""What a project's uv settings say about indexes and builds. A lock file does not record that."""

import json
from pathlib import Path
from typing import Any

from launcher.api.locks.projects import lookup, read_pyproject
from launcher.api.locks.pylock import Package, decode_toml
from launcher.errors import Mistake
from launcher.sandbox.packages.request import normal_name


class UvSettings:
    def __init__(self, folder: Path) -> None:
        self._values = lookup(read_pyproject(folder), "tool.uv", {})
        if (file := folder / "uv.toml").is_file():
            self._values = self._values | decode_toml(file.read_bytes(), dict, file.name)

    @property
    def environments(self) -> list[str]:
        markers = self._values.get("environments", [])
        return [markers] if isinstance(markers, str) else list(markers)

    def _format(self, index: str) -> str | None:
        formats = {
            each.get("url", ""): each.get("format", "simple") for each in self._values.get("index", ())
        }
        formats |= dict.fromkeys(self._values.get("find-links", ()), "flat")
        return next((kind for url, kind in formats.items() if url.rstrip("/") == index.rstrip("/")), None)

    def is_flat(self, index: str) -> bool:
        """Whether it is one page of links. A lock file calls that an index too."""
        return self._format(index) == "flat" or index.endswith((".html", ".htm"))

    def may_be_flat(self, index: str) -> bool:
        """It may have been named on uv's command line."""
        return self.is_flat(index) or not (self._format(index) or index.rstrip("/").endswith("simple"))

    def is_unisolated(self, package: Package) -> bool:
        named = map(normal_name, self._values.get("no-build-isolation-package", ()))
        return normal_name(package.name) in named or (
            not package.wheels and self._values.get("no-build-isolation") is True
        )

    def for_build(self, package: Package, locked: list[Package]) -> list[str]:
        """The lines of a uv.toml that its build needs."""
        if self.is_unisolated(package) or (package.wheels and not package.sdist):
            return []
        name, lines = json.dumps(package.name), []
        if needs := self._of("extra-build-dependencies", package):
            words = [word for each in needs for word in _build_requirement(each, locked)]
            lines.append(f"extra-build-dependencies.{name} = {json.dumps(words)}")
        for variable, value in (self._of("extra-build-variables", package) or {}).items():
            lines.append(f"extra-build-variables.{name}.{json.dumps(variable)} = {json.dumps(value)}")
        return lines

    def _of(self, table: str, package: Package) -> Any:
        entries = self._values.get(table, {}).items()
        return next((each for name, each in entries if normal_name(name) == normal_name(package.name)), None)


def _build_requirement(entry: str | dict[str, Any], locked: list[Package]) -> list[str]:
    if isinstance(entry, str):
        return [entry]
    name = entry["requirement"]
    if not entry.get("match-runtime"):
        return [name]
    found = [each for each in locked if normal_name(each.name) == normal_name(name) and each.version]
    if not found:
        raise Mistake(
            f"extra-build-dependencies wants the locked {name}, which this task does not install; "
            "to build with the image's, use no-build-isolation-package"
        )
    return [f"{name}=={each.version}" + (f" ; {each.marker}" if each.marker else "") for each in found]

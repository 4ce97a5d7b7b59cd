"""What an editable install of a project would provide, read from its pyproject.toml with no build."""

import os
from pathlib import Path
from typing import Any

from launcher.api.locks.pylock import decode_toml

_NO_SOURCES = ("test", "tests", "docs", "examples", "build", "dist")


def read_pyproject(folder: Path) -> dict[str, Any]:
    file = folder / "pyproject.toml"
    return decode_toml(file.read_bytes(), dict, str(file)) if file.is_file() else {}


def lookup(data: Any, path: str, default: Any = None) -> Any:
    for key in path.split("."):
        data = data.get(key) if isinstance(data, dict) else None
    return default if data is None else data


def describe_project(name: str, folder: Path, place: str) -> dict[str, Any]:
    """`place` is where the task's code has the project."""
    settings = read_pyproject(folder)
    scripts = lookup(settings, "project.scripts", {}) | lookup(settings, "project.gui-scripts", {})
    return {
        "name": name,
        "version": lookup(settings, "project.version", "0"),
        "paths": [os.path.normpath(f"{place}/{root}") for root in _import_roots(folder, name, settings)],
        "entry_points": lookup(settings, "project.entry-points", {}) | {"console_scripts": scripts},
    }


def _import_roots(folder: Path, name: str, settings: dict[str, Any]) -> list[str]:
    """Where the common build backends are told to look, or else where they look by themselves."""
    tool = settings.get("tool", {})
    hatch = lookup(tool, "hatch.build.targets.wheel.packages", []) or lookup(tool, "hatch.build.packages", [])
    named = [
        lookup(tool, "uv.build-backend.module-root"),
        lookup(tool, "setuptools.package-dir", {}).get(""),
        *lookup(tool, "setuptools.packages.find.where", []),
        *(os.path.dirname(each.rstrip("/")) for each in hatch),
        *(each.get("from", "") for each in lookup(tool, "poetry.packages", [])),
    ]
    if roots := [each for each in dict.fromkeys(named) if each is not None]:
        return roots
    package = name.replace("-", "_")
    if (folder / package / "__init__.py").exists():
        return ["."]
    usual = "src" if (folder / "src").is_dir() else "."
    if any((folder / usual).glob(f"{package}/*.py")) or (folder / usual / f"{package}.py").exists():
        return [usual]
    below = (path.parts[-3] for path in folder.glob(f"*/{package}/__init__.py"))  # as setup.py may say
    found = [each for each in below if each not in _NO_SOURCES and each[0] != "."]
    return [*found, usual] if len(found) == 1 else [usual]

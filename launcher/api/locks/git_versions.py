"""Projects whose version comes from git, with setuptools-scm or hatch-vcs. A snapshot has no repository.

So it gets what a source distribution has instead: PKG-INFO, which both tools read, and the version file.
"""

import os
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from launcher.agent.files import is_within
from launcher.api.locks.projects import lookup, read_pyproject
from launcher.api.locks.stored import stored
from launcher.errors import InputError, Mistake
from launcher.model import sweeps
from launcher.model.locks import lock_folder
from launcher.model.pipeline import Resolution
from launcher.plan.packages import pip_arguments
from launcher.sandbox.packages.request import Request, location

_OF_THE_VERSION = (
    *("root", "version_scheme", "local_scheme", "tag_regex", "parentdir_prefix_version", "fallback_version"),
    *("git_describe_command", "normalize", "search_parent_directories", "scm"),
)


class GitVersion(NamedTuple):
    """`files` maps each path in the project's folder to the file that has its content."""

    version: str
    files: dict[str, str]


def git_version(folder: Path) -> GitVersion | None:
    """None for any other project. Raises `Mistake`."""
    settings = read_pyproject(folder)
    options, file, template = _configuration(settings)
    if options is None or lookup(settings, "project.version") or (folder / "PKG-INFO").exists():
        return None
    from setuptools_scm import dump_version, get_version

    name = lookup(settings, "project.name")
    given = {key: options[key] for key in _OF_THE_VERSION if key in options}
    given["root"] = os.path.normpath(folder.resolve() / given.get("root", "."))
    with warnings.catch_warnings(action="ignore"), tempfile.TemporaryDirectory() as scratch:
        try:
            version = get_version(**given, fallback_root=folder, dist_name=name)
        except LookupError:  # no repository; the build says what to do, or has SETUPTOOLS_SCM_PRETEND_VERSION
            return None
        except (ValueError, TypeError, AssertionError) as error:
            raise Mistake(f"the version of {folder} cannot be read from git: {error}") from None
        files = {
            "PKG-INFO": f"Metadata-Version: 2.1\nName: {name or folder.name}\nVersion: {version}\n".encode()
        }
        if file and "scm_version" not in (template or ""):
            dump_version(scratch, version, os.path.basename(file), template)
            files[os.path.normpath(file)] = Path(scratch, os.path.basename(file)).read_bytes()
    return GitVersion(version, {path: stored(data) for path, data in files.items()})


def _configuration(settings: dict[str, Any]) -> tuple[dict[str, Any] | None, str | None, str | None]:
    """The options of setuptools-scm, the version file and its template."""
    hatch = lookup(settings, "tool.hatch", {})
    if lookup(hatch, "version.source") == "vcs":
        named = {"tag_regex": "tag-pattern", "fallback_version": "fallback-version"}
        options = {ours: hatch["version"][key] for ours, key in named.items() if key in hatch["version"]}
        hook = lookup(hatch, "build.hooks.vcs") or lookup(hatch, "build.targets.wheel.hooks.vcs", {})
        return (
            options | lookup(hatch, "version.raw-options", {}),
            hook.get("version-file"),
            hook.get("template"),
        )
    needs = " ".join(lookup(settings, "build-system.requires", [])).replace("_", "-")
    options = lookup(settings, "tool.setuptools_scm", {} if "setuptools-scm" in needs else None)
    if options is None:
        return None, None, None
    if "write_to" in options:  # unlike version_file, it starts at the repository's root
        file = os.path.join(options.get("root", "."), options["write_to"])
        return options, None if file.startswith("..") else file, options.get("write_to_template")
    return options, options.get("version_file"), options.get("version_file_template")


def version_files(resolution: Resolution) -> dict[str, str]:
    """The files to add to the snapshot, for the project's folders that `reqs` name."""
    root, added = os.path.realpath(resolution.pipeline.code.root), {}
    for folder in sorted(set(_named_folders(resolution, root))):
        try:
            found = git_version(Path(folder))
        except Mistake as mistake:
            raise InputError(str(mistake)) from None
        for name, source in found.files.items() if found else ():
            added[os.path.relpath(f"{folder}/{name}", root)] = source
    return added


def _named_folders(resolution: Resolution, root: str) -> Iterator[str]:
    for task in resolution.pipeline.tasks:
        for program in (task, *task.services):
            words = program.reqs if lock_folder(program) else pip_arguments(program)
            for spelling in sweeps.spellings("\0".join(words), task.sweep) if words else ():
                for line in Request(spelling.split("\0"), root).lines:
                    folder = location(line.target, root).rpartition("#")[0] if line.target else ""
                    if is_within(folder, root) and os.path.isdir(folder):
                        yield folder

"""Adds what lock files need to a snapshot: a manifest for sandbox/packages/locked.py, and path sources."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from launcher.api.locks.git_versions import git_version
from launcher.api.locks.projects import describe_project
from launcher.api.locks.pylock import File, Package, read_lock
from launcher.api.locks.stored import stored
from launcher.api.locks.uv_settings import UvSettings
from launcher.errors import InputError, Mistake, Problem, TargetError, quoted
from launcher.model.locks import MANIFEST, lock_folder
from launcher.model.pipeline import Code, Lock, Resolution
from launcher.plan.jobs import programs_of
from launcher.sandbox.packages.request import normal_name
from launcher.store.project import project_files

_HASHES = ("sha512", "sha384", "sha256")
_PYPI = "https://pypi.org/simple"  # left to pip's settings, which may name a mirror


def lock_files(resolution: Resolution, files: dict[str, str], own_folders: list[str]) -> dict[str, str]:
    """The files to add to the project's `files`."""
    added: dict[str, str] = {}
    problems, seen = [], set()
    running = programs_of(resolution.pipeline)
    # A resumed run skips what has succeeded, and a later `resume --rerun` may want it again.
    skipped = [
        ("", each) for task in resolution.pipeline.tasks if task.skip for each in (task, *task.services)
    ]
    for key, program in (*running, *skipped):
        if not (folder := lock_folder(program)) or folder in seen:
            continue
        seen.add(folder)
        named = os.path.normpath(program.reqs_file or "")
        try:
            if os.path.isabs(named):
                raise Mistake("a lock file is read on this machine; give its path within the project")
            path = Path(files.get(named) or f"{resolution.pipeline.code.root}/{named}")
            if path.is_file():  # else it is reported with the other missing files
                shipment = _Shipment(path, os.path.dirname(named), folder, own_folders)
                added |= shipment.pack(program.lock or Lock())
        except Mistake as mistake:
            problems += [resolution.problem(f"{key}.reqs_file", str(mistake))] if key else []
        except TargetError:
            if key:
                raise
    if problems:
        raise InputError(problems)
    return added


def unread_locks(resolution: Resolution, archive: Path) -> Iterator[Problem]:
    """For `resume`, whose snapshot holds only what the earlier submission asked of its lock files."""
    import tarfile

    with tarfile.open(archive) as snapshot:
        names = set(snapshot.getnames())
    for key, program in programs_of(resolution.pipeline):
        if (folder := lock_folder(program)) and f"{folder}/{MANIFEST}" not in names:
            yield Problem(
                f"{key}: this change needs packages of {program.reqs_file} that the run did not store; "
                "start a new run, or pass --current-code to `resume`"
            )


class _Shipment:
    """One part of one lock file. `place` is the lock file's folder in the snapshot."""

    def __init__(self, path: Path, place: str, folder: str, own_folders: list[str]) -> None:
        self.path, self.place, self.folder, self.own_folders = path, place, folder, own_folders
        self.settings = UvSettings(path.parent)
        self.files: dict[str, str] = {}
        self.built_from = hashlib.sha256()  # the content of the path sources that pip installs
        self.sources: dict[str, None] = {}  # pip's options that say where packages are
        self.links: list[str] = []  # files that are in no index

    def pack(self, lock: Lock) -> dict[str, str]:
        locked, settings = read_lock(self.path, lock), self.settings
        # pip takes hashes for all of a file or for none of it. A build with no isolation needs the rest.
        batches: dict[tuple[bool, bool], list[str]] = {}
        builds: dict[tuple[bool, bool], dict[str, None]] = {}
        projects, pins = [], []
        pythons: dict[str, list[str]] = {}  # the markers of the packages that require each
        for package in locked.packages:
            if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]*", package.name):
                raise Mistake(f"{self.path.name} has a package with the invalid name {quoted(package.name)}")
            marker = f" ; {package.marker}" if package.marker else ""
            if package.directory and package.directory.editable:
                projects.append(self._project(package))
                continue
            requirement, files = self._requirement(package)
            hashes = self._hashes(package, files)
            kind = (settings.is_unisolated(package), not hashes)
            batches.setdefault(kind, []).append(requirement + marker + hashes)
            builds.setdefault(kind, {}).update(dict.fromkeys(settings.for_build(package, locked.packages)))
            if package.requires_python:
                pythons.setdefault(package.requires_python, []).append(package.marker or "os_name != ''")
            pins += [f"{package.name}=={package.version}{marker}"] if package.version else []
        manifest = {
            "install": {
                "python": locked.requires_python,
                "pythons": pythons,
                "environments": settings.environments if self.path.name == "uv.lock" else locked.environments,
                "batches": [
                    {
                        "options": ["--no-build-isolation"] * kind[0],
                        "lines": [*self.sources, *lines],
                        "uv": list(builds[kind]),
                    }
                    for kind, lines in sorted(batches.items())
                ],
                "pins": pins,
                "links": self.links,
                "built_from": self.built_from.hexdigest(),
            },
            "from_image": sorted(map(normal_name, lock.from_image)),
            "projects": projects,
            "paths": self._unpackaged_source(locked.packages),
        }
        return self.files | {f"{self.folder}/{MANIFEST}": stored(json.dumps(manifest, indent=1).encode())}

    def _hashes(self, package: Package, files: list[File]) -> str:
        """The strongest of each file. Empty unless all have one."""
        found = []
        for each in files:
            hashes = {kind.lower(): value for kind, value in each.hashes.items()}
            if kind := next((kind for kind in _HASHES if kind in hashes), None):
                found.append(f" --hash={kind}:{hashes[kind]}")
            elif hashes and self.path.name != "uv.lock":  # uv records whatever an index offers
                raise Mistake(
                    f"{self.path.name} has only {' and '.join(hashes)} for {package.name}, which pip cannot "
                    "check; lock it with sha256"
                )
        return "".join(found) if len(found) == len(files) else ""

    def _unpackaged_source(self, packages: list[Package]) -> list[str]:
        """A project with no build system is not in the list of packages, and its src/ is to import too."""
        is_listed = any(each.directory and os.path.normpath(each.directory.path) == "." for each in packages)
        has_source = (self.path.parent / "src").is_dir()
        return [os.path.join(self.place, "src")] if has_source and not is_listed else []

    def _project(self, package: Package) -> dict[str, Any]:
        assert package.directory
        relative = os.path.join(package.directory.path, package.directory.subdirectory)
        place = os.path.normpath(os.path.join(self.place, relative))
        if os.path.isabs(place) or place.split("/")[0] == ".." or not (self.path.parent / relative).is_dir():
            place = f"{self.folder}/{self._ship('editable', package, relative)}"
        described = describe_project(package.name, self.path.parent / relative, place)
        if found := git_version(self.path.parent / relative):
            self.files |= {os.path.normpath(f"{place}/{name}"): each for name, each in found.files.items()}
            described["version"] = found.version
        return described

    def _requirement(self, package: Package) -> tuple[str, list[File]]:
        """And the files that may satisfy it."""
        if package.directory:
            shipped = self._ship("sources", package, package.directory.path)
            return os.path.join(".", shipped, package.directory.subdirectory), []
        if vcs := package.vcs:
            url = vcs.url or (self.path.parent / (vcs.path or "")).resolve().as_uri()
            address = f"{vcs.type}+{url.partition('?')[0]}@{vcs.commit_id}"
            return f"{package.name} @ {address}{_fragment(vcs.subdirectory)}", []
        if archive := package.archive:
            if archive.path:
                return f"./{self._ship('sources', package, archive.path)}", [archive]
            return f"{package.name} @ {archive.url}{_fragment(archive.subdirectory)}", [archive]
        files = [*package.wheels, *filter(None, [package.sdist])]
        if not (package.version and files):
            raise Mistake(f"{self.path.name} gives {package.name} no version or no file; lock it again")
        for each in files:
            if each.path:
                shipped = self._ship("sources", package, each.path)
                self.sources[f"--find-links ./{os.path.dirname(shipped)}"] = None
                continue
            if not package.index or self.settings.may_be_flat(package.index):
                self.sources["--find-links ./links.html"] = None
                self.links.append(each.url or "")
            if (
                package.index
                and package.index.rstrip("/") != _PYPI
                and not self.settings.is_flat(package.index)
            ):
                self.sources[f"--extra-index-url {package.index}"] = None
        return f"{package.name}=={package.version}", files

    def _ship(self, kind: str, package: Package, relative: str) -> str:
        """Copies a file or folder, which may lie outside the project. Returns its path in `self.folder`."""
        source, target = self.path.parent / relative, f"{kind}/{package.name}"
        if source.is_dir():
            found = project_files(Code(root=str(source)), self.own_folders)
            found |= version.files if (version := git_version(source)) else {}
        elif source.is_file():
            found = {source.name: str(source)}
        else:
            raise Mistake(f"{self.path.name} takes {package.name} from {source}, which does not exist")
        for name, path in sorted(found.items()):
            self.files[f"{self.folder}/{target}/{name}"] = path
            if kind == "sources" and os.path.isfile(path):
                with open(path, "rb") as file:
                    digest = hashlib.file_digest(file, "sha256").digest()
                self.built_from.update(os.fsencode(f"{target}/{name}\0") + digest)
        return target if source.is_dir() else f"{target}/{source.name}"


def _fragment(subdirectory: str | None) -> str:
    return f"#subdirectory={subdirectory}" if subdirectory else ""

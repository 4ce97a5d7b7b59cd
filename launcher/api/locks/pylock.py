"""The packages of a lock file, in the standard format of pylock.toml. uv turns its own lock into that."""

import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from launcher.api.programs import own_uv
from launcher.config.mistakes import unknown
from launcher.errors import Mistake, TargetError
from launcher.model.pipeline import Lock
from launcher.sandbox.packages.request import normal_name

T = TypeVar("T")
_SELECTOR = re.compile(r"""["']([^"']+)["']\s*(not\s+)?in\s+(extras|dependency_groups)\b""")
# These say where things are, or how the lock was resolved. Others could change what uv exports or checks.
_PASSED_ON = re.compile(
    r"UV_(\w*(INDEX|CACHE|PYTHON|CONFIG|TLS|CERT|HTTP|KEYRING|CREDENTIALS|BUILD|CONCURRENT|SOURCES)"
    r"|FIND_LINKS|INSECURE_HOST|OFFLINE|EXCLUDE_NEWER|RESOLUTION|PRERELEASE|FORK_STRATEGY|GIT_|PREVIEW)"
)


class File(Struct):
    url: str | None = None
    path: str | None = None
    subdirectory: str | None = None
    hashes: dict[str, str] = {}


class Repository(Struct, rename="kebab"):
    type: str
    commit_id: str
    url: str | None = None
    path: str | None = None
    subdirectory: str | None = None


class Directory(Struct):
    path: str
    editable: bool = False
    subdirectory: str = ""


class Package(Struct):
    name: str
    version: str | None = None
    marker: str | None = None
    requires_python: str | None = field(default=None, name="requires-python")
    index: str | None = None
    vcs: Repository | None = None
    directory: Directory | None = None
    archive: File | None = None
    sdist: File | None = None
    wheels: list[File] = []


class Pylock(Struct, rename="kebab"):
    lock_version: str
    requires_python: str = ""
    environments: list[str] = []
    extras: list[str] = []
    dependency_groups: list[str] = []
    default_groups: list[str] = []
    packages: list[Package] = []


class _Named(Struct):
    name: str


class _UvLock(Struct):
    package: list[_Named] = []


def decode_toml(data: bytes, kind: type[T], name: str) -> T:
    try:
        return msgspec.toml.decode(data.decode("utf-8-sig"), type=kind)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise Mistake(f"{name} cannot be read: {error}") from None


def read_lock(path: Path, lock: Lock) -> Pylock:
    """Only the packages that `lock` chooses. Raises `Mistake`."""
    if path.name == "uv.lock":
        return decode_toml(_export(path, lock), Pylock, "what uv exported")
    whole = decode_toml(path.read_bytes(), Pylock, path.name)
    if whole.lock_version.partition(".")[0] != "1":
        raise Mistake(f"{path.name} has lock-version {whole.lock_version}, and only 1.x is known")
    if lock.from_image:
        raise Mistake(
            f"lock.from_image needs a uv.lock, because {path.name} may not record dependencies; "
            "leave the packages out when you write the file, as with `uv export --prune NAME`"
        )
    groups = (*lock.groups, *(whole.default_groups if lock.default_groups else ()))
    chosen = {
        "extras": _known("extra", lock.extras, whole.extras),
        "dependency_groups": _known("group", groups, [*whole.dependency_groups, *whole.default_groups]),
    }

    def decide(match: re.Match[str]) -> str:
        """pip knows neither `extras` nor `dependency_groups` in a marker."""
        holds = (normal_name(match[1]) in chosen[match[3]]) != bool(match[2])
        return "os_name != 'none'" if holds else "os_name == 'none'"

    packages = [replace(each, marker=_SELECTOR.sub(decide, each.marker or "")) for each in whole.packages]
    return replace(whole, packages=packages)


def _known(what: str, names: tuple[str, ...], known: list[str]) -> set[str]:
    normal = dict.fromkeys(map(normal_name, known))
    for name in names:
        if normal_name(name) not in normal:
            raise Mistake(f"lock: {unknown(what, name, normal)}")
    return set(map(normal_name, names))


def _export(path: Path, lock: Lock) -> bytes:
    uv = shutil.which("uv") or own_uv()  # the user's own wrote the lock file
    if not uv:
        raise TargetError("reading uv.lock needs uv, which is not installed here; run `pip install uv`")
    if not path.with_name("pyproject.toml").is_file():
        raise Mistake("uv.lock has no pyproject.toml beside it; name the lock file in the project's folder")
    if lock.from_image:  # uv ignores a name that it does not know
        locked = decode_toml(path.read_bytes(), _UvLock, path.name)
        _known("package", lock.from_image, [each.name for each in locked.package])
    options = (("extra", lock.extras), ("group", lock.groups), ("prune", lock.from_image))
    done = subprocess.run(
        [uv, "export", "--locked", "--format=pylock.toml", "--color=never", "--no-progress"]
        + ["--no-default-groups"] * (not lock.default_groups)
        + [f"--{option}={name}" for option, names in options for name in names],
        cwd=path.parent,
        env={
            name: value for name, value in os.environ.items() if name[:3] != "UV_" or _PASSED_ON.match(name)
        },
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=False,
    )
    if done.returncode == 0:
        return done.stdout
    said = done.stderr.decode(errors="replace")
    if "needs to be updated" in said:
        raise Mistake(f"uv.lock is out of date; run `uv lock` in {path.parent}")
    lines = [line for line in said.splitlines() if line and not line.startswith(("Using ", "Resolved "))]
    raise Mistake("\n    ".join(["`uv export --locked` failed:", *lines[-12:]]))

"""Installs a step's requirements for one node. Started by packages.sh with the sandbox's Python.

NODE_DIR STEP_DIR CACHE IMAGE PIP_ARGUMENT...     an empty CACHE installs afresh
"""

import contextlib
import os
import shutil
import subprocess
import sys

from . import pinned_cache
from .locked import Locked, write_lines
from .overlay import Overlay, distributions
from .requirements import (
    EDITABLE_OPTIONS,
    LOCK_OPTION,
    Requirements,
    build_settings,
    split_option,
    without_extras,
)


def say(message: str) -> None:
    sys.stderr.write(f"launcher: {message}\n")


def withheld(folder: str, names: "list[str]") -> "list[str]":
    """The placeholders of a task with `reuse`."""
    return [name for name in names if os.lstat(os.path.join(folder, name)).st_mode & 0o777 == 0]


def private_sources(words: "list[str]", node_dir: str) -> "tuple[list[str], str]":
    """Copies local packages, because builds write into their source folder and concurrent ones collide."""
    project = os.path.join(node_dir, "project")
    shutil.copytree(".", project, symlinks=True, ignore=withheld)
    private: list[str] = []
    for position, word in enumerate(words):
        option, value = split_option(word)
        if option in EDITABLE_OPTIONS and value:
            private.append(option)
            word = value
        path = without_extras(word)
        is_package = any(os.path.isfile(os.path.join(path, name)) for name in ("pyproject.toml", "setup.py"))
        if is_package and path.startswith(("/", "..")):
            copy = os.path.join(node_dir, f"source-{position}", os.path.basename(os.path.abspath(path)))
            shutil.copytree(path, copy, symlinks=True)
            word = copy + word[len(path) :]
        private.append(word)
    return private, project


def pip_cache(overlay: Overlay, image: str, *, afresh: bool) -> str:
    """Shares downloads but not built wheels, which pip would reuse even with another CUDA or compiler."""
    shared = os.environ.get("PIP_CACHE_DIR", "")
    if shared != f"{os.environ['SANDBOX_CACHE']}/pip":
        return shared
    identity = pinned_cache.digest_of([image, sys.version, distributions(overlay.layers), build_settings()])
    own = f"{overlay.root}-pip" if afresh else f"{shared}/builds/{identity}"
    for name in ("http", "http-v2"):
        with contextlib.suppress(OSError):  # pip also works with no cache
            os.makedirs(f"{shared}/{name}", exist_ok=True)
            os.makedirs(own, exist_ok=True)
            os.symlink(f"{shared}/{name}" if afresh else f"../../{name}", f"{own}/{name}")
    return own


def run_pip(overlay: Overlay, words: "list[str]", folder: str, cache: str) -> None:
    environment = {
        name: value
        for name, value in os.environ.items()
        if name not in ("PIP_TARGET", "PIP_PREFIX", "PIP_ROOT")
    }
    environment.update(PIP_USER="0", PIP_NO_INPUT="1", PIP_DISABLE_PIP_VERSION_CHECK="1")
    environment["PIP_CACHE_DIR"] = cache
    environment["PATH"] = os.pathsep.join([overlay.bin, *os.get_exec_path()])
    status = subprocess.call([overlay.python, overlay.pip, "install", *words], cwd=folder, env=environment)
    if status:
        sys.exit(128 - status if status < 0 else status)


def install_afresh(
    overlay: Overlay, locked: "Locked | None", words: "list[str]", folder: str, cache: str
) -> None:
    node_dir = os.path.dirname(overlay.root)
    overlay.ensure_pip()
    if locked:
        locked.check_python(overlay)
        for arguments, place in locked.pip_calls(node_dir):
            run_pip(overlay, arguments, place, cache)
    if words:
        run_pip(overlay, [*locked.constraints(node_dir), *words] if locked else words, folder, cache)


def install(node_dir: str, step_dir: str, cache: str, image: str, *arguments: str) -> None:
    overlay = Overlay(os.path.join(node_dir, "overlay"))
    if arguments[0] == "--launcher-nothing":  # see sb_project_is_installed
        return
    locked = Locked(arguments[1]) if arguments[0] == LOCK_OPTION else None
    words = list(arguments[2:] if locked else arguments)
    requirements = Requirements(words)
    if locked:
        requirements.content.append(locked.identity)
        locked.check_image(overlay)
    is_first_node = os.environ["SANDBOX_NODE"] == "0"
    is_preparing = "SANDBOX_PREPARING" in os.environ
    is_reusable = bool(cache) and requirements.pinned
    entry = prepared = pinned_cache.prepared_path(step_dir, image, requirements)
    if is_reusable and not os.path.isdir(prepared):
        entry = pinned_cache.entry_path(cache, image, overlay, requirements)
    if os.path.isdir(entry):
        pinned_cache.restore(entry, overlay)
        with contextlib.suppress(OSError):
            os.utime(entry)  # `launcher gc` goes by the last use
        if is_reusable:
            say("note: the pinned requirements are already installed; --no-cache installs them again")
        else:
            say("note: the requirements were installed before the job, because of prepare_on")
    else:
        sources = node_dir
        if is_preparing and any(word.startswith(("-e", "--editable")) for word in requirements.content):
            sources = f"{entry}-sources-{os.urandom(4).hex()}"  # the tasks will import from there
        words, folder = private_sources(words, sources) if requirements.has_local else (words, ".")
        scripts_before = pinned_cache.script_times(overlay)
        install_afresh(overlay, locked, words, folder, pip_cache(overlay, image, afresh=not cache))
        if is_preparing or (is_reusable and is_first_node):
            try:
                pinned_cache.store(entry, overlay, scripts_before)
            except OSError as error:
                if is_preparing and not os.path.isdir(entry):
                    raise
                say(f"warning: the requirements could not be cached for later runs: {error}")
    if is_preparing and entry != prepared:
        with contextlib.suppress(FileExistsError):
            os.symlink(os.path.basename(entry), prepared)
    if locked:
        locked.link_projects(overlay)
    if is_first_node:
        draft = write_lines(
            os.path.join(step_dir, ".packages"), distributions([overlay.site, *overlay.layers])
        )
        os.replace(draft, os.path.join(step_dir, "packages.txt"))


def main() -> None:
    try:
        install(*sys.argv[1:])
    except OSError as error:
        sys.exit(f"launcher: the requirements could not be installed: {error}")

"""Installed copies of requirements that are all pinned, shared by later runs.

An entry is named after everything that could change what pip installs, and appears by rename, so
it is whole or absent, however many runs build it at once. It is never written to again.
"""

import hashlib
import os
import shutil
import sys
import tempfile

from .overlay import LAYERS_FILE, Overlay, distributions
from .requirements import Requirements, build_settings, read_text

NOT_ABOUT_CONTENT = ("PIP_CACHE_DIR", "PIP_DEFAULT_TIMEOUT", "PIP_DISABLE_PIP_VERSION_CHECK")
VENV_ITSELF = ("bin", "lib", "lib64", "borrowed", "pyvenv.cfg", "pip.conf", ".gitignore")


def _pip_variables() -> "list[tuple[str, str]]":
    names = (name for name in os.environ if name.startswith("PIP_") and name not in NOT_ABOUT_CONTENT)
    return [(name, os.environ[name]) for name in sorted(names)]


def index_settings(link_folders: "list[str]") -> "list[object]":
    variables = dict(_pip_variables())
    files = [
        "/etc/pip.conf",
        "/etc/xdg/pip/pip.conf",
        os.path.expanduser("~/.pip/pip.conf"),
        os.path.join(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "pip", "pip.conf"),
        os.path.join(sys.prefix, "pip.conf"),
        variables.get("PIP_CONFIG_FILE", ""),
        *variables.get("PIP_CONSTRAINT", "").split(),
    ]
    folders = [*link_folders, *variables.get("PIP_FIND_LINKS", "").split()]
    wheels = [
        (entry.name, entry.stat().st_size, int(entry.stat().st_mtime))
        for folder in (each[len("file://") :] if each.startswith("file://") else each for each in folders)
        if os.path.isdir(folder)
        for entry in os.scandir(folder)
        if entry.is_file()
    ]
    texts = [read_text(path) for path in files if os.path.isfile(path)]
    return [variables, texts, sorted(wheels)]


def entry_path(cache: str, image: str, overlay: Overlay, requirements: Requirements) -> str:
    # pip also treats packages on PYTHONPATH as installed.
    visible = [
        folder for folder in os.environ.get("PYTHONPATH", "").split(os.pathsep) if os.path.isdir(folder)
    ]
    machine = [
        sys.version,
        distributions([*visible, *overlay.layers]),  # a tag can move, and a host's packages change
        index_settings(requirements.link_folders),
    ]
    return _named(cache, [image, machine], requirements)


def prepared_path(step_dir: str, image: str, requirements: Requirements) -> str:
    """Where `prepare_on` leaves an install for the tasks of one submission, whose nodes may be offline.

    The key is looser than in `entry_path`, because the machine that installs may differ from those that run.
    """
    attempt = step_dir if os.path.exists(f"{step_dir}/started") else f"{step_dir}/../.."
    with open(f"{attempt}/started") as file:
        number = next(line for line in file if line.startswith("submission="))
    submission = f"{os.environ['SANDBOX_RUN_ID']} {number}"
    python = [sys.version_info[:2], _pip_variables(), os.environ.get("PYTHONPATH")]
    return _named(
        os.path.join(os.environ["SANDBOX_CACHE"], "reqs"), [image, submission, *python], requirements
    )


def _named(cache: str, identity: "list[object]", requirements: Requirements) -> str:
    content = [os.path.expandvars(word) for word in requirements.content]  # as pip does in a file
    whole = [*identity, sys.prefix, os.uname().machine, content, *build_settings()]
    return os.path.join(cache, digest_of(whole))


def digest_of(identity: object) -> str:
    return hashlib.sha256(ascii(identity).encode()).hexdigest()[:32]


def script_times(overlay: Overlay) -> "dict[str, tuple[int, int]]":
    scripts = (entry for entry in os.scandir(overlay.bin) if entry.is_file())  # pip may add a __pycache__
    return {entry.name: (entry.inode(), entry.stat().st_mtime_ns) for entry in scripts}


def store(entry: str, overlay: Overlay, scripts_before: "dict[str, tuple[int, int]]") -> None:
    os.makedirs(os.path.dirname(entry), exist_ok=True)
    draft = tempfile.mkdtemp(prefix=".draft-", dir=os.path.dirname(entry))
    try:
        os.chmod(draft, 0o755)
        ignore = shutil.ignore_patterns(LAYERS_FILE)
        shutil.copytree(overlay.site, os.path.join(draft, "site-packages"), symlinks=True, ignore=ignore)
        os.mkdir(os.path.join(draft, "bin"))
        for name, stamp in script_times(overlay).items():
            if scripts_before.get(name) != stamp:
                shutil.copy(os.path.join(overlay.bin, name), os.path.join(draft, "bin"))
        os.mkdir(os.path.join(draft, "data"))
        for name in set(os.listdir(overlay.root)) - set(VENV_ITSELF):
            source, copy = os.path.join(overlay.root, name), os.path.join(draft, "data", name)
            if os.path.isdir(source):
                shutil.copytree(source, copy, symlinks=True)
            else:
                shutil.copy(source, copy)
        with open(os.path.join(draft, "python"), "wb") as file:
            file.write(os.fsencode(overlay.python))
        if not os.path.isdir(entry):
            os.rename(draft, entry)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def restore(entry: str, overlay: Overlay) -> None:
    with open(os.path.join(entry, "python"), "rb") as file:
        old_python = file.read()
    overlay.add_layer(os.path.join(entry, "site-packages"), first=True)
    for script in os.scandir(os.path.join(entry, "bin")):
        target = os.path.join(overlay.bin, script.name)
        if os.path.lexists(target):
            os.unlink(target)
        with open(script.path, "rb") as file:
            first = file.readline(4096)
            # Where the path is too long for a #! line, pip writes three lines of sh instead.
            if first == b"#!/bin/sh\n" and old_python in file.readline(4096):
                overlay.write_script(script.name, file.read().partition(b"\n")[2])
            elif first.startswith(b"#!" + old_python):
                overlay.write_script(script.name, file.read())
            else:
                os.symlink(script.path, target)
    for data in os.scandir(os.path.join(entry, "data")):
        target = os.path.join(overlay.root, data.name)
        shutil.rmtree(target, ignore_errors=True)  # venv makes an empty `include`
        os.symlink(data.path, target)

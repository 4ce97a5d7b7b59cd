"""Images in this machine's Docker engine, as a source for enroot and Apptainer.

It runs the `docker` command, not the SDK, because the command knows the user's contexts and builders.
"""

import io
import json
import shlex
import shutil
import subprocess
import tarfile
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from launcher.errors import TargetError
from launcher.plan.images import ImageFormat

ARCHITECTURES = {"amd64": "x86_64", "arm64": "aarch64"}


class EngineImage(NamedTuple):
    """`is_published` is false for an image that was built here and is in no registry."""

    id: str
    tagged: float  # when it was built or last given a tag
    architecture: str
    is_published: bool
    config: dict[str, Any]  # as `docker image inspect` prints it


def find_in_engine(name: str) -> EngineImage | None:
    """None if the engine lacks the image, or if there is no engine."""
    try:
        details = json.loads(_docker("image", "inspect", "--", name, timeout=30))[0]
    except (TargetError, OSError, subprocess.TimeoutExpired):
        return None
    times = (details.get("Created"), (details.get("Metadata") or {}).get("LastTagTime"))
    return EngineImage(
        id=details["Id"],
        tagged=max([0.0, *(datetime.fromisoformat(each).timestamp() for each in times if each)]),
        architecture=ARCHITECTURES.get(details["Architecture"], details["Architecture"]),
        is_published=_is_published(details["Id"], details.get("RepoDigests") or []),
        config=details.get("Config") or {},
    )


def _is_published(image_id: str, references: list[str]) -> bool:
    """With the containerd image store, every tag has the id as its digest, so only a registry can tell."""
    if not references or not references[0].endswith(image_id):
        return bool(references)
    for reference in references:
        with suppress(TargetError, subprocess.TimeoutExpired):
            _docker("manifest", "inspect", "--", reference, timeout=10)
            return True
    return False


def export_image(image: EngineImage, kind: ImageFormat, archive: Path) -> None:
    """Writes the archive that the agent converts.

    enroot's own dockerd:// import is not used: it needs Docker on the same machine, and an image with a CMD.
    """
    if kind.tool == "apptainer":
        _docker("save", f"--output={archive}", image.id)
        return
    container = _docker("create", "--entrypoint=true", image.id).strip()
    try:
        _docker("export", f"--output={archive}", container)
    finally:
        _docker("rm", "--volumes", container)
    variables = "".join(f"{line}\n" for line in image.config.get("Env") or () if "\n" not in line)
    folder, entrypoint = image.config.get("WorkingDir") or "/", image.config.get("Entrypoint") or ()
    # pyxis skips the entrypoint by writing to rc.local.
    start = (
        f"cd {shlex.quote(folder)}\n[ ! -s /etc/rc.local ] || . /etc/rc.local\n"
        f'exec {shlex.join(entrypoint)} "$@"\n'
    )
    with tarfile.open(archive, "a") as files:
        for name, text in (("environment", variables), ("rc", start), ("rc.local", "")):
            entry = tarfile.TarInfo(f"etc/{name}")
            entry.size = len(text.encode())
            files.addfile(entry, io.BytesIO(text.encode()))


def build_image(folder: str, tag: str, options: list[str]) -> None:
    """The build's own output goes to standard error."""
    if shutil.which("docker") is None:
        raise TargetError("there is no docker on this machine; install it")
    if subprocess.call(["docker", "build", f"--tag={tag}", *options, "--", folder], stdout=2):
        raise TargetError(f"Docker could not build {folder}; see its output above")


def _docker(*arguments: str, timeout: float | None = None) -> str:
    done = subprocess.run(
        ["docker", *arguments], stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout, check=False
    )
    if done.returncode:
        said = " ".join(done.stderr.decode(errors="replace").split())
        raise TargetError(f"docker {arguments[0]} failed: {said}")
    return done.stdout.decode(errors="replace")

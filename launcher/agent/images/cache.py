"""Finding and importing one image.

FOLDER/HEX-ARCHITECTURE.sqsh|.sif   an image. It appears by rename, so it is whole or absent
FOLDER/names/KEY                    the digest that a name stands for, and the name. Its time says since when
FOLDER/.digests/                    for the digest of a list of images, that of one architecture
FOLDER/.work/                       locks, and imports that are under way or were killed
"""

import fcntl
import os
import re
import signal
import subprocess
from contextlib import contextmanager, suppress
from typing import Iterator, List, NamedTuple, Optional

from .. import commands, files
from ..records import HOST
from .registry import Remote, resolve_tag

APPTAINER_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


class Wanted(NamedTuple):
    """`digest` is part of the name or, if it `is_pinned`, that of an earlier run, which overrides the tag."""

    folder: str
    tool: str
    suffix: str
    architecture: str
    key: str
    name: str
    remote: Remote
    digest: Optional[str]
    is_pinned: bool
    tagged: Optional[float] = None  # when it got its name, if it comes from a Docker engine

    def file(self, digest: str) -> str:
        return f"{self.folder}/{digest.rpartition(':')[2]}-{self.architecture}{self.suffix}"


class Location(NamedTuple):
    """`recalled` is the cached image that the name stood for last time, if the registry gave no digest."""

    digest: Optional[str]
    is_cached: bool
    denial: Optional[str]
    recalled: Optional[str]


class Imported(NamedTuple):
    """It `is_stale` if the registry could not be asked, and the name's last image is used."""

    digest: Optional[str]
    is_stale: bool = False
    error: Optional[str] = None


class _ImportFailed(Exception):
    pass


def locate(image: Wanted) -> Location:
    """Downloads nothing."""
    digest, denial = image.digest, None
    if not digest:
        digest, denial = resolve_tag(image.remote, image.tool, image.architecture, f"{image.folder}/.digests")
    return Location(
        digest, bool(digest and name_if_cached(image, digest)), denial, None if digest else _recall(image)
    )


def name_if_cached(image: Wanted, digest: str) -> bool:
    if not _is_cached(image, digest):
        return False
    # An old run's digest may not be what the tag points to today.
    if not image.is_pinned and _named(image) != digest:
        with suppress(OSError):
            files.make_shared_folder(f"{image.folder}/names")
            files.publish(f"{image.folder}/names/{image.key}", files.encode(f"{digest}\n{image.name}\n"))
            if image.tagged is not None:
                os.utime(f"{image.folder}/names/{image.key}", (image.tagged, image.tagged))
    return True


def _named(image: Wanted) -> str:
    return files.text(f"{image.folder}/names/{image.key}").partition("\n")[0]


def has_newer(image: Wanted, digest: str, tagged: float) -> bool:
    """Whether the name has come to stand for another image since this one was given it."""
    record = files.status(f"{image.folder}/names/{image.key}")
    return bool(record and record.st_mtime > tagged and _recall(image) not in (None, digest))


def _is_cached(image: Wanted, digest: str) -> bool:
    if not files.exists(image.file(digest)):
        return False
    with suppress(OSError):
        os.utime(image.file(digest))  # `image rm --older-than` goes by the last use
    return True


def _recall(image: Wanted) -> Optional[str]:
    digest = _named(image)
    return digest if digest and _is_cached(image, digest) else None


def fetch(image: Wanted, log: str, refresh: bool = False) -> Imported:
    """If the registry gives no digest, the tag's last cached image is used, unless `refresh` is set."""
    digest, is_cached, denial, recalled = locate(image)
    if is_cached:
        return Imported(digest)
    if recalled and not refresh:
        said = f"could not ask {image.remote.registry} for the current digest of {image.name}"
        files.append(log, f"{said}; using the cached {recalled}\n")
        return Imported(recalled, is_stale=True)
    if denial:
        return Imported(None, error=denial)
    return _Import(image, digest, log).run(None, may_recall=not refresh)


def convert(image: Wanted, digest: str, archive: str, log: str) -> Imported:
    """`archive` is the output of `docker save` for Apptainer, and of `docker export` for enroot."""
    try:
        return _Import(image, digest, log).run(archive, may_recall=False)
    finally:
        files.remove(archive)


class _Import:
    def __init__(self, image: Wanted, digest: Optional[str], log: str) -> None:
        self._image, self._digest, self._log = image, digest, log
        self._stem = f"{image.folder}/.work/{os.path.basename(image.file(digest)) if digest else image.key}"
        self._draft = f"{self._stem}.{HOST}.{os.getpid()}"
        self._made = f"{self._draft}/image{image.suffix}"

    def run(self, archive: Optional[str], *, may_recall: bool) -> Imported:
        image, digest = self._image, self._digest
        try:
            with self._turn():
                if digest and name_if_cached(image, digest):  # the import that we waited for made it
                    return Imported(digest)
                if not digest and may_recall and _recall(image):
                    return Imported(_recall(image))
                if archive:
                    self._convert(archive)
                else:
                    self._pull()
                return Imported(self._publish())
        except _ImportFailed as error:
            return Imported(None, error=str(error))
        except OSError as error:
            return Imported(None, error=f"{error.filename or image.folder} cannot be written")

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Where a file system has no locks, two imports may run at once. The rename keeps that harmless."""
        work = os.path.dirname(self._stem)
        files.make_shared_folder(work)
        with files.open_lock(f"{self._stem}.lock") as lock:
            with suppress(OSError):
                if not files.try_lock(lock):
                    files.append(self._log, "waiting for another import of it\n")
                    fcntl.flock(lock, fcntl.LOCK_EX)
                for name in files.names(work):
                    if f"{work}/{name}".startswith(f"{self._stem}.{HOST}."):
                        files.delete_tree(f"{work}/{name}")
            files.make_folder(self._draft)
            try:
                yield
            finally:
                with suppress(OSError):
                    files.delete_tree(self._draft)

    def _run_tool(self, command: List[str], folder: Optional[str] = None) -> None:
        """The tool has a process group of its own, which `stop_import` finds in LOG.pid."""
        if not commands.has(command[0]):
            raise _ImportFailed(f"there is no {command[0]} on {HOST}")
        with files.open_to_append(self._log) as log:
            start = os.fstat(log.fileno()).st_size
            tool = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=folder or self._draft,
                env=commands.environment(),
                start_new_session=True,
            )
        try:
            files.write(f"{self._log}.pid", b"%d" % tool.pid)
            tool.wait()
        finally:
            files.remove(f"{self._log}.pid")
            if tool.poll() is None:
                os.killpg(tool.pid, signal.SIGTERM)
                tool.wait()
        if tool.returncode:
            lines = files.read(self._log)[start:].decode(errors="replace").strip().splitlines() or [""]
            telling = [line for line in lines if re.search("(?i)error|fatal|curl:|denied|no space", line)]
            raise _ImportFailed(f"{command[0]} failed on {HOST}: {(telling or lines)[-1]}")

    def _pull(self) -> None:
        image, remote = self._image, self._image.remote
        if image.tool == "enroot":
            options = ["--arch", image.architecture, "--output", self._made]
            self._run_tool(["enroot", "import", *options, remote.enroot_uri(self._digest)])
        else:
            version = f"@{self._digest}" if self._digest else f":{remote.tag}"
            source = f"docker://{remote.registry}/{remote.repository}{version}"
            self._build_with_apptainer(source, ["--no-https"] * remote.is_plain)

    def _convert(self, archive: str) -> None:
        if self._image.tool == "apptainer":
            os.rename(archive, f"{self._draft}/layers.tar")  # it would take a colon in the path for a tag
            self._build_with_apptainer("docker-archive:layers.tar", [])
            return
        root = f"{self._draft}/root"
        os.mkdir(root)
        keep = ["--preserve-permissions", "--no-same-owner", "--anchored", "--exclude=dev/?*"]
        self._run_tool(["tar", "--extract", *keep, f"--file={archive}"], root)
        self._run_tool(["chmod", "-R", "u+rwX", "."], root)
        options = ["-all-root", "-no-progress", "-no-xattrs", "-comp", "lzo", "-noD"]
        self._run_tool(["mksquashfs", ".", self._made, *options], root)

    def _build_with_apptainer(self, source: str, options: List[str]) -> None:
        architecture, shell = self._image.architecture, commands.environment()
        if not (shell.get("APPTAINER_CACHEDIR") or shell.get("SINGULARITY_CACHEDIR")):
            options = ["--disable-cache", *options]  # or the layers would fill the home folder
        if architecture != os.uname().machine:  # older versions have no --arch
            options = [*options, "--arch", APPTAINER_ARCHITECTURES.get(architecture, architecture)]
        self._run_tool([commands.apptainer(), "build", *options, self._made, source])

    def _publish(self) -> str:
        digest = self._digest or _checksum(self._made)
        if not _is_cached(self._image, digest):
            os.rename(self._made, self._image.file(digest))
        name_if_cached(self._image, digest)
        return digest


def _checksum(path: str) -> str:
    import hashlib

    digest = hashlib.sha256()
    with open(path, "rb") as file:
        for piece in iter(lambda: file.read(1 << 20), b""):
            digest.update(piece)
    return f"sha256:{digest.hexdigest()}"

"""Mounting an image without root, as enroot and Apptainer do: squashfuse below, and an overlay on top.

Their own mounts serve one rank each, and keep what it writes in RAM. This one serves all ranks of a node, and
writes to the node's disk.
"""

import os
import signal
import subprocess
import threading
from contextlib import suppress
from typing import Iterator, List, NamedTuple, Optional

from .. import commands, files
from .base import ContainerError, Tool

FUSE = "/dev/fuse"
READERS = ("squashfuse_ll", "squashfuse")  # the faster first
# An image never changes, so the kernel need not ask again. squashfuse_ll says so by itself.
KEEP_ANSWERS = "".join(f",{name}_timeout=31536000" for name in ("entry", "attr", "negative"))
DETACH = 2  # MNT_DETACH
HEADER_BYTES = 4096  # they hold the image's size and the time when it was made


class Source(NamedTuple):
    """The file system starts at `offset` in `image`. `readers` and `overlay` are FUSE programs."""

    image: str
    offset: int
    readers: List[str]
    overlay: Optional[str]


def why_not(tool: Tool) -> Optional[str]:
    """What keeps this machine from mounting, as far as that can be told without trying."""
    if not os.access(FUSE, os.R_OK | os.W_OK):
        return f"you may not open {FUSE}" if os.path.exists(FUSE) else f"there is no {FUSE}"
    if not commands.has(tool.unshare[0]):
        return f"there is no {tool.unshare[0]}"
    return None if any(_programs(tool, *READERS)) else "there is no squashfuse"


def source_of(tool: Tool, image: str) -> Source:
    """Raises ContainerError with the reason why it has to be unpacked."""
    reason = why_not(tool)
    if reason:
        raise ContainerError(reason)
    overlay = next(_programs(tool, "fuse-overlayfs"), None)
    return Source(os.path.abspath(image), tool.offset_in(image), list(_programs(tool, *READERS)), overlay)


def _programs(tool: Tool, *names: str) -> Iterator[str]:
    folders = [*tool.program_folders(), *os.get_exec_path(commands.environment())]
    for name in names:
        paths = (os.path.realpath(f"{folder}/{name}") for folder in folders)
        yield from dict.fromkeys(path for path in paths if os.access(path, os.X_OK))


class MountedImage:
    """At `folder`/root, in a mount namespace of this process. It lasts as long as this process does.

    Raises ContainerError or OSError if it cannot be mounted. The FUSE programs inherit `lock`.
    """

    def __init__(self, source: Source, folder: str, lock: int) -> None:
        import ctypes

        self._libc, self._lock = ctypes.CDLL(None, use_errno=True), lock
        self._path, self._folder = source.image, folder
        self._servers: List[subprocess.Popen[bytes]] = []
        self._image = os.open(source.image, os.O_RDONLY)
        self._header = os.pread(self._image, HEADER_BYTES, 0)
        for name in ("lower", "upper", "work", "root"):
            os.mkdir(f"{folder}/{name}", 0o755)
        self._mount_lower(source)
        layers = f"lowerdir={folder}/lower,upperdir={folder}/upper,workdir={folder}/work"
        if not self._mount_kernel_overlay(layers) and not (
            source.overlay and self._serve([source.overlay, "-f", "-o", layers], "root")
        ):
            advice = "" if source.overlay else ", and there is no fuse-overlayfs"
            raise ContainerError(f"no overlay can be mounted in {os.path.dirname(folder)}{advice}")
        _open_up(f"{folder}/root", depth=2)

    def damage(self) -> Optional[str]:
        """Why what the task has read from the image cannot be trusted."""
        if any(server.poll() is not None for server in self._servers):
            return "the process that serves the image was killed"
        with suppress(OSError):  # a deleted image gives errors, but no wrong data
            if os.pread(self._image, HEADER_BYTES, 0) != self._header:
                return f"the image {self._path} was overwritten while the task used it"
        return None

    def _mount_lower(self, source: Source) -> None:
        """All files must be the user's, as in an unpacked image. An old squashfuse_ll cannot show them so."""
        options = f"ro,offset={source.offset},uid={os.getuid()},gid={os.getgid()}"
        readers, reason = source.readers, ""
        while readers:
            reader, *readers = readers
            more = "" if reader.endswith("_ll") else KEEP_ANSWERS
            if not self._serve([reader, "-f", "-o", options + more, f"/dev/fd/{self._image}"], "lower"):
                reason = reason or "squashfuse failed: " + files.last_line(f"{self._folder}/log")
                continue
            # Those in the same folder have the same libfuse.
            readers = [each for each in readers if os.path.dirname(each) != os.path.dirname(reader)]
            if self._answers_statx(0.1 if readers else 3):
                return
            reason = f"{reader} hangs when it is asked for a file's time of birth"
            self._servers.pop().kill()
            self._libc.umount2(os.fsencode(f"{self._folder}/lower"), DETACH)
        raise ContainerError(reason)

    def _answers_statx(self, patience: float) -> bool:
        """conda-forge's libfuse 3.18 never does, so uv, and anything else in Rust, would hang."""
        import ctypes

        if not hasattr(self._libc, "statx"):
            return True
        path, birth_time = os.fsencode(f"{self._folder}/lower"), 0x800
        arguments = (-1, path, 0, birth_time, ctypes.create_string_buffer(256))
        asking = threading.Thread(target=self._libc.statx, args=arguments, daemon=True)
        asking.start()
        asking.join(patience)
        return not asking.is_alive()

    def _mount_kernel_overlay(self, layers: str) -> bool:
        try:  # without these attributes it mounts, but cannot replace a folder of the image
            os.setxattr(f"{self._folder}/work", "user.test", b"")
        except OSError:
            return False
        # With `volatile`, its end does not wait for the disk.
        options = os.fsencode(f"{layers},userxattr,volatile,xino=off")
        return not self._libc.mount(b"overlay", os.fsencode(f"{self._folder}/root"), b"overlay", 0, options)

    def _serve(self, command: List[str], name: str) -> bool:
        point, set_signal_at_parents_death = f"{self._folder}/{name}", 1
        server = subprocess.Popen(
            [*command, point],
            stdout=subprocess.DEVNULL,
            pass_fds=[self._image, self._lock],
            preexec_fn=lambda: self._libc.prctl(set_signal_at_parents_death, signal.SIGKILL),
        )
        files.wait_for(lambda: os.path.ismount(point) or server.poll() is not None, float("inf"), 0.002)
        if server.poll() is None:
            self._servers.append(server)
        return server.returncode is None


def _open_up(folder: str, depth: int) -> None:
    """Red Hat's images have a read-only /usr/bin, /usr/lib and /root. Unpacking makes those writable too."""
    mode = os.stat(folder).st_mode
    if mode & 0o700 != 0o700:
        os.chmod(folder, mode | 0o700)
    for entry in os.scandir(folder) if depth else ():
        if entry.is_dir(follow_symlinks=False):
            _open_up(entry.path, depth - 1)

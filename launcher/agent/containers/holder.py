"""The process that holds a container's namespaces on one node: its mounted image, and its own network.

Nothing outside them can see the mount, and it ends with this process. In the container's folder:

users       every rank holds a shared lock on it, and the holder ends when none does
holder      its pid. It and its FUSE programs hold a lock on this file
"""

import fcntl
import os
import signal
import subprocess
from contextlib import suppress
from typing import List, NamedTuple, Optional

from .. import commands, files, wire
from .base import MACHINE, ContainerError, Tool
from .mounting import MountedImage, Source

DAMAGE = "node/image-damage"  # rank/entry.sh fails a rank that finds this record


class Orders(NamedTuple):
    folder: str
    source: Optional[Source]
    no_network: bool


def start(tool: Tool, library: str, source: Optional[Source], *, no_network: bool) -> None:
    """Raises ContainerError with the reason, and then nothing is held."""
    command = [*tool.unshare, *["unshare", "--net"] * no_network]
    command += commands.agent(library, "hold-namespaces", wire.dumps(Orders(tool.folder, source, no_network)))
    with open(f"{tool.folder}/log", "w+b") as log:
        try:
            holder = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd="/",
                start_new_session=True,
                # Slurm may send a stop to every process, and a task still needs its image to save its state.
                preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, range(1, signal.SIGSYS + 1)),
            )
        except OSError as error:
            raise ContainerError(f"{command[0]} cannot be started: {error.strerror}") from None
        assert holder.stdout
        with holder.stdout:
            answer = holder.stdout.readline()
        if answer == b"\n":
            return
        holder.wait()
        stop(tool.folder)
        log.seek(0)
        raise ContainerError(os.fsdecode(answer or log.readline()).strip() or f"{command[0]} was killed")


def hold(orders: Orders) -> int:
    """Prints an empty line once all is ready, or else the reason."""
    with files.open_lock(f"{orders.folder}/holder") as own, files.open_lock(
        f"{orders.folder}/users"
    ) as users:
        fcntl.flock(own, fcntl.LOCK_EX)
        files.write(f"{orders.folder}/holder", b"%d" % os.getpid())
        try:
            image = orders.source and MountedImage(orders.source, orders.folder, own.fileno())
            if orders.no_network:
                _raise_loopback()
        except (ContainerError, OSError) as error:
            print(error)
            return 1
        print(flush=True)
        while not files.wait_for(lambda: files.try_lock(users), 0.2, 0.2):
            damage = image and image.damage()
            if damage and not os.path.exists(f"{orders.folder}/{DAMAGE}"):
                files.publish(f"{orders.folder}/{DAMAGE}", files.encode(f"reason={damage} on {MACHINE}\n"))
    return 0


def _raise_loopback() -> None:
    import socket
    import struct

    set_flags, up = 0x8914, 1
    fcntl.ioctl(socket.socket(), set_flags, struct.pack("16sH22x", b"lo", up))


def pid_of(folder: str) -> Optional[int]:
    return int(files.read(f"{folder}/holder") or 0) or None


def join(folder: str, *namespaces: str) -> List[str]:
    """What goes before a command that is to run in these of its namespaces. Empty if there is no holder."""
    pid = pid_of(folder)
    return ["nsenter", f"--target={pid}", "--user", "--preserve-credentials", *namespaces] if pid else []


def stop(folder: str) -> None:
    """Returns when it has ended, with its FUSE programs and whatever was still in the container."""
    pid = pid_of(folder)
    if pid is None:
        return
    with files.open_lock(f"{folder}/holder") as lock:
        if not files.try_lock(lock):  # so the pid is still its own
            with suppress(OSError):
                os.killpg(pid, signal.SIGKILL)
            files.wait_for(lambda: files.try_lock(lock), 10, 0.002)
    files.wait_for(lambda: not _kill_those_in(folder), 2, 0.01)
    files.remove(f"{folder}/holder")
    with suppress(OSError):
        os.chmod(f"{folder}/work/work", 0o700)  # the kernel's overlay leaves it closed


def _kill_those_in(folder: str) -> bool:
    """A rank's janitor cannot, once its image is gone. Only they have a mount from the folder."""
    mark, found = os.fsencode(f"/{os.path.basename(folder)}/"), False
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        with suppress(OSError):
            if os.stat(f"/proc/{pid}").st_uid == os.getuid() and mark in files.read(f"/proc/{pid}/mountinfo"):
                os.kill(int(pid), signal.SIGKILL)
                found = True
    return found

"""The life of a container on one node: the first rank to come unpacks it, and the last to leave removes it.

Every rank holds a shared lock on FOLDER.lock, so whoever gets it exclusively knows that they are all gone.
"""

import fcntl
import os
import re
import signal
import subprocess
from contextlib import contextmanager, suppress
from typing import BinaryIO, Iterator, List, Optional, Type

from .. import commands, files
from .base import ContainerError, ContainerSpec, Tool

MACHINE = os.uname().nodename
STOPS = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT)


def tool_named(name: str) -> Type[Tool]:
    if name == "apptainer":
        from .apptainer import Apptainer

        return Apptainer
    from .enroot import Enroot, KeptByPyxis

    return KeptByPyxis if name == "pyxis" else Enroot


def folder_prefix(tool: str) -> str:
    """In a temporary folder with a simple path, because mount options cannot express every character."""
    named = (os.environ.get(name, "") for name in (*tool_named(tool).folder_variables, "TMPDIR"))
    for root in (*named, "/tmp"):
        if re.fullmatch(r"/[\w/.-]*", root, re.ASCII) and os.path.isdir(root) and os.access(root, os.W_OK):
            return os.path.join(root, f"sandbox-{tool}-{MACHINE}-")
    raise ContainerError(f"{MACHINE} has no writable temporary folder; set TMPDIR to one")


@contextmanager
def joined(tool: Tool, spec: ContainerSpec, kept: Optional[str], library: str) -> Iterator[None]:
    """While this process is one of the container's users."""
    janitor = _start_janitor(tool)
    lock = _share_lock(f"{tool.folder}.lock")
    try:
        with suppress(FileExistsError):
            os.mkdir(tool.folder, 0o700)
        if os.path.islink(tool.folder) or not files.is_own(tool.folder):
            raise ContainerError(f"{tool.folder} cannot be made")
        with files.open_lock(f"{tool.folder}/setup") as setup:
            fcntl.flock(setup, fcntl.LOCK_EX)
            if not os.path.exists(f"{tool.folder}/ready"):
                tool.lock = lock.fileno()
                _set_up(tool, spec, kept, library)
        yield
    finally:
        _ignore_stops()
        lock.close()
        _remove_if_unused(tool, 0)
        with suppress(OSError):  # it may have been killed
            os.write(janitor, b"finished")


def _share_lock(path: str) -> BinaryIO:
    for _ in range(10):  # the last user of an earlier container may be deleting it
        with suppress(OSError):
            lock = open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "rb")  # noqa: SIM115
            fcntl.flock(lock, fcntl.LOCK_SH)
            if _is_current(lock, path):
                return lock
    raise ContainerError(f"{path} cannot be locked; set TMPDIR to a folder on the node's local disk")


def _is_current(lock: BinaryIO, path: str) -> bool:
    return os.path.samestat(os.fstat(lock.fileno()), os.stat(path))


def _set_up(tool: Tool, spec: ContainerSpec, kept: Optional[str], library: str) -> None:
    if os.path.exists(f"{tool.folder}/node"):
        raise ContainerError("")  # another rank has tried, and has said why it failed
    for name, mode in (("node", 0o755), ("tmp", 0o1777)):
        os.mkdir(f"{tool.folder}/{name}")
        os.chmod(f"{tool.folder}/{name}", mode)
    prune(spec.tool)
    if spec.tool != "pyxis" and not files.exists(spec.image):
        raise ContainerError(f"the image {spec.image} does not exist on {MACHINE}")
    for position, mount in enumerate(spec.mounts):
        os.symlink(os.path.join(os.getcwd(), mount.source), tool.source_link(position))
    try:
        tool.create(spec, kept)
    except (ContainerError, OSError) as error:
        failure = f"{spec.tool} could not unpack the image {spec.image} on {MACHINE}"
        raise ContainerError(failure, said=str(error)) from None
    if spec.no_network:
        _make_network(tool.folder, library)
    files.touch(f"{tool.folder}/ready")


def _make_network(folder: str, library: str) -> None:
    """A namespace with only a loopback, for the node's ranks to join."""
    holder = commands.agent(library, "hold-network", folder)
    with suppress(OSError):
        process = subprocess.Popen(
            ["unshare", "--map-current-user", "--keep-caps", "--net", *holder],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
        )
        if process.stdout and process.stdout.readline():
            files.write(f"{folder}/network", b"%d" % process.pid)
            return
    raise ContainerError(
        f"{MACHINE} cannot cut off the network: that needs user namespaces and util-linux 2.35"
    )


def hold_network(folder: str) -> int:
    """Keeps a new network namespace alive for as long as `folder` exists. Prints a line once it is usable."""
    import socket
    import struct

    set_flags, up = 0x8914, 1
    fcntl.ioctl(socket.socket(), set_flags, struct.pack("16sH22x", b"lo", up))
    print(flush=True)
    _close_streams()
    files.wait_for(lambda: not os.path.isdir(folder), float("inf"), 1)
    return 0


def network_prefix(folder: str) -> List[str]:
    holder = int(files.read(f"{folder}/network"))
    return ["nsenter", f"--target={holder}", "--user", "--net", "--preserve-credentials"]


def _start_janitor(tool: Tool) -> int:
    """A detached process that removes the container if this one is killed. Returns the pipe to it."""
    reading, writing = os.pipe()
    middle = os.fork()
    if middle == 0:
        try:
            os.setpgrp()
            if os.fork() == 0:
                _ignore_stops()
                _close_streams()
                os.dup2(reading, 0)
                os.closerange(3, 1024)
                if not os.read(0, 1):
                    _remove_if_unused(tool, 2)
        finally:
            os._exit(0)
    os.close(reading)
    os.waitpid(middle, 0)
    return writing


def _close_streams() -> None:
    """Whoever reads this step's output must not wait for a process that outlives it."""
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(nothing, descriptor)


def _ignore_stops() -> None:
    """The commands that it starts inherit this."""
    for number in STOPS:
        signal.signal(number, signal.SIG_IGN)


def _remove_if_unused(tool: Tool, patience: float) -> None:
    path = f"{tool.folder}.lock"
    if not files.is_own(path):
        return
    with suppress(OSError), open(path, "r+b") as lock:  # NFS grants an exclusive lock only for writing
        is_unused = files.wait_for(lambda: _try_lock(lock), patience) and _is_current(lock, path)
        if is_unused and tool.remove():  # if not, a later prune finds the container by its lock
            _delete(tool.folder)
            os.unlink(path)


def _delete(folder: str) -> None:
    """Raises OSError. rm manages a tree of any depth, and goes on past what it cannot delete."""
    if not commands.run(["rm", "-rf", "--", folder]).ok:  # an image may hold read-only folders
        commands.run(
            ["find", folder, "-type", "d", "!", "-perm", "-u+rwx", "-exec", "chmod", "u+rwx", "{}", ";"]
        )
        if not commands.run(["rm", "-rf", "--", folder]).ok:
            raise OSError(f"{folder} cannot be deleted")


def _try_lock(lock: BinaryIO) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def prune(tool: str) -> None:
    """Removes this user's containers that nobody is in."""
    with suppress(OSError, ContainerError):  # a site's /tmp may be closed to listing
        root, prefix = os.path.split(folder_prefix(tool))
        for name in files.names(root):
            if name.startswith(prefix) and name.endswith(".lock"):
                _remove_if_unused(tool_named(tool)(f"{root}/{name[: -len('.lock')]}"), 0)


def prune_after_steps(tools: List[str], *, is_shared: bool) -> int:
    """Runs on each node of a job whose steps may have been killed."""
    from .enroot import prune_pyxis

    if "pyxis" in tools:
        prune_pyxis(os.environ["SLURM_JOB_ID"], is_shared=is_shared)
    for tool in tools:
        prune(tool)
    return 0

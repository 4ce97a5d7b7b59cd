"""The life of a container on one node: the first rank to come creates it, and the last to leave removes it.

Every rank holds a shared lock on FOLDER.lock, so whoever gets it exclusively knows that they are all gone.
"""

import fcntl
import os
import re
import signal
from contextlib import contextmanager, suppress
from typing import BinaryIO, Callable, Iterator, List, Optional, Type

from .. import commands, files
from . import holder, mounting
from .base import MACHINE, ContainerError, ContainerSpec, Tool

STOPS = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT)
WHY_UNPACKED = "node/why-unpacked"  # a record for rank/entry.sh


def tool_named(name: str) -> Type[Tool]:
    if name == "apptainer":
        from .apptainer import Apptainer

        return Apptainer
    from .enroot import Enroot, KeptByPyxis

    return KeptByPyxis if name == "pyxis" else Enroot


def why_not_mounted(tool: str) -> Optional[str]:
    """On this machine. pyxis cannot mount an image for an ordinary user, so enroot then runs without it."""
    return mounting.why_not(tool_named(tool)(""))


def folder_prefix(tool: str) -> str:
    """In a temporary folder with a simple path, because mount options cannot express every character."""
    own = [os.environ.get(name, "") for name in tool_named(tool).folder_variables]
    common = [os.environ.get("TMPDIR", ""), "/tmp", "/var/tmp"]
    for root in (*own, *sorted(common, key=_is_in_memory)):
        if re.fullmatch(r"/[\w/.-]*", root, re.ASCII) and os.path.isdir(root) and os.access(root, os.W_OK):
            return os.path.join(root, f"sandbox-{tool}-{MACHINE}-")
    raise ContainerError(f"{MACHINE} has no writable temporary folder; set TMPDIR to one")


def _is_in_memory(folder: str) -> bool:
    """A task's root and /tmp must have more room than that."""
    with suppress(OSError):
        device = os.stat(folder).st_dev
        line = rb"(?m)^\d+ \d+ %d:%d .* - (tmpfs|ramfs|rootfs) " % (os.major(device), os.minor(device))
        return bool(re.search(line, files.read("/proc/self/mountinfo")))
    return False


@contextmanager
def joined(tool: Tool, create: Callable[[], None]) -> Iterator[None]:
    """While this process is one of the container's users. The first of them calls `create`."""
    janitor = _start_janitor(tool)
    lock = _share_lock(f"{tool.folder}.lock")
    try:
        _make_own_folder(tool.folder)
        with _share_lock(f"{tool.folder}/users"):
            with files.open_lock(f"{tool.folder}/setup") as setup:
                fcntl.flock(setup, fcntl.LOCK_EX)
                if not os.path.exists(f"{tool.folder}/ready"):
                    tool.lock = lock.fileno()
                    _set_up(tool, create)
            yield
    finally:
        _ignore_stops()
        lock.close()
        _remove_if_unused(tool, 0)
        with suppress(OSError):  # it may have been killed
            os.write(janitor, b"finished")


def _make_own_folder(path: str) -> None:
    with suppress(FileExistsError):
        os.mkdir(path, 0o700)
    if os.path.islink(path) or not files.is_own(path):
        raise ContainerError(f"{path} cannot be made")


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


def _set_up(tool: Tool, create: Callable[[], None]) -> None:
    if os.path.exists(f"{tool.folder}/node"):
        raise ContainerError("")  # another rank has tried, and has said why it failed
    for name, mode in (("node", 0o755), ("tmp", 0o1777)):
        os.mkdir(f"{tool.folder}/{name}")
        os.chmod(f"{tool.folder}/{name}", mode)
    create()
    files.touch(f"{tool.folder}/ready")


def create(tool: Tool, spec: ContainerSpec, kept: Optional[str], library: str) -> None:
    """`kept` is the folder of a container whose unpacked image this one uses."""
    prune(spec.tool)
    if not files.exists(spec.image):
        raise ContainerError(f"the image {spec.image} does not exist on {MACHINE}")
    for position, mount in enumerate(spec.mounts):
        if mount.source == tool.shared_memory:
            _make_own_folder(mount.source)
        os.symlink(os.path.join(os.getcwd(), mount.source), tool.source_link(position))
    if not (kept or spec.unpack):
        _try_to_mount(tool, spec, library)
    if not (kept or tool.is_mounted):
        unpack(tool, spec.tool, spec.image)
    if spec.no_network and not tool.is_mounted:
        try:
            holder.start(tool, library, None, no_network=True)
        except ContainerError as error:
            failure = f"{MACHINE} cannot cut off the network: that needs user namespaces and util-linux 2.35"
            raise ContainerError(failure, said=str(error)) from None
    tool.create(spec, kept)


def _try_to_mount(tool: Tool, spec: ContainerSpec, library: str) -> None:
    try:
        holder.start(tool, library, mounting.source_of(tool, spec.image), no_network=spec.no_network)
    except ContainerError as error:
        files.write(f"{tool.folder}/{WHY_UNPACKED}", files.encode(f"reason={error}\n"))
        with suppress(FileNotFoundError):
            os.rmdir(f"{tool.folder}/root")
    else:
        files.touch(f"{tool.folder}/node/mounted")


def unpack(tool: Tool, name: str, image: str) -> None:
    try:
        tool.unpack(image)
    except (ContainerError, OSError) as error:
        raise ContainerError(f"{name} could not unpack the image {image} on {MACHINE}", str(error)) from None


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
        is_unused = files.wait_for(lambda: files.try_lock(lock), patience) and _is_current(lock, path)
        if is_unused:
            holder.stop(tool.folder)
        if is_unused and tool.remove():  # if not, a later prune finds the container by its lock
            _delete(tool.folder, *filter(files.is_own, [tool.shared_memory]))
            os.unlink(path)


def _delete(*folders: str) -> None:
    """Raises OSError. rm manages a tree of any depth, and goes on past what it cannot delete."""
    if not commands.run(["rm", "-rf", "--", *folders]).ok:  # an image may hold read-only folders
        commands.run(
            ["find", *folders, "-type", "d", "!", "-perm", "-u+rwx", "-exec", "chmod", "u+rwx", "{}", ";"]
        )
        if not commands.run(["rm", "-rf", "--", *folders]).ok:
            raise OSError(f"{folders[0]} cannot be deleted")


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
        prune("enroot")  # it runs the images that are mounted
    for tool in tools:
        prune(tool)
    return 0

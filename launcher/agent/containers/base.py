"""What a rank's container is to be, and the interface of the tools that make one."""

import os
import subprocess
from abc import ABC, abstractmethod
from typing import Dict, List, NamedTuple, Optional, Sequence

MACHINE = os.uname().nodename
NODE_MOUNT = "/.sandbox/node"
SHARED_MEMORY = "/dev/shm"


class Mount(NamedTuple):
    source: str
    target: str
    read_only: bool = False


class ContainerSpec(NamedTuple):
    """`gpus` names the devices to show. With None, the node decides that.

    With `follows_site`, enroot.conf says whether the task is root, as it does under pyxis.
    """

    tool: str
    run_id: str
    image: str
    workdir: str = "/"
    mounts: Sequence[Mount] = ()
    read_only: bool = False
    entrypoint: bool = False
    no_network: bool = False
    gpus: Optional[str] = None
    hook_variables: Optional[Dict[str, str]] = None
    unpack: bool = False
    follows_site: bool = False


class Launch(NamedTuple):
    """How to run a command in the container. With `stdout`, that descriptor becomes its output."""

    prefix: List[str]
    environment: Dict[str, str]
    stdout: Optional[int] = None


class ContainerError(Exception):
    """The message is for the user, and so is what the tool `said`."""

    def __init__(self, message: str, said: str = "") -> None:
        super().__init__(message)
        self.said = said


class Tool(ABC):
    """One container of this tool. `folder` is its own, on the node's disk, and is deleted with it.

    A mounted image is at `folder`/root, for the processes in the holder's namespaces (see holder.py).
    """

    program: str
    unshare: Sequence[str]  # runs a command in a new user and mount namespace, with the right to mount there
    folder_variables: Sequence[str] = ()  # they name a better place for `folder` than TMPDIR

    def __init__(self, folder: str) -> None:
        self.folder, self.name = folder, os.path.basename(folder)
        self.shared_memory = f"{SHARED_MEMORY}/{self.name}"  # the container's own, as under Docker
        self.lock = -1  # the descriptor by which this process is one of its users

    @property
    def is_mounted(self) -> bool:
        return os.path.exists(f"{self.folder}/node/mounted")

    def source_link(self, position: int) -> str:
        """Mounts go through links with simple names, so that a source path may contain any character."""
        return f"{self.folder}/mount-{position}"

    def program_folders(self) -> List[str]:
        """Where it may have FUSE programs of its own."""
        return []

    def offset_in(self, image: str) -> int:
        """Of the image's squashfs. Raises ContainerError if the image is more than that."""
        return 0

    @abstractmethod
    def unpack(self, image: str) -> None: ...

    @abstractmethod
    def create(self, spec: ContainerSpec, kept: Optional[str]) -> None:
        """Once on each node, when the image is mounted or unpacked, or another container has it `kept`."""

    @abstractmethod
    def launch(self, spec: ContainerSpec) -> Launch: ...

    def remove(self) -> bool:
        """Removes what is outside `folder`. False if that was killed."""
        return True

    def run_to_unpack(self, *arguments: str, **variables: str) -> None:
        """The tool shares the lock, so the container is not removed under it if this process is killed."""
        with open(f"{self.folder}/log", "w+b") as log:
            status = subprocess.call(
                [self.program, *arguments],
                env={**os.environ, **variables},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[self.lock],
            )
            log.seek(0)
            if status:
                raise ContainerError(os.fsdecode(b"".join(log.readlines()[-20:])).rstrip())

"""enroot's commands.

As under pyxis, enroot starts one idle process on each node, and the ranks join its namespaces. MPI and NCCL
read each other's memory, which the kernel allows only within one user namespace.
"""

import os
import re
import stat
import subprocess
from contextlib import suppress
from typing import Dict, Optional

from .. import commands, files
from . import holder
from .base import MACHINE, NODE_MOUNT, ContainerError, ContainerSpec, Launch, Tool

CONFIGURATION = os.path.join(os.path.dirname(__file__), "../../sandbox/containers/enroot_config.sh")


class Enroot(Tool):
    program = "enroot"
    unshare = ("enroot-nsenter", "--user", "--mount")  # where AppArmor forbids namespaces, it has a profile

    def unpack(self, image: str) -> None:
        self.run_to_unpack("create", "--force", "--name", self.name, "--", image)

    def create(self, spec: ContainerSpec, kept: Optional[str]) -> None:
        lines = (
            "{} {} none x-create=auto,rbind,{} 0 0\n".format(
                self.source_link(position),
                re.sub(r"[\\ \t\n]", lambda found: f"\\{ord(found[0]):03o}", mount.target),
                "ro" if mount.read_only else "rw",
            )
            for position, mount in enumerate(spec.mounts)
        )
        files.write(f"{self.folder}/fstab", os.fsencode("".join(lines)))
        name = "root" if self.is_mounted else os.path.basename(kept or self.folder)
        start = ["enroot", "start", "--conf", CONFIGURATION, "--", name, "cat"]
        # It ends with this process. By then the barrier has seen to it that every rank has joined.
        self._idle = idle = subprocess.Popen(
            [*holder.join(self.folder, "--mount"), *start],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            env=self._settings(spec),
        )
        assert idle.stdin and idle.stdout
        with suppress(BrokenPipeError):
            idle.stdin.write(b"started\n")
        if b"started\n" not in idle.stdout:
            raise ContainerError(f"enroot could not start the image {spec.image} on {MACHINE}")
        variables = files.read(f"/proc/{idle.pid}/environ").replace(b"\0", b"\n")
        files.write(f"{self.folder}/node/environment", variables)
        files.write(f"{self.folder}/idle", b"%d" % idle.pid)

    def _settings(self, spec: ContainerSpec) -> Dict[str, str]:
        """These override the site's and the user's enroot.conf. The task must see the node's network."""
        refused = ["LOGIN_SHELL", "MOUNT_HOME", "UNSHARE_PID", "UNSHARE_IPC", "UNSHARE_NET", "UNSHARE_UTS"]
        refused += ["REMAP_ROOT"] * (not spec.follows_site)
        return {
            **os.environ,
            **{f"ENROOT_{name}": "n" for name in refused},
            **({"ENROOT_DATA_PATH": self.folder} if self.is_mounted else {}),
            "ENROOT_ROOTFS_WRITABLE": "n" if spec.read_only else "y",
            # In place of pyxis, the step has the value that it would have there; see variables.sh.
            **({} if spec.follows_site else {"NVIDIA_VISIBLE_DEVICES": spec.gpus or "void"}),
            "sb_fstab": f"{self.folder}/fstab",
        }

    def launch(self, spec: ContainerSpec) -> Launch:
        idle = os.fsdecode(files.read(f"{self.folder}/idle"))
        join = [*self.unshare, "--target", idle, "--envfile", f"{NODE_MOUNT}/environment"]
        return Launch(join, dict(os.environ), _pmi_socket())

    def remove(self) -> bool:
        return self.is_mounted or _remove(self.name)


class KeptByPyxis(Enroot):
    """pyxis unpacks a kept image itself (see allocation/images.py), but never removes a named container."""

    def unpack(self, image: str) -> None:
        pass

    def remove(self) -> bool:
        kept = re.escape(self.name.rpartition("-kept-")[2])
        names = re.findall(rf"(?m)^pyxis_(?:\d+_)?kept-{kept}$", commands.run(["enroot", "list"]).output)
        return not names or _remove(*names)


def _remove(*names: str) -> bool:
    return commands.run(["enroot", "remove", "--force", "--", *names]).status <= 128


def _pmi_socket() -> Optional[int]:
    """enroot closes every descriptor above 2, so MPI's goes in as standard output. enter.sh moves it back."""
    with suppress(KeyError, ValueError, OSError):
        descriptor = int(os.environ["PMI_FD"])
        if stat.S_ISSOCK(os.fstat(descriptor).st_mode) and not os.isatty(1):
            return descriptor
    return None


def prune_pyxis(job: str, *, is_shared: bool) -> None:
    """pyxis names a container after its job and step. If the job `is_shared`, other steps may be running."""
    from .. import slurm

    names = re.findall(rf"(?m)^pyxis_(?:{job}_)?{job}\.\d+$", commands.run(["enroot", "list"]).output)
    # Asked second, so that a step which starts meanwhile keeps its container.
    steps = slurm.steps_of(job) if names and is_shared else {}
    for name in names if steps is not None else ():
        if name.rpartition("_")[2] not in (steps or ()):
            _remove(name)

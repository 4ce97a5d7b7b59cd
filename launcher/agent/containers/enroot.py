"""enroot's commands."""

import os
import re
import stat
from contextlib import suppress
from typing import Optional

from .. import commands, files
from .base import ContainerSpec, Launch, Tool

CONFIGURATION = os.path.join(os.path.dirname(__file__), "../../sandbox/containers/enroot_config.sh")


class Enroot(Tool):
    program = "enroot"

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
        if not kept:
            self.unpack("create", "--force", "--name", self.name, "--", spec.image)

    def launch(self, spec: ContainerSpec, kept: Optional[str]) -> Launch:
        # These override the site's and the user's enroot.conf. A node's ranks must see each other.
        refused = ("LOGIN_SHELL", "MOUNT_HOME", "REMAP_ROOT", "UNSHARE_PID", "UNSHARE_IPC", "UNSHARE_NET")
        environment = {
            **os.environ,
            **{f"ENROOT_{name}": "n" for name in refused},
            "ENROOT_ROOTFS_WRITABLE": "n" if spec.read_only else "y",
            "NVIDIA_VISIBLE_DEVICES": spec.gpus or "void",
            "sb_fstab": f"{self.folder}/fstab",
        }
        name = os.path.basename(kept or self.folder)
        return Launch(["enroot", "start", "--conf", CONFIGURATION, "--", name], environment, _pmi_socket())

    def remove(self) -> bool:
        return _remove(self.name)


class KeptByPyxis(Enroot):
    """pyxis unpacks a kept image itself (see allocation/images.py), but never removes a named container."""

    def create(self, spec: ContainerSpec, kept: Optional[str]) -> None:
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

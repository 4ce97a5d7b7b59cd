"""Apptainer's commands.

Apptainer gets a folder, which is the mounted or the unpacked image. Given the file, it would make a writable
layer that is small, and private to one rank.
"""

import glob
import os
import re
import shlex
from contextlib import suppress
from typing import Iterator, List, Optional

from .. import commands, files
from . import holder
from .base import SHARED_MEMORY, ContainerError, ContainerSpec, Launch, Mount, Tool

DRIVER_FOLDERS = (
    "glvnd/egl_vendor.d",
    "egl/egl_external_platform.d",
    "vulkan/icd.d",
    "vulkan/implicit_layer.d",
)
SITE_BIND = re.compile(r'(?m)^\s*bind path\s*=\s*([^:,"\s]+)(?::([^:,"\s]+))?')
DOCKERS_VARIABLES = "/.singularity.d/env/10-docker2singularity.sh"
SQUASHFS = (".sqsh", ".squashfs")


class Apptainer(Tool):
    unshare = ("unshare", "--map-current-user", "--keep-caps", "--mount", "--propagation=slave")
    folder_variables = ("APPTAINER_TMPDIR", "SINGULARITY_TMPDIR")

    def __init__(self, folder: str) -> None:
        super().__init__(folder)
        self.program = commands.apptainer()
        self._root = f"{folder}/root"

    def program_folders(self) -> List[str]:
        beside = os.path.dirname(os.path.realpath(commands.find(self.program) or self.program))
        return [f"{beside}/../libexec/{self.program}/bin", beside]

    def offset_in(self, image: str) -> int:
        if image.endswith(SQUASHFS):
            return 0
        listed = commands.run([self.program, "sif", "list", image]).output
        parts = re.findall(r"(?m)\|(\d+)-\d+ *\|FS \((.*)\)", listed)
        if len(parts) != 1 or not parts[0][1].startswith("Squashfs/"):
            raise ContainerError("the image is not one plain squashfs")
        return int(parts[0][0])

    def unpack(self, image: str) -> None:
        variables = dict.fromkeys(self.folder_variables, self.folder)
        self.run_to_unpack("build", "--sandbox", self._root, image, **variables)

    def create(self, spec: ContainerSpec, kept: Optional[str]) -> None:
        if kept:
            os.symlink(f"{kept}/root", self._root)
        elif self.is_mounted:  # this process is outside the holder's namespace
            self._root = f"/proc/{holder.pid_of(self.folder)}/root{os.path.realpath(self._root)}"
        if spec.image.endswith(SQUASHFS):
            self._adopt_enroot_environment()
        elif b"\\" in files.read(self._in_image(DOCKERS_VARIABLES)):
            self._mend_environment(spec.image)
        if spec.gpus:
            self._copy_driver_files()
            self._make_mount_point(Mount(os.devnull, "/usr/bin/nvidia-smi"))
        for name in ("hosts", "resolv.conf", "passwd", "group"):
            self._make_mount_point(Mount(os.devnull, f"/etc/{name}"))
        site = list(self._site_binds(spec)) if os.environ.get("SLURM_STEP_ID") else []
        files.write(f"{self.folder}/site-binds", os.fsencode("".join(f"{_option(each)}\n" for each in site)))
        # A nested mount already has its mount point (see attempt/setup.py). A second one is harmless.
        for mount in (*site, *self._linked_mounts(spec)):
            self._make_mount_point(mount)

    def launch(self, spec: ContainerSpec) -> Launch:
        options = ["--cleanenv", "--no-eval", "--no-mount", "home,tmp,cwd,hostfs,bind-paths", "--pwd", "/"]
        options += ["--writable"] * (not spec.read_only) + ["--nv"] * bool(spec.gpus)
        for mount in (
            _option(Mount("/etc/hosts", "/etc/hosts", True)),
            *os.fsdecode(files.read(f"{self.folder}/site-binds")).splitlines(),
            *map(_option, self._linked_mounts(spec)),
        ):
            options += ["--mount", mount]
        # The caller's APPTAINER_* variables would add mounts, overlays and proxies that the task never named.
        passed = {
            name: os.environ[name] for name in ("PATH", "HOME", "LD_LIBRARY_PATH") if os.environ.get(name)
        }
        start = [self.program, "--silent", "exec", *options, f"{self.folder}/root"]
        return Launch([*(holder.join(self.folder, "--mount") if self.is_mounted else ()), *start], passed)

    def _linked_mounts(self, spec: ContainerSpec) -> Iterator[Mount]:
        return (each._replace(source=self.source_link(place)) for place, each in enumerate(spec.mounts))

    def _in_image(self, path: str) -> str:
        """The node's path for it. Links are resolved inside the image, never on the node."""
        found, rest, links = "", path.split("/"), 0
        while rest:
            part = rest.pop(0)
            if part == "..":
                found = found.rpartition("/")[0]
            elif part in ("", "."):
                continue
            elif os.path.islink(f"{self._root}{found}/{part}"):
                links += 1
                if links > files.MOST_HOPS:
                    raise ContainerError(f"the links at {path} form a circle")
                target = os.readlink(f"{self._root}{found}/{part}")
                found, rest = "" if target.startswith("/") else found, [*target.split("/"), *rest]
            else:
                found += f"/{part}"
        if found.startswith(f"{SHARED_MEMORY}/"):
            return self.shared_memory + found[len(SHARED_MEMORY) :]
        return (self.folder if found.startswith("/tmp/") else self._root) + found

    def _make_mount_point(self, mount: Mount) -> None:
        """Apptainer does not create them in an unpacked image."""
        path = self._in_image(mount.target)
        if os.path.exists(path):
            return
        files.make_folder(path if os.path.isdir(mount.source) else os.path.dirname(path))
        if not os.path.isdir(mount.source):
            files.touch(path)

    def _adopt_enroot_environment(self) -> None:
        """A .sqsh image has its ENV in /etc/environment, which Apptainer ignores."""
        text = os.fsdecode(files.read(self._in_image("/etc/environment")))
        self._set_variables("/.singularity.d/env/10-enroot.sh", text.split("\n"))

    def _mend_environment(self, image: str) -> None:
        """Apptainer may escape a `$` or a quote of the image's ENV twice. The file has the original too."""
        import json

        listed = commands.run([self.program, "sif", "list", image]).output
        for part in re.findall(r"(?m)^(\d+) .*\|JSON\.Generic", listed):
            with suppress(ValueError, LookupError, TypeError):
                settings = json.loads(commands.run([self.program, "sif", "dump", part, image]).output)
                self._set_variables(DOCKERS_VARIABLES, settings["Env"])

    def _set_variables(self, script_path: str, variables: List[str]) -> None:
        pairs = filter(None, (re.fullmatch(r"(?as)([A-Za-z_]\w*)=(.*)", each) for each in variables))
        script = "".join(f"export {each[1]}={shlex.quote(each[2])}\n" for each in pairs)
        if script:
            path = self._in_image(script_path)
            files.make_folder(os.path.dirname(path))
            files.publish(path, os.fsencode(script))

    def _copy_driver_files(self) -> None:
        """With --writable, --nv mounts the driver's libraries, but not the files of EGL and Vulkan."""
        for base in filter(None, ("/etc", *os.environ.get("XDG_DATA_DIRS", "").split(":"), "/usr/share")):
            for folder in DRIVER_FOLDERS:
                for path in filter(os.path.isfile, glob.glob(f"{glob.escape(base)}/{folder}/*nvidia*.json")):
                    copy = self._in_image(f"/usr/share/{folder}/{os.path.basename(path)}")
                    if not os.path.exists(copy):
                        files.make_folder(os.path.dirname(copy))
                        files.write(copy, files.read(path))

    def _site_binds(self, spec: ContainerSpec) -> Iterator[Mount]:
        """Sites bind the libraries and sockets of their network in apptainer.conf.

        Left to Apptainer, a bind would find no mount point in an unpacked image, and could show the task the
        user's files.
        """
        said = commands.run([self.program, "buildcfg"]).output
        found = re.search(r"(?m)^(APPTAINER|SINGULARITY)_CONFDIR=(.*)", said)
        text = os.fsdecode(files.read(f"{found[2]}/{found[1].lower()}.conf")) if found else ""
        private = [os.path.realpath(each) for each in (os.path.expanduser("~"), ".")]
        for named, target in SITE_BIND.findall(text):
            source, target = os.path.realpath(named), os.path.normpath(target or named)
            if (
                os.path.exists(source)
                and target not in ("/etc/hosts", "/etc/localtime")
                and not any(files.is_within(each, source) for each in private)
                and not any(
                    files.is_within(each.target, target) or files.is_within(target, each.target)
                    for each in spec.mounts
                )
            ):
                yield Mount(source, target, True)


def _option(mount: Mount) -> str:
    target = mount.target.replace('"', '""')
    return f'type=bind,source={mount.source},"destination={target}"' + ",ro" * mount.read_only

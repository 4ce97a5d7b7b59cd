"""Tasks with `read_only` share one unpacked image on each node, if they do not mount it.

An idle step on every node keeps it there, and removes it on TERM. If that fails, each attempt unpacks its
own. The attempt that makes the image's folder starts a server, which outlives it and, in a hold, its run.
That folder gets `pid`, node-N from each node, `ready` and `ended`.
"""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from typing import Callable, List, NamedTuple, Optional

from .. import commands, files, slurm
from .site import Allocation, srun_on_every_node


class Image(NamedTuple):
    runtime: str
    path: str
    must_unpack: bool = False


class NotKept(Exception):
    """The message is the last that the server said."""


def keep(allocation: Allocation, image: Image, pause: Callable[[float], bool]) -> Optional[str]:
    """The name of the kept image, or None if `pause` says stop. It is empty if the image is mounted."""
    import hashlib

    from ..containers.node import why_not_mounted

    if not (image.must_unpack or why_not_mounted(image.runtime)):
        return ""
    found = files.status(image.path)
    identity = repr(
        (allocation.images, image[:2], found and (found.st_ino, found.st_size, found.st_mtime_ns))
    )
    name = f"kept-{allocation.job}-{hashlib.sha256(files.encode(identity)).hexdigest()[:12]}"
    folder = f"{allocation.images}/{name}"
    with suppress(OSError):
        files.make_folder(allocation.images)
        os.mkdir(folder, 0o755)
        _start_server(allocation, image, folder)
    while os.path.isdir(folder) and not {"ready", "ended"}.intersection(files.names(folder)):
        if not pause(0.1):
            return None
        if _has_died(folder):
            files.touch(f"{folder}/ended")
    if {"ready", "ended"}.intersection(files.names(folder)) != {"ready"}:
        raise NotKept(files.last_line(f"{folder}/log"))
    return name


def _start_server(allocation: Allocation, image: Image, folder: str) -> None:
    import threading

    files.publish(f"{folder}/pid", b"%d" % os.getpid())  # until the server has its own
    command = commands.agent(allocation.library, "serve-image", str(allocation.nodes), *image[:2])
    environment = dict(allocation.environment, sb_image_steps=allocation.image_steps)
    environment.pop("OLDPWD", None)
    try:
        with files.open_to_append(f"{folder}/log") as log:
            server = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=folder,
                env=environment,
                start_new_session=True,
            )
    except OSError:
        files.touch(f"{folder}/ended")
        raise
    files.publish(f"{folder}/pid", b"%d" % server.pid)
    threading.Thread(target=server.wait, daemon=True).start()  # or a killed one would look alive


def _has_died(folder: str) -> bool:
    """A process that was killed cannot say that it has ended. It ran on this node, as every runner does."""
    pid = files.read(f"{folder}/pid")
    return pid.isdigit() and not os.path.exists(f"/proc/{int(pid)}")


def serve(library: str, nodes: int, image: Image) -> int:
    """Runs in the image's folder."""
    folder, name = os.getcwd(), os.path.basename(os.getcwd())
    every_node = srun_on_every_node(nodes, os.environ["sb_image_steps"])  # noqa: SIM112
    srun = ["bash", f"{library}/sandbox/containers/outside.sh", *every_node]
    keep_image = commands.agent(library, "keep-image", image.runtime, name, image.path, folder)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    try:
        keeper = subprocess.Popen([*srun, "--kill-on-bad-exit=1", *keep_image])
        while sum(each.startswith("node-") for each in files.names(folder)) < nodes:
            if keeper.poll() is not None:
                return 1
            time.sleep(0.05)
        if image.runtime == "pyxis" and not _unpack_with_pyxis(srun, image.path, name):
            return 1
        files.touch("ready")
        return keeper.wait()
    finally:
        with suppress(OSError):
            files.touch("ended")


def _unpack_with_pyxis(srun: List[str], path: str, name: str) -> bool:
    """The second srun tests that pyxis knows `no_exec`.

    Without it, tasks would join each other's container.
    """
    os.environ.update(NVIDIA_VISIBLE_DEVICES="void", ENROOT_LOGIN_SHELL="n")
    options = [
        "--container-readonly",
        "--no-container-mount-home",
        "--no-container-entrypoint",
        "--container-workdir=/",
    ]
    choices = (
        [f"--container-image={path}", f"--container-name={name}"],
        [f"--container-name={name}:no_exec"],
    )
    return all(subprocess.call([*srun, *options, *choice, "bash", "-c", "true"]) == 0 for choice in choices)


def release(job: str, folder: str, step_name: str) -> None:
    """Ends the steps that keep images, and waits until they have removed them."""
    if not files.exists(folder):
        return
    for turn in range(240):
        steps = [step for step, name in (slurm.steps_of(job) or {}).items() if name == step_name]
        if not steps:
            break
        if turn % 10 == 0:
            slurm.send(signal.SIGTERM, steps)
        time.sleep(0.5)
    with suppress(OSError):
        files.delete_tree(folder)

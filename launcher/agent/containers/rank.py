"""What stays outside a container while it is used: once for each rank on Slurm, and for each node locally."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from typing import Callable, Iterable, List, Optional

from .. import commands, files
from ..specs import KEPT_IMAGE
from . import holder, node
from .base import MACHINE, NODE_MOUNT, SHARED_MEMORY, ContainerError, ContainerSpec, Mount, Tool
from .node import STOPS, folder_prefix, joined, tool_named

ENTER = "/.sandbox/library/sandbox/containers/enter.sh"


class _Signals:
    """Holds signals back until there is a rank to pass them on to, so that no setup is cut in half."""

    def __init__(self) -> None:
        self.held: List[int] = []
        self._send: Callable[[int], None] = self.held.append
        self.catch(STOPS)
        signal.signal(signal.SIGQUIT, lambda *_: None)  # if it were ignored, the task would inherit that

    def catch(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            signal.signal(number, lambda received, _: self._send(received))

    def pass_to(self, send: Callable[[int], None]) -> None:
        self._send = send
        for number in self.held:
            send(number)


def _reporting(work: Callable[[_Signals], int]) -> int:
    signals = _Signals()
    try:
        return work(signals)
    except (ContainerError, OSError) as error:
        if signals.held:  # the stop has reached the unpacking too
            return 143
        if str(error):
            print(f"{getattr(error, 'said', '')}\nlauncher: {error}".lstrip(), file=sys.stderr)
        return 1


def run(library: str, spec: ContainerSpec, command: List[str]) -> int:
    return _reporting(lambda signals: _run(library, spec, command, signals))


def _run(library: str, spec: ContainerSpec, command: List[str], signals: _Signals) -> int:
    prefix, slurm = folder_prefix(spec.tool), os.environ.get
    step = str(os.getpid())
    if slurm("SLURM_STEP_ID"):
        step = ".".join(
            slurm(f"SLURM_{name}", "0") for name in ("JOB_ID", "RESTART_COUNT", "STEP_ID", "NODEID")
        )
    tool = tool_named(spec.tool)(f"{prefix}{spec.run_id}-{step}")
    if not commands.has(tool.program):
        raise ContainerError(f"there is no {spec.tool} on {MACHINE}; choose another --runtime")
    os.environ.update(spec.hook_variables or {})
    spec = _for_this_node(spec, tool)
    kept: Optional[str] = prefix + os.environ.get(KEPT_IMAGE, "")
    if not spec.read_only or kept == prefix or not files.is_own(f"{kept}/ready"):
        kept = None
    with joined(tool, lambda: node.create(tool, spec, kept, library)):
        return 143 if signals.held else _enter(tool, spec, command, signals)


def _for_this_node(spec: ContainerSpec, tool: Tool) -> ContainerSpec:
    own = [Mount(f"{tool.folder}/node", NODE_MOUNT), Mount(f"{tool.folder}/tmp", "/tmp")]
    own += [Mount(tool.shared_memory, SHARED_MEMORY)] if os.access(SHARED_MEMORY, os.W_OK) else []
    pmix = os.environ.get("PMIX_SERVER_TMPDIR", "")
    own += [Mount(pmix, pmix)] if os.path.isdir(pmix) else []
    # "all" is safe, because Slurm hides the GPUs of other jobs.
    has_gpus = os.environ.get("SLURM_JOB_ID") and os.path.exists("/dev/nvidiactl")
    gpus = ("all" if has_gpus else "") if spec.gpus is None else spec.gpus
    own = [each for each in own if each.target not in (mount.target for mount in spec.mounts)]
    return spec._replace(mounts=[*own, *spec.mounts], gpus=gpus)


def _enter(tool: Tool, spec: ContainerSpec, command: List[str], signals: _Signals) -> int:
    name = f"variables-{os.getpid()}"
    _write_variables(f"{tool.folder}/node/{name}", spec)
    launch, network = tool.launch(spec), holder.join(tool.folder, "--net") if spec.no_network else []
    # With cgroups, Slurm signals only this process. Anywhere else, the ranks get their signals themselves.
    is_relay = bool(os.environ.get("SLURM_STEP_ID")) and not os.isatty(0)
    signals.catch((signal.SIGWINCH, signal.SIGURG) if is_relay else ())
    child = subprocess.Popen(
        [*network, *launch.prefix, "bash", ENTER, f"{NODE_MOUNT}/{name}", spec.workdir, *command],
        env=launch.environment,
        stdout=launch.stdout,
        close_fds=False,  # PMI hands each rank an open descriptor
        preexec_fn=os.setpgrp if is_relay else None,
    )

    def relay(number: int) -> None:
        """To entry.sh, where a duplicate is harmless."""
        pid = files.read(f"{tool.folder}/node/{name}.pid").strip()
        with suppress(OSError):
            os.kill(int(pid) if pid.isdigit() and int(pid) > 1 else child.pid, number)

    if is_relay:
        signals.pass_to(relay)
    return commands.exit_code(child.wait())


def _write_variables(path: str, spec: ContainerSpec) -> None:
    """enroot and Apptainer alter the values of variables, so these go in a file that enter.sh reads."""
    names = ["CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HOME", "USER", "LOGNAME"]
    names += ["CUDA_DEVICE_ORDER"] * bool(spec.gpus) + ["TERM"] * os.isatty(0)
    prefixes = ("sb_node_value_", *(("SLURM", "PMI", "SLINGSHOT_") if os.environ.get("SLURM_PROCID") else ()))
    records = [
        f"{name}={value}\0"
        for name, value in os.environ.items()
        if (name in names or name.startswith(prefixes)) and name.isidentifier() and name != "SLURM_JWT"
    ]
    files.write(path, os.fsencode("".join(records) + "sb_wants_entrypoint=1\0" * spec.entrypoint))


def keep(tool_name: str, name: str, image: str, folder: str) -> int:
    """Keeps an image unpacked for read-only containers, until TERM. Makes `folder`/node-N once it is."""

    def until_stopped(signals: _Signals) -> int:
        tool = tool_named(tool_name)(folder_prefix(tool_name) + name)
        node.prune(tool_name)
        with joined(tool, lambda: node.unpack(tool, tool_name, image)):
            if not signals.held:
                files.touch(f"{folder}/node-{os.environ['SLURM_NODEID']}")
            while not signals.held:
                time.sleep(0.2)
        return 0  # or srun would kill the nodes that are still cleaning up

    return _reporting(until_stopped)

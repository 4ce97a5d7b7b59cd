"""Runs one node as a container: creates it, waits for it and removes it."""

import contextlib
import json
import os
import subprocess
import time
from functools import partial
from typing import Any

from docker.errors import DockerException
from docker.types import Mount, Ulimit

from launcher.plan.sandbox import ATTEMPT, LIBRARY, Bind, Sandbox
from launcher.runtimes.base import LocalNode
from launcher.runtimes.docker.engine import ENGINE_ERRORS, RUN_LABEL, Engine, describe
from launcher.runtimes.docker.users import User, resolve_user

HAND_BACK_LABEL = "sandbox-launcher.hand-back"
RESTART_SECONDS = 20


def _mount(bind: Bind) -> Mount:
    # With a "SRC:DST" volume string instead, Docker would create a missing source, owned by root.
    return Mount(bind.target, os.path.realpath(bind.source), type="bind", read_only=bind.read_only)


def host_settings(
    engine: Engine, sandbox: Sandbox, node: LocalNode, binds: list[Bind], groups: list[int]
) -> dict[str, Any]:
    wants = sandbox.resources
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    settings: dict[str, Any] = {
        "mounts": [_mount(bind) for bind in binds],
        "init": True,  # PID 1 would ignore signals that it has no handler for
        "network_mode": sandbox.isolation.network,
        "shm_size": memory // 2,  # as on a host; Docker's 64 MB is too little for data loaders
        "group_add": [str(group) for group in groups],
    }
    if sandbox.isolation.read_only:
        settings |= {"read_only": True, "tmpfs": {"/tmp": "exec,mode=1777"}}
    if wants.mem_mib and engine.can_limit("memory"):
        settings |= {"mem_limit": wants.mem_mib << 20, "memswap_limit": wants.mem_mib << 20}
    if wants.cpus_per_task and engine.can_limit("cpu"):  # the engine may be in a smaller virtual machine
        settings["nano_cpus"] = min(wants.cpus_per_task * wants.ntasks_per_node, engine.info["NCPU"]) * 10**9
    if node.gpus and not engine.is_rootless:  # a rootless engine may not raise limits
        settings["ulimits"] = [Ulimit(name="memlock", soft=-1, hard=-1)]  # NCCL pins memory
    return settings


class ContainerNode:
    def __init__(self, engine: Engine, sandbox: Sandbox, node: LocalNode) -> None:
        self._engine = engine
        self._log, self._is_interactive = node.log, node.is_interactive
        with engine.explained("start the container"):
            self._labels = {RUN_LABEL: sandbox.run_id}
            user = resolve_user(engine, sandbox)
            if user.uid != engine.caller[0]:
                self._labels[HAND_BACK_LABEL] = json.dumps(_hand_back_order(engine, sandbox, user))
                if user.uid:
                    _share_with_group(sandbox)
            self._id = self._create(sandbox, node, user)
            try:
                # If the supervisor dies, this connection closes, and the container sees the end of its input.
                streams = {"stdin": 1, "stream": 1} | (
                    {"stdout": 1, "stderr": 1} if node.is_interactive else {}
                )
                self._input: Any = self._engine.client.attach_socket(self._id, params=streams)
                self._engine.client.start(self._id)
            except BaseException:
                self._engine.client.remove_container(self._id, v=True, force=True)
                raise

    def _create(self, sandbox: Sandbox, node: LocalNode, user: User) -> str:
        assert sandbox.image
        binds = list(sandbox.binds)
        for name, text in user.files.items():
            if not any(bind.target == f"/etc/{name}" for bind in binds):
                file = node.log.with_name(f".{name}-{node.number}")
                file.write_text(text)
                binds.append(Bind(str(file), f"/etc/{name}", read_only=True))
        image = self._engine.client.inspect_image(sandbox.image)["Config"]
        environment = sandbox.hook_variables | {"USER": user.name, "LOGNAME": user.name}
        if not any(each.startswith("HOME=/") for each in image.get("Env") or ()):
            environment["HOME"] = user.home
        if not node.gpus:  # CUDA images request all GPUs, and some engines would grant that
            environment["NVIDIA_VISIBLE_DEVICES"] = "void"
        elif self._engine.shows_every_gpu:
            environment |= node.gpu_variables
        words = node.command(sandbox)
        if sandbox.isolation.entrypoint:
            words[:0] = image.get("Entrypoint") or []
        program, *arguments = words
        return self._engine.create(
            sandbox.image,
            host_settings(self._engine, sandbox, node, binds, user.groups),
            node.gpus,
            entrypoint=[program],
            command=arguments,
            name=node.name,
            user=f"{user.uid}:{user.gid}",
            working_dir=sandbox.view.code,
            environment=environment,
            labels=self._labels,
            stdin_open=True,
            tty=node.is_interactive and os.isatty(0),
        )

    def send(self, data: bytes) -> None:
        socket = getattr(self._input, "_sock", self._input)  # None once `wait` has closed it
        with contextlib.suppress(OSError):
            if socket is not None:
                socket.sendall(data)

    def wait(self) -> int:
        status = 1
        try:
            if self._is_interactive:
                from launcher.runtimes.docker.terminal import relay_streams

                relay_streams(self._input, os.isatty(0), partial(self._engine.client.resize, self._id))
            status = int(self._engine.client.wait(self._id, timeout=None)["StatusCode"])
            if status:
                self._note(self._engine.client.logs(self._id, tail=50).decode(errors="replace"))
                if self._engine.client.inspect_container(self._id)["State"].get("OOMKilled"):
                    self._note("launcher: the container ran out of memory\n")
        except ENGINE_ERRORS as error:
            self._note(f"launcher: {self._engine.title}'s engine failed: {describe(error)}\n")
        with contextlib.suppress(OSError):
            self._input.close()
        try:
            _remove_patiently(self._engine, self._id, self._labels)
        except ENGINE_ERRORS as error:
            self._note(f"launcher: the container could not be removed: {describe(error)}\n")
        return status

    def kill(self) -> None:
        with contextlib.suppress(*ENGINE_ERRORS):
            self._engine.client.kill(self._id)

    def _note(self, text: str) -> None:
        """A full disk must not keep the container from being removed."""
        with contextlib.suppress(OSError), open(self._log, "a") as log:
            log.write(text)


def remove_containers(engine: Engine, run_id: str) -> None:
    with engine.explained("remove the run's containers"):
        for container in engine.client.containers(all=True, filters={"label": f"{RUN_LABEL}={run_id}"}):
            with contextlib.suppress(*ENGINE_ERRORS):
                engine.client.kill(container["Id"])
            _remove(engine, container["Id"], container["Labels"])


def _remove_patiently(engine: Engine, container: str, labels: dict[str, str]) -> None:
    """Retries while the engine restarts, because no later command cleans up after a successful run."""
    deadline = time.monotonic() + RESTART_SECONDS
    while True:
        try:
            return _remove(engine, container, labels)
        except ENGINE_ERRORS as error:
            if isinstance(error, DockerException) or time.monotonic() > deadline:
                raise  # the engine refused, or did not come back
        time.sleep(0.5)


def _remove(engine: Engine, container: str, labels: dict[str, str]) -> None:
    """Hands files back first. If that is interrupted, the container's labels let a later command finish."""
    if HAND_BACK_LABEL in labels:
        # chown runs in a separate container, so that it works even if the task's container was killed.
        order = json.loads(labels[HAND_BACK_LABEL])
        with engine.helper(run_id=labels[RUN_LABEL], entrypoint=["bash"], user="0:0", **order) as helper:
            engine.client.start(helper)
            engine.client.wait(helper, timeout=None)
    engine.client.remove_container(container, v=True, force=True)


def _share_with_group(sandbox: Sandbox) -> None:
    for bind in sandbox.binds:
        if bind.is_ours:
            mode = "g+rX" if bind.read_only else "g+rwX"
            subprocess.run(["chmod", "-R", mode, bind.source], stderr=subprocess.DEVNULL, check=False)


def _hand_back_order(engine: Engine, sandbox: Sandbox, user: User) -> dict[str, Any]:
    """The arguments of `Engine.helper` that give the task's files back to the caller.

    In mounts that the user requested, it covers only those that the caller owns, and only files that the task
    changed.
    """
    writable = [bind for bind in sandbox.binds if not bind.read_only]
    ours = [bind for bind in writable if bind.is_ours]
    theirs = [bind for bind in writable if not bind.is_ours and os.stat(bind.source).st_uid == os.getuid()]
    library = next(bind for bind in sandbox.binds if bind.target == LIBRARY)
    owner = "{}:{}".format(*engine.caller)
    return {
        "image": sandbox.image,
        "mounts": [_mount(bind) for bind in sorted([library, *ours, *theirs], key=lambda bind: bind.target)],
        "command": [
            sandbox.script("containers/hand_back.sh"),
            str(user.uid),
            owner,
            f"{ATTEMPT}/started",
            *(bind.target for bind in ours),
            "--",
            *(bind.target for bind in theirs),
        ],
    }

"""Runs one shard on this machine. sandbox/attempt/local.sh drives the attempts, and this starts nodes."""

import os
import queue
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import Protocol

from msgspec import Struct

from launcher.backends.local.gpus import gpus_needed
from launcher.errors import LauncherError
from launcher.plan.jobs import Job, Plan
from launcher.plan.private import PrivateValues
from launcher.plan.sandbox import Sandbox, describe_sandbox
from launcher.plan.steps import Step
from launcher.runtimes.base import LocalNode, RunningNode
from launcher.store.attempts import step_folder

TICK = 0.1  # seconds between the attempt loop's checks of the time limit
KILL_PATIENCE = 20  # seconds for a node to kill its ranks


class Orders(Struct):
    """What a supervisor is started with."""

    plan: Plan
    private: PrivateValues
    environment: dict[str, str]


class NodeStarter(Protocol):
    """The part of `LocalBackend` that a supervisor uses."""

    uses_local_gpus: bool

    def start_node(self, plan: Plan, sandbox: Sandbox, node: LocalNode) -> RunningNode: ...


def node_name(run_id: str, task: str, shard: int, attempt: int, step: str, node: int) -> str:
    return f"sandbox-{run_id}-{task}-{shard}-{attempt}-{step}-{node}"


class Loop:
    """A running attempt/local.sh. It is reused for many shards of a task, because bash is slow to start."""

    def __init__(self, plan: Plan, task: str, environment: dict[str, str]) -> None:
        self._socket, theirs = socket.socketpair()
        self.requests = self._socket.makefile("r")
        with theirs:
            self._process = subprocess.Popen(
                ["bash", plan.files.library / "attempt/local.sh", plan.files.task_file(task)],
                stdin=theirs.fileno(),
                env=environment | {"sb_python": sys.executable, "BASH_ENV": "", "LC_ALL": "C"},
                start_new_session=True,
            )

    def tell(self, line: object) -> None:
        self._socket.sendall(f"{line}\n".encode(errors="replace"))

    def close(self) -> int:
        self.requests.close()
        self._socket.close()
        return self._process.wait()


class Shard:
    def __init__(self, orders: Orders, backend: NodeStarter, job: Job, number: int, gpus: list[str]) -> None:
        """`gpus` are the devices of all its steps, which take them in order."""
        self._orders, self._backend = orders, backend
        self._job, self._number, self._gpus = job, number, gpus
        self._nodes: dict[RunningNode, Step] = {}
        self._ended: queue.SimpleQueue[tuple[RunningNode, int]] = queue.SimpleQueue()
        self._began = time.monotonic()

    def run(self, loop: Loop) -> bool:
        """True if it succeeded. Raises ConnectionError if the loop has ended."""
        try:
            loop.tell(self._number)
            return self._serve(loop)
        finally:
            self._kill_ranks()

    def _kill_ranks(self) -> None:
        """Cleans up after a loop that died. Each node kills its ranks first, or they would outlive it."""
        give_up_at = time.monotonic() + KILL_PATIENCE
        while self._nodes:
            self._order("kill")
            if time.monotonic() > give_up_at:
                self._abandon()
            self._wait()

    def _serve(self, loop: Loop) -> bool:
        for request in loop.requests:
            match request.split():
                case ["start", attempt, step]:
                    loop.tell(" ".join(self._start(int(attempt), step).splitlines()))
                case ["wait"]:
                    loop.tell(self._wait())
                case ["order", order]:
                    self._order(order)
                case ["abandon"]:
                    self._abandon()
                case ["finished", status]:
                    return status == "0"
        raise ConnectionError("the attempt loop was killed")

    def _start(self, attempt: int, name: str) -> str:
        """Starts the step's nodes. Returns an error message, or an empty string on success."""
        plan, job = self._orders.plan, self._job
        step = next(step for step in job.steps if step.name == name)
        folder = plan.folder.attempt(job.task.name, self._number, attempt)
        sandbox, wants = describe_sandbox(plan, job, step, str(folder)), step.program.resources
        gpus = wants.gpus_per_node or 0
        earlier_steps = job.steps[: job.steps.index(step)]
        devices = self._gpus[gpus_needed(earlier_steps) :]
        for index in range(wants.nodes):
            node = LocalNode(
                name=node_name(plan.run_id, job.task.name, self._number, attempt, name, index),
                number=index,
                gpus=tuple(devices[index * gpus : (index + 1) * gpus]),
                environment=self._orders.environment,
                attempt=folder,
                log=step_folder(folder, name) / "launch.log",
            )
            try:
                running = self._backend.start_node(plan, sandbox, node)
            except (LauncherError, OSError) as error:
                return str(error)
            self._nodes[running] = step
            threading.Thread(target=self._await_node, args=(running,)).start()
            running.send(os.fsencode(self._orders.private.input_for(step.program)))
        self._began = time.monotonic()  # waiting for a cloud machine does not count against the time limit
        return ""

    def _await_node(self, node: RunningNode) -> None:
        status = 1
        try:
            status = node.wait()
        finally:
            self._ended.put((node, status))

    def _wait(self) -> str:
        """The reply to `wait`: SECONDS NODES_LEFT [STEP STATUS].

        The command has ended when its last node exits or any node fails. A service has ended when any of its
        nodes exits.
        """
        news = ""
        with suppress(queue.Empty):
            node, status = self._ended.get(timeout=TICK if self._nodes else 0)
            step = self._nodes.pop(node)
            if status or step.is_service or all(other is not step for other in self._nodes.values()):
                news = f"{step.name} {status}"
        return f"{int(time.monotonic() - self._began)} {len(self._nodes)} {news}"

    def _order(self, order: str) -> None:
        for node in self._nodes:
            node.send(f"{order}\n".encode())

    def _abandon(self) -> None:
        for node in self._nodes:
            node.kill()

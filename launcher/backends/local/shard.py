"""One shard on this machine: the attempt loop's driver, which starts each node through its runtime."""

import os
import queue
import threading
import time
from pathlib import Path
from typing import Protocol

from msgspec import Struct

from launcher.agent.attempt.folder import Attempt, StepEnd
from launcher.agent.attempt.loop import KILL_PATIENCE, run_attempt
from launcher.agent.attempt.workdir import Spares
from launcher.agent.drivers.base import Driver, Tie
from launcher.agent.specs import COMMAND, StepSpec, TaskSpec
from launcher.backends.local.gpus import gpu_numbers, gpus_needed
from launcher.errors import LauncherError
from launcher.plan.jobs import Job, Plan
from launcher.plan.private import PrivateValues
from launcher.plan.sandbox import Sandbox, describe_sandbox
from launcher.runtimes.base import LocalNode, RunningNode

TICK = 0.1  # seconds between the attempt loop's checks of the time limit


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


class LocalDriver(Driver):
    def __init__(self, orders: Orders, backend: NodeStarter, job: Job, gpus: list[str]) -> None:
        """`gpus` are the devices of all its steps, which take them in order."""
        self._orders, self._backend, self._job, self._gpus = orders, backend, job, gpus
        self._nodes: dict[RunningNode, StepSpec] = {}
        self._ended: queue.SimpleQueue[tuple[RunningNode, int]] = queue.SimpleQueue()

    def run_shard(self, task: TaskSpec, shard: int, spares: Spares | None, tie: Tie | None) -> bool:
        """True if it succeeded."""
        restart, self.tie = 0, tie
        try:
            while not task.is_cancelled():
                result = run_attempt(task, shard, self, task.run_id, restart, spares)
                if not result.next:
                    return result.succeeded
                restart += 1
        finally:
            self._kill_ranks()
        return False

    def _kill_ranks(self) -> None:
        """After an error in the loop. Each node kills its ranks first, or they would outlive it."""
        give_up_at = time.monotonic() + KILL_PATIENCE
        while self._nodes:
            self.order("kill")
            if time.monotonic() > give_up_at:
                self.abandon()
            self.wait()

    def start(self, step: StepSpec) -> bool:
        attempt = self.attempt
        try:
            self._start_nodes(attempt, step)
        except (LauncherError, OSError) as error:
            if not step.is_optional:
                attempt.fail("launch", str(error), "launch", exit_code=1)
                return False
        if limit := attempt.task.time_limit:  # waiting for a cloud machine does not count against it
            self.deadline = time.monotonic() + limit
        return True

    def _start_nodes(self, attempt: Attempt, spec: StepSpec) -> None:
        plan, job, position = self._orders.plan, self._job, attempt.task.steps.index(spec)
        step, devices = job.steps[position], self._gpus[gpus_needed(job.steps[:position]) :]
        sandbox, gpus = describe_sandbox(plan, job, step, attempt), step.program.resources.gpus_per_node or 0
        for index in range(spec.nodes):
            own = tuple(devices[index * gpus : (index + 1) * gpus])
            node = LocalNode(
                name=node_name(plan.run_id, job.task.name, attempt.shard, attempt.number, step.name, index),
                number=index,
                gpus=own,
                gpu_numbers=gpu_numbers(own),
                environment=self._orders.environment,
                attempt=Path(attempt.folder),
                log=Path(attempt.launch_log(spec)),
            )
            running = self._backend.start_node(plan, sandbox, node)
            self._nodes[running] = spec
            threading.Thread(target=self._await_node, args=(running,)).start()
            running.send(os.fsencode(self._orders.private.input_for(step.program)))

    def _await_node(self, node: RunningNode) -> None:
        status = 1
        try:
            status = node.wait()
        finally:
            self._ended.put((node, status))

    def variables(self, step: StepSpec) -> dict[str, str]:
        sent = {f"sb_secret_{name}": value for name, value in self._orders.private.secrets.items()}
        return self._orders.environment | sent

    def is_running(self) -> bool:
        return bool(self._nodes)

    def wait(self) -> StepEnd | None:
        """The command has ended when its last node exits or any fails. A service has when any node exits."""
        try:
            node, status = self._ended.get(timeout=TICK)
        except queue.Empty:
            self.mind_cancel()
            return None
        step = self._nodes.pop(node)
        return (
            StepEnd(step, status)
            if status or step.name != COMMAND or step not in self._nodes.values()
            else None
        )

    def order(self, order: str) -> bool:
        for node in self._nodes:
            node.send(f"{order}\n".encode())
        return True

    def abandon(self) -> None:
        for node in self._nodes:
            node.kill()

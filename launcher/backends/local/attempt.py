"""One shard on this machine: its attempts, and in each the nodes of its steps and its clock."""

import os
import queue
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from launcher.backends import get_backend
from launcher.backends.local import LocalBackend
from launcher.backends.local.detach import Orders
from launcher.errors import LauncherError
from launcher.plan.jobs import COMMAND, Job, Step
from launcher.plan.sandbox import describe_sandbox
from launcher.plan.task_file import node_variable_names, private_input, secret_names
from launcher.runtimes.base import LocalNode, RunningNode
from launcher.store.attempts import read_attempt, step_folder
from launcher.store.files import claim_failure

PATIENCE = 30  # seconds for a node to follow an order to stop, which includes the ranks' grace


class ShardRunner:
    def __init__(
        self, orders: Orders, job: Job, shard: int, gpus: list[str], cancelled: threading.Event
    ) -> None:
        self.orders, self.job, self.shard, self.gpus, self.cancelled = orders, job, shard, gpus, cancelled

    def run(self) -> bool:
        plan = self.orders.plan
        restart = 0
        while not self.cancelled.is_set():
            number = int(self._script("begin", plan.run_id, restart))
            folder = plan.folder.attempt(self.job.task.name, self.shard, number)
            step, status = (COMMAND, 1) if (folder / "failure").exists() else _Attempt(self, folder).run()
            self._script("finish", number, step, status)
            attempt = read_attempt(folder)
            if attempt is None or not attempt.next:
                return attempt is not None and attempt.succeeded
            restart += 1
        return False

    def _script(self, verb: str, *arguments: object) -> str:
        files = self.orders.plan.files
        command = [
            "bash",
            files.library / "attempt/attempt.sh",
            verb,
            files.task_file(self.job.task.name),
            self.shard,
        ]
        return subprocess.run(
            [str(word) for word in (*command, *arguments)],
            env=self.orders.environment | {"sb_python": sys.executable},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
            check=False,
        ).stdout


class _Attempt:
    def __init__(self, runner: ShardRunner, folder: Path) -> None:
        self._runner, self._folder = runner, folder
        self._nodes: dict[RunningNode, Step] = {}
        self._ended: queue.SimpleQueue[tuple[RunningNode, int]] = queue.SimpleQueue()
        self._outcome: tuple[str, int] | None = None
        self._kill_at: float | None = None
        self._has_warned = False
        self._began = time.monotonic()

    def run(self) -> tuple[str, int]:
        """The first step to end, and its exit code."""
        try:
            self._start_nodes()
            self._began = time.monotonic()  # waiting for a machine is not the task's time
        except (LauncherError, OSError) as error:
            claim_failure(self._folder, "launch", str(error), phase="launch", exit_code=1)
            self._outcome = (COMMAND, 1)
            self._stop("abort")
        while self._nodes:
            try:
                self._note_end(*self._ended.get(timeout=0.1))
            except queue.Empty:
                self._mind_clock()
        return self._outcome or (COMMAND, 1)

    def _start_nodes(self) -> None:
        runner, orders = self._runner, self._runner.orders
        plan, job = orders.plan, runner.job
        backend = get_backend(plan.cluster)
        assert isinstance(backend, LocalBackend)
        gpus = iter(runner.gpus)
        for step in job.steps:
            program = step.program
            sandbox = describe_sandbox(plan, job, step, str(self._folder))
            private = private_input(
                {name: orders.secrets[name] for name in secret_names(program)},
                {
                    name: orders.node_values[name]
                    for name in node_variable_names(program)
                    if name in orders.node_values
                },
            )
            for index in range(program.resources.nodes):
                place = f"{job.task.name}-{runner.shard}-{self._folder.name}-{step.name}-{index}"
                node = LocalNode(
                    name=f"sandbox-{plan.run_id}-{place}",
                    number=index,
                    gpus=tuple(next(gpus) for _ in range(program.resources.gpus_per_node or 0)),
                    environment=orders.environment,
                    attempt=self._folder,
                    log=step_folder(self._folder, step.name) / "launch.log",
                )
                running = backend.start_node(plan, job, step, sandbox, node)
                self._nodes[running] = step
                threading.Thread(target=self._await_node, args=(running,)).start()
                running.send(os.fsencode(private))

    def _await_node(self, node: RunningNode) -> None:
        status = 1
        try:
            status = node.wait()
        finally:
            self._ended.put((node, status))

    def _note_end(self, node: RunningNode, status: int) -> None:
        step = self._nodes.pop(node)
        commands_left = any(not other.is_service for other in self._nodes.values())
        if self._outcome:
            return
        if step.is_service:
            if self._command_has_ended():
                return
            self._outcome = (step.name, status)
            reason = f"service {step.program.name} died: exit code {status}"
            claim_failure(
                self._folder, "service", reason, phase="service", step=step.name, exit_code=status or 1
            )
            self._stop("abort")
        elif status or not commands_left:
            self._outcome = (COMMAND, status)
            self._stop("abort" if status else "stop")

    def _command_has_ended(self) -> bool:
        """Its containers take a moment to follow its ranks."""
        wants = self._runner.job.task.resources
        return len(list(self._folder.glob("rank-*.exit"))) == wants.nodes * wants.ntasks_per_node

    def _mind_clock(self) -> None:
        task, now = self._runner.job.task, time.monotonic()
        limit, warning = task.resources.time_seconds, task.resources.signal
        if self._kill_at is not None:
            for node in self._nodes if now > self._kill_at else ():
                node.kill()
        elif self._runner.cancelled.is_set():
            claim_failure(self._folder, "cancel", "cancelled", phase="command")
            self._stop("stop")
        elif not (self._has_warned and task.continuations) and (self._folder / "failure").exists():
            self._stop("abort")  # sooner than the failed node's end would tell
        elif (
            not limit
            or now - self._began < limit - (warning.seconds if warning else 0)
            or self._command_has_ended()
        ):
            return
        elif now - self._began >= limit:
            claim_failure(self._folder, "time", "time limit", phase="command")
            self._stop("stop")
        elif not self._has_warned:
            self._has_warned = True
            if task.continuations:  # from here on, an exit means "checkpointed", not "done"
                claim_failure(self._folder, "time", "time limit", phase="command")
            with suppress(OSError):
                (self._folder / "warned").touch()  # for the ranks that are still starting
            self._order("warn")

    def _stop(self, order: str) -> None:
        if self._kill_at is None:
            self._kill_at = time.monotonic() + PATIENCE
            self._order(order)

    def _order(self, order: str) -> None:
        for node in self._nodes:
            node.send(f"{order}\n".encode())

"""What the two Slurm drivers share: each step is an srun, which the task's script spells out."""

import os
import queue
import subprocess
import threading
from contextlib import suppress
from typing import Dict, List, Optional, Sequence, Tuple

from .. import commands, files, slurm
from ..attempt.folder import Attempt, StepEnd
from ..attempt.setup import fail_setup
from ..specs import SlurmTask, StepSpec, TaskSpec
from .base import Driver


class SrunDriver(Driver):
    def __init__(self, spec: SlurmTask, environment: Dict[str, str]) -> None:
        self.spec, self.task, self.environment = spec, spec.task, environment
        self.running: Dict[subprocess.Popen[bytes], StepSpec] = {}
        self._ended: queue.Queue[Tuple[subprocess.Popen[bytes], int]] = queue.Queue()

    def prepare(self, attempt: Attempt) -> bool:
        if not super().prepare(attempt):
            return False
        if all(files.exists(step.secrets) for step in self.task.steps if step.secrets):
            return True
        fail_setup(
            attempt,
            'the job was restarted after its secrets had been deleted; "launcher resume" sends them again',
        )
        return False

    def publish_addresses(self, nodes: Optional[str]) -> bool:
        """For the ranks of a task with several nodes. A node's host name need not resolve."""
        return self.attempt.write("addresses", **(slurm.node_addresses(nodes) if nodes else {}))

    def start_srun(self, step: StepSpec, options: Sequence[str], **variables: str) -> bool:
        command = ["bash", self.spec.script, "step", step.name, *options]
        variables["sb_shard"] = str(self.attempt.shard)
        try:
            with files.open_afresh(step.secrets or os.devnull) as secrets:
                process = self.spawn(command, self.attempt.launch_log(step), secrets.fileno(), **variables)
        except OSError as error:
            self.attempt.fail("launch", f"srun cannot be started: {error}", "launch", exit_code=1)
            return False
        self.running[process] = step
        threading.Thread(target=lambda: self._ended.put((process, process.wait())), daemon=True).start()
        return True

    def spawn(
        self, command: List[str], log: str, stdin: int = subprocess.DEVNULL, **variables: str
    ) -> "subprocess.Popen[bytes]":
        environment = {**self.environment, **variables}
        with files.open_to_append(log) as output:
            return subprocess.Popen(
                command, stdin=stdin, stdout=output, stderr=output, cwd=self.attempt.folder, env=environment
            )

    def variables(self, step: StepSpec) -> Dict[str, str]:
        records = os.fsdecode(files.read(step.secrets)).split("\0") if step.secrets else []
        return {**self.environment, **dict(each.split("=", 1) for each in records if "=" in each)}

    def is_running(self) -> bool:
        return bool(self.running)

    def next_end(self, seconds: float) -> Optional[StepEnd]:
        try:
            process, status = self._ended.get(timeout=seconds)
        except queue.Empty:
            return None
        return StepEnd(self.running.pop(process), commands.exit_code(status))

    def abandon(self) -> None:
        for process in self.running:
            with suppress(OSError):
                process.terminate()  # srun then kills its ranks

    def prune_nodes(self, srun: List[str], *, is_shared: bool = False) -> None:
        """Slurm can kill a step before its container is removed.

        The leftover fills the node's disk, and under pyxis it has the very name that a requeued job needs.
        """
        if self.spec.runtimes_to_prune:
            prune = commands.agent(self.spec.library, "prune", "shared" if is_shared else "alone")
            command = [*srun, "--quiet", "--immediate=5", *prune, *self.spec.runtimes_to_prune]
            commands.run(command, env=self.environment)


def name_nodes(nodes: List[str], step: StepSpec) -> List[str]:
    """Before Slurm 26.05.2, --relative counts from wherever the last step was placed."""
    return [f"--nodelist={','.join(nodes[step.first_node :][: step.nodes])}"] if nodes else []


def release_secrets(task: TaskSpec, shard: int) -> None:
    """The last shard to end deletes the task's secrets. With items, only the closing knows which that is."""
    if task.items or not any(step.secrets for step in task.steps):
        return
    folder = f"{task.job_folder}/secrets"
    with suppress(OSError):
        files.touch(f"{folder}/{task.name}.ended-{shard}")
        ended = sum(name.startswith(f"{task.name}.ended-") for name in files.names(folder))
        if ended >= task.submitted_shards:
            files.remove_starting(f"{folder}/{task.name}.")

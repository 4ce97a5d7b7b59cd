"""enroot and Apptainer, which have no daemon. agent/containers/ creates and removes the container."""

import os
import sys
from collections.abc import Iterator

from launcher.model.pipeline import Program
from launcher.plan.images import ImageFormat
from launcher.plan.sandbox import LIBRARY, Sandbox
from launcher.runtimes.base import LocalNode, LocalRuntime, RunningNode, SlurmRuntime, SrunRecipe
from launcher.store.runs import RunRecord


class DaemonlessRuntime(LocalRuntime, SlurmRuntime):
    """`name` is the tool's command."""

    other_commands: tuple[str, ...] = ()  # other names of the command

    def can_limit(self, controller: str) -> bool:
        return controller == "cpu"

    def why_unavailable(self) -> str | None:
        import shutil

        if not any(map(shutil.which, (self.name, *self.other_commands))):
            return f"there is no {self.name} on PATH; {self.install_hint}"
        return None

    def start(self, sandbox: Sandbox, node: LocalNode) -> RunningNode:
        from launcher.runtimes.process import ProcessNode

        # The GPUs' numbers hold only in a container that shows them all.
        devices = "all" if node.gpu_numbers != node.gpus else ",".join(node.gpus)
        command = self._in_container(sandbox, node.command(sandbox), sys.executable, devices)
        return ProcessNode([*_cpu_limit(sandbox), *command], node)

    def srun(self, sandbox: Sandbox, command: list[str]) -> SrunRecipe:
        return SrunRecipe(self._in_container(sandbox, command, sandbox.python, None))

    def clear(self, run: RunRecord) -> None:
        from launcher.agent.containers.node import prune

        prune(self.name)

    def _in_container(self, sandbox: Sandbox, command: list[str], python: str, gpus: str | None) -> list[str]:
        from launcher.agent import commands, wire
        from launcher.agent.containers.base import ContainerSpec, Mount

        assert sandbox.image
        spec = ContainerSpec(
            tool=self.name,
            run_id=sandbox.run_id,
            image=sandbox.image,
            workdir=sandbox.view.code,
            mounts=[Mount(bind.source, bind.target, bind.read_only) for bind in sandbox.binds],
            read_only=sandbox.isolation.read_only,
            entrypoint=sandbox.isolation.entrypoint,
            no_network=sandbox.isolation.network == "none",
            gpus=gpus,
            hook_variables=sandbox.hook_variables,
            unpack=sandbox.isolation.unpack,
            follows_site=sandbox.runtime == "pyxis",
        )
        library = next(bind.source for bind in sandbox.binds if bind.target == LIBRARY)
        return commands.agent(library, "run-container", wire.dumps(spec), *command, python=python)


class EnrootRuntime(DaemonlessRuntime):
    name = "enroot"
    install_hint = "install enroot"
    detection = "hash enroot"
    uses_enroot = True
    image_format = ImageFormat(tool="enroot", suffix=".sqsh")

    def refusals(self, program: Program) -> Iterator[tuple[str, str]]:
        return refuse_sif(self.name, program)


class ApptainerRuntime(DaemonlessRuntime):
    name = "apptainer"
    install_hint = "install Apptainer, or load its module"
    detection = "hash apptainer || hash singularity"
    other_commands = ("singularity",)
    image_format = ImageFormat(tool="apptainer", suffix=".sif")


def refuse_sif(runtime: str, program: Program) -> Iterator[tuple[str, str]]:
    image = program.resources.container or ""
    if image.endswith(".sif"):
        yield (
            "slurm_config.container",
            f"{runtime} cannot run Apptainer's file {image}; pass --runtime apptainer, or name another image",
        )


def _cpu_limit(sandbox: Sandbox) -> list[str]:
    """A `taskset` prefix. It picks a random block of CPUs, so concurrent tasks do not all use the first."""
    wants, cpus = sandbox.resources, sorted(os.sched_getaffinity(0))
    count = (wants.cpus_per_task or 0) * wants.ntasks_per_node
    if not 0 < count < len(cpus):
        return []
    first = int.from_bytes(os.urandom(4)) % (len(cpus) // count) * count
    return ["taskset", "--cpu-list", ",".join(map(str, cpus[first : first + count]))]

"""enroot and Apptainer, which have no daemon. On each node, container.sh unpacks and removes the image."""

import os
from collections.abc import Iterator
from pathlib import Path

from launcher.model.pipeline import Program
from launcher.plan.images import ImageFormat
from launcher.plan.sandbox import LIBRARY, Sandbox
from launcher.runtimes.base import LocalNode, LocalRuntime, RunningNode, SlurmRuntime, SrunRecipe
from launcher.store.runs import RunRecord


class UnpackedRuntime(LocalRuntime, SlurmRuntime):
    """`name` is both the tool's command and its script in `sandbox/containers/`."""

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
        command = self._in_container(sandbox, node.command(sandbox), ["--gpus", devices])
        return ProcessNode([*_cpu_limit(sandbox), *command], node)

    def srun(self, sandbox: Sandbox, command: list[str]) -> SrunRecipe:
        return SrunRecipe(self._in_container(sandbox, command, []))

    def clear(self, run: RunRecord) -> None:
        import subprocess

        script = Path(__file__).parents[1] / "sandbox" / "containers/container.sh"
        # Our own stdout may be a JSON document, and bash's start-up file may print.
        command = ["bash", str(script), "prune", self.name]
        subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, check=False)

    def _in_container(self, sandbox: Sandbox, command: list[str], options: list[str]) -> list[str]:
        assert sandbox.image
        library = next(bind.source for bind in sandbox.binds if bind.target == LIBRARY)
        script = f"{library}/sandbox/containers/container.sh"
        words = ["bash", script, "run", self.name, sandbox.run_id, sandbox.image, sandbox.view.code]
        if sandbox.isolation.read_only:
            words.append("--read-only")
        if sandbox.isolation.entrypoint:
            words.append("--entrypoint")
        if sandbox.isolation.network == "none":
            words.append("--no-network")
        for name, value in sandbox.hook_variables.items():
            words += ["--env", f"{name}={value}"]
        for bind in sandbox.binds:
            words += ["--mount", bind.source, bind.target, "ro" if bind.read_only else "rw"]
        return [*words, *options, "--", *command]


class EnrootRuntime(UnpackedRuntime):
    name = "enroot"
    install_hint = "install enroot"
    detection = "hash enroot"
    uses_enroot = True
    image_format = ImageFormat(tool="enroot", suffix=".sqsh")

    def refusals(self, program: Program) -> Iterator[tuple[str, str]]:
        return refuse_sif(self.name, program)


class ApptainerRuntime(UnpackedRuntime):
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

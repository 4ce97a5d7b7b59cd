"""No container: the step is a process of the caller's. It isolates nothing."""

import re
from collections.abc import Iterator

from launcher.model.pipeline import Program
from launcher.plan.sandbox import Sandbox
from launcher.runtimes.base import (
    LocalNode,
    LocalRuntime,
    RunningNode,
    SlurmRuntime,
    SrunRecipe,
    refuse_no_network,
)


class HostRuntime(LocalRuntime, SlurmRuntime):
    name = "host"
    runs_images = False

    def refusals(self, program: Program) -> Iterator[tuple[str, str]]:
        yield from refuse_no_network(self.name, program)
        if program.isolation.read_only:
            yield (
                "sandbox.read_only",
                "the host runtime cannot be read-only; run the task in a container, or remove this key",
            )
        if program.isolation.entrypoint:
            yield (
                "sandbox.entrypoint",
                "the host runtime has no entrypoint; run the task in a container, or remove this key",
            )
        for mount in program.resources.container_mounts:
            yield (
                f"slurm_config.container_mounts.{mount.target}",
                f"{mount.target} cannot be mounted without a container; run the task in one, or remove the "
                "mount and use its source path directly",
            )

    def why_unavailable(self) -> str | None:
        from launcher.agent import commands

        said = commands.run(["bash", "--version"]).output
        version = re.search(r"(\d+)\.(\d+)", said)
        if version and (int(version[1]), int(version[2])) >= (4, 2):
            return None
        found = f"bash {version[0]}" if version else "no bash"
        return (
            f"a task with no container needs bash 4.2 or newer, and PATH has {found}; install a newer one "
            "(on a Mac, `brew install bash`), or run the task in a container with --image"
        )

    def start(self, sandbox: Sandbox, node: LocalNode) -> RunningNode:
        from launcher.runtimes.process import ProcessNode

        return ProcessNode(node.command(sandbox), node)

    def srun(self, sandbox: Sandbox, command: list[str]) -> SrunRecipe:
        return SrunRecipe(command)

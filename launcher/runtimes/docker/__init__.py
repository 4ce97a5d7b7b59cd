"""Docker, through its SDK, with one container for each node. The SDK is slow to load, so imports are lazy."""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from launcher.errors import Notify
from launcher.model.pipeline import Program
from launcher.plan.images import is_image_file
from launcher.plan.sandbox import Sandbox
from launcher.python import python_command
from launcher.runtimes.base import LocalNode, LocalRuntime, RunningNode
from launcher.store.runs import Image, RunRecord

if TYPE_CHECKING:
    from launcher.runtimes.docker.engine import Engine


class DockerRuntime(LocalRuntime):
    name = "docker"
    install_hint = "install Docker and start its engine"
    creation_lag = 3

    def __init__(self) -> None:
        self._engines: dict[int, Engine] = {}

    @property
    def engine(self) -> "Engine":
        """One for each process, since a forked supervisor must not share its parent's connections."""
        return self._engines.get(os.getpid()) or self._engines.setdefault(os.getpid(), self._new_engine())

    def _new_engine(self) -> "Engine":
        from launcher.runtimes.docker.engine import Engine

        return Engine()

    def refusals(self, program: Program) -> Iterator[tuple[str, str]]:
        image = program.resources.container or ""
        if is_image_file(image):
            yield (
                "slurm_config.container",
                f"{self.name.title()} cannot run the file {image}; name a registry image instead, for "
                "example with --image",
            )

    def why_unavailable(self) -> str | None:
        return self.engine.why_unavailable()

    def can_limit(self, controller: str) -> bool:
        return self.engine.can_limit(controller)

    def limitations(self) -> Iterator[str]:
        return self.engine.limitations()

    def fetch_image(self, name: str, notify: Notify) -> Image:
        return self.engine.fetch_image(name, notify)

    def start(self, sandbox: Sandbox, node: LocalNode) -> RunningNode:
        from launcher.runtimes.docker.container import ContainerNode

        return ContainerNode(self.engine, sandbox, node)

    def enter(self, node: str, command: list[str], *, terminal: bool) -> list[str]:
        return [
            *python_command("launcher.runtimes.docker.enter"),
            node,
            "terminal" if terminal else "pipes",
            *command,
        ]

    def clear(self, run: RunRecord) -> None:
        from launcher.runtimes.docker.container import remove_containers

        remove_containers(self.engine, run.run_id)

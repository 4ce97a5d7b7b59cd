"""Docker and Podman: one container for each node. Docker's SDK is slow to load, so imports are lazy."""

import threading
from collections.abc import Iterator
from functools import cached_property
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

_ONE_START_AT_A_TIME = threading.Lock()  # Podman 4.3's service can crash if it starts two at once


class DockerRuntime(LocalRuntime):
    name = "docker"
    creation_lag = 3

    @cached_property
    def engine(self) -> "Engine":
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

    def may_make_root(self) -> bool:
        return self.engine.caller[0] == 0

    def why_unavailable(self) -> str | None:
        return self.engine.why_unavailable()

    def can_limit(self, controller: str) -> bool:
        return self.engine.can_limit(controller)

    def limitations(self) -> Iterator[str]:
        return self.engine.limitations()

    def fetch_image(self, name: str, notify: Notify, pinned: Image | None = None) -> Image:
        return (
            self.engine.fetch_pinned(name, pinned, notify)
            if pinned
            else self.engine.fetch_image(name, notify)
        )

    def start(self, sandbox: Sandbox, node: LocalNode) -> RunningNode:
        from launcher.runtimes.docker.container import ContainerNode

        return ContainerNode(self.engine, sandbox, node)

    def enter(self, node: str, command: list[str], *, terminal: bool) -> list[str]:
        mode = "terminal" if terminal else "pipes"
        return [*python_command("launcher.runtimes.docker.enter"), node, mode, *command]

    def clear(self, run: RunRecord) -> None:
        from launcher.runtimes.docker.container import remove_containers

        remove_containers(self.engine, run.run_id)


class PodmanRuntime(DockerRuntime):
    name = "podman"

    def start(self, sandbox: Sandbox, node: LocalNode) -> RunningNode:
        with _ONE_START_AT_A_TIME:
            return super().start(sandbox, node)

    def enter(self, node: str, command: list[str], *, terminal: bool) -> list[str]:
        """Uses the command, because an exec through the API leaves a Podman process for five minutes."""
        return ["podman", "exec", "--interactive", *["--tty"] * terminal, node, *command]

    @cached_property
    def engine(self) -> "Engine":
        from launcher.runtimes.docker.podman import PodmanEngine

        return PodmanEngine()

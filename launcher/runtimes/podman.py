"""Podman, rootless or not. It reuses the Docker runtime, through Podman's Docker-compatible API."""

import threading
from typing import TYPE_CHECKING

from launcher.plan.sandbox import Sandbox
from launcher.runtimes.base import LocalNode, RunningNode
from launcher.runtimes.docker import DockerRuntime

if TYPE_CHECKING:
    from launcher.runtimes.docker.engine import Engine

_ONE_START_AT_A_TIME = threading.Lock()  # Podman 4.3's service can crash if it starts two at once


class PodmanRuntime(DockerRuntime):
    name = "podman"
    install_hint = "install Podman"

    def start(self, sandbox: Sandbox, node: LocalNode) -> RunningNode:
        with _ONE_START_AT_A_TIME:
            return super().start(sandbox, node)

    def enter(self, node: str, command: list[str], *, terminal: bool) -> list[str]:
        """Uses the command, because an exec through the API leaves a Podman process for five minutes."""
        return ["podman", "exec", "--interactive", *["--tty"] * terminal, node, *command]

    def _new_engine(self) -> "Engine":
        from launcher.runtimes.docker.podman import PodmanEngine

        return PodmanEngine()

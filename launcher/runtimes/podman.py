"""Podman, rootless or not. It shares Docker's code, through Podman's copy of Docker's API."""

import threading
from typing import TYPE_CHECKING

from launcher.plan.sandbox import Sandbox
from launcher.runtimes.base import LocalNode, RunningNode
from launcher.runtimes.docker import DockerRuntime

if TYPE_CHECKING:
    from launcher.runtimes.docker.engine import Engine

_ONE_START_AT_A_TIME = threading.Lock()  # the service of Podman 4.3 has died while it started two at once


class PodmanRuntime(DockerRuntime):
    name = "podman"
    install_hint = "install Podman"

    def start(self, sandbox: Sandbox, node: LocalNode) -> RunningNode:
        with _ONE_START_AT_A_TIME:
            return super().start(sandbox, node)

    def enter(self, node: str, command: list[str], *, terminal: bool) -> list[str]:
        """Not through the API, after which Podman keeps a process for five minutes."""
        return ["podman", "exec", "--interactive", *["--tty"] * terminal, node, *command]

    def _new_engine(self) -> "Engine":
        from launcher.runtimes.docker.podman import PodmanEngine

        return PodmanEngine()

"""Podman, rootless or not. It shares Docker's code, through Podman's copy of Docker's API."""

from typing import TYPE_CHECKING

from launcher.runtimes.docker import DockerRuntime

if TYPE_CHECKING:
    from launcher.runtimes.docker.engine import Engine


class PodmanRuntime(DockerRuntime):
    name = "podman"
    install_hint = "install Podman"

    def enter(self, node: str, command: list[str], *, terminal: bool) -> list[str]:
        """Not through the API, after which Podman keeps a process for five minutes."""
        return ["podman", "exec", "--interactive", *["--tty"] * terminal, node, *command]

    def _new_engine(self) -> "Engine":
        from launcher.runtimes.docker.podman import PodmanEngine

        return PodmanEngine()

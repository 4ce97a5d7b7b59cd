"""Podman, rootless or not. It shares Docker's code, through Podman's copy of Docker's API."""

from typing import TYPE_CHECKING

from launcher.runtimes.docker import DockerRuntime

if TYPE_CHECKING:
    from launcher.runtimes.docker.engine import Engine


class PodmanRuntime(DockerRuntime):
    name = "podman"
    install_hint = "install Podman"

    def _new_engine(self) -> "Engine":
        from launcher.runtimes.docker.podman import PodmanEngine

        return PodmanEngine()

"""Podman, through its copy of Docker's API. It has no daemon, so each process starts a service of its own."""

import os
import shutil
import subprocess
import threading
from functools import cached_property
from pathlib import Path
from typing import Any

from docker.errors import DockerException

from launcher.errors import Notify
from launcher.plan.images import parse_image_name
from launcher.runtimes.docker.engine import ENGINE_ERRORS, Engine, describe

SERVICE = Path(__file__).parents[2] / "sandbox/containers/podman_service.sh"


class PodmanEngine(Engine):
    title = "Podman"

    def __init__(self) -> None:
        self._starting = threading.Lock()
        self._service: subprocess.Popen[str] | None = None
        self._socket = ""

    def address(self) -> dict[str, Any]:
        with self._starting:
            if not self._socket:
                self._socket = self._start_service()
        return {"base_url": self._socket}

    def _start_service(self) -> str:
        """It ends when its standard input closes, and so with this process, however that ends."""
        # Podman would copy the service's proxy variables into every container.
        environment = {
            name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")
        }
        self._service = subprocess.Popen(
            ["bash", SERVICE],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env=environment | {"BASH_ENV": ""},
            text=True,
            errors="replace",
            start_new_session=True,
        )
        assert self._service.stdout
        with self._service.stdout as output:
            said = output.readline().strip()
        if not said.startswith("unix://"):
            raise DockerException(said or "its service ended without a message")
        return said

    def why_unavailable(self) -> str | None:
        if shutil.which("podman") is None:
            return "there is no podman on PATH; install Podman"
        try:
            _ = self.client
        except ENGINE_ERRORS as error:
            return f"Podman does not start ({describe(error)}); see what `podman info` says"
        return None

    @cached_property
    def is_rootless(self) -> bool:
        return os.getuid() != 0

    @property
    def caller(self) -> tuple[int, int]:
        return os.getuid(), os.getgid()

    @cached_property
    def _controllers(self) -> list[str]:
        """The copy of Docker's /info lists the machine's controllers, not those that this user may use."""
        with self.explained("describe itself"):
            answer = self.client.get(f"{self.client.base_url}/v4.0.0/libpod/info")
            answer.raise_for_status()
        return list(answer.json()["host"].get("cgroupControllers") or [])

    def can_limit(self, controller: str) -> bool:
        return controller in self._controllers

    def host_config(self, gpus: tuple[str, ...] = (), **settings: Any) -> dict[str, Any]:
        # Podman allows 2,048 threads by default, which a few ranks with data loaders exceed.
        config = super().host_config(gpus, **settings) | {"PidsLimit": -1}
        return config | ({"UsernsMode": "keep-id"} if self.is_rootless else {})

    def _gpu_request(self, gpus: tuple[str, ...]) -> dict[str, Any]:
        """By their CDI names. Podman would ignore Docker's kind of request."""
        return {"Devices": [{"PathOnHost": f"nvidia.com/gpu={gpu}"} for gpu in gpus]}

    def _pull(self, reference: str, notify: Notify) -> str:
        """By the command, which has the user's logins and proxies. A short name means Docker Hub."""
        name = parse_image_name(reference)
        whole = f"{name.registry}/{name.repository}" + (f"@{name.digest}" if name.digest else f":{name.tag}")
        done = subprocess.run(
            ["podman", "pull", "--quiet", "--", whole],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
        if done.returncode:
            raise DockerException(done.stderr.strip().rpartition("\n")[2])
        return whole

"""Podman, through its Docker-compatible API. It has no daemon, so each process starts its own service."""

import os
import shutil
import subprocess
from functools import cached_property
from pathlib import Path
from typing import Any

from docker.errors import DockerException

from launcher.errors import Notify
from launcher.plan.images import parse_image_name
from launcher.runtimes.docker.engine import ENGINE_ERRORS, Engine, describe

SERVICE = Path(__file__).parents[2] / "sandbox/containers/podman_service.sh"
SPEC_NAMES = {"working_dir": "work_dir", "environment": "env", "stdin_open": "stdin", "tty": "terminal"}
CPU_PERIOD = 100_000  # microseconds
UNLIMITED = 2**64 - 1


def _host_spec(host: dict[str, Any]) -> dict[str, Any]:
    """The host settings of Docker's SDK, under the names that Podman has for them."""
    mounts = [
        {
            "type": "bind",
            "source": mount["Source"],
            "destination": mount["Target"],
            "options": ["rbind", "ro" if mount["ReadOnly"] else "rw"],
        }
        for mount in host.get("mounts", [])
    ]
    mounts += [
        {"type": "tmpfs", "source": "tmpfs", "destination": target, "options": options.split(",")}
        for target, options in host.get("tmpfs", {}).items()
    ]
    limits = {"pids": {"limit": -1}}  # the default is 2,048 threads, which a few ranks' data loaders exceed
    if "mem_limit" in host:
        limits["memory"] = {"limit": host["mem_limit"], "swap": host["memswap_limit"]}
    if "nano_cpus" in host:
        limits["cpu"] = {"quota": host["nano_cpus"] * CPU_PERIOD // 10**9, "period": CPU_PERIOD}
    return {
        "mounts": mounts,
        "resource_limits": limits,
        "r_limits": [
            {"type": each.name, "soft": UNLIMITED, "hard": UNLIMITED} for each in host.get("ulimits", [])
        ],
        "netns": {"nsmode": host["network_mode"]},
        "init": host.get("init"),
        "shm_size": host.get("shm_size"),
        "groups": host.get("group_add"),
        "read_only_filesystem": host.get("read_only"),
    }


class PodmanEngine(Engine):
    title = "Podman"

    def __init__(self) -> None:
        super().__init__()
        self._services: list[subprocess.Popen[str]] = []  # each ends when its input is closed

    def address(self) -> dict[str, Any]:
        """Starts a service, which exits when this process does, however that happens."""
        service = subprocess.Popen(
            ["bash", SERVICE],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env=os.environ | {"BASH_ENV": "", "TMOUT": ""},
            text=True,
            errors="replace",
            start_new_session=True,
        )
        self._services.append(service)
        assert service.stdout
        with service.stdout as output:
            said = output.readline().strip()
        if not said.startswith("unix://"):
            raise DockerException(said or "its service ended without a message")
        return {"base_url": said}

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
        """The cgroup controllers that this user may use. Docker's /info would list all of the machine's."""
        with self.explained("report its settings"):
            return list(self._ask("GET", "info")["host"].get("cgroupControllers") or [])

    def can_limit(self, controller: str) -> bool:
        return controller in self._controllers

    def create(self, image: str, host: dict[str, Any], gpus: tuple[str, ...] = (), **options: Any) -> str:
        """Uses Podman's own API. The Docker-compatible one loses CDI devices and paths with a quote."""
        if gpus and self.shows_every_gpu:
            gpus = ("all",)  # the only name that CDI has there
        wanted = {SPEC_NAMES.get(name, name): value for name, value in options.items()} | _host_spec(host)
        wanted |= {
            "image": image,
            "devices": [{"path": f"nvidia.com/gpu={gpu}"} for gpu in gpus],
            "selinux_opts": ["disable"],
            "healthconfig": {"Test": ["NONE"]},
            "httpproxy": False,
        }
        if self.is_rootless:
            wanted["userns"] = {"nsmode": "keep-id"}
        return str(self._ask("POST", "containers/create", json=wanted)["Id"])

    def _ask(self, method: str, path: str, **request: Any) -> Any:
        answer = self.client.request(method, f"{self.client.base_url}/v4.0.0/libpod/{path}", **request)
        if not answer.ok:
            raise DockerException(answer.json()["message"])
        return answer.json()

    def _pull(self, reference: str, notify: Notify) -> str:
        """Runs `podman pull`, which has the user's registry logins. A short name means Docker Hub."""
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

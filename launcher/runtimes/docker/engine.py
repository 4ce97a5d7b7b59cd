"""The connection to an engine that speaks Docker's API, what that engine can do, and its images."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import docker
from docker.constants import MINIMUM_DOCKER_API_VERSION
from docker.errors import APIError, DockerException, NotFound
from docker.types import DeviceRequest
from docker.utils import kwargs_from_env

from launcher.errors import Notify, TargetError
from launcher.plan.images import parse_image_name
from launcher.store.runs import Image

ENGINE_ERRORS = (DockerException, OSError)  # requests' errors are OSErrors
RUN_LABEL = "sandbox-launcher.run"


def describe(error: BaseException) -> str:
    if isinstance(error, APIError) and error.explanation:
        return str(error.explanation)
    text = str(error)
    known = ("Permission denied", "No such file or directory", "Connection refused")
    return next((phrase.lower() for phrase in known if phrase in text), text)


class EngineIsRemote(DockerException):
    """The engine is reached over ssh, so it cannot mount this machine's folders."""


class Engine:
    """Docker's engine. Podman's is a subclass."""

    title = "Docker"

    def __init__(self) -> None:
        self._connecting = threading.Lock()
        self._clients: dict[int, docker.APIClient] = {}
        self._version: str | None = None

    def address(self) -> dict[str, Any]:
        context = None if os.environ.get("DOCKER_HOST") else docker.ContextAPI.get_current_context()
        if context and context.name != "default":
            return {"base_url": context.Host, "tls": context.TLSConfig or False}
        return dict(kwargs_from_env())

    @property
    def client(self) -> docker.APIClient:
        """One for each process. A forked supervisor keeps what its parent learned, but not its sockets."""
        with self._connecting:
            if os.getpid() not in self._clients:
                self._clients[os.getpid()] = self._connect()
            return self._clients[os.getpid()]

    def _connect(self) -> docker.APIClient:
        """Gets the API version from /_ping. The SDK's default, /version, starts three programs."""
        address = self.address()
        if address.get("base_url", "").startswith("ssh://"):
            raise EngineIsRemote("it is on another machine")
        if self._version is None:
            with docker.APIClient(**address, version=MINIMUM_DOCKER_API_VERSION) as probe:
                answer = probe.get(f"{probe.base_url}/_ping", timeout=60)
            answer.raise_for_status()
            self._version = answer.headers.get("API-Version")
        client = docker.APIClient(**address, version=self._version, timeout=600)
        # For a socket there is no proxy to look up, which would take longer than most requests.
        client.trust_env = not client.base_url.startswith("http+docker://")
        return client

    @contextmanager
    def explained(self, doing: str) -> Iterator[None]:
        try:
            yield
        except ENGINE_ERRORS as error:
            raise TargetError(f"{self.title} could not {doing}: {describe(error)}") from None

    def why_unavailable(self) -> str | None:
        try:
            _ = self.client
        except EngineIsRemote:
            return (
                "Docker's engine is on another machine, which cannot mount this one's folders; "
                "run the launcher on that machine, or use a local engine"
            )
        except ENGINE_ERRORS as error:
            is_denied = describe(error) == "permission denied"
            fix = "join the `docker` group" if is_denied else "start it, or set DOCKER_HOST"
            return f"Docker's engine does not answer ({describe(error)}); {fix}"
        return None

    @cached_property
    def info(self) -> dict[str, Any]:
        """The engine's /info. It is slow, so an ordinary task never asks for it."""
        with self.explained("report its settings"):
            return dict(self.client.info())

    @cached_property
    def is_rootless(self) -> bool:
        """Skips the slow /info unless the caller owns the engine's socket, as is true of a rootless one."""
        socket = getattr(getattr(self.client, "_custom_adapter", None), "socket_path", "")
        if os.getuid() == 0 or not os.path.exists(socket) or os.stat(socket).st_uid != os.getuid():
            return False
        return "name=rootless" in (self.info.get("SecurityOptions") or [])

    @property
    def caller(self) -> tuple[int, int]:
        """The caller's uid and gid, as a container sees them."""
        return (0, 0) if self.is_rootless else (os.getuid(), os.getgid())

    @property
    def shows_every_gpu(self) -> bool:
        """Under WSL2 all GPUs are one device, so a container that gets one gets all."""
        return "microsoft" in self.info.get("KernelVersion", "").lower()

    def can_limit(self, controller: str) -> bool:
        """`controller` is `memory` or `cpu`."""
        return bool(self.info.get({"memory": "MemoryLimit", "cpu": "CpuCfsQuota"}[controller]))

    def limitations(self) -> Iterator[str]:
        """What this engine cannot do that Docker's usual engine on Linux can."""
        if self.is_rootless:
            yield "it is rootless, so it cannot lift the locked-memory limit (ulimit -l) for NCCL"
            yield "it is rootless, so a task cannot use files that only your secondary groups may read"
        if self.caller[0] != os.getuid():
            yield "it is rootless, so tasks run as root inside, on a network that is not this machine's"
        for controller, key in (("memory", "mem"), ("cpu", "cpus_per_task")):
            if not self.can_limit(controller):
                yield f"it cannot enforce `{key}`, because it may not use the {controller} cgroup"
        if self.info.get("OperatingSystem") == "Docker Desktop":
            yield (
                f"Docker Desktop runs tasks in a virtual machine, with {self.info['NCPU']} CPUs and "
                f"{self.info['MemTotal'] >> 20} MiB of memory, and only the folders that are shared with it"
            )
            yield "under Docker Desktop, 127.0.0.1 in a task is not this machine unless host networking is on"

    def create(self, image: str, host: dict[str, Any], gpus: tuple[str, ...] = (), **options: Any) -> str:
        """Returns the container's id. `host` and `options` are the SDK's, for the host and the container."""
        config = self.client.create_host_config(
            **host,
            # SELinux would deny every mount. Relabelling them instead would change the user's own folders.
            security_opt=["label=disable"],
            device_requests=[DeviceRequest(device_ids=list(gpus), capabilities=[["gpu"]])] if gpus else None,
        )
        made = self.client.create_container(
            image, host_config=config, healthcheck={"test": ["NONE"]}, use_config_proxy=False, **options
        )
        return str(made["Id"])

    @contextmanager
    def helper(self, image: str, run_id: str, mounts: list[Any], **options: Any) -> Iterator[str]:
        """A container with no network, which is not yet started, and is removed after the block."""
        host = {"mounts": mounts, "network_mode": "none"}
        container = self.create(image, host, labels={RUN_LABEL: run_id}, **options)
        try:
            yield container
        finally:
            self.client.remove_container(container, v=True, force=True)

    def fetch_image(self, name: str, notify: Notify) -> Image:
        reference = name.removeprefix("docker://").removeprefix("dockerd://").replace("#", "/", 1)
        with self.explained(f"get the image {reference}"):
            try:
                details = self.client.inspect_image(reference)
            except NotFound:
                notify(f"pulling {reference}")
                details = self.client.inspect_image(self._pull(reference, notify))
        published = details.get("RepoDigests") or [details["Id"]]
        return Image(details["Id"], published[0].rpartition("@")[2])

    def fetch_pinned(self, name: str, pinned: Image, notify: Notify) -> Image:
        """By its digest, if the engine does not have it."""
        with self.explained(f"get the image {name}"), suppress(NotFound):
            if pinned.reference and self.client.inspect_image(pinned.reference):
                return pinned
        if pinned.digest in (None, pinned.reference):
            raise TargetError(
                f"the version of {name} that the run used was never pushed, and is gone; start a new run"
            )
        return self.fetch_image(str(parse_image_name(name)._replace(digest=pinned.digest)), notify)

    def _pull(self, reference: str, notify: Notify) -> str:
        """Returns the name that the image has in the engine."""
        layers: dict[str, tuple[int, int]] = {}
        last_told = time.monotonic()
        for event in self.client.pull(reference, stream=True, decode=True):
            if "error" in event:
                raise DockerException(event["error"])
            progress = event.get("progressDetail") or {}
            if event.get("status") == "Downloading" and progress.get("total"):
                layers[event["id"]] = (progress.get("current", 0), progress["total"])
                if time.monotonic() - last_told > 2:
                    last_told = time.monotonic()
                    done, total = (sum(sizes) >> 20 for sizes in zip(*layers.values(), strict=True))
                    notify(f"pulling {reference}: {done} of {total} MiB")
        return reference

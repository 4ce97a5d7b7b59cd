"""The connection to Docker's engine, and its images."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import docker
from docker.constants import MINIMUM_DOCKER_API_VERSION
from docker.errors import APIError, DockerException, NotFound
from docker.utils import kwargs_from_env

from launcher.errors import Notify, TargetError
from launcher.store.runs import Image

ENGINE_ERRORS = (DockerException, OSError)  # requests' errors are OSErrors


def client() -> docker.APIClient:
    return _client_of_process(os.getpid())


@cache
def _client_of_process(pid: int) -> docker.APIClient:
    """By process, since a forked supervisor must not share its parent's connections."""
    return docker.APIClient(**_address(), version=_api_version(), timeout=600)


def _address() -> dict[str, Any]:
    context = None if os.environ.get("DOCKER_HOST") else docker.ContextAPI.get_current_context()
    if context and context.name != "default":
        return {"base_url": context.Host, "tls": context.TLSConfig or False}
    return dict(kwargs_from_env())


@cache
def _api_version() -> str | None:
    """From a ping. The SDK would ask for /version, for which the engine starts three programs."""
    with docker.APIClient(**_address(), version=MINIMUM_DOCKER_API_VERSION) as probe:
        answer = probe.get(f"{probe.base_url}/_ping", timeout=60)
    answer.raise_for_status()
    return answer.headers.get("API-Version")


def describe(error: BaseException) -> str:
    if isinstance(error, APIError) and error.explanation:
        return str(error.explanation)
    text = str(error)
    known = ("Permission denied", "No such file or directory", "Connection refused")
    return next((phrase.lower() for phrase in known if phrase in text), text)


@contextmanager
def explained(doing: str) -> Iterator[None]:
    try:
        yield
    except ENGINE_ERRORS as error:
        raise TargetError(f"Docker could not {doing}: {describe(error)}") from None


def why_unavailable() -> str | None:
    try:
        if _address().get("base_url", "").startswith("ssh://"):
            return "Docker's engine is on another machine, which cannot mount this one's folders; run there"
        client()
    except ENGINE_ERRORS as error:
        fix = (
            "join the `docker` group"
            if describe(error) == "permission denied"
            else "start it, or set DOCKER_HOST"
        )
        return f"Docker's engine does not answer ({describe(error)}); {fix}"
    return None


@cache
def is_rootless() -> bool:
    """There the container's root is the caller. Only an engine that listens as the caller can be."""
    socket = getattr(getattr(client(), "_custom_adapter", None), "socket_path", "")
    if os.getuid() == 0 or not os.path.exists(socket) or os.stat(socket).st_uid != os.getuid():
        return False
    return "name=rootless" in (client().info().get("SecurityOptions") or [])


def docker_reference(name: str) -> str:
    return name.removeprefix("docker://").removeprefix("dockerd://").replace("#", "/", 1)


def fetch_image(name: str, notify: Notify) -> Image:
    reference = docker_reference(name)
    with explained(f"get the image {reference}"):
        try:
            details = client().inspect_image(reference)
        except NotFound:
            _pull(reference, notify)
            details = client().inspect_image(reference)
    published = details.get("RepoDigests") or [details["Id"]]
    return Image(details["Id"], published[0].rpartition("@")[2])


def _pull(reference: str, notify: Notify) -> None:
    notify(f"pulling {reference}")
    layers: dict[str, tuple[int, int]] = {}
    last_told = time.monotonic()
    for event in client().pull(reference, stream=True, decode=True):
        if "error" in event:
            raise DockerException(event["error"])
        progress = event.get("progressDetail") or {}
        if event.get("status") == "Downloading" and progress.get("total"):
            layers[event["id"]] = (progress.get("current", 0), progress["total"])
            if time.monotonic() - last_told > 2:
                last_told = time.monotonic()
                done, total = (sum(sizes) >> 20 for sizes in zip(*layers.values(), strict=True))
                notify(f"pulling {reference}: {done} of {total} MiB")

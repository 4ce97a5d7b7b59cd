"""The containers that steps run in. A runtime is a `Runtime` subclass, and one line here."""

from functools import cache
from importlib import import_module
from typing import TypeVar

from launcher.errors import InputError
from launcher.model.pipeline import Pipeline
from launcher.plan.jobs import programs_of
from launcher.runtimes.base import Runtime

Kind = TypeVar("Kind", bound=Runtime)

# In the order of preference, for a cluster that names none.
RUNTIMES = {
    "host": "launcher.runtimes.host:HostRuntime",
    "docker": "launcher.runtimes.docker:DockerRuntime",
    "podman": "launcher.runtimes.docker:PodmanRuntime",
    "pyxis": "launcher.runtimes.pyxis:PyxisRuntime",
    "enroot": "launcher.runtimes.daemonless:EnrootRuntime",
    "apptainer": "launcher.runtimes.daemonless:ApptainerRuntime",
}


@cache
def get_runtime(name: str | None) -> Runtime:
    """With no name, that of the host."""
    name = name or "host"
    if name not in RUNTIMES:
        raise InputError(f"there is no runtime {name!r}; choose from {', '.join(RUNTIMES)}")
    module, _, attribute = RUNTIMES[name].partition(":")
    runtime: Runtime = getattr(import_module(module), attribute)()
    return runtime


def runtime_as(kind: type[Kind], name: str | None) -> Kind:
    """`get_runtime` with a narrower type, for a runtime that was already checked against the backend."""
    runtime = get_runtime(name)
    assert isinstance(runtime, kind)
    return runtime


def container_runtimes(kind: type[Kind], named: str | None = None) -> list[Kind]:
    """The one that is `named`, or else all, in the order of preference."""
    names = [named] if named else [name for name in RUNTIMES if name != "host"]
    return [runtime for runtime in map(get_runtime, names) if isinstance(runtime, kind)]


def fittest_first(runtimes: list[Kind], pipeline: Pipeline) -> list[Kind]:
    """Sorts the runtimes that support the whole pipeline, such as its .sif files, before the others."""
    programs = [program for _, program in programs_of(pipeline) if program.resources.container]
    return sorted(runtimes, key=lambda runtime: any(any(runtime.refusals(each)) for each in programs))

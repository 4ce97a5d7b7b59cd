"""In what a step runs. A runtime is one module with a `Runtime` subclass, and one line here."""

from functools import cache
from importlib import import_module

from launcher.errors import InputError
from launcher.model.pipeline import Pipeline
from launcher.plan.jobs import programs_of
from launcher.runtimes.base import Runtime

# In the order of preference, for a cluster that names none.
RUNTIMES = {
    "host": "launcher.runtimes.host:HostRuntime",
    "docker": "launcher.runtimes.docker:DockerRuntime",
    "pyxis": "launcher.runtimes.pyxis:PyxisRuntime",
    "enroot": "launcher.runtimes.enroot:EnrootRuntime",
    "apptainer": "launcher.runtimes.apptainer:ApptainerRuntime",
}


@cache
def get_runtime(name: str) -> Runtime:
    if name not in RUNTIMES:
        raise InputError(f"there is no runtime {name!r}; choose from {', '.join(RUNTIMES)}")
    module, _, attribute = RUNTIMES[name].partition(":")
    runtime: Runtime = getattr(import_module(module), attribute)()
    return runtime


def container_runtimes(backend: str) -> list[Runtime]:
    return [
        runtime for name in RUNTIMES if name != "host" and backend in (runtime := get_runtime(name)).backends
    ]


def fittest_first(runtimes: list[Runtime], pipeline: Pipeline) -> list[Runtime]:
    """Those that can do all that the pipeline asks, such as run a .sif file, come before the others."""
    programs = [program for _, program in programs_of(pipeline) if program.resources.container]
    return sorted(runtimes, key=lambda runtime: any(any(runtime.refusals(each)) for each in programs))

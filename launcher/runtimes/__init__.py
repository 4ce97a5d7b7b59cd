"""In what a step runs. A runtime is one module with a `Runtime` subclass, and one line here."""

from functools import cache
from importlib import import_module

from launcher.errors import InputError
from launcher.runtimes.base import Runtime

# In the order of preference, for a cluster that names none.
RUNTIMES = {
    "host": "launcher.runtimes.host:HostRuntime",
    "docker": "launcher.runtimes.docker:DockerRuntime",
    "pyxis": "launcher.runtimes.pyxis:PyxisRuntime",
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

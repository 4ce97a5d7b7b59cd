"""Where and when tasks run. A backend is one package with a `Backend` subclass, and one line here."""

from importlib import import_module

from launcher.backends.base import Backend
from launcher.model.pipeline import Cluster, Resolution

BACKENDS = {
    "local": "launcher.backends.local:LocalBackend",
    "slurm": "launcher.backends.slurm.jobs:JobsBackend",
    "nemo": "launcher.backends.nemo:nemo_backend",
}


def get_backend(cluster: Cluster, hidden: frozenset[str] = frozenset()) -> Backend:
    """`hidden` names the secret variables of this shell. A job gets one only if its task asks for it."""
    module, _, attribute = BACKENDS[cluster.backend].partition(":")
    backend: Backend = getattr(import_module(module), attribute)(cluster, hidden)
    return backend


def backend_for(resolution: Resolution, hidden: frozenset[str] = frozenset()) -> Backend:
    """The backend that submits this pipeline. `pack` has an effect only on Slurm."""
    if resolution.cluster.has_holds and (resolution.hold or resolution.pipeline.pack):
        from launcher.backends.slurm.allocation.backend import HoldBackend, PackBackend

        if resolution.hold:
            return HoldBackend(resolution.cluster, hidden, resolution.hold)
        return PackBackend(resolution, hidden)
    return get_backend(resolution.cluster, hidden)

"""Runs tasks through a nemo-run executor. nemo-run only launches; scripts and states are the launcher's.

Slurm can run a whole pipeline by itself, so `SlurmExecutor` builds on the Slurm backend. The other executors
have no dependencies, retries or time limits, so the local supervisor drives them.
"""

from launcher.backends.base import Backend
from launcher.backends.nemo.executors import executor_name
from launcher.model.pipeline import Cluster


def nemo_backend(cluster: Cluster, hidden: frozenset[str]) -> Backend:
    """The backend that suits the profile's executor."""
    if executor_name(cluster) == "SlurmExecutor":
        from launcher.backends.nemo.slurm import NemoSlurmBackend

        return NemoSlurmBackend(cluster, hidden)
    from launcher.backends.nemo.supervised import SupervisedBackend

    return SupervisedBackend(cluster, hidden)

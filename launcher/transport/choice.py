"""Choosing the transport for a cluster."""

from launcher.model.pipeline import Cluster
from launcher.transport.base import Transport
from launcher.transport.local import LocalTransport


def open_transport(cluster: Cluster, hidden: frozenset[str]) -> Transport:
    if cluster.host is None:
        return LocalTransport(hidden, cluster.slurm_cluster)
    from launcher.transport.ssh import SshTransport

    return SshTransport(cluster, hidden)

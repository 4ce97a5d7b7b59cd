"""Holds: allocations that wait in the queue once, and then take run after run."""

import re
from typing import Any

from msgspec.structs import replace

from launcher.agent.login.site import node_kinds
from launcher.backends import get_backend
from launcher.backends.slurm.allocation import holds
from launcher.backends.slurm.nodes import nodes_of, smallest_node
from launcher.config.profiles import find_cluster
from launcher.config.resolve import resolve_hold
from launcher.errors import InputError
from launcher.model.pipeline import Cluster
from launcher.model.units import parse_time
from launcher.plan.steps import CPUS_PER_GPU
from launcher.transport.base import Transport


def start_hold(
    name: str = "default",
    cluster: str | None = None,
    *,
    nodes: int | str | None = None,
    gpus: int | str | None = None,
    cpus: int | str | None = None,
    mem: int | str | None = None,
    time: int | str | None = None,
    partition: str | None = None,
    idle: int | str = "30m",
) -> dict[str, Any]:
    """Queues an allocation, and returns what `hold start --json` prints. Sizes are for each node."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", name):
        raise InputError(
            f"{name!r} is not a valid name for a hold; use a letter, then up to 63 letters, digits, - and _"
        )
    try:
        idle_seconds = parse_time(str(idle))
    except ValueError as error:
        raise InputError(f"--idle: {error}") from None
    if not idle_seconds:
        raise InputError("--idle: the time cannot be 0 or unlimited; give a time such as 2h")
    resolution = resolve_hold(
        cluster, nodes=nodes, gpus=gpus, cpus=cpus, mem=mem, time=time, partition=partition
    )
    wants = resolution.pipeline.tasks[0].resources
    transport = _transport(resolution.cluster)
    wants = replace(wants, ntasks_per_node=1)
    if wants.gpus_per_node and not wants.cpus_per_task:
        listing = transport.ask(node_kinds)
        node = smallest_node(nodes_of(listing, wants.partition), wants)
        cpus = CPUS_PER_GPU * wants.gpus_per_node
        wants = replace(wants, cpus_per_task=min(cpus, node.cpus) if node else cpus)
    job_id = holds.start_hold(transport, resolution.cluster, name, wants, idle_seconds)
    listed = (each.describe() for each in holds.list_holds(transport) if each.job_id == job_id)
    return next(listed, {"name": name, "job_id": job_id, "state": "ended"})


def list_holds(cluster: str | None = None) -> list[dict[str, Any]]:
    """What `hold ls --json` prints."""
    return [hold.describe() for hold in holds.list_holds(_transport(find_cluster(cluster)))]


def release_hold(name: str, cluster: str | None = None) -> dict[str, Any]:
    """Ends the hold, and with it whatever runs there."""
    found = find_cluster(cluster)
    transport = _transport(found)
    hold = holds.find_hold(transport, found, name)
    holds.release_hold(transport, hold)
    return hold._replace(state="released", seconds_left=0).describe()


def _transport(cluster: Cluster) -> Transport:
    if not cluster.has_holds:
        raise InputError(
            f"a hold is a Slurm allocation, and the backend of cluster {cluster.name} is {cluster.backend}; "
            "name a Slurm cluster with --cluster"
        )
    return get_backend(cluster).transport

"""The sizes of a cluster's nodes, to which the launcher's own defaults for CPUs and memory shrink. Pure."""

import re
from collections.abc import Iterable, Iterator

from launcher.agent.allocation.room import Size
from launcher.agent.slurm import seconds_of
from launcher.model.pipeline import Resources
from launcher.plan.steps import NodeSize

USABLE_MEMORY = 0.9  # sites keep some of a node's memory for the system


def nodes_of(listing: str, partition: str | None) -> Iterator[Size]:
    """One node of each kind. `listing` is the answer of `site.node_kinds`."""
    for _, _, cpus, memory, gres, *_ in _rows_of(listing, partition):
        gpus = re.findall(r"(?:^|,)gpu(?::[^:,(]+)?:(\d+)", gres)
        usable = int(int(memory.rstrip("+")) * USABLE_MEMORY)
        yield Size(1, int(cpus.rstrip("+")), sum(map(int, gpus)), usable)


def longest_time(listing: str, partition: str | None) -> int | None:
    """The partition's limit in seconds, if it has one."""
    return min(filter(None, (seconds_of(row[5]) for row in _rows_of(listing, partition))), default=None)


def _rows_of(listing: str, partition: str | None) -> Iterator[list[str]]:
    for row in node_rows(listing):
        if row[0].removesuffix("*") in partition.split(",") if partition else row[0].endswith("*"):
            yield row


def node_rows(listing: str) -> list[list[str]]:
    return [row for line in listing.splitlines() if len(row := line.split("|")) == 7]


def smallest_node(nodes: Iterable[Size], least: Resources) -> NodeSize | None:
    """Of those that can take `least`. A job of that size then fits wherever its other options send it."""
    cpus = least.ntasks_per_node * (least.cpus_per_task or 1)
    able = [node for node in nodes if node.cpus >= cpus]
    # A site that does not manage its GPUs lists none.
    able = [node for node in able if node.gpus >= (least.gpus_per_node or 0)] or able
    if not able:
        return None
    memories = [node.mem for node in able if node.mem > max(1, least.mem_mib or 0)]
    return NodeSize(min(node.cpus for node in able), min(memories, default=least.mem_mib or 0))

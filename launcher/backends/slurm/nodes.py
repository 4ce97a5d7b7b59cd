"""The sizes of a cluster's nodes, to which the launcher's own defaults for CPUs and memory shrink. Pure."""

import re
from collections.abc import Iterable, Iterator

from launcher.agent.allocation.room import Size
from launcher.model.pipeline import Resources
from launcher.plan.steps import NodeSize

USABLE_MEMORY = 0.9  # sites keep some of a node's memory for the system


def nodes_of(listing: str, partition: str | None) -> Iterator[Size]:
    """One node of each kind. `listing` is the answer of `site.node_kinds`."""
    for name, _, cpus, memory, gres, *_ in node_rows(listing):
        if name.removesuffix("*") in partition.split(",") if partition else name.endswith("*"):
            gpus = re.findall(r"(?:^|,)gpu(?::[^:,(]+)?:(\d+)", gres)
            usable = int(int(memory.rstrip("+")) * USABLE_MEMORY)
            yield Size(1, int(cpus.rstrip("+")), sum(map(int, gpus)), usable)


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

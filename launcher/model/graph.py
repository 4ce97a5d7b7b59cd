"""The order of tasks: cycles in `needs`, and what is left of it under `--only`."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter

Needs = Mapping[str, Sequence[str]]


def runnable_order(needs: Needs) -> list[str]:
    """Leaves out the tasks in or behind a cycle."""
    sorter = TopologicalSorter(needs)
    with suppress(CycleError):  # it still gives the tasks that no cycle blocks
        sorter.prepare()
    order: list[str] = []
    while ready := sorter.get_ready():
        order += ready
        sorter.done(*ready)
    return order


def find_cycles(needs: Needs) -> list[list[str]]:
    """In each, a task needs the next, and the last needs the first."""
    runnable = set(runnable_order(needs))
    seen = set(runnable)
    cycles = []
    for name in needs:
        walk = []
        while name not in seen:
            seen.add(name)
            walk.append(name)
            name = next(parent for parent in needs[name] if parent not in runnable)
        if name in walk:
            cycles.append(walk[walk.index(name) :])
    return cycles


def needs_among(needs: Needs, kept: Collection[str]) -> dict[str, tuple[str, ...]]:
    """Kept tasks stay in order, also where that order ran through a task that is left out."""
    nearest_kept: dict[str, tuple[str, ...]] = {}
    for name in runnable_order(needs):
        found = (
            each for parent in needs[name] for each in ((parent,) if parent in kept else nearest_kept[parent])
        )
        nearest_kept[name] = tuple(dict.fromkeys(found))
    return {name: nearest_kept[name] for name in needs if name in kept}


def ancestors(needs: Needs, *names: str) -> set[str]:
    """What they need, directly or not."""
    found: set[str] = set()
    pending = list(names)
    while pending:
        fresh = set(needs[pending.pop()]) - found
        found |= fresh
        pending += fresh
    return found


def descendants(needs: Needs, names: Collection[str]) -> dict[str, str]:
    """The tasks that need one of `names`, directly or not, each with such a name."""
    found: dict[str, str] = {}
    for name in runnable_order(needs):
        for need in needs[name]:
            if need in names or need in found:
                found.setdefault(name, need if need in names else found[need])
    return found


def twin_ancestors(needs: Needs, twins: Needs, name: str) -> set[str]:
    """The ancestors that are reached only through `needs_each`, so that shard N needs only their shard N."""
    linked = ancestors(twins, name)
    whole = {need for each in (name, *linked) for need in needs[each] if need not in twins[each]}
    return linked - whole - ancestors(needs, *whole) if linked else linked

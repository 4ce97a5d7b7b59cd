"""`pipeline.services` and `uses`. A shared service is resolved once, and is a service of each user."""

from collections.abc import Mapping

from launcher.config.merge import checks
from launcher.config.merge.settings import Layer, value_of
from launcher.config.mistakes import Report, unknown
from launcher.config.syntax.nodes import Node
from launcher.errors import quoted
from launcher.model import graph
from launcher.model.pipeline import Task


def used_by(
    settings: Layer, own: dict[str, Layer], shared: dict[str, Layer], report: Report
) -> dict[str, Layer]:
    used = {}
    for name, node in value_of(settings, "uses", ()):
        if name in own:
            fix = "rename one of the two" if name in shared else "it needs no `uses`"
            report.add(node, f"uses: the task has a service {quoted(name)} of its own; {fix}")
        elif name in shared:
            used[name] = shared[name]
        elif shared:
            report.add(node, "uses: " + unknown("service", name, shared))
        else:
            report.add(node, f"uses: there is no service {quoted(name)}; define it under pipeline.services")
    return used


def needs_of(layer: Layer, tasks: Mapping[str, object], report: Report) -> tuple[str, ...]:
    for name, node in value_of(layer, "needs", ()):
        if name not in tasks:
            report.add(node, "needs: " + unknown("task", name, tasks))
    return tuple(dict.fromkeys(name for name, _ in value_of(layer, "needs", ()) if name in tasks))


def check_shared(
    shared: dict[str, Layer], nodes: dict[str, Node], tasks: dict[str, Task], report: Report
) -> None:
    used = {name for task in tasks.values() for name in task.uses}
    for name, layer in shared.items():
        checks.check_task({}, {name: layer}, report)
        checks.check_has_no_shard(layer, report)
        for task in (task for task in tasks.values() if name in task.uses):
            for twin, node in value_of(layer, "needs", ()):
                if twin in task.needs_each:
                    message = f"{name} needs all of {twin}, so its user {task.name} cannot follow one shard"
                    report.add(node, f"{message}; give {task.name} the same shards in place of needs_each")
        if name in tasks:
            report.add(nodes[name], f"a task and a service are both named {quoted(name)}; rename one")
        elif name not in used:
            report.warn(nodes[name], f"no task uses {name}, so it never starts; add `uses: [{name}]` to one")


def circular_user(service: str, needs: tuple[str, ...], tasks: dict[str, Task]) -> str | None:
    """A task that uses the service, and that the service waits for."""
    before = {*needs, *graph.ancestors({name: task.needs for name, task in tasks.items()}, *needs)}
    return next((name for name, task in tasks.items() if name in before and service in task.uses), None)

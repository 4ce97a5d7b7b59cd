"""The tasks in whose records an attempt looks for a crash that it would build on."""

from collections.abc import Mapping, Sequence

from launcher.model.graph import runnable_order
from launcher.model.pipeline import Pipeline
from launcher.plan.links import Link, tasks_before


def risky_needs(
    pipeline: Pipeline, links: Mapping[str, Link], inherited: Mapping[str, Sequence[str]]
) -> dict[str, dict[str, bool]]:
    """By task. True where a shard needs only its twin. In most pipelines no task can run after a crash."""
    tasks, found = {task.name: task for task in pipeline.tasks}, dict[str, dict[str, bool]]()
    behind_skipped: dict[str, set[str]] = {}  # a `resume` may skip a task that has failed, and its files stay
    for name in runnable_order(pipeline.needs):
        link = links[name]
        skipped = [need for need in tasks[name].needs if tasks[need].skip]
        behind_skipped[name] = {each for need in skipped for each in (need, *behind_skipped[need])}
        found[name] = dict.fromkeys(sorted({*behind_skipped[name], *inherited.get(name, ())}), False)
        if link.when != "success":
            found[name] |= tasks_before(links, name)
        for need in link.needs:
            if links[need].allow_to_fail or found.get(need):
                found[name].setdefault(need, need in link.twins)
    return {name: risky for name, risky in found.items() if risky}

"""The dependencies between tasks, once skipped tasks and finished shards are taken into account."""

from collections.abc import Mapping

from msgspec import Struct

from launcher.model.graph import ancestors, runnable_order, twin_ancestors
from launcher.model.pipeline import Pipeline, Task

EXPORTERS = "common/scripts/export_to_"  # these scripts are told how every shard of the run has ended


class Link(Struct, frozen=True, kw_only=True):
    """A task's place in the graph. `shards` are the ones that this submission runs.

    `twins` are those of `needs` that come from `needs_each`: there a shard needs only its twin, the shard
    with the same number.

    A task with `for_each` does not need its `producer`, but what that needs. Its dependents need both. Its
    `shards` are those of the producer.
    """

    needs: tuple[str, ...]
    twins: tuple[str, ...]
    when: str
    allow_to_fail: bool
    shards: tuple[int, ...]
    all_shards: tuple[int, ...]
    is_skipped: bool
    is_export: bool
    producer: str | None
    is_server: bool = False


def shards_of(task: Task) -> tuple[int, ...]:
    return task.resources.array.indices if task.resources.array else (0,)


def make_links(pipeline: Pipeline, shards: Mapping[str, tuple[int, ...]] | None = None) -> dict[str, Link]:
    """Parents first. `shards` selects what to run; shards that it leaves out have already succeeded.

    With a → b → c, c still needs a if b is skipped or finished.
    """
    tasks = {task.name: task for task in pipeline.tasks}
    links: dict[str, Link] = {}
    for name in runnable_order({name: task.needs for name, task in tasks.items()}):
        task = tasks[name]
        needs: dict[str, bool] = {}  # True where only the twin is needed
        producer = task.for_each.task if task.for_each and not task.skip else None
        for need in task.needs:
            if need == producer:
                if tasks[need].when == "success":
                    needs |= {each: False for each in links[need].needs if each not in links[need].twins}
                continue
            for each in links[need].needs if tasks[need].skip else (need,):
                is_twin = need in task.needs_each and (each == need or each in links[need].twins)
                needs[each] = is_twin and needs.get(each, True)
        for each in filter(None, [links[need].producer for need in needs]):
            if not tasks[each].skip:
                needs[each] = False
        if shards is not None and task.when == "success":
            done = [need for need in needs if not shards.get(need)]
            for each in (each for need in done for each in links[need].needs if shards.get(each)):
                needs.setdefault(each, False)
        links[name] = Link(
            needs=tuple(needs),
            twins=tuple(need for need, is_twin in needs.items() if is_twin),
            when=task.when,
            allow_to_fail=task.allow_to_fail,
            shards=() if task.skip else shards_of(task) if shards is None else shards.get(name, ()),
            all_shards=shards_of(task),
            is_skipped=task.skip,
            is_export=EXPORTERS in (task.script or task.inline or ""),
            producer=producer,
            is_server=task.is_server,
        )
    return links


def tasks_before(links: Mapping[str, Link], name: str) -> dict[str, bool]:
    """The task's ancestors. The value is True where a shard needs only its twin, not the whole task."""
    needs = {each: link.needs for each, link in links.items()}
    twins = twin_ancestors(needs, {each: link.twins for each, link in links.items()}, name)
    before = ancestors(needs, name)
    return {each: each in twins for each in links if each in before}

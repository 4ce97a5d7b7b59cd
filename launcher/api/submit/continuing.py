"""`--continue RUN`: which outputs of that run each shard starts with."""

from collections.abc import Collection, Iterator, Mapping

from launcher.api.results.params import ParamsReader
from launcher.api.submit.changes import former_settings
from launcher.api.submit.earlier import Source, with_dependents
from launcher.api.submit.labelling import Earlier
from launcher.api.submit.readers import Readers
from launcher.errors import InputError, Notify
from launcher.model import graph, sweeps
from launcher.model.pipeline import Array, Resolution, Resources, Task
from launcher.plan.links import shards_of
from launcher.store.runs import EarlierSettings, load_pipeline

Starts = dict[str, dict[int, int]]
"""By task and shard, the shard of the earlier run."""


def plan_starts(
    source: Source,
    before: Earlier,
    resolution: Resolution,
    readers: Readers,
    rerun: Collection[str],
    notify: Notify,
) -> Starts:
    """A task that builds on a changed one starts empty, since its old outputs could pass for finished work.

    Edits say less than settings do, so they count only if no setting has changed, and for no edited task.
    """
    pipeline, run_id = resolution.pipeline, source.record.run_id
    ran = {task.name for task in before.pipeline.tasks if not task.skip}
    tasks = [task for task in pipeline.tasks if task.name in ran and not task.skip]
    needs = {task.name: task.needs for task in pipeline.tasks}
    changed = former_settings(before.pipeline, pipeline, readers)
    edited = set() if changed else _edited(tasks, before.readers, readers)
    below = graph.descendants(needs, {*changed, *edited})
    stale = [task.name for task in tasks if task.name in below and not (task.name in edited or task.for_each)]
    starts = starts_of(source, resolution, {*stale, *with_dependents(pipeline, rerun)})
    later = [name for name in graph.descendants(needs, starts) if name in starts]
    for name in (each for each in changed if each in starts):
        notify(f"{name} goes on from run {run_id}, in which it had {changed[name]}")
    for name in stale:
        notify(f"{name} starts empty, because {below[name]} has new {'settings' if changed else 'code'}")
    if later and not stale:
        notify(f"note: {later[-1]} keeps its old outputs; if it skips done work, add --rerun {later[-1]}")
    return starts


def _edited(tasks: Collection[Task], before: Readers, now: Readers) -> set[str]:
    """By the files that they name, or else by those that they reach, such as Hydra's configs."""
    for files in (Readers.named_files, Readers.reached_files):
        if found := {task.name for task in tasks if files(before, task.name) != files(now, task.name)}:
            return found
    return set()


def starts_of(source: Source, resolution: Resolution, afresh: Collection[str]) -> Starts:
    """A task with `for_each` starts empty, as `afresh` does: its shards are numbered as the items appear."""
    run_id = source.record.run_id
    if any(task.is_live for task in source.tasks):
        raise InputError(
            f"--continue: run {run_id} still writes its outputs; wait for it, or cancel it first"
        )
    before = {task.name: task for task in load_pipeline(source.record).tasks if not task.for_each}
    for name, each in source.record.submissions[0].inherited.items():  # what it took with --from is there too
        array = Array(tuple(sorted({*map(int, each.made_by), *each.pruned}))) if each.is_array else None
        if each.sweep is not None:
            before[name] = Task(name=name, sweep=each.sweep, resources=Resources(array=array))
    pairs = [
        (before[task.name], task)
        for task in resolution.pipeline.tasks
        if task.name in before and not (task.skip or task.for_each or before[task.name].skip)
        if task.name not in afresh
    ]
    if problems := [
        resolution.problem(
            f"tasks.{new.name}", f"--continue: in run {run_id}, {new.name} had {change}; give it the same"
        )
        for old, new in pairs
        for change in _changes(old, new)
    ]:
        raise InputError(problems)
    if not pairs:
        raise InputError(
            f"--continue: no task would start with outputs of run {run_id}; "
            + ("leave out --continue or --rerun" if afresh else "name another run")
        )
    return {new.name: _same_points(old, new) for old, new in pairs}


def carried_settings(
    source: Source, starts: Starts, continued: Mapping[str, list[int]], inherited: Collection[str]
) -> dict[str, dict[str, EarlierSettings]]:
    """The new run keeps them, since the earlier one may be deleted."""
    older = source.record.submissions[0].carried
    pairs = {name: {int(shard): int(shard) for shard in older[name]} for name in inherited if name in older}
    pairs |= {name: {shard: starts[name][shard] for shard in shards} for name, shards in continued.items()}
    if not pairs and len(source.record.submissions) == 1:
        return {}
    reader = ParamsReader(source.record, source.tasks)
    for task in (each for each in source.tasks if each.record.name in inherited and not each.items):
        name = task.record.name
        if mixed := {shard: shard for shard in task.shards if reader.has_mixed_files(name, shard)}:
            pairs[name] = pairs.get(name, {}) | mixed
    return {
        name: {str(new): reader.left_by(name, old) for new, old in shards.items()}
        for name, shards in pairs.items()
    }


def _changes(old: Task, new: Task) -> Iterator[str]:
    """The shards of a plain array may each have a share of the data, which depends on their count."""
    names = sweeps.axes(old.sweep).keys()
    if names != sweeps.axes(new.sweep).keys():
        yield f"a sweep over {', '.join(names)}" if names else "no sweep"
    elif not names and (old.has_shards, shards_of(old)) != (new.has_shards, shards_of(new)):
        yield "another array" if old.has_shards else "no array"


def _same_points(old: Task, new: Task) -> dict[int, int]:
    """By value, since the sweep may have been extended or reordered. Repeats of a point pair up in order."""
    numbers: dict[object, list[int]] = {}
    for shard in reversed(shards_of(old)):
        numbers.setdefault(frozenset(sweeps.point(old.sweep, shard).items()), []).append(shard)
    left = (
        (shard, numbers.get(frozenset(sweeps.point(new.sweep, shard).items()))) for shard in shards_of(new)
    )
    return {shard: each.pop() for shard, each in left if each}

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
from launcher.plan.servers import with_servers
from launcher.plan.work.counted import counted_settings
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

    Edits say less than settings do: they empty no task that has changed itself.
    """
    old, new, run_id = with_servers(before.pipeline), with_servers(resolution.pipeline), source.record.run_id
    then, now = before.readers.with_tasks(old.tasks), readers.with_tasks(new.tasks)
    ran = {task.name for task in old.running}
    tasks = {task.name: task for task in new.tasks if task.name in ran and not task.skip}
    needs = {task.name: (*task.needs, *task.uses) for task in new.tasks}
    formers, edits = former_settings(old, new, now), _edits(tasks, then, now)
    telling = _without_common_changes(formers, tasks, then)
    changed, afresh = telling or formers, with_dependents(resolution.pipeline, rerun)
    reasons = {
        name: f"{above} has new code"
        for name, above in graph.descendants(needs, edits).items()
        if name not in changed and name not in edits
    }
    reasons |= {name: f"{used} has new code" for name in tasks for used in tasks[name].uses if used in edits}
    reasons |= {
        name: f"{above} has new settings" for name, above in graph.descendants(needs, changed).items()
    }
    starts = starts_of(source, resolution, {*reasons, *afresh})
    for name in (each for each in formers if each in starts):
        for above in sorted(graph.ancestors(needs, name) & edits.keys()) if name in changed else ():
            if own := sorted(edits[above] - edits.get(name, set())):
                raise InputError(
                    f"--continue: {name} has new settings, and {own[0]} of {above} was edited, so either may "
                    f"be what goes on; leave {above} out with --only, or add --rerun {name} to start it empty"
                )
        notify(f"{name} goes on from run {run_id}, in which it had {formers[name]}")
    stale = [
        name for name, task in tasks.items() if name in reasons and not (task.for_each or task.is_server)
    ]
    for name in stale:
        is_between = any(name in needs[each] for each in stale) and not tasks[name].uses
        if is_between and formers and not telling and name not in afresh:
            raise InputError(
                f"--continue: every task has the same new settings, so {name} would start empty; "
                f"change only its own, as {name}.KEY=VALUE, or add --rerun {name} if that is meant"
            )
        notify(f"{name} starts empty, because {reasons[name]}")
    begun = {task.record.name for task in source.tasks if any(each.attempt for each in task.shards.values())}
    if not stale and (
        later := [each for each in graph.descendants(needs, starts) if each in starts and each in begun]
    ):
        notify(f"note: {later[-1]} keeps its old outputs; if it skips done work, add --rerun {later[-1]}")
    for task in (each for each in source.tasks if each.pruned and each.record.name in starts):
        notify(f"warning: the shards of {task.record.name} that were pruned in run {run_id} run too")
    return starts


def _without_common_changes(
    changed: Mapping[str, str], tasks: Mapping[str, Task], then: Readers
) -> dict[str, str]:
    """What has changed alike for every task, as a default does, says nothing about which one goes on."""
    changes = {
        name: counted_settings(task).items() ^ counted_settings(then.tasks[name]).items()
        for name, task in tasks.items()
        if not task.is_server
    }
    common = set.intersection(*changes.values()) if changes else set()
    return {name: text for name, text in changed.items() if not common or changes.get(name) != common}


def _edits(tasks: Collection[str], then: Readers, now: Readers) -> dict[str, set[str]]:
    """By task, the edited files that it names, or else those that it reaches, such as Hydra's configs."""
    for read in (Readers.named_files, Readers.reached_files):
        pairs = ((task, read(then, task), read(now, task)) for task in tasks)
        found = {task: {name for name in a.keys() & b if a[name] != b[name]} for task, a, b in pairs}
        if any(found.values()):
            return {task: names for task, names in found.items() if names}
    return {}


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

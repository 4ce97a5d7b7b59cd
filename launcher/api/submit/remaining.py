"""Decides which shards a `resume` runs, which results it keeps, and what starts empty."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from launcher.api.results.items import item_labels
from launcher.api.submit import earlier
from launcher.api.submit.basis import Basis
from launcher.api.submit.labelling import Kept
from launcher.api.submit.outdated import not_yet_afresh, outdated_shards, stale_services, stale_shards
from launcher.api.submit.stored import Stored
from launcher.api.submit.submission import Choices
from launcher.api.submit.versions import versions_to_keep
from launcher.config.amend import amend
from launcher.config.merge.pipeline import Options
from launcher.errors import InputError
from launcher.model.graph import ancestors
from launcher.model.pipeline import Pipeline, Resolution, Task
from launcher.model.states import Cause, State
from launcher.plan.links import shards_of
from launcher.state.tasks import TaskState
from launcher.store.origins import MadeBy
from launcher.store.runs import RunRecord


class Remaining(NamedTuple):
    before: Stored
    amended: Resolution
    changed: Collection[str]  # the global variables that overrides have changed
    basis: Basis
    shards: dict[str, tuple[int, ...]]  # to run
    going_on: dict[str, list[int]]  # those of them, and the shared services, that find their old files
    staying: dict[str, set[int]]  # whose results are kept
    rescored_unasked: set[str]  # tasks with `for_each` that start again, unlike their producers
    has_work: bool


def find_remaining(
    source: earlier.Source,
    overrides: Sequence[str],
    choices: Choices,
    *,
    current_code: bool,
    allocation: Options,
) -> Remaining:
    record, tasks = source.record, source.tasks
    finished = {task.record.name for task in tasks if task.is_done}
    pruned = {task.record.name: task.pruned for task in tasks}
    before = Stored(record, "resume")
    stored = before.with_secrets
    rerun = earlier.tasks_to_rerun(stored, choices.rerun)
    again, outdated = outdated_shards(stored, stored, tasks, rerun)
    amended, changed = before.amend(
        overrides, finished - outdated.keys(), allocation, choices.notify, current_code=current_code
    )
    if (now := outdated_shards(stored, amended.pipeline, tasks, rerun)) != (again, outdated):
        again, outdated = now  # an override has changed a `skip`, and so which tasks overrides may reach
        amended, changed = before.amend(
            overrides, finished - outdated.keys(), allocation, lambda _: None, current_code=current_code
        )
    pipeline = amended.pipeline
    _refuse_stale_leftovers(before, pipeline, tasks, changed)
    succeeded = earlier.succeeded(record, tasks)
    done = {
        name: {shard: made for shard, made in shards.items() if shard not in outdated.get(name, ())}
        for name, shards in succeeded.items()
    }
    for old, new in zip(stored.tasks, pipeline.tasks, strict=True):
        if old.for_each and new.for_each:
            done[old.name] = _done_with_items(record, old) if old.name in finished - outdated.keys() else {}
            again |= {old.name} if old.for_each.files != new.for_each.files else set()
    stale = stale_shards(pipeline, tasks, outdated)
    afresh = tuple(sorted(again | not_yet_afresh(record.latest, tasks)))
    may_judge = choices.may_reuse and not current_code
    to_judge = _shards_with_changed_gates(stored, pipeline, tasks, outdated) if may_judge else {}
    to_judge = {
        name: shards
        for name, shards in to_judge.items()
        if not any(before.readers.uses(name, variable) for variable in changed)
    }
    over = {name: [*done[name], *to_judge.get(name, ()), *pruned[name]] for name in done}
    first = record.submissions[0]
    forced, may_reuse = (*record.latest.forced, *rerun), choices.may_reuse and record.latest.may_reuse
    attempted = {task.record.name: [n for n, each in task.shards.items() if each.attempt] for task in tasks}
    emptied = (*afresh, *(name for name, shards in stale.items() if shards == attempted[name]))
    basis = Basis(tuple(dict.fromkeys(forced)), may_reuse, first.inherited, first.inherited_needs)._replace(
        submissions=record.submissions,
        done=done,
        afresh=afresh,
        emptied=emptied,
        to_judge=to_judge,
        kept=_kept_labels(source, before, changed, over, afresh),
        as_it_ran=before.readers,
        pruned=pruned,
        sources=first.sources,
        modules=first.modules,
    )
    basis = basis._replace(versions=versions_to_keep(source, pipeline, current_code))
    shards = {task.name: () if task.skip else basis.still_to_do(task) for task in pipeline.tasks}
    is_changed = bool(overrides or current_code or outdated)
    stale |= stale_services(pipeline, shards, is_changed=is_changed)
    going_on = {
        name: sorted({*shards[name]}.intersection(attempted[name]).difference(stale.get(name, ())))
        for name in shards
        if name not in afresh
    } | {name: [0] for task in pipeline.tasks if shards[task.name] for name in task.uses if name not in stale}
    staying = {
        name: shards.keys() - outdated.get(name, ())
        for name, shards in succeeded.items()
        if name not in again
    }
    unasked = {
        task.name
        for task in pipeline.running
        if task.for_each and task.name in again - {*rerun} and task.for_each.task not in outdated
    }
    has_work = bool(to_judge) or _has_work(shards, tasks, stored, pipeline)
    basis = basis._replace(stale=stale)
    return Remaining(before, amended, changed, basis, shards, going_on, staying, unasked, has_work)


def _kept_labels(
    source: earlier.Source,
    before: Stored,
    changed: Collection[str],
    shards: Mapping[str, list[int]],
    afresh: Collection[str],
) -> Kept:
    """The settings that these shards, and the items that stay scored, were made with."""
    items = {
        task.record.name: [
            label
            for shard, label in item_labels(source.record, task, changed).items()
            if task.shards[shard].verdict.state is State.SUCCEEDED
        ]
        for task in source.tasks
        if task.items and task.record.name not in afresh
    }
    labels = {name: before.labels_of(name, each, changed) for name, each in shards.items()}
    return Kept(labels, before.inherited, items=items)


def _refuse_stale_leftovers(
    before: Stored, amended: Pipeline, tasks: Sequence[TaskState], changed: Collection[str]
) -> None:
    """A failed task that is skipped now keeps its files, and the tasks after it can read them."""
    needs = amended.needs
    read = ancestors(needs, *(task.name for task in amended.running))
    for task, state in zip(amended.tasks, tasks, strict=True):
        if task.skip and task.name in read and any(each.attempt for each in state.shards.values()):
            for name in (each for each in changed if before.readers.uses(task.name, each)):
                raise InputError(
                    f"resume cannot change {name}: {task.name} is skipped, but its files are from the old "
                    f"value; run {task.name} too, or start a new run"
                )


def _done_with_items(run: RunRecord, task: Task) -> dict[int, MadeBy]:
    """To a submission, such a task is done as a whole or not at all. Its book says which items are left."""
    last = next(each for each in reversed(run.submissions) if task.name in each.shards)
    git = (last.provenance.get("git_commit"), last.provenance.get("git_dirty"))
    return {
        shard: MadeBy(f"{run.run_id}.{last.number}.{shard}", *git, last.code_hash)
        for shard in shards_of(task)
    }


def _shards_with_changed_gates(
    stored: Pipeline, amended: Pipeline, tasks: Sequence[TaskState], outdated: Mapping[str, set[int]]
) -> dict[str, dict[int, int]]:
    """The attempt of each shard that failed at a gate, in the tasks of which only the gates were changed."""
    found = {}
    unamended = None
    for number, (after, state) in enumerate(zip(amended.tasks, tasks, strict=True)):
        attempts = {
            shard: attempt.number
            for shard, (verdict, attempt) in state.shards.items()
            if attempt and verdict.cause is Cause.GATE and shard not in outdated.get(after.name, ())
            if not (attempt.path / "reused").exists()  # the lookup finds such a result again
        }
        if attempts and not after.for_each and after.gates != stored.tasks[number].gates:
            unamended = unamended or amend(stored, [])
            if replace(unamended.tasks[number], gates=after.gates) == after:
                found[after.name] = attempts
    return found


def _has_work(
    shards: Mapping[str, tuple[int, ...]], tasks: Sequence[TaskState], stored: Pipeline, amended: Pipeline
) -> bool:
    """A `when: failure` shard that was skipped because nothing failed does not count as work."""
    return any(
        shard not in state.shards
        or state.shards[shard].verdict.cause is not Cause.UNNEEDED
        or (before.when, before.needs) != (after.when, after.needs)
        for state, before, after in zip(tasks, stored.tasks, amended.tasks, strict=True)
        for shard in shards[after.name]
    )

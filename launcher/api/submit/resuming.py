"""Resuming a run: decides which shards run again, and submits them under the same id."""

import os
import re
import shutil
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from msgspec.structs import replace

from launcher.agent import files
from launcher.api.results.items import item_labels
from launcher.api.submit import earlier
from launcher.api.submit.basis import Basis
from launcher.api.submit.changes import former_settings
from launcher.api.submit.inherited_shell import compare_shell
from launcher.api.submit.kept_results import (
    check_outside_files,
    check_unfinished_files,
    refuse_lost_scores,
    refuse_missed_gates,
)
from launcher.api.submit.labelling import Kept
from launcher.api.submit.outdated import not_yet_afresh, outdated_shards, stale_services, stale_shards
from launcher.api.submit.pinned import Pinned
from launcher.api.submit.record import file_digest
from launcher.api.submit.stored import Stored
from launcher.api.submit.submission import Choices, Launched, launch, prepare, stage
from launcher.api.submit.versions import versions_to_keep
from launcher.config.amend import amend
from launcher.config.merge.pipeline import Options
from launcher.errors import InputError, TargetError
from launcher.model.graph import ancestors
from launcher.model.pipeline import Pipeline, Task
from launcher.model.states import LIVE, Cause, State
from launcher.plan.links import shards_of
from launcher.plan.work.paths import own_texts
from launcher.state.monitor import Monitor
from launcher.state.tasks import TaskState
from launcher.store.cache_lock import using_caches
from launcher.store.final_status import load_summary
from launcher.store.origins import MadeBy
from launcher.store.run_lock import hold_run
from launcher.store.runs import RunRecord, load_run

_EDITS_ARE_NOT_USED = (
    "resume runs the stored pipeline, so an edit of the pipeline file or the profile is not used. "
    "Pass it as an override, such as pipeline.tasks.TASK.inline='...', or start a new run"
)


@using_caches()
def resume_run(
    monitor: Monitor,
    state: str,
    tasks: list[TaskState],
    overrides: Sequence[str],
    choices: Choices,
    *,
    current_code: bool,
    allocation: Options,
) -> Launched | None:
    """`state` and `tasks` are those of the monitor's run. Returns None if nothing is left to do."""
    record = monitor.run
    if state in LIVE:
        raise InputError(f"run {record.run_id} is still {state}; wait for it, or cancel it first")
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
    kept = Kept(
        {
            name: before.labels_of(name, [*done[name], *to_judge.get(name, ()), *pruned[name]], changed)
            for name in done
        },
        before.inherited,
        items={
            task.record.name: [
                label
                for shard, label in item_labels(record, task, changed).items()
                if task.shards[shard].verdict.state is State.SUCCEEDED
            ]
            for task in tasks
            if task.items and task.record.name not in afresh
        },
    )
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
        kept=kept,
        as_it_ran=before.readers,
        pruned=pruned,
        sources=first.sources,
        modules=first.modules,
    )
    basis = basis._replace(versions=versions_to_keep(earlier.Source(record, tasks), pipeline, current_code))
    shards = {task.name: () if task.skip else basis.still_to_do(task) for task in pipeline.tasks}
    is_changed = bool(overrides or current_code or outdated)
    stale |= stale_services(pipeline, shards, is_changed=is_changed)
    going_on = {
        name: sorted({*shards[name]}.intersection(attempted[name]).difference(stale.get(name, ())))
        for name in shards
        if name not in afresh
    } | {name: [0] for task in pipeline.tasks if shards[task.name] for name in task.uses if name not in stale}
    if not to_judge and not _has_work(shards, tasks, stored, pipeline):
        if changed or state not in ("succeeded", "skipped"):
            raise InputError(
                f"with these overrides nothing is left to run, so run {record.run_id} stays as it is"
            )
        choices.notify(f"run {record.run_id} has nothing left to do")
        return None
    if not load_summary(record.folder, record.latest.number):
        if monitor.trouble:
            raise TargetError(
                f"run {record.run_id} cannot be resumed until its jobs have ended: {monitor.trouble}"
            )
        raise InputError(
            f"run {record.run_id} is busy: another command is resuming it, or its tasks are still stopping; "
            f"see `launcher status {record.run_id}`"
        )
    for path, digest in first.sources.items():
        if file_digest(path) not in (digest, None):
            choices.notify(f"warning: {path} has changed since the run began. {_EDITS_ARE_NOT_USED}")
    running = [task for task in pipeline.tasks if shards[task.name]]
    if not current_code and (edited := _edited_file(record, running, pipeline)):
        choices.notify(
            f"note: {edited} was edited since; to run that, and not the run's copy, add --current-code"
        )
    if current_code and not first.sources:
        choices.notify(f"note: --current-code ships only the project's files. {_EDITS_ARE_NOT_USED}")
    staying = {
        name: shards.keys() - outdated.get(name, ())
        for name, shards in succeeded.items()
        if name not in again
    }
    refuse_missed_gates(earlier.Source(record, tasks), stored, pipeline.tasks, staying, "add `--rerun {}`")
    if current_code and any(each and shards[name] for name, each in attempted.items()):
        choices.notify("note: with new code, a task keeps its $SANDBOX_OUTPUT, but not its working folder")
    resolution = before.placed(amended, allocation)
    left = replace(
        pipeline, tasks=tuple(replace(task, skip=not shards[task.name]) for task in pipeline.tasks)
    )
    compare_shell(record, left, before.readers, choices.notify, is_rerun=False)
    for name, former in former_settings(stored, left, before.readers).items():
        if going_on.get(name):
            choices.notify(
                f"note: {name} keeps the files that it wrote with {former}; `--rerun {name}` starts it empty"
            )
    to_check = replace(resolution, pipeline=left)
    pinned = Pinned.of(record)._replace(runs=os.path.dirname(record.job_folder))
    pinned = pinned._replace(snapshot=None) if current_code else pinned
    ready = prepare(to_check, choices, pinned)._replace(resolution=resolution)
    transport = ready.backend.transport
    if not transport.ask(files.exists, f"{record.job_folder}/records"):
        raise InputError(
            f"run {record.run_id} cannot be resumed: {transport.name} no longer has {record.job_folder}; "
            "`launcher rerun` starts it anew"
        )
    with_results = [name for name, each in staying.items() if each]
    check_outside_files(ready, record.job_folder, with_results, (), choices.notify)
    stale |= {
        name: [0] for name in check_unfinished_files(ready, record.job_folder, going_on, choices.notify)
    }
    unasked = {
        task.name
        for task in running
        if task.for_each and task.name in again - {*rerun} and task.for_each.task not in outdated
    }
    refuse_lost_scores(ready, record.job_folder, tasks, unasked)
    with hold_run(record.folder) as lock:
        if load_run(record.run_id).latest.number != record.latest.number:
            raise InputError(f"run {record.run_id} has just been resumed by another command")
        # An earlier resume that was killed may have left this submission's folder behind.
        shutil.rmtree(record.folder.submission(record.latest.number + 1).root, ignore_errors=True)
        plan, resumed = stage(ready, record.folder, choices, basis._replace(stale=stale))
        return launch(ready, plan, resumed, lock, choices)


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


def _edited_file(run: RunRecord, tasks: Sequence[Task], pipeline: Pipeline) -> str | None:
    """Of the scripts that their keys name."""
    shipped = min(each.created for each in run.submissions if each.code_hash == run.latest.code_hash)
    texts = "\n".join({text for task in tasks for text in own_texts(task)})
    for name in sorted(set(re.findall(r"(?<![\w./-])\w[\w./-]*\.(?:py|sh)\b", texts))):
        with suppress(OSError):
            if os.path.getmtime(f"{pipeline.code.root}/{name}") > shipped:
                return str(name)
    return None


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

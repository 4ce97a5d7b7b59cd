"""Resuming a run: checks that what it keeps still holds, and submits the rest under the same id."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress

from msgspec.structs import replace

from launcher.agent import files
from launcher.api.submit import earlier
from launcher.api.submit.changes import former_settings
from launcher.api.submit.inherited_shell import compare_shell
from launcher.api.submit.kept_results import (
    check_outside_files,
    check_unfinished_files,
    refuse_lost_scores,
    refuse_missed_gates,
)
from launcher.api.submit.pinned import Pinned
from launcher.api.submit.record import file_digest
from launcher.api.submit.remaining import Remaining, find_remaining
from launcher.api.submit.submission import Choices, Launched, launch, prepare, stage
from launcher.config.merge.pipeline import Options
from launcher.errors import InputError, TargetError
from launcher.model.pipeline import Pipeline
from launcher.model.states import LIVE
from launcher.plan.work.paths import own_texts
from launcher.state.monitor import Monitor
from launcher.state.tasks import TaskState
from launcher.store.cache_lock import using_caches
from launcher.store.final_status import load_summary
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
    source = earlier.Source(record, tasks)
    remaining = find_remaining(source, overrides, choices, current_code=current_code, allocation=allocation)
    before, pipeline, basis = remaining.before, remaining.amended.pipeline, remaining.basis
    if not remaining.has_work:
        if remaining.changed or state not in ("succeeded", "skipped"):
            raise InputError(
                f"with these overrides nothing is left to run, so run {record.run_id} stays as it is"
            )
        choices.notify(f"run {record.run_id} has nothing left to do")
        return None
    _require_ended(monitor)
    if current_code:
        _refuse_other_checkout(record, pipeline.code.root)
    refuse_missed_gates(source, before.with_secrets, pipeline.tasks, remaining.staying, "add `--rerun {}`")
    resolution = before.placed(remaining.amended, allocation)
    left = replace(
        pipeline, tasks=tuple(replace(task, skip=not remaining.shards[task.name]) for task in pipeline.tasks)
    )
    for note in _notes(source, remaining, left, current_code=current_code):
        choices.notify(note)
    compare_shell(record, left, before.readers, choices.notify, is_rerun=False)
    pinned = Pinned.of(record)._replace(runs=os.path.dirname(record.job_folder))
    pinned = pinned._replace(snapshot=None) if current_code else pinned
    ready = prepare(replace(resolution, pipeline=left), choices, pinned)._replace(resolution=resolution)
    transport = ready.backend.transport
    if not transport.ask(files.exists, f"{record.job_folder}/records"):
        raise InputError(
            f"run {record.run_id} cannot be resumed: {transport.name} no longer has {record.job_folder}; "
            "`launcher rerun` starts it anew"
        )
    with_results = [name for name, each in remaining.staying.items() if each]
    check_outside_files(ready, record.job_folder, with_results, (), choices.notify)
    refuse_lost_scores(ready, record.job_folder, tasks, remaining.rescored_unasked)
    servers = check_unfinished_files(ready, record.job_folder, remaining.going_on, choices.notify)
    basis = basis._replace(stale={**basis.stale, **{name: [0] for name in servers}})
    with hold_run(record.folder) as lock:
        if load_run(record.run_id).latest.number != record.latest.number:
            raise InputError(f"run {record.run_id} has just been resumed by another command")
        # An earlier resume that was killed may have left this submission's folder behind.
        shutil.rmtree(record.folder.submission(record.latest.number + 1).root, ignore_errors=True)
        plan, resumed = stage(ready, record.folder, choices, basis)
        return launch(ready, plan, resumed, lock, choices)


def _require_ended(monitor: Monitor) -> None:
    record = monitor.run
    if not load_summary(record.folder, record.latest.number):
        if monitor.trouble:
            raise TargetError(
                f"run {record.run_id} cannot be resumed until its jobs have ended: {monitor.trouble}"
            )
        raise InputError(
            f"run {record.run_id} is busy: another command is resuming it, or its tasks are still stopping; "
            f"see `launcher status {record.run_id}`"
        )


def _refuse_other_checkout(record: RunRecord, root: str) -> None:
    """In a second clone or worktree, the user means the code that is here."""
    own = [
        os.path.relpath(each, root) for each in record.submissions[0].sources if files.is_within(each, root)
    ]
    here, project = os.getcwd(), os.path.realpath(root)
    is_a_part = here == project or (files.is_within(here, project) and not os.path.exists(".git"))
    if own and os.path.isfile(own[0]) and not is_a_part:
        raise InputError(
            f"--current-code would ship {root}, the run's project, and not this folder; "
            f"go there, or start a new run here with --continue {record.run_id}"
        )


def _notes(
    source: earlier.Source, remaining: Remaining, left: Pipeline, *, current_code: bool
) -> Iterator[str]:
    """On the edits that it does not use, and the old files that it does."""
    before, sources = remaining.before, source.record.submissions[0].sources
    for path, digest in sources.items():
        if file_digest(path) not in (digest, None):
            yield f"warning: {path} has changed since the run began. {_EDITS_ARE_NOT_USED}"
    if not current_code and (edited := _edited_file(source.record, left)):
        yield f"note: {edited} was edited since; to run that, and not the run's copy, add --current-code"
    if current_code and not sources:
        yield f"note: --current-code ships only the project's files. {_EDITS_ARE_NOT_USED}"
    running = (task for task in source.tasks if remaining.shards[task.record.name])
    if current_code and any(each.attempt for task in running for each in task.shards.values()):
        yield "note: with new code, a task keeps its $SANDBOX_OUTPUT, but not its working folder"
    for name, former in former_settings(before.with_secrets, left, before.readers).items():
        if remaining.going_on.get(name):
            fix = f"`--rerun {name}` starts it empty"
            yield f"note: {name} keeps the files that it wrote with {former}; {fix}"


def _edited_file(run: RunRecord, pipeline: Pipeline) -> str | None:
    """Of the scripts that their keys name."""
    shipped = min(each.created for each in run.submissions if each.code_hash == run.latest.code_hash)
    texts = "\n".join({text for task in pipeline.running for text in own_texts(task)})
    for name in sorted(set(re.findall(r"(?<![\w./-])\w[\w./-]*\.(?:py|sh)\b", texts))):
        with suppress(OSError):
            if os.path.getmtime(f"{pipeline.code.root}/{name}") > shipped:
                return str(name)
    return None

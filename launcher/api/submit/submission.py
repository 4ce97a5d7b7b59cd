"""Submitting a pipeline: prepare it, stage its files, and launch it. resuming.py uses the same steps."""

import shutil
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from msgspec.structs import replace

from launcher.agent.files import delete_tree
from launcher.api.submit import earlier, inputs, preflight, snapshots, trials
from launcher.api.submit.basis import Basis, basis_of_new_run
from launcher.api.submit.pinned import Pinned
from launcher.api.submit.planning import make_plan
from launcher.api.submit.record import describe_run, what_is_carried
from launcher.api.submit.reuse import Decision, decide
from launcher.api.submit.staging import Ready, stage_files
from launcher.api.submit.surprises import ProjectSearch, shared_outputs
from launcher.backends import backend_for
from launcher.backends.base import Backend
from launcher.errors import InputError, LauncherError, Notify, TargetError
from launcher.model.pipeline import Pipeline, Resolution
from launcher.plan.jobs import Plan
from launcher.plan.links import shards_of
from launcher.plan.private import private_values
from launcher.plan.servers import links_with_servers
from launcher.store.cache_lock import using_caches
from launcher.store.origins import version_text
from launcher.store.paths import RunFolder
from launcher.store.project import git_provenance
from launcher.store.run_lock import hold_run
from launcher.store.runs import RunRecord, create_run_folder, save_run, shared_record
from launcher.store.tags import add_tag, check_tag
from launcher.transport.base import Unreachable


class Launched(NamedTuple):
    record: RunRecord
    backend: Backend


class Choices(NamedTuple):
    """The flags of a submission. `check=False` is --no-check, and `source` is the run of --from."""

    use_cache: bool = True
    check: bool = True
    notify: Notify = lambda message: None
    source: earlier.Source | None = None
    rerun: Sequence[str] = ()
    may_reuse: bool = True
    tags: Sequence[str] = ()
    is_live: bool = False  # of a shell
    on_launch: Callable[[Launched], None] = lambda launched: None  # called as soon as the run exists

    def basis(self, resolution: Resolution) -> Basis:
        return basis_of_new_run(resolution, self.source, self.rerun, self.may_reuse, self.notify)


def submit_resolution(resolution: Resolution, choices: Choices) -> Launched:
    return submit_together([resolution], choices)[0]


@using_caches()
def submit_together(resolutions: Sequence[Resolution], choices: Choices) -> list[Launched]:
    """All are checked before the first is submitted. They get one version of the code and of each image."""
    for tag in choices.tags:
        check_tag(tag)
    if len(resolutions) > 1 and choices.source and choices.source.tag:
        raise InputError(
            f"--continue: several runs have the tag {choices.source.tag}, and each new one would go on "
            f"from the last; continue each by its id, or pass {choices.source.record.run_id} to mean that"
        )
    bases = [choices.basis(each) for each in resolutions]
    for warning in shared_outputs(resolutions):
        choices.notify(f"warning: {warning}")
    readies: list[Ready] = []
    for resolution in resolutions:
        readies.append(prepare(resolution, choices, Pinned.like(readies[-1]) if readies else Pinned()))
    launched, sent = [], set()
    for ready, basis in zip(readies, bases, strict=True):
        if ready.snapshot.name in sent:
            ready = ready._replace(target=replace(ready.target, has_code=True, has_library=True))
        launched.append(submit_new(ready, choices, basis))
        sent.add(ready.snapshot.name)
    return launched


def submit_new(ready: Ready, choices: Choices, basis: Basis) -> Launched:
    if basis.source and (basis.inherited or basis.starts):
        from launcher.api.submit.kept_results import check_outside_files

        check_outside_files(
            ready, basis.source.record.job_folder, basis.starts, basis.inherited, choices.notify
        )
    folder = create_run_folder()
    with hold_run(folder) as lock:
        try:
            for tag in choices.tags:
                add_tag(folder, tag)
            plan, run = stage(ready, folder, choices, basis)
        except BaseException as error:
            remove_unsubmitted(ready, folder, is_reachable=not isinstance(error, Unreachable))
            raise
        return launch(ready, plan, run, lock, choices)


def remove_unsubmitted(ready: Ready, folder: RunFolder, *, is_reachable: bool = True) -> None:
    if is_reachable:
        with suppress(TargetError):
            job_folder = f"{ready.target.runs}/{folder.root.name}"
            ready.backend.transport.ask(delete_tree, job_folder)
    shutil.rmtree(folder.root, ignore_errors=True)


def prepare(resolution: Resolution, choices: Choices, pinned: Pinned = Pinned()) -> Ready:  # noqa: B008
    pipeline = resolution.pipeline
    backend = backend_for(resolution, inputs.secret_variables(resolution))
    files = None if pinned.snapshot and not pinned.shipped else snapshots.shipped_files(resolution)
    if problems := preflight.input_problems(resolution, backend, files):
        raise InputError(problems)
    search = ProjectSearch(resolution, files or {}, pinned)
    for warning in search.warnings() if files and not pinned.snapshot else ():
        choices.notify(f"warning: {warning}")
    provenance: dict[str, Any] = {}
    asking_git = threading.Thread(target=lambda: provenance.update(git_provenance(pipeline.code.root)))
    shipped = None if files is None else (files, snapshots.shell_scripts(pipeline))
    if pinned.snapshot and shipped == pinned.shipped:
        snapshot, provenance = pinned.snapshot, dict(pinned.provenance)
        snapshots.check_kept_code(resolution, snapshot)
    else:
        asking_git.start()  # `git status` takes a while in a large project
        snapshot = snapshots.snapshot_project(resolution, files or {})
    target = preflight.survey(resolution, backend, snapshot, trust_paths=not choices.check)
    if backend.allocation:
        backend.admit(make_plan(resolution, target), choices.notify, check=choices.check)
    elif choices.check:
        trials.refuse_jobs_that_cannot_start(resolution, make_plan(resolution, target), backend)
    target = replace(target, runs=pinned.runs or target.runs, images=pinned.images_for(target.runtime))
    target = replace(target, images=target.images | backend.fetch_images(pipeline, target, choices.notify))
    if asking_git.is_alive():
        asking_git.join()
    return Ready(resolution, backend, target, snapshot, provenance, shipped, search.full_paths())


def stage(ready: Ready, folder: RunFolder, choices: Choices, basis: Basis) -> tuple[Plan, RunRecord]:
    pipeline, before = ready.resolution.pipeline, basis.submissions
    decision = decide(ready, basis, f"{ready.target.runs}/{folder.root.name}")
    for line in (*(f"warning: {each}" for each in decision.warnings), *map(": ".join, decision.report())):
        choices.notify(line)
    for name in basis.to_judge:
        choices.notify(f"{name}: only its gates changed, so its existing outputs are checked again")
    plan = replace(
        make_plan(ready.resolution, ready.target, decision.to_run, basis.inherited_needs, decision.work),
        run_id=folder.root.name,
        submission=len(before) + 1,
        code_hash=ready.snapshot.code_hash,
        use_cache=choices.use_cache,
        is_live=choices.is_live,
        version=version_text(ready.provenance, ready.snapshot.code_hash),
        linked=tuple(sorted({*decision.linked, *(before[-1].linked if before else ())} - {*basis.afresh})),
        afresh=basis.afresh,
        paths_in_code=ready.paths_in_code,
        rewritten={
            task: {name: marks for name in names if (marks := basis.inherited[name].rewrote)}
            for task, names in basis.inherited_needs.items()
        },
        stale=dict(basis.stale),
        old_work=(*_outdated_folders(pipeline, basis, decision), *decision.old_work),
        continued=tuple(before[0].continued if before else decision.continued),
        links=links_with_servers(pipeline, decision.submitted),
    )
    afresh = [*(each.afresh for each in before), basis.afresh]
    since = {name: number for number, names in enumerate(afresh, 1) for name in names}
    plan = replace(
        plan, items={name: replace(each, since=since.get(name, 1)) for name, each in plan.items.items()}
    )
    carried = what_is_carried(ready, basis, decision)
    record, files = describe_run(ready, basis, decision, plan), folder.submission(plan.submission)
    files.root.mkdir(parents=True, exist_ok=True)
    files.shared_record.write_bytes(shared_record(record))
    if basis.versions:
        from launcher.api.submit.versions import versions_file

        files.versions.write_bytes(versions_file(basis.versions, plan))
    stage_files(folder, plan, ready, choices.notify, carried)
    if not before and (pruned := [(name, shard) for name, each in basis.pruned.items() for shard in each]):
        from launcher.api.live.pruning import send_markers

        send_markers(folder, str(plan.folder.root), ready.backend.transport, pruned)
    if decision.reused or basis.to_judge:  # they are over before anything watches the run
        ready.backend.transport.mirror_records(plan.folder.records, folder.records, None, with_logs=False)
    return plan, replace(record, submissions=(*before, replace(record.latest, created=time.time())))


def _outdated_folders(pipeline: Pipeline, basis: Basis, decision: Decision) -> Iterator[str]:
    """No attempt would move them if their shards are skipped this time."""
    for task in (each for each in pipeline.tasks if not each.for_each):
        shards = shards_of(task) if task.name in basis.afresh else basis.stale.get(task.name, ())
        kept = decision.reused.get(task.name, ())
        yield from (task.name + f"/{shard}" * task.has_shards for shard in shards if shard not in kept)


def _set_old_work_aside(plan: Plan, backend: Backend) -> None:
    from launcher.agent.attempt.setup import set_aside

    backend.transport.ask_patiently(set_aside, str(plan.folder.root), plan.submission, [*plan.old_work])


def launch(ready: Ready, plan: Plan, record: RunRecord, lock: int, choices: Choices) -> Launched:
    """The record comes first, so that whatever is submitted can be found again."""
    launched, private = Launched(record, ready.backend), private_values(plan)
    with _cancelling_on_interrupt(record, ready.backend):
        save_run(record)
        choices.on_launch(launched)
        try:
            if plan.old_work:  # only now that the record no longer says that those tasks have succeeded
                _set_old_work_aside(plan, ready.backend)
            if plan.jobs:
                ready.backend.submit(plan, record, private, lock)
        except Unreachable as error:
            raise TargetError(
                f"{error}. `launcher status {record.run_id}` tells whether it was submitted"
            ) from None
    return launched


@contextmanager
def _cancelling_on_interrupt(record: RunRecord, backend: Backend) -> Iterator[None]:
    """Delays Ctrl-C until the submission is complete, and then cancels the run."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    interrupts: list[int] = []
    signal.signal(signal.SIGINT, lambda number, _: interrupts.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        try:
            if interrupts:
                handler(signal.SIGINT, sys._getframe())  # a program's own handler may let the run go on
        except KeyboardInterrupt:
            with suppress(LauncherError):
                backend.monitor(record).cancel()
            raise

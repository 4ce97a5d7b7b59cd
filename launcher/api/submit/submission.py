"""Submitting a pipeline: prepare it, stage its files, and launch it. resuming.py uses the same steps."""

import hashlib
import os
import shutil
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from launcher.agent.files import delete_tree
from launcher.api.submit import earlier, inputs, preflight
from launcher.api.submit.labelling import Earlier, Kept, check_inherited, inherited_labels, label_results
from launcher.api.submit.planning import make_plan
from launcher.api.submit.readers import check_settings, project_readers, readers_of
from launcher.api.submit.reuse import Decision, Request
from launcher.api.submit.staging import Carried, Origins, Ready, stage_files
from launcher.backends import backend_for
from launcher.backends.base import Backend
from launcher.config.merge.pipeline import Options
from launcher.errors import InputError, LauncherError, Notify, TargetError
from launcher.model.labels import Labels
from launcher.model.pipeline import Pipeline, Resolution
from launcher.model.ranges import format_ranges
from launcher.plan.jobs import Plan
from launcher.plan.links import Link, make_links, shards_of
from launcher.plan.private import private_values, secret_names
from launcher.store.cache_lock import using_caches
from launcher.store.mentions import in_archive
from launcher.store.origins import version_text
from launcher.store.paths import RunFolder
from launcher.store.project import git_provenance
from launcher.store.runs import (
    RunRecord,
    Submission,
    TaskRecord,
    create_run_folder,
    hold_run,
    save_run,
)
from launcher.store.snapshot import Snapshot, stored_name
from launcher.transport.base import Unreachable
from launcher.version import __version__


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
    allocation: Options = Options()  # --in, --pack and --time of a resume
    current_code: bool = False  # of a resume
    on_launch: Callable[[Launched], None] = lambda launched: None  # called as soon as the run exists

    def request(self, resolution: Resolution) -> Request:
        """For a new run. Raises InputError for a wrong --from or --rerun."""
        if not self.source:
            _refuse_absent_baselines(resolution)
        inherited = earlier.inheritance(self.source, resolution) if self.source else {}
        rerun = earlier.tasks_to_rerun(resolution.pipeline, self.rerun)
        reads, readers, kept = (
            earlier.inherited_needs(resolution, inherited),
            project_readers(resolution),
            Kept(),
        )
        for warning in check_settings(resolution, readers):
            self.notify(f"warning: {warning}")
        if self.source:
            kept = inherited_labels(Earlier(self.source.record), resolution, inherited)
            check_inherited(resolution, readers, inherited, kept, reads, self.source.record.run_id)
        return Request(rerun, self.may_reuse, inherited, reads, self.source, kept=kept)


def _refuse_absent_baselines(resolution: Resolution) -> None:
    """Otherwise the task would do its work, and then fail at the gate."""
    running = {task.name: task for task in resolution.pipeline.tasks if not task.skip}
    problems = [
        resolution.problem(
            f"tasks.{name}.gates",
            f"a gate of {name} is compared with {baseline}, which does not run; "
            f"run {baseline} too, or take its outputs from an earlier run with --from RUN",
        )
        for name, task in running.items()
        for baseline in dict.fromkeys(gate.baseline for gate in task.gates)
        if baseline and baseline not in running
    ]
    if problems:
        raise InputError(problems)


@using_caches()
def submit_resolution(resolution: Resolution, choices: Choices) -> Launched:
    request = choices.request(resolution)
    ready = prepare(resolution, choices)
    folder = create_run_folder()
    with hold_run(folder) as lock:
        try:
            plan, run = stage(ready, folder, choices, request)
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


def prepare(resolution: Resolution, choices: Choices, resumed: RunRecord | None = None) -> Ready:
    pipeline = resolution.pipeline
    backend = backend_for(resolution, inputs.secret_variables(resolution))
    files = None if resumed and not choices.current_code else preflight.shipped_files(resolution)
    if problems := preflight.input_problems(resolution, backend, files):
        raise InputError(problems)
    provenance: dict[str, Any] = {}
    asking_git = threading.Thread(target=lambda: provenance.update(git_provenance(pipeline.code.root)))
    if files is not None:
        asking_git.start()  # `git status` takes a while in a large project
        snapshot = preflight.snapshot_project(resolution, files)
    else:
        assert resumed
        last = resumed.latest
        archive = resumed.folder.submission(last.number).code_archive
        snapshot = Snapshot(archive, last.code_hash, stored_name(pipeline.code.root, last.code_hash))
        preflight.check_kept_code(resolution, snapshot)
        provenance = {name: value for name, value in last.provenance.items() if name.startswith("git_")}
    target = preflight.survey(resolution, backend, snapshot, trust_paths=not choices.check)
    if backend.allocation:
        backend.admit(make_plan(resolution, target), choices.notify, check=choices.check)
    elif choices.check:
        preflight.refuse_jobs_that_cannot_start(resolution, make_plan(resolution, target), backend)
    if resumed:
        pinned = {
            name: image
            for each in resumed.submissions
            if each.runtime == target.runtime
            for name, image in each.images.items()
        }
        target = replace(target, runs=os.path.dirname(resumed.job_folder), images=pinned)
    target = replace(target, images=target.images | backend.fetch_images(pipeline, target, choices.notify))
    if asking_git.is_alive():
        asking_git.join()
    return Ready(resolution, backend, target, snapshot, provenance)


def stage(ready: Ready, folder: RunFolder, choices: Choices, request: Request) -> tuple[Plan, RunRecord]:
    pipeline, before = ready.resolution.pipeline, request.submissions
    decision = Decision(ready, request, f"{ready.target.runs}/{folder.root.name}")
    for line in (*(f"warning: {each}" for each in decision.warnings), *map(": ".join, decision.report())):
        choices.notify(line)
    for name in request.to_judge:
        choices.notify(f"{name}: only its gates changed, so its existing outputs are checked again")
    plan = replace(
        make_plan(ready.resolution, ready.target, decision.to_run, request.inherited_needs, decision.work),
        run_id=folder.root.name,
        submission=len(before) + 1,
        code_hash=ready.snapshot.code_hash,
        use_cache=choices.use_cache,
        version=version_text(ready.provenance, ready.snapshot.code_hash),
        linked=tuple(sorted({*decision.linked, *(before[-1].linked if before else ())} - {*request.afresh})),
        afresh=request.afresh,
        links=make_links(pipeline, decision.submitted),
    )
    carried = Carried(_earlier_origins(request, decision), _labels(ready, request), decision.inherited)
    stage_files(folder, plan, ready, choices.notify, carried)
    if decision.reused or request.to_judge:  # they are over before anything watches the run
        ready.backend.transport.mirror(plan.folder.records, folder.records, None, [".*", "rank-*.log"])
    submission = Submission(
        number=plan.submission,
        created=time.time(),
        shards={name: format_ranges(numbers) for name, numbers in decision.submitted.items() if numbers},
        code_hash=plan.code_hash,
        runtime=plan.target.runtime,
        images=plan.target.images,
        with_secrets=tuple(
            job.task.name
            for job in plan.jobs
            if any(secret_names(step.program, plan.global_vars) for step in job.steps)
        ),
        left_out=ready.resolution.left_out,
        sources=_sources(ready.resolution),
        provenance=ready.provenance
        | {
            "project": pipeline.code.root,
            "launched_from": os.uname().nodename,
            "launcher_version": __version__,
        },
        started_from=request.source.record.run_id if request.source else None,
        inherited={} if before else decision.inherited,
        inherited_needs={} if before else request.inherited_needs,
        reused={name: format_ranges(found) for name, found in decision.reused.items()},
        rerun_because=decision.rerun_because,
        linked=plan.linked,
        afresh=plan.afresh,
        has_jobs=bool(plan.jobs),
        allocation=ready.backend.allocation,
        library=plan.target.library,
        pack_seconds=ready.resolution.pack_seconds,
    )
    return plan, RunRecord(
        run_id=plan.run_id,
        job_name=pipeline.job_name,
        cluster=plan.cluster,
        job_folder=str(plan.folder.root),
        tasks=_task_records(pipeline, plan.links),
        submissions=(*before, submission),
    )


def _labels(ready: Ready, request: Request) -> Labels | None:
    sources = request.submissions[0].sources if request.submissions else ()
    readers = readers_of(ready.resolution, partial(in_archive, ready.snapshot.archive), sources)
    labels = label_results(ready.resolution, readers, request.kept, request.inherited_needs)
    return labels if labels != Labels() or ready.resolution.pipeline.global_vars else None


def _earlier_origins(request: Request, decision: Decision) -> Origins:
    origins = {name: each.made_by for name, each in decision.inherited.items()}
    for name, shards in (*request.done.items(), *decision.reused.items()):
        origins[name] = origins.get(name, {}) | {
            str(shard): each.describe() for shard, each in shards.items()
        }
    return origins


def _sources(resolution: Resolution) -> dict[str, str]:
    files = dict.fromkeys(origin.file for origin in resolution.origins.values() if origin.file)
    return {os.path.abspath(file): digest for file in files if (digest := file_digest(file))}


def file_digest(path: str) -> str | None:
    """None for a file that is gone, and for a pipe, which cannot be read twice."""
    with suppress(OSError):
        if os.path.isfile(path) and not path.startswith("/dev/"):
            return hashlib.sha256(Path(path).read_bytes()).hexdigest()
    return None


def _task_records(pipeline: Pipeline, links: dict[str, Link]) -> tuple[TaskRecord, ...]:
    return tuple(
        TaskRecord(
            name=task.name,
            needs=links[task.name].needs,
            twins=links[task.name].twins,
            when=task.when,
            sweep=task.sweep,
            skip=task.skip,
            allow_to_fail=task.allow_to_fail,
            shards=format_ranges(shards_of(task)) if task.resources.array else None,
            ranks=task.resources.nodes * task.resources.ntasks_per_node,
        )
        for task in pipeline.tasks
    )


def launch(ready: Ready, plan: Plan, record: RunRecord, lock: int, choices: Choices) -> Launched:
    """The record comes first, so that whatever is submitted can be found again."""
    launched, private = Launched(record, ready.backend), private_values(plan)
    with _cancelling_on_interrupt(record, ready.backend):
        save_run(record)
        choices.on_launch(launched)
        try:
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

"""Checks a pipeline against the real target. Unlike `run`, it continues after a problem, to list all."""

from collections.abc import Generator, Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from launcher.agent.containers.node import why_not_mounted
from launcher.api.checks.mounts import inspect_mounts
from launcher.api.checks.quotas import enroot_data_warnings, inspect_inodes, submit_limit_problems
from launcher.api.submit import inputs, preflight, snapshots, trials
from launcher.api.submit.basis import Basis
from launcher.api.submit.planning import make_plan
from launcher.api.submit.refusals import placeholder_images, refusals
from launcher.api.submit.reuse import decide
from launcher.api.submit.staging import Ready
from launcher.backends import backend_for
from launcher.backends.base import Backend
from launcher.errors import InputError, LauncherError, Notify, Problem, TargetError
from launcher.model.pipeline import Resolution
from launcher.plan.jobs import Plan, has_containers, programs_of
from launcher.runtimes import get_runtime
from launcher.runtimes.base import Runtime
from launcher.store.files import format_size
from launcher.store.runs import Image
from launcher.store.snapshot import Snapshot


class Finding(NamedTuple):
    """`result` is ok, warning or failed. A failure makes the command exit with `exit_code`."""

    check: str
    result: str
    detail: str
    exit_code: int = 0
    problem: Problem | None = None  # of a failure


def _findings(check: str, error: LauncherError, otherwise: str = "") -> list[Finding]:
    """A failure for each problem of `error`. If it has none, the check is ok, and says `otherwise`."""
    failures = [Finding(check, "failed", each.headline, error.exit_code, each) for each in error.problems]
    return failures or [Finding(check, "ok", otherwise)]


def _graded(
    check: str, found: Iterable[tuple[Problem, bool]], kind: type[LauncherError]
) -> Iterator[Finding]:
    """Each problem comes with whether it is fatal."""
    for problem, is_fatal in dict.fromkeys(found):
        if is_fatal:
            yield from _findings(check, kind([problem]))
        else:
            yield Finding(check, "warning", problem.headline)


def check_pipeline(resolution: Resolution, notify: Notify, basis: Basis) -> Iterator[Finding]:
    backend = backend_for(resolution, inputs.secret_variables(resolution))
    yield from (Finding("pipeline", "warning", warning.headline) for warning in resolution.warnings)
    files, snapshot = None, None
    try:
        files = snapshots.shipped_files(resolution)
        snapshot = snapshots.snapshot_project(resolution, files)
        yield Finding("code", "ok", f"{len(files)} files, {format_size(snapshot.archive.stat().st_size)}")
    except InputError as error:
        yield from _findings("code", error)
    early = preflight.input_problems(resolution, backend, files)
    yield from _findings("pipeline", InputError(early), "its scripts and host: variables exist")
    try:
        yield from _check_target(resolution, backend, snapshot, len(files or ()), set(early), notify, basis)
    except LauncherError as error:
        yield from _findings("target", error)


def _check_target(
    resolution: Resolution,
    backend: Backend,
    snapshot: Snapshot | None,
    code_files: int,
    reported: set[Problem],
    notify: Notify,
    basis: Basis,
) -> Iterator[Finding]:
    pipeline = resolution.pipeline
    wanted = list(preflight.wanted_paths(resolution))
    outside = list(dict.fromkeys(preflight.files_outside_project(resolution)))
    survey = backend.survey(pipeline, list(dict.fromkeys(each.path for each in wanted + outside)), None)
    target = survey.target
    yield Finding("target", "ok", f"{backend.transport.name} is reachable, and {target.base} is writable")
    shortage = preflight.lack_of_room(resolution, survey, snapshot.archive.stat().st_size if snapshot else 0)
    if survey.free_bytes is not None:
        yield from _findings("disk", TargetError(shortage), f"{format_size(survey.free_bytes)} free")
    refused = [each for each in refusals(resolution, backend, target.runtime) if each not in reported]
    runtime = get_runtime(target.runtime if has_containers(pipeline) else None)
    yield from _findings("runtime", InputError(refused), runtime.name)
    plan = make_plan(resolution, target)
    missing = preflight.missing_paths(resolution, backend, wanted, survey)
    if wanted:
        yield from _findings("paths", InputError(missing), "mount sources, image files and assets exist")
    escape = ", unless an earlier task writes it or only the compute nodes have it"
    for problem in preflight.missing_paths(resolution, backend, outside, survey, escape):
        yield Finding("paths", "warning", problem.headline)
    yield from _graded("mounts", inspect_mounts(resolution, plan, backend.transport), InputError)
    yield from _graded("disk", inspect_inodes(plan, backend.transport, code_files), TargetError)
    if runtime.image_format:
        yield from _check_mounting(resolution, runtime, backend)
    if backend.uses_slurm and runtime.uses_enroot:
        for problem in enroot_data_warnings(plan, backend.transport):
            yield Finding("runtime", "warning", problem.headline)
    if refused or any(placeholder_images(resolution)):
        return
    yield from _check_allocations(resolution, plan, backend)
    if runtime.runs_images and not missing:
        target = replace(target, images=(yield from _check_images(resolution, plan, backend, notify)))
    elif has_containers(pipeline) and not missing and any(task.reuse for task in pipeline.tasks):
        target = replace(target, images=backend.fetch_images(pipeline, target, notify))  # an executor's
    if snapshot:
        yield from _check_reuse(Ready(resolution, backend, target, snapshot, {}), basis)


def _check_mounting(resolution: Resolution, runtime: Runtime, backend: Backend) -> Iterator[Finding]:
    lack, place = backend.transport.ask(why_not_mounted, runtime.name), backend.transport.name
    if lack:
        here = f"unpacked, which takes longer, because on {place} {lack}"
    else:
        here = f"mounted, because {place} has FUSE and squashfuse"
    here += "; the compute nodes may differ, and --canary tries one" * backend.uses_slurm
    outcomes = (
        f"{program.resources.container} is " + (f"unpacked, because {setting}" if setting else here)
        for _, program in programs_of(resolution.pipeline)
        if program.resources.container
        for setting in [runtime.why_unpacked(program)]
    )
    yield from (Finding("start", "ok", each) for each in dict.fromkeys(outcomes))


def _check_reuse(ready: Ready, basis: Basis) -> Iterator[Finding]:
    decision = decide(ready, basis, f"{ready.target.runs}/RUN_ID", dry_run=True)
    yield from (Finding("reuse", "warning", warning) for warning in decision.warnings)
    if basis.source and (basis.inherited or not basis.starts):
        taken = ", ".join(decision.inherited) or "no task"
        yield Finding("from", "ok", f"run {basis.source.record.run_id} has the outputs of {taken}")
    yield from (Finding("reuse", "ok", f"{task}: {outcome}") for task, outcome in decision.report())


def _check_allocations(resolution: Resolution, plan: Plan, backend: Backend) -> Iterator[Finding]:
    if backend.allocation:
        warnings: list[str] = []
        backend.admit(plan, warnings.append, check=True)
        yield Finding("scheduler", "ok", f"every task fits in {backend.allocation}")
        yield from (Finding("scheduler", "warning", each.removeprefix("warning: ")) for each in warnings)
        return
    plan = backend.as_queued(plan)
    for names, refusal in trials.try_allocations(resolution, plan, backend):
        yield from _findings(
            "scheduler", TargetError([refusal] if refusal else []), f"Slurm would accept {names}"
        )
    if backend.uses_slurm:
        for problem in submit_limit_problems(plan, backend.transport):
            yield from _findings("scheduler", TargetError([problem]))


def _check_images(
    resolution: Resolution, plan: Plan, backend: Backend, notify: Notify
) -> Generator[Finding, None, dict[str, Image]]:
    try:
        images = backend.fetch_images(resolution.pipeline, plan.target, notify)
    except LauncherError as error:
        yield from _findings("image", error)
        return {}
    names = (program.resources.container for _, program in programs_of(resolution.pipeline))
    for name in filter(None, dict.fromkeys(names)):
        if name in images and images[name].digest:
            yield Finding("image", "ok", f"{name} is {images[name].digest}")
        else:
            yield Finding("image", "warning", f"{name} was not checked; add --canary to start it on a node")
    return images

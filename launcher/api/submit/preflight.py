"""The cheap checks that come before every submission. A failed one costs seconds, not a queue wait."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from launcher.api.submit import inputs
from launcher.api.submit.job_scripts import sbatch_scripts
from launcher.backends.base import Backend, Survey
from launcher.backends.survey import assume_folders
from launcher.errors import InputError, Problem, TargetError
from launcher.model.locks import lock_folder
from launcher.model.pipeline import Pipeline, Resolution, Resources, Task
from launcher.model.sweeps import spellings
from launcher.plan.images import image_file_path, is_image_file
from launcher.plan.jobs import Job, Plan, Target, programs_of
from launcher.plan.sandbox import outside_path
from launcher.plan.work.paths import path_on_target, users_mounts
from launcher.store.files import format_size
from launcher.store.paths import launcher_home
from launcher.store.project import project_files
from launcher.store.snapshot import Snapshot, take_snapshot

SPARE_BYTES = 16 << 20


class Wanted(NamedTuple):
    """A path that must exist on the target, and what to say if it does not."""

    path: str
    key: str
    complaint: str


def shipped_files(resolution: Resolution) -> dict[str, str]:
    pipeline = resolution.pipeline
    own = [str(launcher_home())]
    if not resolution.cluster.host:
        own.append(assume_folders(resolution.cluster).base)
    files = project_files(pipeline.code, own)
    programs = [each for task in pipeline.tasks for each in (task, *task.services)]
    if any(each.reqs or each.reqs_file for each in programs) and any(
        name.endswith("pyproject.toml") for name in files
    ):
        from launcher.api.locks.git_versions import version_files

        files |= version_files(resolution)
    if any(map(lock_folder, programs)):
        from launcher.api.locks.shipping import lock_files

        files |= lock_files(resolution, files, own)
    return files | inputs.bundled_files(pipeline, files.__contains__)


def check_kept_code(resolution: Resolution, snapshot: Snapshot) -> None:
    """For a resumed run that keeps the code of an earlier submission."""
    if any(lock_folder(program) for _, program in programs_of(resolution.pipeline)):
        from launcher.api.locks.shipping import unread_locks

        if problems := list(unread_locks(resolution, snapshot.archive)):
            raise InputError(problems)


def input_problems(resolution: Resolution, backend: Backend, files: dict[str, str] | None) -> list[Problem]:
    """`files` is None where the code is that of an earlier submission."""
    # A runtime that is yet to be detected is asked later; tasks with no container need none.
    undecided = resolution.cluster.runtime is None
    tasks = resolution.pipeline.tasks
    decided = [
        task
        for task in tasks
        if not (undecided and any(each.resources.container for each in (task, *task.services)))
    ]
    known = replace(resolution, pipeline=replace(resolution.pipeline, tasks=tuple(decided)))
    problems = [
        *inputs.refusals(known, backend, resolution.cluster.runtime),
        *inputs.placeholder_images(resolution),
    ]
    if files is not None:
        problems += inputs.missing_files(resolution, lambda path: inputs.is_among(path, files))
        problems += sbatch_scripts(resolution)
    return [*problems, *inputs.unset_secrets(resolution)]


def shell_scripts(pipeline: Pipeline) -> set[str]:
    return {
        path
        for _, field, path in inputs.needed_files(pipeline)
        if field == "script" and not path.endswith(".py")
    }


def snapshot_project(resolution: Resolution, files: dict[str, str]) -> Snapshot:
    pipeline, scripts = resolution.pipeline, shell_scripts(resolution.pipeline)
    # A secret may be written out in any of the files that the pipeline was read from.
    read = {origin.file for origin in resolution.origins.values() if origin.file} if pipeline.secrets else ()
    return take_snapshot(
        pipeline.code.root, files, scripts, pipeline.code.max_bytes, set(map(os.path.realpath, read))
    )


def wanted_paths(resolution: Resolution) -> Iterator[Wanted]:
    pipeline, cluster = resolution.pipeline, resolution.cluster
    for key, program in programs_of(pipeline):
        if isinstance(program, Task) and program.reuse and not program.needs:  # else another task may make it
            for named in (each for text in program.reuse.inputs for each in spellings(text, program.sweep)):
                yield Wanted(named, f"{key}.reuse", f"the input {named} does not exist")
        image = program.resources.container
        if not image or not cluster.runs_containers:
            continue
        if is_image_file(image):
            path = image_file_path(image, cluster)
            yield Wanted(path, f"{key}.slurm_config.container", f"the image {image} does not exist")
        mounts = users_mounts(program)
        for mount in mounts:
            complaint = f"mount source {mount.source} does not exist, or is a broken link,"
            yield Wanted(mount.source, f"{key}.slurm_config.container_mounts.{mount.target}", complaint)
        for asset in pipeline.assets:
            if source := outside_path(asset, mounts):
                yield Wanted(source, "assets", f"asset {asset} needs {source}, which does not exist")


def files_outside_project(resolution: Resolution) -> Iterator[Wanted]:
    """Scripts and requirements files named by absolute path, unless that lies in an image or the run."""
    programs = dict(programs_of(resolution.pipeline))
    for key, field, named in inputs.named_files(resolution.pipeline):
        if path := path_on_target(named, programs[key], resolution.cluster):
            yield Wanted(path, f"{key}.{field}", f"{field} {path} does not exist")


def survey(resolution: Resolution, backend: Backend, snapshot: Snapshot, *, trust_paths: bool) -> Target:
    """Raises InputError for what the pipeline names wrongly, and TargetError for what the target lacks."""
    wanted = [] if trust_paths else list(wanted_paths(resolution))
    found = backend.survey(resolution.pipeline, list(dict.fromkeys(each.path for each in wanted)), snapshot)
    refusals = inputs.refusals(resolution, backend, found.target.runtime)
    if problems := [*refusals, *missing_paths(resolution, backend, wanted, found)]:
        raise InputError(problems)
    if not trust_paths and (shortage := lack_of_room(resolution, found, snapshot.archive.stat().st_size)):
        raise TargetError(shortage)
    return found.target


def missing_paths(
    resolution: Resolution, backend: Backend, wanted: list[Wanted], found: Survey, escape: str = ""
) -> list[Problem]:
    """`escape` ends the advice to fix the path."""
    if not escape and resolution.cluster.has_own_nodes:
        escape = ", or pass --no-check if only the compute nodes have it"
    return [
        resolution.problem(each.key, f"{each.complaint} on {backend.transport.name}; fix the path{escape}")
        for each in wanted
        if each.path in found.missing
    ]


def lack_of_room(resolution: Resolution, found: Survey, code_bytes: int) -> list[Problem]:
    copies = sum(not task.skip for task in resolution.pipeline.tasks) + (not found.target.has_code)
    needed = SPARE_BYTES + code_bytes * copies
    if found.free_bytes is None or found.free_bytes >= needed:
        return []
    return [
        Problem(
            f"the disk of {found.target.base} has {format_size(found.free_bytes)} free, and the run needs "
            f"{format_size(needed)} before it writes anything; make room, for instance with `launcher gc`"
        )
    ]


def try_allocations(
    resolution: Resolution, plan: Plan, backend: Backend
) -> Iterator[tuple[str, Problem | None]]:
    """(names of tasks, why the scheduler would refuse them), asking once for each distinct allocation."""
    alike: dict[str, list[Job]] = {}
    for job in plan.jobs:
        alike.setdefault(repr(job.allocation), []).append(job)
    groups = {jobs[0].task.name: jobs for jobs in alike.values()}
    samples = replace(plan, jobs=tuple(jobs[0] for jobs in groups.values()))
    for name, complaint in backend.try_out(samples) if groups else ():
        jobs = groups[name]
        yield _names(plan, jobs), _refusal(resolution, backend, plan, jobs, complaint) if complaint else None


def _names(plan: Plan, jobs: list[Job]) -> str:
    names = [name for job in jobs for name in _tasks_in(plan, job)]
    return ", ".join(names[:5]) + ", ..." * (len(names) > 5)


def _tasks_in(plan: Plan, job: Job) -> tuple[str, ...]:
    return next((each.users for each in plan.groups if each.name == job.task.name), (job.task.name,))


def _refusal(
    resolution: Resolution, backend: Backend, plan: Plan, jobs: list[Job], complaint: str
) -> Problem:
    """`jobs` all ask for the same allocation."""
    from launcher.api.debug.causes import likely_cause
    from launcher.backends.slurm.partitions import explain_fit
    from launcher.plan.preparations import REFUSED_PREPARATION

    key, names = f"tasks.{_tasks_in(plan, jobs[0])[0]}", _names(plan, jobs)
    message = f"Slurm would refuse task{'s' * (',' in names)} {names}: {complaint}. "
    if complaint.startswith(REFUSED_PREPARATION):  # what the task itself asks for is beside the point
        return resolution.problem(
            key, f"{message}Correct `prepare_on` or the profile's other `prepare_` keys"
        )
    if group := next((each for each in plan.groups if each.name == jobs[0].task.name), None):
        message += f"One job holds {' and '.join(group.servers)} and its users, and --time sets its limit. "
    message += explain_fit(resolution, key, jobs[0].allocation, backend.transport)
    if known := likely_cause("refused", "submit", [complaint], ""):
        fix = known.fix.removesuffix("; see `launcher check`")  # `check` would only repeat this message
        message += f". To fix it: {fix}"
    return resolution.problem(key, message)


def _has_a_size(wants: Resources) -> bool:
    amounts = (wants.time_seconds, wants.cpus_per_task, wants.mem_mib, wants.gpus_per_node)
    return wants.nodes * wants.ntasks_per_node > 1 or any(amount is not None for amount in amounts)


def refuse_jobs_that_cannot_start(resolution: Resolution, plan: Plan, backend: Backend) -> None:
    """sbatch refuses most mistakes itself, but queues a job that is too large or long for its partition."""
    plan = backend.as_queued(plan)
    doubtful = replace(plan, jobs=tuple(job for job in plan.jobs if _has_a_size(job.allocation)))
    if refused := [refusal for _, refusal in try_allocations(resolution, doubtful, backend) if refusal]:
        raise TargetError([*refused, Problem("nothing was submitted; pass --no-check to submit anyway")])

"""The cheap checks that come before every submission. A failed one costs seconds, not a queue wait."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from launcher.api.submit import inputs
from launcher.api.submit.job_scripts import sbatch_scripts
from launcher.api.submit.refusals import placeholder_images, refusals
from launcher.backends.base import Backend, Survey
from launcher.errors import InputError, Problem, TargetError
from launcher.model.pipeline import Resolution, Task
from launcher.model.sweeps import spellings
from launcher.plan.images import image_file_path, is_image_file
from launcher.plan.jobs import Target, programs_of
from launcher.plan.sandbox import outside_path
from launcher.plan.work.inputs import listed_inputs
from launcher.plan.work.paths import path_on_target, users_mounts
from launcher.store.files import format_size
from launcher.store.snapshot import Snapshot

SPARE_BYTES = 16 << 20


class Wanted(NamedTuple):
    """A path that must exist on the target, and what to say if it does not."""

    path: str
    key: str
    complaint: str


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
        *refusals(known, backend, resolution.cluster.runtime),
        *placeholder_images(resolution),
    ]
    if files is not None:
        problems += inputs.missing_files(resolution, lambda path: inputs.is_among(path, files))
        problems += sbatch_scripts(resolution)
    return [*problems, *inputs.unset_secrets(resolution)]


def wanted_paths(resolution: Resolution) -> Iterator[Wanted]:
    pipeline, cluster = resolution.pipeline, resolution.cluster
    for key, program in programs_of(pipeline):
        if isinstance(program, Task) and program.reuse and not program.needs:  # else another task may make it
            for named in (each for text in listed_inputs(program) for each in spellings(text, program.sweep)):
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
    refused = refusals(resolution, backend, found.target.runtime)
    if problems := [*refused, *missing_paths(resolution, backend, wanted, found)]:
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

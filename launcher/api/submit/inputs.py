"""The mistakes that show without asking the target: what cannot be honoured, and what is not there."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from msgspec.structs import replace

from launcher.api.submit import limits
from launcher.backends.base import Backend
from launcher.config.fields.values import NAME
from launcher.config.merge.pipeline import PartlyResolved
from launcher.config.resolve import resolve_file
from launcher.config.typed.bundled import common_dir
from launcher.errors import InputError, Problem
from launcher.model.pipeline import Pipeline, Resolution, Task
from launcher.model.sweeps import spellings
from launcher.plan.images import is_placeholder
from launcher.plan.jobs import programs_of, runtime_name
from launcher.plan.sandbox import SCRATCH
from launcher.runtimes import get_runtime


def refusals(resolution: Resolution, backend: Backend, container_runtime: str | None) -> Iterator[Problem]:
    yield from backend.refusals(resolution)
    yield from limits.gpu_conflicts(resolution)
    yield from limits.gpu_stalls(resolution)
    yield from limits.long_names(resolution)
    yield from limits.oversized_commands(resolution)
    cluster = backend.cluster
    if container_runtime and cluster.backend not in get_runtime(container_runtime).backends:
        usable = " or ".join(get_runtime(container_runtime).backends)
        yield Problem(
            f"the {container_runtime} runtime does not work on cluster {cluster.name}, whose backend is "
            f"{cluster.backend}; use a {usable} cluster, or another --runtime"
        )
        return
    for key, program in programs_of(resolution.pipeline):
        for field, message in get_runtime(runtime_name(program, container_runtime)).refusals(program):
            yield resolution.problem(f"{key}.{field}", message)
        for gate in program.gates if isinstance(program, Task) else ():
            if gate.file.startswith("/") and not gate.file.startswith(f"{SCRATCH}/"):
                message = f"a gate cannot read {gate.file}; name a file under $SANDBOX_OUTPUT instead"
                yield resolution.problem(f"{key}.gates", message)


def placeholder_images(resolution: Resolution) -> Iterator[Problem]:
    for key, program in programs_of(resolution.pipeline):
        image = program.resources.container
        if image and resolution.cluster.runtime != "host" and is_placeholder(image):
            message = f"{image!r} is a placeholder, not an image's name; put a real one here, or pass --image"
            yield resolution.problem(f"{key}.slurm_config.container", message)


def unset_secrets(resolution: Resolution) -> Iterator[Problem]:
    for key, program in programs_of(resolution.pipeline):
        for name, value in program.environment.items():
            if value.kind == "host" and value.text not in os.environ:
                message = f"{name} is host:{value.text}, but this shell has no {value.text}; export it first"
                yield resolution.problem(f"{key}.environment.{name}", message)


def secret_variables(pipeline: Pipeline) -> frozenset[str]:
    """The names of all `host:` variables, including those of skipped tasks."""
    programs = [program for task in pipeline.tasks for program in (task, *task.services)]
    return frozenset(
        value.text for each in programs for value in each.environment.values() if value.kind == "host"
    )


def named_files(pipeline: Pipeline) -> Iterator[tuple[str, str, str]]:
    """(key, field, path) of every script and requirements file, at every sweep point."""
    for key, program, task in limits.with_tasks(pipeline):
        for field, path in (("script", program.script), ("reqs_file", program.reqs_file)):
            for each in spellings(path, task.sweep) if path else ():
                yield key, field, os.path.normpath(each)


def needed_files(pipeline: Pipeline) -> Iterator[tuple[str, str, str]]:
    """The named files with a relative path, which must be in the project."""
    return ((key, field, path) for key, field, path in named_files(pipeline) if not os.path.isabs(path))


def bundled_files(pipeline: Pipeline, is_in_project: Callable[[str], bool]) -> dict[str, str]:
    """The launcher's own `common/`, if a task asks for a file of it that the project lacks."""
    paths = {path for _, _, path in needed_files(pipeline) if path.startswith("common/")}
    paths |= {
        path
        for _, program in programs_of(pipeline)
        for path in re.findall(r"\bcommon/[\w./-]+", program.inline or "")
    }
    root = common_dir()
    if not any(not is_in_project(path) and (root.parent / path).is_file() for path in paths):
        return {}
    found = (path for path in root.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    # Without __init__.py, or a project whose own `common` has none would change its meaning.
    files = {str(path.relative_to(root.parent)): str(path) for path in found if path.name != "__init__.py"}
    return {name: source for name, source in files.items() if not is_in_project(name)}


def missing_files(resolution: Resolution, is_shipped: Callable[[str], bool]) -> Iterator[Problem]:
    root = resolution.pipeline.code.root
    for key, field, path in needed_files(resolution.pipeline):
        if is_shipped(path):
            continue
        if path.startswith("../"):
            fix = "is outside the project; run from a folder above it, or set code.root"
        elif os.path.isfile(f"{root}/{path}"):
            fix = "is not shipped, because of .gitignore, code.exclude or a link; add it to code.include"
        else:
            hint = _nearest(root, path) or "paths are relative to the project's folder, not to the YAML file"
            fix = f"does not exist in {root}; {hint}"
        yield resolution.problem(f"{key}.{field}", f"{field} {path} {fix}")


def resolve_for_running(file: str, overrides: Iterable[str], **flags: Any) -> Resolution:
    with naming_what_is_missing():
        return resolve_file(file, overrides, **flags)


@contextmanager
def naming_what_is_missing() -> Iterator[None]:
    """Adds missing files and secrets to the other mistakes, so that one round of fixes is enough."""
    try:
        yield
    except PartlyResolved as error:
        assert error.resolution
        raise InputError([*error.problems, *_what_is_missing(error.resolution)]) from None


def _what_is_missing(resolution: Resolution) -> list[Problem]:
    pipeline, root = resolution.pipeline, resolution.pipeline.code.root
    tasks = tuple(task for task in pipeline.tasks if NAME.fullmatch(task.name))
    readable = replace(resolution, pipeline=replace(pipeline, tasks=tasks))

    def may_be_shipped(path: str) -> bool:
        is_elsewhere = pipeline.code.extra or path.startswith("common/") or "<<" in path
        return bool(is_elsewhere) or os.path.exists(f"{root}/{path}") or not os.path.isdir(root)

    return [*missing_files(readable, may_be_shipped), *unset_secrets(readable)]


def _nearest(root: str, path: str) -> str | None:
    from difflib import get_close_matches

    folder, name = os.path.split(path)
    if " " in path and os.path.isfile(f"{root}/{path.split()[0]}"):
        return "its arguments belong in `args`"
    neighbours = os.listdir(f"{root}/{folder}") if os.path.isdir(f"{root}/{folder}") else []
    close = get_close_matches(name, [each for each in neighbours if each != name], n=1, cutoff=0.75)
    return f"did you mean {os.path.join(folder, close[0])}?" if close else None

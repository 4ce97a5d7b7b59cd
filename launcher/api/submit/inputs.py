"""The files and secrets that a pipeline needs from this machine, and which of them are missing."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from msgspec.structs import replace

from launcher.config.fields.values import NAME
from launcher.config.merge.pipeline import PartlyResolved
from launcher.config.resolve import resolve_file
from launcher.config.syntax.variables import SHELL_SPECIAL
from launcher.errors import InputError, Problem
from launcher.model import secrets, sweeps
from launcher.model.pipeline import Pipeline, Resolution
from launcher.plan.jobs import programs_of, programs_with_tasks
from launcher.plan.private import executor_secret_names, secret_names


def unset_secrets(resolution: Resolution) -> Iterator[Problem]:
    """Also those that the shell would interpret in `inline`. `resume` reads them afresh."""
    pipeline, known = resolution.pipeline, {**os.environ, **resolution.pipeline.secrets}
    needed = dict.fromkeys(executor_secret_names(resolution.cluster), "cluster.executor")
    for key, program in programs_of(pipeline):
        needed = dict.fromkeys(secret_names(program, pipeline.global_vars), key) | needed
        for name, value in program.environment.items():
            if value.kind == "host" and value.text not in known:
                needed.pop(value.text, None)
                message = f"{name} is host:{value.text}, but this shell has no {value.text}; export it first"
                yield resolution.problem(f"{key}.environment.{name}", message)
        for name in secrets.names_in(program.inline or ""):
            if re.search(SHELL_SPECIAL, known.get(name, "")):
                fix = 'pass it in environment, and write "$NAME" here'
                message = f"the shell would interpret a part of {name.removeprefix(secrets.GIVEN)}; {fix}"
                yield resolution.problem(f"{key}.inline", message)
    for name, key in needed.items():
        if name not in known:
            message = f"a secret comes from ${name}, but this shell has no {name}; export it first"
            yield resolution.problem(key, message)


def secret_variables(resolution: Resolution) -> frozenset[str]:
    """The names of all secrets, including those of skipped tasks."""
    pipeline = resolution.pipeline
    programs = [program for task in pipeline.tasks for program in (task, *task.services)]
    names = (name for each in programs for name in secret_names(each, pipeline.global_vars))
    return frozenset([*names, *executor_secret_names(resolution.cluster)])


def named_files(pipeline: Pipeline) -> Iterator[tuple[str, str, str]]:
    """(key, field, path) of every script and requirements file, at every sweep point."""
    for key, program, task in programs_with_tasks(pipeline):
        for field, path in (("script", program.script), ("reqs_file", program.reqs_file)):
            for each in sweeps.spellings(path, task.sweep) if path else ():
                yield key, field, os.path.normpath(each)


def needed_files(pipeline: Pipeline) -> Iterator[tuple[str, str, str]]:
    """The named files with a relative path, which must be in the project."""
    return ((key, field, path) for key, field, path in named_files(pipeline) if not os.path.isabs(path))


def is_among(path: str, files: dict[str, str]) -> bool:
    """`files` has the source of each name. A name may be a folder or a link to one, and "" is the root."""
    folder, rest = path, ""
    while folder and folder not in files:
        folder, name = os.path.split(folder)
        rest = f"/{name}{rest}"
    return folder in files and os.path.isfile(files[folder] + rest)


def bundled_files(pipeline: Pipeline, is_in_project: Callable[[str], bool]) -> dict[str, str]:
    """The launcher's own `common/`, if a task asks for a file of it that the project lacks."""
    paths = {path for _, _, path in needed_files(pipeline) if path.startswith("common/")}
    paths |= {
        path
        for _, program in programs_of(pipeline)
        for path in re.findall(r"\bcommon/[\w./-]+", program.inline or "")
    }
    if not paths:
        return {}
    from launcher.config.typed.project_imports import common_dir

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

"""The package versions that a run's tasks got, as sandbox/packages/held.py takes them to run them again."""

import json
import re
from collections.abc import Iterator, Mapping
from functools import cache, partial
from typing import Any, NamedTuple

from launcher.agent import files
from launcher.api.submit.earlier import Source
from launcher.model import sweeps
from launcher.model.pipeline import Pipeline, Program, Task
from launcher.plan.jobs import Plan, programs_with_tasks
from launcher.plan.links import shards_of
from launcher.plan.packages import pip_arguments
from launcher.plan.sandbox import describe_sandbox
from launcher.store.attempts import all_attempts, read_commits, read_packages, step_folder
from launcher.store.runs import load_pipeline

Held = dict[str, list[dict[str, Any]]]
"""By TASK or TASK.SERVICE: the `pins` and git `commits` for each spelling of pip's `words`."""
_NAMES_A_FILE = re.compile(r"(^| )(-r|-c|-e|--requirement|--constraint|\.)|/|\.whl")
_UNSHIPPED = re.compile(r"(://|^/|^\.\./).*\.(whl|zip|tgz|tar\.gz)$|^\.\./")


class Recorded(NamedTuple):
    held: Held
    names: set[str]  # of the tasks and services that have requirements
    gaps: list[str]


def recorded_versions(source: Source, pipeline: Pipeline) -> Recorded:
    """For the programs of `pipeline` that have the same image and requirements as in that run."""
    run, found = source.record, Recorded({}, set(), [])
    pipeline_of = cache(partial(load_pipeline, run))
    states = {task.record.name: task for task in source.tasks}
    for _, program, task in programs_with_tasks(pipeline):
        if not pip_arguments(program):
            continue
        folder = program.name if program.name in task.uses and program is not task else task.name
        step = None if program is task else f"{program.name}.0"
        entries = {}
        for shard in files.numbers(run.folder.task_records(folder)):
            for attempt in all_attempts(run.folder.task_records(folder) / str(shard)):
                then = next(each for each in pipeline_of(attempt.submission).tasks if each.name == task.name)
                old = next((each for each in _programs(then, step) if each.name == program.name), None)
                pins = read_packages(attempt, step)
                is_current = run.submissions[attempt.submission - 1].code_hash == run.latest.code_hash
                if old and pins and old.resources.container == program.resources.container:
                    item = states[task.name].items.get(shard)
                    words = _words(old, then, item.source if item else shard if folder == task.name else None)
                    if not is_current and _NAMES_A_FILE.search(" ".join(words)):
                        continue
                    commits = read_commits(step_folder(attempt.path, step))
                    entries[words] = {
                        "words": words,
                        "pins": pins,
                        "commits": commits or {},
                        "run": run.run_id,
                        "container": old.resources.container,
                    }
                    if commits is None and any("git+" in word for word in words):
                        found.gaps.append(
                            f"run {run.run_id} has no record of the git commits that {program.name} installed"
                        )
        found.names.add(program.name)
        if any(map(_UNSHIPPED.search, pip_arguments(program))):
            found.gaps.append(
                f"{program.name} installs a URL or an outside path, with the content that it has now"
            )
        found.held[folder if step is None else f"{folder}.{program.name}"] = list(entries.values())
        if any(_words(program, task, shard) not in entries for shard in shards_of(task)):
            found.gaps.append(
                f"run {run.run_id} has no record of the versions that {program.name} gets with these "
                "requirements and this image, so they are chosen anew"
            )
    return found._replace(gaps=list(dict.fromkeys(found.gaps)))


def _programs(task: Task, step: str | None) -> Iterator[Program]:
    return iter(task.services if step else [task])


def _words(program: Program, task: Task, shard: int | None) -> tuple[str, ...]:
    point = (
        {} if shard is None or not 0 <= shard < sweeps.size(task.sweep) else sweeps.point(task.sweep, shard)
    )
    return tuple(sweeps.fill(word, point) for word in pip_arguments(program))


def versions_to_keep(source: Source, pipeline: Pipeline, current_code: bool) -> Held:
    """For a `resume`: what its tasks got, or else what the rerun that it is was held to.

    With the current code, requirements that name a file may no longer mean the same.
    """
    earlier: Held = {}
    for each in json.loads(files.read(source.record.folder.submission(1).versions) or b"[]"):
        earlier.setdefault(each["owner"], []).append(each)
    got = recorded_versions(source, pipeline).held
    return {
        owner: kept
        for owner in {*got, *earlier}
        if (
            kept := [
                each
                for each in (*got.get(owner, ()), *earlier.get(owner, ()))
                if not (current_code and _NAMES_A_FILE.search(" ".join(each["words"])))
            ]
        )
    }


def versions_file(held: Mapping[str, list[dict[str, Any]]], plan: Plan) -> bytes:
    entries = []
    for job in plan.jobs:
        for step in (each for each in job.steps if not each.replica):
            owner = f"{job.task.name}.{step.program.name}" if step.is_service else job.task.name
            image = describe_sandbox(plan, job, step).image or ""
            container = step.program.resources.container
            entries += [
                each | {"owner": owner, "image": image}
                for each in held.get(owner, ())
                if each["container"] == container
            ]
    return json.dumps(entries).encode()

"""The shell's variables that a task with no container reads, as in `LR=3 launcher run`.

A submission stores a salted hash of each. Which of them the tasks read is worked out only when it matters.
"""

import os
from collections.abc import Iterator, Mapping

from launcher.api.submit.readers import Readers
from launcher.errors import InputError, Notify
from launcher.model.pipeline import Pipeline
from launcher.model.secrets import is_credential, is_secret
from launcher.plan.jobs import Plan
from launcher.plan.work.values import hashed, is_a_setting
from launcher.store.runs import RunRecord
from launcher.store.salt import private_salt


def outside_values(plan: Plan) -> dict[str, str]:
    """The `host:` values, and `$NAME` for what a task inherits. No credential is among them."""
    programs = [step.program for job in plan.jobs for step in job.steps]
    values = {
        value.text: os.environ.get(value.text, "")
        for program in programs
        for name, value in program.environment.items()
        if value.kind == "host" and not (is_credential(name) or is_credential(value.text))
    }
    if not plan.cluster.host and not all(map(plan.container_of, programs)):
        values |= _shell()
    salt = private_salt() if values else b""
    return {name: hashed(value, salt) for name, value in sorted(values.items())}


def _shell() -> dict[str, str]:
    return {"$": ""} | {  # the first says that there was a shell
        f"${name}": value
        for name, value in os.environ.items()
        if name.isascii() and name.isidentifier() and is_a_setting(name) and not is_secret(name, value)
    }


def values_read(run: RunRecord, readers: Readers, task: str) -> dict[str, str]:
    """The hash of each that was set, as of the last submission that ran the task."""
    last = next((each for each in reversed(run.submissions) if task in each.shards), run.latest)
    stored = last.outside_values
    return {name: stored[f"${name}"] for name in _names(readers, task, stored) if f"${name}" in stored}


def _names(readers: Readers, task: str, stored: Mapping[str, str]) -> Iterator[str]:
    own = readers.tasks[task].environment
    return (name for name in sorted(readers.variables_read(task) if "$" in stored else ()) if name not in own)


def compare_shell(
    run: RunRecord, pipeline: Pipeline, readers: Readers, notify: Notify, *, is_rerun: bool
) -> None:
    """A `resume` is refused if this shell lacks one, which is easily forgotten. A new value is meant."""
    stored, salt = run.latest.outside_values, private_salt()
    now = {name: hashed(value, salt) for name, value in _shell().items()}
    if run.visit or now == {name: each for name, each in stored.items() if name[0] == "$"}:
        return
    for task in (each for each in pipeline.tasks if not each.skip):
        if task.resources.container and run.latest.runtime != "host":
            continue
        for name in (each for each in _names(readers, task.name, stored) if each not in task.environment):
            before, today = stored.get(f"${name}"), now.get(f"${name}")
            said = f"{task.name} reads ${name}, which was {'not ' * (not before)}set for run {run.run_id}"
            if before and not today and not is_rerun:
                raise InputError(f"{said}; set it again, or pass {task.name}.environment.{name}=VALUE")
            if before != today:
                notify(f"warning: {said}, and {'differs' if today else 'is not'} in this shell")

"""The shell's variables that a task with no container reads, as in `LR=3 launcher run`.

A submission stores a salted hash of each. Which of them the tasks read is worked out only when it matters.
"""

import os
from collections.abc import Mapping

from launcher.api.submit.readers import Readers
from launcher.errors import InputError, Notify
from launcher.model.pipeline import Pipeline
from launcher.model.secrets import is_secret
from launcher.plan.jobs import Plan
from launcher.plan.private import plain_host_names
from launcher.plan.work.values import hashed, is_a_setting
from launcher.store.runs import RunRecord
from launcher.store.salt import private_salt


def outside_values(plan: Plan) -> dict[str, str]:
    """The `host:` values, and `$NAME` for what a task inherits. No credential is among them."""
    programs = [step.program for job in plan.jobs for step in job.steps]
    values = {name: os.environ.get(name, "") for program in programs for name in plain_host_names(program)}
    if not plan.cluster.host and not all(map(plan.container_of, programs)):
        values |= _shell()
    return _hashes(values)


def _hashes(values: Mapping[str, str]) -> dict[str, str]:
    salt = private_salt() if values else b""
    return {name: hashed(value, salt) for name, value in sorted(values.items())}


def _shell() -> dict[str, str]:
    return {"$": ""} | {  # the first says that there was a shell
        f"${name}": value
        for name, value in os.environ.items()
        if name.isascii() and name.isidentifier() and is_a_setting(name) and not is_secret(name, value)
    }


def keys_read(run: RunRecord, readers: Readers, name: str) -> set[str]:
    """The keys of `outside_values` that a task reads, whether or not they were set."""
    task = readers.tasks[name]
    programs = (task, *task.services)
    is_contained = all(map(run.latest.container_of, programs))
    inherited = set() if is_contained else readers.variables_read(name) - task.environment.keys()
    return {f"${each}" for each in inherited}.union(*map(plain_host_names, programs))


def differing_keys(*stored: Mapping[str, str]) -> list[str]:
    """Of those that each of these `outside_values` would have, had it been set."""
    return sorted(
        key
        for key in set().union(*stored)
        if len({each.get(key) for each in stored}) > 1
        if all(("$" if key[0] == "$" else key) in each for each in stored)
    )


def values_read(run: RunRecord, readers: Readers, task: str) -> dict[str, str]:
    """The hash of each `$NAME` that was set, as of the last submission that ran the task."""
    last = next((each for each in reversed(run.submissions) if task in each.shards), run.latest)
    stored = last.outside_values
    keys = keys_read(run, readers, task) & stored.keys() if "$" in stored else ()
    return {key: stored[key] for key in sorted(keys) if key[0] == "$"}


def compare_shell(
    run: RunRecord, pipeline: Pipeline, readers: Readers, notify: Notify, *, is_rerun: bool
) -> None:
    """A `resume` is refused if this shell lacks one, which is easily forgotten. A new value is meant."""
    stored, now = run.latest.outside_values, _hashes(_shell())
    changed = [] if run.visit else differing_keys(stored, now)
    for task in (each for each in pipeline.tasks if changed and not each.skip):
        read = keys_read(run, readers, task.name)
        for key in (each for each in changed if each in read and each[1:] not in task.environment):
            said = (
                f"{task.name} reads {key}, which was {'not ' * (key not in stored)}set for run {run.run_id}"
            )
            if key not in now and not is_rerun:
                raise InputError(f"{said}; set it again, or pass {task.name}.environment.{key[1:]}=VALUE")
            notify(f"warning: {said}, and {'differs' if key in now else 'is not'} in this shell")

"""`--from RUN` and `--rerun TASK`: which earlier outputs a submission takes, and which tasks it repeats."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from launcher.agent.reuse.results import Results
from launcher.config.mistakes import unknown
from launcher.errors import InputError, Problem
from launcher.model import graph
from launcher.model.names import split_names
from launcher.model.pipeline import Pipeline, Resolution
from launcher.model.states import State
from launcher.state.tasks import TaskState
from launcher.store.origins import MadeBy, made_by
from launcher.store.runs import Inherited, RunRecord, load_pipeline


class Source(NamedTuple):
    """The run of `--from`, as it is now."""

    record: RunRecord
    tasks: list[TaskState]


def succeeded(run: RunRecord, tasks: Iterable[TaskState]) -> dict[str, dict[int, MadeBy]]:
    """The origin of each successful shard's result. If that record is lost, a unique id stands in."""
    return {
        task.record.name: {
            number: made_by(run, task.record.name, number, shard.attempt)
            or MadeBy(f"{run.run_id}.0.{number}", None, None, "")
            for number, shard in task.shards.items()
            if shard.verdict.state is State.SUCCEEDED
        }
        for task in tasks
    }


def inheritance(source: Source, resolution: Resolution) -> dict[str, Inherited]:
    """The tasks that succeeded in that run, and do not run here."""
    record = source.record
    if record.cluster.host != resolution.cluster.host:
        there, here = (each.cluster.host or "this machine" for each in (record, resolution))
        raise InputError(
            f"--from: the outputs of run {record.run_id} are on {there}, and this run goes to {here}; "
            f"pass --cluster {record.cluster.name}"
        )
    whole = [task for task in source.tasks if task.verdict.state is State.SUCCEEDED]
    sweeps = {task.name: {} if task.for_each else task.sweep for task in load_pipeline(record).tasks}
    arrays = {task.name for task in record.tasks if task.shards is not None}
    found = record.submissions[0].inherited | {
        name: Inherited(
            Results({number: each.result for number, each in shards.items()}).text(),
            {str(number): each._replace(is_reused=True).describe() for number, each in shards.items()},
            sweeps[name],
            name in arrays,
        )
        for name, shards in succeeded(record, whole).items()
    }
    running = {task.name for task in resolution.pipeline.tasks if not task.skip}
    tasks = {task.name: task for task in resolution.all_tasks or resolution.pipeline.tasks}
    needs = graph.needs_among(
        {name: task.needs for name, task in tasks.items()},
        running | {name for name, task in tasks.items() if not task.skip},
    )
    states = {task.record.name: f"did not succeed ({task.verdict.state})" for task in source.tasks}
    problems = [
        Problem(
            f"--from: {name} needs {need}, which {states.get(need, 'does not exist')} "
            f"in run {record.run_id}; name a run in which it succeeded, or run {need} too"
        )
        for name in sorted(running)
        for need in needs[name]
        if need not in running and need not in found
    ]
    if problems:
        raise InputError(problems)
    return {name: each for name, each in found.items() if name not in running}


def inherited_needs(resolution: Resolution, inherited: Collection[str]) -> dict[str, tuple[str, ...]]:
    """For each task, the inherited outputs that it may read.

    Those of a task that this pipeline does not have cannot be named in `needs`, so every task gets them.
    """
    needs = {task.name: task.needs for task in resolution.all_tasks or resolution.pipeline.tasks}
    found = {}
    for task in resolution.pipeline.tasks if inherited else ():
        above = graph.ancestors(needs, task.name)
        found[task.name] = tuple(name for name in inherited if name in above or name not in needs)
    return found


def tasks_to_rerun(pipeline: Pipeline, names: Sequence[str]) -> tuple[str, ...]:
    tasks = {task.name: task for task in pipeline.tasks}
    named = tuple(split_names(names))
    for name in named:
        if name not in tasks:
            raise InputError(f"--rerun: {unknown('task', name, tasks)}")
        if tasks[name].skip:
            raise InputError(f"--rerun: {name} has `skip: true`, so it cannot run; override that too")
    return named

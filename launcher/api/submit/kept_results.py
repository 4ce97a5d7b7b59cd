"""A result that `resume` or `--from` keeps must pass today's gates, and still have its files."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence

from launcher.agent.attempt.gates import first_miss
from launcher.agent.reuse.outside import changes_for_shards, changes_since, missing
from launcher.api.submit.earlier import Source
from launcher.api.submit.staging import Ready
from launcher.backends import get_backend
from launcher.errors import InputError, Notify
from launcher.model import sweeps
from launcher.model.pipeline import Pipeline, Task
from launcher.model.states import State
from launcher.plan.task_spec import describe_gates
from launcher.state.tasks import TaskState


def refuse_missed_gates(
    source: Source, before: Pipeline, tasks: Iterable[Task], kept: Mapping[str, Collection[int]], fix: str
) -> None:
    """`kept` has the shards of each task that stay. `fix` has {} for a task's name."""
    passed = {task.name: task.gates for task in before.running}
    items = {task.record.name: task.items for task in source.tasks}
    for task in tasks:
        if not kept.get(task.name) or all(gate in passed.get(task.name, ()) for gate in task.gates):
            continue
        own = items.get(task.name)
        points = {shard: own[shard].source if own else shard for shard in kept[task.name]}
        gates = {shard: describe_gates(task, sweeps.point(task.sweep, at)) for shard, at in points.items()}
        ask = get_backend(source.record.cluster).transport.ask_patiently
        if miss := ask(first_miss, source.record.job_folder, task.name, task.has_shards, gates):
            which = f"{sweeps.shard_name(task.sweep, points[miss.shard])} of " * task.has_shards
            raise InputError(
                f"{which}{task.name} succeeded in run {source.record.run_id}, but misses today's "
                f"{miss.reason}; change that gate, or {fix.format(task.name)}"
            )


def check_outside_files(
    ready: Ready, job_folder: str, own: Collection[str], inherited: Collection[str], notify: Notify
) -> None:
    """Refuses if, say, a checkpoint in a fixed folder is a later run's by now. Warns of changed data.

    The tasks whose results are kept are the run's `own`, or `inherited` with --from.
    """
    kept = {name: f"add `--rerun {name}`" for name in own} | {name: f"run {name} too" for name in inherited}
    resolution, run_id = ready.resolution, os.path.basename(job_folder)
    named = {task.name: ready.named_paths(task) for task in resolution.every_task}
    if not any(named.values()):
        return
    wanted = sorted({path for name, paths in named.items() if name not in kept for path in paths})
    changes = ready.backend.transport.ask_patiently(changes_since, job_folder, [*kept], wanted)
    for task, path, _ in (each for each in changes if each.by_another_run):
        raise InputError(
            f"{path}, which {task} wrote in run {run_id}, has been overwritten by another run; "
            f"{kept[task]}, and keep such files in $SANDBOX_OUTPUT"
        )
    for task, path, _ in changes[:5]:
        notify(f"warning: {path} has changed since a result of {task} was made; to redo that, {kept[task]}")


def check_unfinished_files(
    ready: Ready, job_folder: str, going_on: Mapping[str, list[int]], notify: Notify
) -> list[str]:
    """`going_on` has the shards that find their old files. Returns the shared services that must not."""
    tasks = [task for task in ready.resolution.pipeline.tasks if ready.named_paths(task)]
    servers = {name for task in tasks for name in task.uses}
    shards = {
        name: going_on[name] for name in (*servers, *(each.name for each in tasks)) if going_on.get(name)
    }
    changes = ready.backend.transport.ask_patiently(changes_for_shards, job_folder, shards) if shards else []
    for task, path, _ in [each for each in changes if each.task not in servers][:5]:
        notify(f"note: {task} keeps its files from before {path} changed; `--rerun {task}` starts it empty")
    return [each.task for each in changes if each.task in servers]


def refuse_lost_scores(
    ready: Ready, job_folder: str, tasks: Sequence[TaskState], redone: Collection[str]
) -> None:
    """`redone` would start again unasked. An item that its producer has deleted cannot be scored again."""
    has_shards = {task.name: task.has_shards for task in ready.resolution.every_task}
    for task in (each for each in tasks if each.record.name in redone and each.record.producer):
        name, producer = task.record.name, str(task.record.producer)
        scored = {
            f"{job_folder}/scratch/{producer}{f'/{item.source}' * has_shards[producer]}/{item.name}": shard
            for shard, item in task.items.items()
            if task.shards[shard].verdict.state is State.SUCCEEDED
        }
        if gone := ready.backend.transport.ask_patiently(missing, [*scored]):
            shown = ", ".join(task.point_name(scored[path]) for path in gone[:5])
            raise InputError(
                f"{name} would start again, and lose the results "
                f"for {len(gone)} of its items, which {producer} has deleted ({shown}). Save them with "
                f"`launcher results {os.path.basename(job_folder)} --csv`, and add `--rerun {name}`"
            )

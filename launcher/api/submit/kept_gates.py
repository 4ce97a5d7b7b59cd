"""A result that `resume` or `--from` keeps must pass today's gates, not only those that it ran with."""

from collections.abc import Collection, Iterable, Mapping

from launcher.agent.attempt.gates import first_miss
from launcher.api.submit.earlier import Source
from launcher.backends import get_backend
from launcher.errors import InputError
from launcher.model import sweeps
from launcher.model.pipeline import Pipeline, Task
from launcher.plan.task_spec import describe_gates


def refuse_missed_gates(
    source: Source, before: Pipeline, tasks: Iterable[Task], kept: Mapping[str, Collection[int]], fix: str
) -> None:
    """`kept` has the shards of each task that stay. `fix` has {} for a task's name."""
    passed = {task.name: task.gates for task in before.tasks if not task.skip}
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

"""`--from RUN` and `--rerun TASK`: which earlier outputs a submission takes, and which tasks it repeats."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from launcher.agent import files
from launcher.agent.attempt.old_copies import agreed_marks
from launcher.agent.reuse.results import Results
from launcher.api.results.params import ParamsReader
from launcher.config.mistakes import unknown
from launcher.errors import InputError, Problem
from launcher.model import graph
from launcher.model.names import split_names
from launcher.model.pipeline import Pipeline, Resolution
from launcher.model.states import State
from launcher.state.tasks import TaskState
from launcher.store.attempts import read_rewritten_files
from launcher.store.origins import MadeBy, made_by
from launcher.store.runs import Inherited, RunRecord, load_pipeline


class Source(NamedTuple):
    """The run of `--from` or `--continue`, or the one that `rerun` repeats, as it is now."""

    record: RunRecord
    tasks: list[TaskState]
    is_continued: bool = False
    is_repeated: bool = False
    tag: str | None = None  # by which it was named, if other runs have it too

    @property
    def flag(self) -> str:
        return "rerun" if self.is_repeated else "--continue" if self.is_continued else "--from"

    def failed_and_skipped(self, resolution: Resolution) -> list[str]:
        """What they left has no label, so it must not pass for their results."""
        skipped = {task.name for task in resolution.every_task if task.skip}
        return [
            task.record.name
            for task in self.tasks
            if task.record.name in skipped and task.verdict.state is not State.SUCCEEDED
            if any(each.attempt for each in task.shards.values())
        ]

    def unfit_as_loose_files(self, resolution: Resolution) -> list[str]:
        """The tasks whose outputs a new run gets as their results, or not at all."""
        return [
            *self.record.submissions[0].inherited,
            *self.failed_and_skipped(resolution),
            *(
                task.record.name
                for task in self.tasks
                if self.is_repeated or task.is_live or task.verdict.state is State.SUCCEEDED
            ),
        ]


def require_same_host(source: Source, resolution: Resolution, flag: str) -> None:
    """A path is simply looked for where the run goes."""
    record = source.record
    if record.cluster.host != resolution.cluster.host and not record.visit:
        there, here = (each.cluster.host or "this machine" for each in (record, resolution))
        raise InputError(
            f"{flag}: the outputs of run {record.run_id} are on {there}, and this run goes to {here}; "
            f"pass --cluster {record.cluster.name}"
        )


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
    """The tasks that succeeded in that run, and do not run here, nor build on one that does."""
    record = source.record
    require_same_host(source, resolution, source.flag)
    whole = [task for task in source.tasks if task.verdict.state is State.SUCCEEDED]
    sweeps = {task.name: {} if task.for_each else task.sweep for task in load_pipeline(record).tasks}
    arrays = {task.name for task in record.tasks if task.shards is not None}
    lineages = ParamsReader(record, source.tasks).lineages
    pruned = {task.record.name: tuple(task.pruned) for task in whole}
    rewrote = {
        task.record.name: _rewritten_files(record, task, resolution.pipeline.code.root) for task in whole
    }
    found = record.submissions[0].inherited | {
        name: Inherited(
            Results({number: each.result for number, each in shards.items()}).text(),
            {str(number): each._replace(is_reused=True).describe() for number, each in shards.items()},
            sweeps[name],
            name in arrays,
            pruned[name],
            {
                str(n): [(*key, value) for key, value in each.items()]
                for n, each in lineages[name].items()
                if n in shards
            },
            rewrote[name],
        )
        for name, shards in succeeded(record, whole).items()
    }
    running = {task.name for task in resolution.pipeline.running}
    tasks = {task.name: task for task in resolution.every_task}
    all_needs = {name: task.needs for name, task in tasks.items()}
    needs = graph.needs_among(all_needs, running | {name for name, task in tasks.items() if not task.skip})
    states = {task.record.name: f"did not succeed ({task.verdict.state})" for task in source.tasks}
    outdated = {name: above for name, above in graph.descendants(all_needs, running).items() if name in found}
    found = {name: each for name, each in found.items() if name not in outdated}
    problems = [
        Problem(
            f"{source.flag}: {name} needs {need}, which builds on what {outdated[need]} "
            f"is about to change; run {need} too"
            if need in outdated
            else f"{source.flag}: {name} needs {need}, which {states.get(need, 'does not exist')} "
            f"in run {record.run_id}; name a run in which it succeeded, or run {need} too"
        )
        for name in sorted(running)
        for need in needs[name]
        if need not in running and need not in found
    ]
    if problems:
        raise InputError(problems)
    return {name: each for name, each in found.items() if name not in running}


def _rewritten_files(run: RunRecord, task: TaskState, project: str) -> dict[str, list[int]]:
    """Without those that the user has edited since."""
    attempts = filter(None, (shard.attempt for shard in task.shards.values()))
    marks = agreed_marks(map(read_rewritten_files, attempts))
    if not marks:
        return {}
    import tarfile

    unedited = {}
    with suppress(OSError, tarfile.TarError), tarfile.open(run.files.code_archive) as archive:
        for member in (each for each in archive if each.name in marks):
            then = archive.extractfile(member) if member.isfile() else None
            if then and then.read() == files.read(f"{project}/{member.name}"):
                unedited[member.name] = marks[member.name]
    return unedited


def pruned_with(inherited: Mapping[str, Inherited], resolution: Resolution) -> dict[str, set[int]]:
    """A point that was pruned in the earlier run stays so for its followers."""
    twins = {task.name: task.needs_each for task in resolution.every_task}
    found = {name: set(each.pruned) for name, each in inherited.items()}
    for name in graph.runnable_order(twins) if any(found.values()) else ():
        found.setdefault(name, {shard for twin in twins[name] for shard in found[twin]})
    return {
        task.name: found[task.name]
        for task in resolution.pipeline.tasks
        if found.get(task.name) and not task.skip
    }


def inherited_needs(resolution: Resolution, inherited: Collection[str]) -> dict[str, tuple[str, ...]]:
    """For each task, the inherited outputs that it may read.

    Those of a task that this pipeline does not have cannot be named in `needs`, so every task gets them.
    """
    needs = {task.name: task.needs for task in resolution.every_task}
    found = {}
    for task in resolution.pipeline.tasks if inherited else ():
        above = graph.ancestors(needs, task.name)
        found[task.name] = tuple(name for name in inherited if name in above or name not in needs)
    return found


def with_dependents(pipeline: Pipeline, names: Collection[str]) -> set[str]:
    return {*names, *graph.descendants(pipeline.needs, names)}


def tasks_to_rerun(pipeline: Pipeline, names: Sequence[str]) -> tuple[str, ...]:
    tasks = {task.name: task for task in pipeline.tasks}
    named = tuple(split_names(names))
    for name in named:
        if name not in tasks:
            raise InputError(f"--rerun: {unknown('task', name, tasks)}")
        if tasks[name].skip:
            raise InputError(f"--rerun: {name} has `skip: true`, so it cannot run; override that too")
    return named

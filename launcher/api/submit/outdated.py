"""What a `resume` cannot keep: results and unfinished files that were built on something that is redone."""

from collections.abc import Collection, Mapping, Sequence
from math import inf

from msgspec.structs import replace

from launcher.model.graph import ancestors
from launcher.model.pipeline import Pipeline
from launcher.model.states import Cause, State, Verdict
from launcher.plan.links import make_links
from launcher.state.tasks import TaskState
from launcher.store.runs import Submission


def not_yet_afresh(last: Submission, tasks: Sequence[TaskState]) -> set[str]:
    """The tasks that the last `--rerun` selected, but that never started."""
    return {
        task.record.name
        for task in tasks
        if task.record.name in last.afresh
        and not task.record.producer
        and not any(each.attempt and each.attempt.submission == last.number for each in task.shards.values())
    }


def outdated_shards(
    stored: Pipeline, amended: Pipeline, tasks: Sequence[TaskState], rerun: Collection[str]
) -> tuple[set[str], dict[str, set[int]]]:
    """The tasks of `rerun` with their dependents, and the shards that run again even if they succeeded.

    These are theirs, shards that ran without a result which is made now (by `when`, `allow_to_fail` or
    `skip`), and what follows them.
    """
    states, again = {task.record.name: task for task in tasks}, set(rerun)
    outdated: dict[str, set[int]] = {}
    changing: dict[str, set[int]] = {}
    running = {task.name for task in amended.running}
    unskipped = {task.name for task in stored.tasks if task.skip} & running
    passed_over = unskipped | {task.name for task in stored.tasks if task.allow_to_fail} & running
    graph = tuple(replace(task, skip=task.skip and task.name not in running) for task in stored.tasks)
    for name, link in make_links(replace(stored, tasks=graph)).items():
        if again.intersection(link.needs):
            again.add(name)
        own, every = set(link.shards if name in again else ()), set(link.shards)
        for need in link.needs:
            if cause := (changing if link.when != "success" or need in passed_over else outdated).get(need):
                own |= cause if need in link.twins else every
        if link.producer and (own or link.producer in again or outdated.get(link.producer)):
            again.add(name)  # none of its items counts any more
        if link.producer and (name in again or changing[link.producer]):
            own = every
        if own or name in again:
            outdated[name] = own
        changing[name] = own | {
            number for number, (verdict, _) in states[name].shards.items() if _is_undone(verdict)
        }
        if name in unskipped or (link.producer and states[name].verdict.state is not State.SUCCEEDED):
            changing[name] = every
    return again, outdated


def stale_shards(
    pipeline: Pipeline, tasks: Sequence[TaskState], outdated: Mapping[str, set[int]]
) -> dict[str, list[int]]:
    """The shards whose files were built on something that runs now, or that has run again since."""
    states, links = {task.record.name: task for task in tasks}, make_links(pipeline)
    versions = {
        name: {
            number: inf
            if number in outdated.get(name, ()) or _is_undone(shard.verdict)
            else (shard.attempt.submission if shard.attempt else 0)
            for number, shard in task.shards.items()
        }
        for name, task in states.items()
    }
    newest = {name: max(each.values(), default=0) for name, each in versions.items()}
    found = {
        name: [
            number
            for number, (verdict, attempt) in states[name].shards.items()
            if attempt and (number in outdated.get(name, ()) or _is_undone(verdict))
            if number in outdated.get(name, ())
            or any(
                (versions[need].get(number, 0) if need in link.twins else newest[need])
                > attempt.submission
                > 0
                for need in link.needs
            )
        ]
        for name, link in links.items()
        if not (link.producer or link.is_skipped)
    }
    return {name: shards for name, shards in found.items() if shards}


def stale_services(
    pipeline: Pipeline, running: Mapping[str, Collection[int]], *, is_changed: bool
) -> dict[str, list[int]]:
    """A shared service goes on from its files only in a plain `resume` that redoes nothing before it."""
    needs = pipeline.needs
    return {
        each.name: [0]
        for each in pipeline.services
        if is_changed or any(map(running.get, {*each.needs, *ancestors(needs, *each.needs)}))
    }


def _is_undone(verdict: Verdict) -> bool:
    return verdict.state is not State.SUCCEEDED and verdict.cause not in (Cause.UNNEEDED, Cause.PRUNED)

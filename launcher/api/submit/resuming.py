"""What a resume does besides running the shards that did not succeed."""

from collections.abc import Collection, Mapping, Sequence

from msgspec.structs import replace

from launcher.config.resolve import amend
from launcher.model.pipeline import Pipeline
from launcher.model.states import Cause, State
from launcher.plan.links import make_links
from launcher.state.tasks import TaskState


def outdated_shards(
    pipeline: Pipeline, tasks: Sequence[TaskState], rerun: Collection[str]
) -> dict[str, set[int]]:
    """The shards that run again even if they succeeded.

    These are the tasks of `rerun`, shards with `when` whose needs get a new outcome, and what follows them.
    """
    states = {task.record.name: task for task in tasks}
    outdated: dict[str, set[int]] = {}
    changing: dict[str, set[int]] = {}
    for name, link in make_links(pipeline).items():
        own, every = set(link.shards if name in rerun else ()), set(link.shards)
        for need in link.needs:
            if cause := (outdated if link.when == "success" else changing).get(need):
                own |= cause if need in link.twins else every
        if own or name in rerun:
            outdated[name] = own
        changing[name] = own | {
            number
            for number, (verdict, _) in states[name].shards.items()
            if verdict.state is not State.SUCCEEDED and verdict.cause is not Cause.UNNEEDED
        }
    return outdated


def mended_gates(
    stored: Pipeline, amended: Pipeline, tasks: Sequence[TaskState], outdated: Mapping[str, set[int]]
) -> dict[str, dict[int, int]]:
    """The attempt of each shard that failed at a gate, in the tasks of which only the gates were changed."""
    found = {}
    unamended = None
    for number, (after, state) in enumerate(zip(amended.tasks, tasks, strict=True)):
        attempts = {
            shard: attempt.number
            for shard, (verdict, attempt) in state.shards.items()
            if attempt and verdict.cause is Cause.GATE and shard not in outdated.get(after.name, ())
            if not (attempt.path / "reused").exists()  # the lookup finds such a result again
        }
        if attempts and after.gates != stored.tasks[number].gates:
            unamended = unamended or amend(stored, [])
            if replace(unamended.tasks[number], gates=after.gates) == after:
                found[after.name] = attempts
    return found


def has_work(
    shards: Mapping[str, tuple[int, ...]], tasks: Sequence[TaskState], stored: Pipeline, amended: Pipeline
) -> bool:
    """A shard that was not needed, as nothing failed, is no reason to resume."""
    return any(
        shard not in state.shards
        or state.shards[shard].verdict.cause is not Cause.UNNEEDED
        or (before.when, before.needs) != (after.when, after.needs)
        for state, before, after in zip(tasks, stored.tasks, amended.tasks, strict=True)
        for shard in shards[after.name]
    )

"""From the verdicts of shards to the states of tasks and of the run. Pure, like the judge."""

from collections.abc import Container
from typing import NamedTuple

from launcher.model.states import LIVE, Cause, State, Verdict
from launcher.model.sweeps import shard_name
from launcher.state.judge import CANCELLED
from launcher.store.attempts import Attempt
from launcher.store.runs import TaskRecord

NOTHING_FAILED = Verdict(State.SKIPPED, "nothing that it needs failed", cause=Cause.UNNEEDED)


class ShardState(NamedTuple):
    """`attempt` is its latest, which may be from before a resume."""

    verdict: Verdict
    attempt: Attempt | None


class TaskState(NamedTuple):
    record: TaskRecord
    verdict: Verdict
    shards: dict[int, ShardState]

    @property
    def is_live(self) -> bool:
        return self.verdict.state in LIVE

    @property
    def is_unneeded(self) -> bool:
        """Whether it was skipped, in whole or in part, only because a `when: failure` was not met."""
        return self.verdict.cause is Cause.UNNEEDED

    def twin(self, shard: int) -> "TaskState":
        """This task reduced to one shard, as the matching shard of a `needs_each` dependent sees it."""
        own = self.shards[shard]
        return TaskState(self.record, own.verdict, {shard: own})

    @property
    def is_excused(self) -> bool:
        """Whether its dependents may start, and the run may succeed, although it did not succeed."""
        if self.record.skip:
            return True
        # `allow_to_fail` covers a failure of the task itself, not a task that was cancelled or never ran.
        return self.record.allow_to_fail and all(
            verdict.state in (State.SUCCEEDED, State.FAILED)
            and verdict.cause not in (Cause.LOST, Cause.REFUSED)
            for verdict, _ in self.shards.values()
        )


def held_back_by(
    parents: list[TaskState], *, is_cancelled: bool, cancelled_tasks: Container[str], when: str
) -> Verdict | None:
    """The verdict that its parents impose on a task that has not started, or None if it may start.

    sandbox/attempt/needs.sh has the same rules in bash, because compute nodes may have no Python.
    tests/graphs/test_random_graphs.py checks both against one model.
    """
    for parent in parents:
        name, state = parent.record.name, parent.verdict.state
        if state is State.CANCELLED and is_cancelled:
            return CANCELLED
        if when != "success" or parent.is_live or parent.is_unneeded:
            continue
        if state is State.CANCELLED and parent.record.allow_to_fail and name not in cancelled_tasks:
            continue  # someone ran scancel, and Slurm starts the dependents anyway
        if state is not State.SUCCEEDED and not parent.is_excused:
            outcome = "failed" if state is State.FAILED else f"was {state}"
            return Verdict(State.SKIPPED, f"needs {name}, which {outcome}")
    if waiting := [parent.record.name for parent in parents if parent.is_live]:
        return Verdict(State.PENDING, f"needs {', '.join(waiting[:3])}")
    unneeded = [parent.record.name for parent in parents if parent.is_unneeded]
    if when == "success" and unneeded:
        return NOTHING_FAILED._replace(reason=f"needs {unneeded[0]}, which was skipped")
    if when == "failure" and all(
        each.is_unneeded or each.verdict.state is State.SUCCEEDED for each in parents
    ):
        return NOTHING_FAILED
    return None


def task_verdict(task: TaskRecord, shards: dict[int, ShardState]) -> Verdict:
    first: dict[State | Cause, int] = {}
    for number, (verdict, _) in shards.items():
        first.setdefault(Cause.UNNEEDED if verdict.cause is Cause.UNNEEDED else verdict.state, number)
    # `allow_to_fail` does not excuse a shard that never ran, so such a shard outranks a failed one.
    faults: tuple[State | Cause, ...] = (
        (State.CANCELLED, State.SKIPPED, Cause.UNNEEDED, State.FAILED)
        if task.allow_to_fail and task.twins
        else (State.CANCELLED, State.FAILED, State.SKIPPED)
        if task.allow_to_fail
        else (State.FAILED, State.CANCELLED, State.SKIPPED)
    )
    precedence = (State.RUNNING, State.PENDING, *faults, Cause.UNNEEDED, State.SUCCEEDED)
    state = next(each for each in precedence if each in first)
    verdict = shards[first[state]].verdict
    if state is State.PENDING and any(
        each in first for each in (State.SUCCEEDED, State.FAILED, State.CANCELLED)
    ):
        verdict = verdict._replace(state=State.RUNNING)  # between one shard's end and the next one's start
    if verdict.state is State.RUNNING and State.FAILED in first:
        return verdict._replace(reason=_count(task, shards, first[State.FAILED]))
    is_partly_skipped = verdict.state is State.SKIPPED and len(first) > 1 and bool(task.twins)
    if task.shards is not None and (state is State.FAILED or is_partly_skipped):
        return verdict._replace(reason=_count(task, shards, first[state]))
    return verdict


def _count(task: TaskRecord, shards: dict[int, ShardState], example: int) -> str:
    verdict = shards[example].verdict
    count = sum(shard.verdict.state is verdict.state for shard in shards.values())
    which = shard_name(task.sweep, example)
    return f"{count} of {len(shards)} shards {verdict.state}; {which}: {verdict.reason}"


def run_state(tasks: list[TaskState], *, is_cancelled: bool) -> State:
    states = {task.verdict.state for task in tasks}
    if any(task.is_live for task in tasks):
        has_begun = any(shard.attempt for task in tasks for shard in task.shards.values())
        return State.RUNNING if State.RUNNING in states or has_begun else State.PENDING
    if is_cancelled and State.CANCELLED in states:
        return State.CANCELLED
    faults = {task.verdict.state for task in tasks if not task.is_excused and not task.is_unneeded}
    faults -= {State.SUCCEEDED}
    if faults:
        return State.CANCELLED if State.CANCELLED in faults and State.FAILED not in faults else State.FAILED
    return State.SKIPPED if states == {State.SKIPPED} else State.SUCCEEDED

"""From the verdicts of shards to the states of tasks and of the run. Pure, like the judge."""

from collections.abc import Container
from typing import NamedTuple

from launcher.model.states import LIVE, Cause, State, Verdict
from launcher.state.judge import CANCELLED
from launcher.store.attempts import Attempt
from launcher.store.runs import TaskRecord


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
    parents: list[TaskState], *, is_cancelled: bool, cancelled_tasks: Container[str] = ()
) -> Verdict | None:
    """What the tasks that it needs mean for a task that has not started. None if it may start."""
    for parent in parents:
        name, state = parent.record.name, parent.verdict.state
        if state is State.CANCELLED and is_cancelled:
            return CANCELLED
        if state is State.CANCELLED and parent.record.allow_to_fail and name not in cancelled_tasks:
            continue  # someone ran scancel, and Slurm starts the dependents anyway
        if not parent.is_live and state is not State.SUCCEEDED and not parent.is_excused:
            outcome = "failed" if state is State.FAILED else f"was {state}"
            return Verdict(State.SKIPPED, f"needs {name}, which {outcome}")
    waiting = [parent.record.name for parent in parents if parent.is_live]
    return Verdict(State.PENDING, f"needs {', '.join(waiting[:3])}") if waiting else None


def task_verdict(task: TaskRecord, shards: dict[int, ShardState]) -> Verdict:
    first: dict[State, int] = {}
    for number, shard in shards.items():
        first.setdefault(shard.verdict.state, number)
    faults = (State.CANCELLED, State.FAILED) if task.allow_to_fail else (State.FAILED, State.CANCELLED)
    precedence = (State.RUNNING, State.PENDING, *faults, State.SKIPPED, State.SUCCEEDED)
    state = next(each for each in precedence if each in first)
    verdict = shards[first[state]].verdict
    if state is State.PENDING and len(first) > 1:  # between one shard's end and the next one's start
        return verdict._replace(state=State.RUNNING)
    if task.shards is not None and state is State.FAILED:
        failed = sum(shard.verdict.state is State.FAILED for shard in shards.values())
        return verdict._replace(
            reason=f"{failed} of {len(shards)} shards failed; shard {first[state]}: {verdict.reason}"
        )
    return verdict


def run_state(tasks: list[TaskState], *, is_cancelled: bool) -> State:
    states = {task.verdict.state for task in tasks}
    if any(task.is_live for task in tasks):
        has_begun = any(shard.attempt for task in tasks for shard in task.shards.values())
        return State.RUNNING if State.RUNNING in states or has_begun else State.PENDING
    if is_cancelled and State.CANCELLED in states:
        return State.CANCELLED
    faults = {task.verdict.state for task in tasks if not task.is_excused} - {State.SUCCEEDED}
    if faults:
        return State.CANCELLED if State.CANCELLED in faults and State.FAILED not in faults else State.FAILED
    return State.SKIPPED if states == {State.SKIPPED} else State.SUCCEEDED

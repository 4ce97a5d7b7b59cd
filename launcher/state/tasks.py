"""From the verdicts of shards to the states of tasks and of the run. Pure, like the judge."""

from collections.abc import Container, Mapping
from typing import NamedTuple

from launcher.agent.items.book import Item
from launcher.agent.outcomes import Ending, failure, ruled_out
from launcher.model.states import LIVE, Cause, State, Verdict
from launcher.model.sweeps import one_line, point_name
from launcher.state.judge import CANCELLED, PRUNED
from launcher.store.attempts import Attempt
from launcher.store.runs import RunRecord, TaskRecord


class ShardState(NamedTuple):
    """`attempt` is its latest, which may be from before a resume."""

    verdict: Verdict
    attempt: Attempt | None


class TaskState(NamedTuple):
    record: TaskRecord
    verdict: Verdict
    shards: dict[int, ShardState]
    items: Mapping[int, Item] = {}  # with `for_each`, by shard

    def point_name(self, shard: int) -> str:
        """Such as `lr=0.3 ckpt-200`. Empty if only its number sets the shard apart."""
        if self.record.producer is None:
            return point_name(self.record.sweep, shard)
        item = self.items.get(shard)
        return f"{point_name(self.record.sweep, item.source)} {one_line(item.name)}".strip() if item else ""

    @property
    def is_live(self) -> bool:
        return self.verdict.state in LIVE

    @property
    def is_unneeded(self) -> bool:
        """Whether it was skipped, in whole or in part, only because a `when: failure` was not met."""
        return self.verdict.cause is Cause.UNNEEDED

    @property
    def pruned(self) -> list[int]:
        return [number for number, (verdict, _) in self.shards.items() if verdict.cause is Cause.PRUNED]

    @property
    def is_done(self) -> bool:
        """Whether every shard has succeeded, or is pruned."""
        return self.verdict.state is State.SUCCEEDED or self.verdict.cause is Cause.PRUNED

    def twin(self, shard: int) -> "TaskState":
        """This task reduced to one shard, as the matching shard of a `needs_each` dependent sees it."""
        own = self.shards[shard]
        return TaskState(self.record, own.verdict, {shard: own})

    def ending(self, cancelled_tasks: Container[str]) -> Ending:
        """How it has ended, as the jobs of its dependents read that from the records."""
        state, may_fail = self.verdict.state, self.record.allow_to_fail
        if self.record.skip or self.is_done:
            return Ending.SUCCEEDED
        if state is State.FAILED:
            return failure(may_fail)
        if state is State.SKIPPED:
            return Ending.UNNEEDED if self.is_unneeded else Ending.SKIPPED
        # After someone's scancel, Slurm starts the dependents as it does after any failure.
        return Ending.EXCUSED if may_fail and self.record.name not in cancelled_tasks else Ending.CANCELLED

    @property
    def is_excused(self) -> bool:
        """Whether the run may succeed although this task did not."""
        if self.record.skip or self.verdict.cause is Cause.PRUNED:
            return True
        # `allow_to_fail` covers a failure of the task itself, not a task that was cancelled or never ran.
        verdicts = [self.verdict, *(verdict for verdict, _ in self.shards.values() if verdict != PRUNED)]
        return self.record.allow_to_fail and all(
            verdict.state in (State.SUCCEEDED, State.FAILED)
            and verdict.cause not in (Cause.LOST, Cause.REFUSED)
            for verdict in verdicts
        )


def counting_attempt(run: RunRecord, shard: ShardState) -> Attempt | None:
    """None if it has not begun since a resume, as its last attempt had other settings."""
    verdict, attempt = shard
    if verdict.cause is Cause.PRUNED:
        return attempt if attempt and attempt.is_pruned else None
    is_kept = verdict.state is State.SUCCEEDED
    is_outdated = attempt and 0 < attempt.submission < run.latest.number and not is_kept
    return None if is_outdated or verdict.state is State.SKIPPED else attempt


def held_back_by(
    parents: list[TaskState], *, is_cancelled: bool, cancelled_tasks: Container[str], when: str
) -> Verdict | None:
    """The verdict that its parents impose on a task that has not started, or None if it may start."""
    if is_cancelled and any(parent.verdict.state is State.CANCELLED for parent in parents):
        return CANCELLED
    endings = [(each.record.name, each.ending(cancelled_tasks)) for each in parents if not each.is_live]
    outcome = ruled_out(when, endings)
    waiting = [parent.record.name for parent in parents if parent.is_live]
    if outcome and outcome.ending is Ending.SKIPPED:  # the parents that are still live cannot change that
        return Verdict(State.SKIPPED, outcome.reason)
    if waiting:
        return Verdict(State.PENDING, f"needs {', '.join(waiting[:3])}")
    return outcome and Verdict(State.SKIPPED, outcome.reason, cause=Cause.UNNEEDED)


def task_verdict(task: TaskRecord, shards: dict[int, ShardState], items: Mapping[int, Item] = {}) -> Verdict:
    first: dict[State | Cause, int] = {}
    for number, (verdict, _) in shards.items():
        if verdict.cause is not Cause.PRUNED:
            first.setdefault(Cause.UNNEEDED if verdict.cause is Cause.UNNEEDED else verdict.state, number)
    if not first:
        return PRUNED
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
        return verdict._replace(reason=_count(TaskState(task, verdict, shards, items), first[State.FAILED]))
    is_partly_skipped = verdict.state is State.SKIPPED and len(first) > 1 and bool(task.twins)
    if task.shards is not None and (state is State.FAILED or is_partly_skipped):
        return verdict._replace(reason=_count(TaskState(task, verdict, shards, items), first[state]))
    if state is State.SUCCEEDED and (pruned := TaskState(task, verdict, shards).pruned):
        return verdict._replace(reason=f"{len(pruned)} of {len(shards)} shards pruned")
    return verdict


def _count(task: TaskState, example: int) -> str:
    shards, point = task.shards, task.point_name(example)
    verdict = shards[example].verdict
    count = sum(shard.verdict.state is verdict.state for shard in shards.values())
    which = f"shard {example} ({point})" if point else f"shard {example}"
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

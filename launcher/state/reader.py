"""From a run's files, and the scheduler's word where they are silent, to its state."""

from graphlib import TopologicalSorter
from typing import NamedTuple

from launcher.backends.base import Monitor, Verdict
from launcher.model.ranges import parse_ranges
from launcher.store.attempts import (
    Attempt,
    latest_attempt,
    numbered_entries,
)
from launcher.store.runs import RunRecord, TaskRecord

LIVE = ("pending", "running")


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
        """It stands in the way of neither its dependents nor the run's success."""
        if self.record.skip:
            return True
        # It may fail. Being cancelled, or never having had its turn, is another matter.
        return self.record.allow_to_fail and all(
            shard.verdict.state in ("succeeded", "failed") and shard.verdict.cause not in ("lost", "refused")
            for shard in self.shards.values()
        )


def verdict_of(attempt: Attempt) -> Verdict:
    """What the attempt's own files say, taken as the last word."""
    failure = attempt.failure
    if failure is None:
        return Verdict("succeeded", exit_code=0)
    state = "cancelled" if failure.cause == "cancel" else "failed"
    return Verdict(state, failure.reason, failure.exit_code, failure.cause)


def is_last_word(attempt: Attempt) -> bool:
    interrupted = attempt.failure is not None and attempt.failure.cause == "interrupted"
    return attempt.ended is not None and not attempt.next and not interrupted


class StateReader:
    """Reads the same run again and again, and each finished shard only once."""

    def __init__(self, run: RunRecord, monitor: Monitor) -> None:
        self.run, self._monitor, self._folder = run, monitor, run.folder
        self._final: dict[str, dict[int, ShardState]] = {task.name: {} for task in run.tasks}
        self._ended: dict[str, TaskState] = {}
        self._submitted = {name: set(parse_ranges(shards)) for name, shards in run.latest.shards.items()}
        self._order = _parents_first(run.tasks)
        self.is_cancelled = False
        self.awaits_scheduler = False  # a shard has ended, and only the scheduler knows what follows

    def read(self) -> list[TaskState]:
        self.is_cancelled = self._folder.cancel_marker(self.run.latest.number).exists()
        self.awaits_scheduler = False
        states: dict[str, TaskState] = {}
        for task in self._order:
            states[task.name] = self._ended.get(task.name) or self._read_task(task, states)
        return [states[task.name] for task in self.run.tasks]

    def _read_task(self, task: TaskRecord, states: dict[str, TaskState]) -> TaskState:
        if task.skip:
            return TaskState(task, Verdict("skipped", "skip"), {})
        held_back = self._monitor.refusal(task.name) or self._held_back([states[need] for need in task.needs])
        records = self._folder.task_records(task.name)
        begun = set(numbered_entries(records))
        final = self._final[task.name]
        shards = {}
        for shard in parse_ranges(task.shards or "0"):
            if shard in final:
                shards[shard] = final[shard]
                continue
            attempt = latest_attempt(records / str(shard)) if shard in begun else None
            is_current = attempt is not None and attempt.submission == self.run.latest.number
            if shard not in self._submitted.get(task.name, ()):  # a resume leaves out only what succeeded
                shards[shard] = final[shard] = ShardState(Verdict("succeeded", exit_code=0), attempt)
            elif attempt and is_current and is_last_word(attempt):
                shards[shard] = final[shard] = ShardState(verdict_of(attempt), attempt)
            elif held_back and not is_current:
                shards[shard] = ShardState(held_back, attempt)
            else:
                verdict = self._monitor.explain(task.name, shard, attempt if is_current else None)
                self.awaits_scheduler |= bool(
                    attempt and is_current and attempt.ended and verdict.state == "running"
                )
                shards[shard] = ShardState(verdict, attempt)
        state = TaskState(task, _combine(task, shards), shards)
        if len(final) == len(shards):
            self._ended[task.name] = state
        return state

    def _held_back(self, parents: list[TaskState]) -> Verdict | None:
        for parent in parents:
            name, state = parent.record.name, parent.verdict.state
            if state == "cancelled" and self.is_cancelled:
                return Verdict("cancelled", "cancelled", cause="cancel")
            if state == "cancelled" and parent.record.allow_to_fail:
                continue  # by hand, in Slurm, which starts its dependents all the same
            if not parent.is_live and state != "succeeded" and not parent.is_excused:
                return Verdict(
                    "skipped", f"needs {name}, which {'failed' if state == 'failed' else f'was {state}'}"
                )
        waiting = [parent.record.name for parent in parents if parent.is_live]
        return Verdict("pending", f"needs {', '.join(waiting[:3])}") if waiting else None


def _parents_first(tasks: tuple[TaskRecord, ...]) -> list[TaskRecord]:
    by_name = {task.name: task for task in tasks}
    return [by_name[name] for name in TopologicalSorter({t.name: t.needs for t in tasks}).static_order()]


def _combine(task: TaskRecord, shards: dict[int, ShardState]) -> Verdict:
    first: dict[str, int] = {}
    for number, shard in shards.items():
        first.setdefault(shard.verdict.state, number)
    faults = ("cancelled", "failed") if task.allow_to_fail else ("failed", "cancelled")
    state = next(each for each in (*LIVE[::-1], *faults, "skipped", "succeeded") if each in first)
    verdict = shards[first[state]].verdict
    if state == "pending" and len(first) > 1:  # between one shard's end and the next one's start
        return verdict._replace(state="running")
    if task.shards is not None and state == "failed":
        failed = sum(shard.verdict.state == "failed" for shard in shards.values())
        return verdict._replace(
            reason=f"{failed} of {len(shards)} shards failed; shard {first[state]}: {verdict.reason}"
        )
    return verdict


def run_state(tasks: list[TaskState], *, is_cancelled: bool) -> str:
    states = {task.verdict.state for task in tasks}
    if any(task.is_live for task in tasks):
        has_begun = any(shard.attempt for task in tasks for shard in task.shards.values())
        return "running" if "running" in states or has_begun else "pending"
    if is_cancelled and "cancelled" in states:
        return "cancelled"
    faults = {task.verdict.state for task in tasks if not task.is_excused} - {"succeeded"}
    if faults:
        return "cancelled" if "cancelled" in faults and "failed" not in faults else "failed"
    return "skipped" if states == {"skipped"} else "succeeded"

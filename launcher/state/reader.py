"""Collects the evidence about each shard of a run, and hands it to the judge."""

from functools import cached_property
from graphlib import TopologicalSorter

from msgspec.structs import replace

from launcher.model.ranges import parse_ranges
from launcher.model.states import State, Verdict
from launcher.state.judge import JobView, Records, final_verdict, judge
from launcher.state.monitor import Monitor
from launcher.state.tasks import ShardState, TaskState, held_back_by, task_verdict
from launcher.store.attempts import Attempt, latest_attempt, numbered_entries, read_launch_log
from launcher.store.final_status import succeeded_shards
from launcher.store.runs import RunRecord, TaskRecord


class StateReader:
    """Can be asked again and again. It reads each finished shard only once."""

    def __init__(self, run: RunRecord, monitor: Monitor) -> None:
        self.run, self._monitor, self._folder = run, monitor, run.folder
        self._final: dict[str, dict[int, ShardState]] = {task.name: {} for task in run.tasks}
        self._ended: dict[str, TaskState] = {}
        self._submitted = {name: set(parse_ranges(shards)) for name, shards in run.latest.shards.items()}
        tasks = {task.name: task for task in run.tasks}
        graph = TopologicalSorter({task.name: task.needs for task in run.tasks})
        self._parents_first = [tasks[name] for name in graph.static_order()]
        self.is_cancelled = False
        self.awaits_scheduler = False  # an attempt has ended, and only the scheduler knows what follows

    def read(self) -> list[TaskState]:
        self.is_cancelled = self._folder.cancel_marker(self.run.latest.number).exists()
        self.awaits_scheduler = False
        states: dict[str, TaskState] = {}
        for task in self._parents_first:
            states[task.name] = self._ended.get(task.name) or self._read_task(task, states)
        return [states[task.name] for task in self.run.tasks]

    def _read_task(self, task: TaskRecord, states: dict[str, TaskState]) -> TaskState:
        if task.skip:
            return TaskState(task, Verdict(State.SKIPPED, "skip"), {})
        name, numbers, final = task.name, parse_ranges(task.shards or "0"), self._final[task.name]
        held_back = held_back_by([states[need] for need in task.needs], is_cancelled=self.is_cancelled)
        refusal, submitted = self._monitor.refusal(name), self._submitted.get(name, set())
        folder = self._folder.task_records(name)
        begun = set(numbered_entries(folder))
        shards = {}
        for number in numbers:
            if number in final:
                shards[number] = final[number]
                continue
            latest = self._dated(latest_attempt(folder / str(number))) if number in begun else None
            attempt = latest if latest and latest.submission == self.run.latest.number else None
            if number in submitted:
                log = read_launch_log(attempt) if attempt else ""
                records = Records(attempt, log, is_cancelled=self.is_cancelled, held_back=held_back)
            else:
                has_record = latest is not None and latest.succeeded
                is_proven = has_record or self._succeeded_before.get(name, 0) >= len(numbers) - len(submitted)
                records = Records(is_submitted=False, succeeded_before=is_proven)
            if verdict := final_verdict(records):
                final[number] = ShardState(verdict, latest)
            elif attempt:
                verdict = judge(records, self._monitor.look(name, number, attempt))
                self.awaits_scheduler |= attempt.ended is not None and verdict.state is State.RUNNING
            else:  # a job that waits for its parents is not looked up
                job = refusal or (JobView() if held_back else self._monitor.look(name, number, None))
                verdict = judge(records, job)
            shards[number] = ShardState(verdict, latest)
        state = TaskState(task, task_verdict(task, shards), shards)
        if len(final) == len(shards):
            self._ended[name] = state
        return state

    def _dated(self, attempt: Attempt | None) -> Attempt | None:
        """On a full disk an attempt cannot record its submission, so its time has to tell."""
        if attempt and not attempt.submission and attempt.started >= self.run.latest.created:
            return replace(attempt, submission=self.run.latest.number)
        return attempt

    @cached_property
    def _succeeded_before(self) -> dict[str, int]:
        """Slurm may have seen a job complete whose result never reached the shared storage."""
        return succeeded_shards(self._folder, self.run.latest.number - 1)

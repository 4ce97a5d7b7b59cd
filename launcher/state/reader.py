"""Collects the evidence about each shard of a run, and hands it to the judge."""

from functools import cached_property, partial

from msgspec.structs import replace

from launcher.agent import files
from launcher.agent.items.book import Book
from launcher.model.graph import runnable_order
from launcher.model.ranges import parse_ranges
from launcher.model.states import LIVE, State, Verdict
from launcher.state.items import CLOSING, closing_verdict, items_verdict
from launcher.state.judge import SUCCEEDED, JobState, JobView, Records, final_verdict, judge
from launcher.state.monitor import Monitor
from launcher.state.services import read_service
from launcher.state.tasks import ShardState, TaskState, held_back_by, task_verdict
from launcher.store.attempts import Attempt, latest_attempt, pruned_shards, read_launch_log
from launcher.store.final_status import load_summary
from launcher.store.runs import RunRecord, TaskRecord


class StateReader:
    """`read` can be called repeatedly. A finished shard's files are read only once."""

    def __init__(self, run: RunRecord, monitor: Monitor) -> None:
        self.run, self._monitor, self._folder = run, monitor, run.folder
        self._final: dict[str, dict[int, ShardState]] = {task.name: {} for task in run.tasks}
        self._ended: dict[str, TaskState] = {}
        self._books: dict[str, Book] = {}
        self._submitted = {name: set(parse_ranges(shards)) for name, shards in run.latest.shards.items()}
        tasks = {task.name: task for task in run.tasks}
        order = runnable_order({task.name: task.parents for task in run.tasks})
        self._parents_first = [tasks[name] for name in order]
        self.awaits_scheduler = False  # an attempt has ended, and only the scheduler knows what follows
        self.lacks_a_result = False  # only the scheduler has seen a shard succeed
        self.services: list[TaskState] = []  # the shared ones, as of the last `read`

    def read(self) -> list[TaskState]:
        self._monitor.read_cancel_markers()
        self.awaits_scheduler = self.lacks_a_result = False
        states: dict[str, TaskState] = {}
        for task in self._parents_first:
            states[task.name] = self._ended.get(task.name) or self._read_task(task, states)
        tasks = [states[task.name] for task in self.run.tasks]
        self.services = [read_service(each, tasks, self._monitor) for each in self.run.services]
        return tasks

    def _read_task(self, task: TaskRecord, states: dict[str, TaskState]) -> TaskState:
        if task.skip:
            return TaskState(task, Verdict(State.SKIPPED, "skip"), {})
        judge_parents = partial(
            held_back_by,
            is_cancelled=self._monitor.is_cancelled,
            cancelled_tasks=self._monitor.cancelled_tasks,
            when=task.when,
        )
        parents = [states[need] for need in task.needs]
        held_back = None if task.twins else judge_parents(parents)
        if task.producer:
            return self._read_items(task, held_back, awaits_items=states[task.producer].is_live)
        folder, final = self._folder.task_records(task.name), self._final[task.name]
        begun, pruned = set(files.numbers(folder)), pruned_shards(folder) if task.shards else set()
        shards = {}
        alike = (
            self._submitted.get(task.name, set()) - begun - pruned
            if self._monitor.has_one_job and not task.twins
            else ()
        )
        waiting = None  # the state of the shards in `alike`, which is judged once
        for shard in parse_ranges(task.shards or "0"):
            if shard in final:
                shards[shard] = final[shard]
                continue
            if waiting and shard in alike:
                shards[shard] = waiting
                continue
            latest = self._dated(latest_attempt(folder / str(shard))) if shard in begun else None
            if task.twins:
                held_back = judge_parents(
                    [each.twin(shard) if each.record.name in task.twins else each for each in parents]
                )
            records = self._records(task.name, shard, latest, held_back)
            if shard in pruned:
                records = records._replace(is_pruned=True, succeeded_before=bool(latest and latest.succeeded))
            shards[shard] = self._judge(task.name, shard, records, latest)
            if shard in alike:
                waiting = shards[shard]
        state = TaskState(task, task_verdict(task, shards), shards)
        if len(final) == len(shards):
            self._ended[task.name] = state
        return state

    def _judge(self, task: str, shard: int, records: Records, latest: Attempt | None) -> ShardState:
        if verdict := final_verdict(records):
            if self._monitor.is_behind:  # this machine's copy of the records may lack an earlier success
                return ShardState(verdict, latest)
            return self._final[task].setdefault(shard, ShardState(verdict, latest))
        verdict = judge(records, self._job(task, shard, records))
        has_ended = records.attempt is not None and records.attempt.ended is not None
        self.awaits_scheduler |= has_ended and verdict.state is State.RUNNING
        self.lacks_a_result |= verdict.state is State.SUCCEEDED
        return ShardState(verdict, latest)

    def _read_items(self, task: TaskRecord, held_back: Verdict | None, *, awaits_items: bool) -> TaskState:
        name, final = task.name, self._final[task.name]
        book = self._books.setdefault(name, Book(str(self._folder.records), name, task.items_since))
        last = max((each.number for each in self.run.submissions if name in each.shards), default=0)
        result, items = book.record("result", last), book.read()
        if result and result["shards"] != ",".join(map(str, items)):  # only a part of the records is here yet
            result = None
        if result:
            closing = closing_verdict(result)
        elif name not in self._submitted:  # a resume leaves it out only after a success
            closing = SUCCEEDED
        else:
            closing = self._judge(
                name, CLOSING, self._in_this_submission(name, None, held_back), None
            ).verdict
        shards = {}
        for shard in items:
            if shard in final:
                shards[shard] = final[shard]
                continue
            latest = self._dated(latest_attempt(self._folder.task_records(name) / str(shard)))
            records = self._in_this_submission(name, latest, held_back)
            if latest and latest.succeeded and not records.attempt:
                records = Records(is_submitted=False, succeeded_before=True)
            shards[shard] = self._judge(name, shard, records, latest)
            is_abandoned = closing.state not in (*LIVE, State.SUCCEEDED) and not records.attempt
            if (
                is_abandoned
                and shard not in final
                and self._job(name, shard, records).state is JobState.UNSEEN
            ):
                shards[shard] = ShardState(closing, latest)
        state = TaskState(task, closing, shards, items)
        state = state._replace(verdict=items_verdict(state, awaits_items=awaits_items and not held_back))
        if result and final.keys() >= items.keys():
            self._ended[name] = state
        return state

    def _records(self, task: str, shard: int, latest: Attempt | None, held_back: Verdict | None) -> Records:
        if shard not in self._submitted.get(task, ()):
            succeeded = (latest is not None and latest.succeeded) or task in self._vouched_for
            return Records(is_submitted=False, succeeded_before=succeeded)
        return self._in_this_submission(task, latest, held_back)

    def _in_this_submission(self, task: str, latest: Attempt | None, held_back: Verdict | None) -> Records:
        is_cancelled = self._monitor.is_cancelled or task in self._monitor.cancelled_tasks
        if latest is None or latest.submission != self.run.latest.number:
            return Records(is_cancelled=is_cancelled, held_back=held_back)
        return Records(latest, read_launch_log(latest), is_cancelled=is_cancelled)

    def _job(self, task: str, shard: int, records: Records) -> JobView:
        if records.attempt is None and (refusal := self._monitor.refusal(task)):
            return refusal
        # Skip the lookup for a held-back shard: Slurm may have dropped its job, and that costs a sacct call.
        return JobView() if records.held_back else self._monitor.look(task, shard, records.attempt)

    def _dated(self, attempt: Attempt | None) -> Attempt | None:
        """On a full disk an attempt cannot record its submission, so that is inferred from its start time."""
        if attempt and not attempt.submission and attempt.started >= self.run.latest.created:
            return replace(attempt, submission=self.run.latest.number)
        return attempt

    @cached_property
    def _vouched_for(self) -> set[str]:
        """The tasks whose shards that were not resumed all succeeded, according to the previous status.

        This covers a job that Slurm saw complete, but whose result never reached the shared storage.
        """
        summary = load_summary(self._folder, self.run.latest.number - 1)
        succeeded = (
            {task["name"]: task["shards"]["succeeded"] for task in summary["tasks"]} if summary else {}
        )
        return {
            task.name
            for task in self.run.tasks
            if succeeded.get(task.name, 0) + len(self._submitted.get(task.name, ()))
            >= len(parse_ranges(task.shards or "0"))
        }

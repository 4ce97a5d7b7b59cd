"""Watches tasks in a shared allocation. The job's state only tells whether tasks can still get results."""

import time
from collections.abc import Sequence

from launcher.agent.login.holds import await_runner
from launcher.agent.specs import WHOLE_RUN
from launcher.backends.slurm.allocation import GROUP, PACK
from launcher.backends.slurm.monitor import LAG, SlurmMonitor
from launcher.backends.slurm.queue import FAULTS, FORGOTTEN, QUEUED, STUCK, Queue, Sighting
from launcher.errors import TargetError
from launcher.model.states import Cause
from launcher.state.judge import JobState, JobView
from launcher.store.attempts import Attempt
from launcher.store.files import read_fields
from launcher.store.runs import RunRecord
from launcher.transport.base import Transport

RECORD_LAG = 3.0
ENDING_LAG = 90.0  # seconds for Slurm to report why an allocation ended, after the runner noticed


class _Runner:
    """What is known of one runner: that of the whole run, or of a `group`."""

    def __init__(self, run: RunRecord, group: str | None) -> None:
        self.group, self.name = group, run.latest.allocation or GROUP
        self._end_record = f"{run.folder.runner(run.latest.number, group)}.ended"
        self.end: dict[str, str] | None = None
        self.noticed_at = 0.0  # when this monitor saw that it had ended
        self.has_begun = False  # an attempt has run, although Slurm's last answer may say that the job waits

    def has_ended(self, sighting: Sighting | None) -> bool:
        if self.end is None:
            self.end, self.noticed_at = read_fields(self._end_record), time.monotonic()
        if self.group and self.end and sighting and self.end.get("restarts") != str(sighting.restarts):
            self.end = None  # it is that of another turn of a requeued job
        return self.end is not None


class AllocationMonitor(SlurmMonitor):
    """In a run with groups, the other tasks are jobs of their own."""

    def __init__(self, run: RunRecord, transport: Transport, queue: Queue) -> None:
        super().__init__(run, transport, queue)
        self.has_one_job = bool(run.latest.allocation)
        self._whole = _Runner(run, None) if self.has_one_job else None
        self._runners: dict[str, list[_Runner]] = {}  # a shared service may have one for each of its shards
        self._services = {each.name for each in run.services}
        for group, members in run.latest.groups.items():
            runner = _Runner(run, group)
            for name in members:
                self._runners.setdefault(name, []).append(runner)

    def _job_of(self, runner: _Runner) -> str | None:
        pieces = self._pieces.get(runner.group or WHOLE_RUN)
        return pieces[0].job_id if pieces else None

    def _find(self, queue: str, history: str, name_ending: str | None = None) -> dict[str, Sighting]:
        if not self._whole:
            return super()._find(queue, history, name_ending)
        job = self._job_of(self._whole)
        return {key: each for key, each in super()._find(queue, history, "").items() if key == job}

    def _jobs_to_cancel(self) -> set[str]:
        # Other runs may share the job; `cancel` finds a pack by its name.
        return set() if self._whole else super()._jobs_to_cancel()

    def _jobs_of(self, tasks: Sequence[str]) -> list[str]:
        """A group's job that has begun ends by itself. One in the queue would get its GPUs for nothing."""
        gone = {*tasks, *self.cancelled_tasks, *self._services}
        groups = [group for group, members in self.run.latest.groups.items() if gone.issuperset(members)]
        return [*super()._jobs_of(tasks), *self._jobs_in(QUEUED).intersection(super()._jobs_of(groups))]

    def job_id(self, task: str) -> str | None:
        is_inside = self._whole and task in self.run.latest.shards
        return self._job_of(self._whole) if self._whole and is_inside else super().job_id(task)

    def look(self, task: str, shard: int, attempt: Attempt | None) -> JobView:
        is_service = task in self._services
        runner = self._whole or next(iter(self._runners.get(task, [])[shard * is_service :]), None)
        if runner is None:
            return super().look(task, shard, attempt)
        name, job = runner.name, self._job_of(runner)
        runner.has_begun |= attempt is not None
        is_between_attempts = attempt is None or attempt.ended is not None
        if is_between_attempts and (self.is_cancelled or task in self.cancelled_tasks):
            return JobView(JobState.CANCELLED, "cancelled")
        preparing = None if attempt or not self._ledger.is_complete else self._preparations.look(task)
        if preparing and preparing.state is JobState.FAILED:
            return preparing
        sighting = self._sighting(job) if job else None
        if sighting and sighting.is_over:
            return self._after_allocation(runner, sighting, attempt)
        if runner.group and job and sighting and sighting.restarts:
            self._push(job, sighting, is_requeued=True)
            is_final = attempt and attempt.ended and not attempt.next
            if is_final or (is_service and sighting.state in QUEUED):
                return JobView(JobState.FAILED, f"{name} was preempted or requeued", Cause.PREEMPTED)
            if sighting.state in QUEUED:
                restarts = attempt.restart + 1 if attempt else 0
                return JobView(JobState.QUEUED, f"waits for {name}, which was requeued", restarts=restarts)
        if runner.has_ended(sighting) and sighting and sighting.state != "COMPLETING":
            # The runner also ends with the allocation, so blame the runner only after a fresh query.
            if self.asked_at > runner.noticed_at:
                return self._after_runner(runner, attempt)
            self._has_lost_a_job = True
        if attempt is None:
            if sighting and sighting.state in QUEUED and not runner.has_begun:
                return JobView(
                    JobState.QUEUED, f"waits for {name}" + f" ({sighting.reason})" * bool(sighting.reason)
                )
            return preparing or JobView(JobState.QUEUED, f"waits for room in {name}" if sighting else None)
        if attempt.is_waiting:
            reason = f"waits for room in {name}, or for its container"
            return JobView(JobState.QUEUED, reason, restarts=attempt.restart + 1)
        return JobView(JobState.RUNNING)

    def _after_runner(self, runner: _Runner, attempt: Attempt | None) -> JobView:
        fields = runner.end or {}
        if fields.get("job_state") == "TIMEOUT":
            return self._after_allocation(runner, Sighting("TIMEOUT"), attempt)
        said = f" ({fields['said']})" if fields.get("said") else ""
        reason = f"the run's runner in {runner.name} ended before this task did{said}"
        age = time.time() - float(fields.get("time") or 0)
        lag = ENDING_LAG if fields.get("exit_code") == "3" else RECORD_LAG
        return JobView(JobState.FAILED, reason, Cause.LOST, records_may_lag=self.is_behind or 0 <= age < lag)

    def _after_allocation(self, runner: _Runner, sighting: Sighting, attempt: Attempt | None) -> JobView:
        name, has_ended = runner.name, runner.has_ended(None)
        if sighting.state == "CANCELLED":
            return JobView(JobState.CANCELLED, f"{name} was {'released or ' * (not runner.group)}cancelled")
        if sighting.state == STUCK:
            return JobView(JobState.FAILED, f"the site failed to start {name}: {sighting.reason}", Cause.SITE)
        if name in (PACK, GROUP) and sighting.state in ("COMPLETED", "FAILED") and has_ended:
            return self._after_runner(runner, attempt)
        cause, _, ending = FAULTS.get(sighting.state, FAULTS[FORGOTTEN])
        lag = LAG.get(sighting.state, 0) if sighting.state == FORGOTTEN or not has_ended else 0
        return JobView(
            JobState.FAILED,
            f"{name} {ending}" + " before this task began" * (attempt is None),
            cause if attempt else Cause.LOST,  # `allow_to_fail` does not excuse a task that never ran
            records_may_lag=self.is_behind or time.time() - sighting.since < lag,
        )

    def clear(self, *, succeeded: bool) -> bool:
        runner = self._whole
        sighting = self._seen.get((runner and self._job_of(runner)) or "")
        if runner and not (succeeded or (sighting and sighting.is_over) or runner.has_ended(None)):
            stem = self._job_folder.runner(self.run.latest.number)
            try:
                if not self._transport.ask(await_runner, str(stem)):
                    return False
            except TargetError as error:
                self.trouble = str(error)
                return False
        return super().clear(succeeded=succeeded)

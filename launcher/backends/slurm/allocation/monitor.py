"""Watches a run in a shared allocation. The job's state only tells whether tasks can still get results."""

import time
from functools import cached_property

from launcher.agent.login.holds import await_runner
from launcher.backends.slurm.allocation import PACK
from launcher.backends.slurm.monitor import LAG, SlurmMonitor
from launcher.backends.slurm.queue import FAULTS, FORGOTTEN, QUEUED, Sighting
from launcher.errors import TargetError
from launcher.model.states import Cause
from launcher.state.judge import JobState, JobView
from launcher.store.attempts import Attempt
from launcher.store.files import read_fields

WHOLE_RUN = "-"  # its name in the ledger
RECORD_LAG = 3.0
ENDING_LAG = 90.0  # seconds for Slurm to report why an allocation ended, after the runner noticed


class AllocationMonitor(SlurmMonitor):
    has_one_job = True
    _runner_end: dict[str, str] | None = None
    _noticed_at = 0.0  # when this monitor saw that the runner had ended
    _has_begun = False  # an attempt has run, although Slurm's last answer may still say that the job waits

    @cached_property
    def _end_record(self) -> str:
        return f"{self.folder.runner(self.run.latest.number)}.ended"

    @property
    def _job(self) -> str | None:
        return self._pieces[WHOLE_RUN][0].job_id if WHOLE_RUN in self._pieces else None

    def _find(self, queue: str, history: str, name_ending: str | None = None) -> dict[str, Sighting]:
        return {key: each for key, each in super()._find(queue, history, "").items() if key == self._job}

    def _jobs_to_cancel(self) -> set[str]:
        return set()  # other runs may share the job; `cancel` finds a pack by its name

    def job_id(self, task: str) -> str | None:
        return self._job if task in self.run.latest.shards else super().job_id(task)

    def look(self, task: str, shard: int, attempt: Attempt | None) -> JobView:
        name = self.run.latest.allocation
        self._has_begun |= attempt is not None
        is_between_attempts = attempt is None or attempt.ended is not None
        if is_between_attempts and (self.is_cancelled or task in self.cancelled_tasks):
            return JobView(JobState.CANCELLED, "cancelled")
        preparing = None if attempt or not self._ledger.is_complete else self._preparations.look(task)
        if preparing and preparing.state is JobState.FAILED:
            return preparing
        sighting = self._sighting(self._job) if self._job else None
        if sighting and sighting.is_over:
            return self._after_allocation(sighting, attempt)
        if self._has_runner_ended() and sighting and sighting.state != "COMPLETING":
            # The runner also ends with the allocation, so blame the runner only after a fresh query.
            if self.asked_at > self._noticed_at:
                return self._after_runner(attempt)
            self._has_lost_a_job = True
        if attempt is None:
            if sighting and sighting.state in QUEUED and not self._has_begun:
                return JobView(
                    JobState.QUEUED, f"waits for {name}" + f" ({sighting.reason})" * bool(sighting.reason)
                )
            return preparing or JobView(JobState.QUEUED, f"waits for room in {name}" if sighting else None)
        if attempt.is_waiting:
            reason = f"waits for room in {name}, or for its container"
            return JobView(JobState.QUEUED, reason, restarts=attempt.restart + 1)
        return JobView(JobState.RUNNING)

    def _has_runner_ended(self) -> bool:
        if self._runner_end is None:
            self._runner_end, self._noticed_at = read_fields(self._end_record), time.monotonic()
        return self._runner_end is not None

    def _after_runner(self, attempt: Attempt | None) -> JobView:
        fields = self._runner_end or {}
        if fields.get("job_state") == "TIMEOUT":
            return self._after_allocation(Sighting("TIMEOUT"), attempt)
        said = f" ({fields['said']})" if fields.get("said") else ""
        reason = f"the run's runner in {self.run.latest.allocation} ended before this task did{said}"
        age = time.time() - float(fields.get("time") or 0)
        lag = ENDING_LAG if fields.get("exit_code") == "3" else RECORD_LAG
        return JobView(JobState.FAILED, reason, Cause.LOST, records_may_lag=self.is_behind or 0 <= age < lag)

    def _after_allocation(self, sighting: Sighting, attempt: Attempt | None) -> JobView:
        name = self.run.latest.allocation
        if sighting.state == "CANCELLED":
            return JobView(JobState.CANCELLED, f"{name} was released or cancelled")
        if name == PACK and sighting.state in ("COMPLETED", "FAILED") and self._has_runner_ended():
            return self._after_runner(attempt)
        cause, _, ending = FAULTS.get(sighting.state, FAULTS[FORGOTTEN])
        lag = LAG.get(sighting.state, 0) if sighting.state == FORGOTTEN or not self._has_runner_ended() else 0
        return JobView(
            JobState.FAILED,
            f"{name} {ending}" + " before this task began" * (attempt is None),
            cause if attempt else Cause.LOST,  # `allow_to_fail` does not excuse a task that never ran
            records_may_lag=self.is_behind or time.time() - sighting.since < lag,
        )

    def clear(self, *, succeeded: bool) -> bool:
        sighting = self._seen.get(self._job or "")
        if not (succeeded or (sighting and sighting.is_over) or self._has_runner_ended()):
            stem = self._job_folder.runner(self.run.latest.number)
            try:
                if not self._transport.ask(await_runner, str(stem)):
                    return False
            except TargetError as error:
                self.trouble = str(error)
                return False
        return super().clear(succeeded=succeeded)

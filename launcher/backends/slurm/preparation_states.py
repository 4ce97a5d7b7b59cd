"""The states of the jobs that fetch a task's image or requirements.

If one fails, Slurm shows the task's own job only as cancelled, so the real reason comes from here.
"""

import time
from collections.abc import Callable
from functools import cached_property

from launcher.agent import files
from launcher.backends.slurm.queue import Sighting
from launcher.model.states import Cause
from launcher.state.judge import JobState, JobView
from launcher.store.preparations import PreparationRecord, read_outcome, read_preparations
from launcher.store.runs import RunRecord

RECORD_LAG = 20.0  # seconds until shared storage shows a job's record
ENDINGS = {
    "TIMEOUT": (
        "ran out of time; raise `prepare_time` in the cluster's profile, or fetch an image beforehand "
        "with `launcher image pull`"
    ),
    "OUT_OF_MEMORY": (
        "ran out of memory; raise `prepare_mem` in the cluster's profile, or set `prepare_on: login` there"
    ),
    "NODE_FAIL": "ended with a node failure",
    "CANCELLED": "was cancelled in Slurm",
    "PREEMPTED": "was preempted",
}


class PreparationStates:
    def __init__(self, run: RunRecord, sighting_of: Callable[[str], Sighting | None]) -> None:
        self._run, self._sighting_of = run, sighting_of
        self._done: set[str] = set()

    @cached_property
    def _needed_by(self) -> dict[str, list[PreparationRecord]]:
        needed: dict[str, list[PreparationRecord]] = {}
        for each in read_preparations(self._run):
            for task in each.tasks:
                needed.setdefault(task, []).append(each)
        return needed

    def look(self, task: str) -> JobView | None:
        """For a task that has not started. None if no preparation holds it back."""
        views = [view for each in self._needed_by.get(task, ()) if (view := self._look_at(each))]
        return next((each for each in views if each.state is JobState.FAILED), views[0] if views else None)

    def _look_at(self, preparation: PreparationRecord) -> JobView | None:
        run, name = self._run, preparation.name
        if name in self._done or read_outcome(run, name, "done") is not None:
            self._done.add(name)
            return None
        if failure := read_outcome(run, name, "failure"):
            return JobView(JobState.FAILED, failure.get("reason"), Cause.PREPARE, 1)
        if files.exists(run.folder.cancel_marker(run.latest.number)):
            return None
        sighting = self._sighting_of(name)
        waiting = JobView(JobState.QUEUED, f"waits for {preparation.subject}")
        if sighting and sighting.state == "COMPLETED":
            return None
        if sighting is None or not sighting.is_over:
            return waiting
        # Slurm cancels a job whose dependency failed. Wait for the dependency's failure record, which says
        # why.
        is_unexplained = sighting.state not in ENDINGS or sighting.reason.startswith("Dependency")
        if is_unexplained and time.time() - sighting.since < RECORD_LAG:
            return waiting
        ending = ENDINGS.get(sighting.state, f"ended with no result (exit code {sighting.exit_code})")
        return JobView(JobState.FAILED, f"the job for {preparation.subject} {ending}", Cause.PREPARE, 1)

"""What preparations mean for a task. Of a job whose dependency failed, Slurm says only `cancelled`."""

import time
from collections.abc import Callable
from functools import cached_property

from launcher.backends.base import Verdict
from launcher.backends.slurm.queue import ENDED, Sighting
from launcher.store.preparations import PreparationRecord, read_outcome, read_preparations
from launcher.store.runs import RunRecord

RECORD_LAG = 20.0  # on shared storage
ENDINGS = {
    "TIMEOUT": "ran out of time; `launcher image pull` has no limit",
    "OUT_OF_MEMORY": "ran out of memory; give the task more `mem`, or use prepare_on: login",
    "NODE_FAIL": "lost its node",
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

    def explain(self, task: str) -> Verdict | None:
        """For a task that has not started. None if no preparation holds it back."""
        verdicts = [verdict for each in self._needed_by.get(task, ()) if (verdict := self._explain(each))]
        return next((each for each in verdicts if each.state == "failed"), verdicts[0] if verdicts else None)

    def _explain(self, preparation: PreparationRecord) -> Verdict | None:
        run, name = self._run, preparation.name
        if name in self._done or read_outcome(run, name, "done") is not None:
            self._done.add(name)
            return None
        if failure := read_outcome(run, name, "failure"):
            return Verdict("failed", failure.get("reason"), 1, "prepare")
        if run.folder.cancel_marker(run.latest.number).exists():
            return None
        sighting = self._sighting_of(name)
        waiting = Verdict("pending", f"waits for {preparation.subject}")
        if sighting and sighting.state == "COMPLETED":
            return None
        if sighting is None or sighting.state not in (*ENDED, "FORGOTTEN"):
            return waiting
        # One that never ran was dropped because of another, whose own word may be on its way.
        is_unexplained = sighting.state not in ENDINGS or sighting.reason.startswith("Dependency")
        if is_unexplained and time.time() - sighting.since < RECORD_LAG:
            return waiting
        ending = ENDINGS.get(sighting.state, f"ended with no result (exit code {sighting.exit_code})")
        return Verdict("failed", f"the job for {preparation.subject} {ending}", 1, "prepare")

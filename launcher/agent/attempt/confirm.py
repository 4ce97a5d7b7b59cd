"""A command has succeeded only if its own services pass their check once more; see rank/serving.sh."""

import time
from typing import List, Optional, Set

from .. import files
from ..specs import StepSpec
from .folder import Attempt

PATIENCE = 60  # seconds; a check that fails is recorded by its rank, so this ends only one that hangs


class Confirmations:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._steps = [each for each in attempt.task.steps[1:] if not each.is_optional]
        self._give_up_at: Optional[float] = None
        self.ended: Set[str] = set()  # the steps that are over

    def _missing(self) -> List[StepSpec]:
        folder = self._attempt.step_folder
        self._steps = [each for each in self._steps if not files.exists(f"{folder(each)}/confirmed")]
        return self._steps

    def are_awaited(self) -> bool:
        """After the command has exited with 0. Waits a moment, and fails the attempt if one cannot come."""
        attempt, now = self._attempt, time.monotonic()
        self._give_up_at = self._give_up_at or now + PATIENCE
        if not self._missing() or attempt.has_failed():
            return False
        dead = [each.name for each in self._steps if each.name in self.ended]
        if not dead and now < self._give_up_at:
            return not files.wait_for(lambda: not self._missing(), 0.5, 0.02)
        step = dead[0] if dead else self._steps[0].name
        what = "died as the command ended" if dead else "no longer answers its ready check"
        attempt.fail(
            "service", f"service {step.rpartition('.')[0]} {what}", "service", step=step, exit_code=1
        )
        return False

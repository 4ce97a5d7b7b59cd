"""What the attempt loop needs from the place where it runs."""

import time
from abc import ABC, abstractmethod
from typing import Dict, Optional

from ..attempt.folder import Attempt, StepEnd
from ..specs import StepSpec


class Tie(ABC):
    """What a shared service and its users have to do with each other, for one of them; see servers.py."""

    is_eager = True  # `watch` should be called often

    @abstractmethod
    def begin(self, driver: "Driver") -> bool:
        """Before an attempt takes any room. False if it has failed."""

    @abstractmethod
    def watch(self, driver: "Driver") -> Optional[StepEnd]:
        """While its steps run. It may end the command."""

    def is_wanted(self, attempt: Attempt) -> bool:
        """While it waits for room. If not, the attempt has failed."""
        return True

    def end(self, driver: "Driver") -> None:  # noqa: B027
        """After its steps, and before its result."""


class Driver(ABC):
    """Starts and stops the steps of one shard's attempts. Times are on the monotonic clock."""

    attempt: Attempt
    tie: Optional[Tie] = None
    scheduler_is_stopping = False  # the scheduler stops the steps itself
    must_stop = False  # also if the reason could not be recorded
    deadline: Optional[float] = None  # the task's time limit
    allocation_ends: Optional[float] = None  # of one that other tasks share

    def prepare(self, attempt: Attempt) -> bool:
        """Called before the attempt's first step. False if it has failed."""
        self.attempt, self.must_stop = attempt, False
        return self.tie is None or self.tie.begin(self)

    def pause(self, seconds: float) -> bool:
        """Before its steps start. False if the attempt has to stop."""
        self.mind_cancel()
        time.sleep(seconds)
        return not self.must_stop

    @abstractmethod
    def start(self, step: StepSpec) -> bool:
        """False if it cannot be started, which fails the attempt."""

    @abstractmethod
    def is_running(self) -> bool:
        """Whether the loop still has a step to wait for."""

    @abstractmethod
    def wait(self) -> Optional[StepEnd]:
        """Waits a moment, or until a step ends."""

    @abstractmethod
    def order(self, order: str) -> bool:
        """Passes `warn`, `stop` or `kill` to every rank's entry.sh. False if it has to be repeated."""

    @abstractmethod
    def abandon(self) -> None:
        """Ends steps that follow no order."""

    @abstractmethod
    def variables(self, step: StepSpec) -> Dict[str, str]:
        """What the step inherits, and what it is sent on standard input."""

    def update_deadline(self) -> bool:
        """False if it has to be asked again."""
        return True

    def book_next_attempt(self) -> bool:
        """Makes sure that another attempt follows this one."""
        return True

    def explain(self, end: StepEnd) -> None:  # noqa: B027
        """Records why a step ended badly, if the scheduler was the cause."""

    def mind_allocation(self) -> None:  # noqa: B027
        """Asks whether an allocation that tasks share has ended, and records that."""

    def mind_cancel(self) -> None:
        if not self.must_stop and self.attempt.task.is_cancelled():
            self.must_stop = True
            self.attempt.fail("cancel", "cancelled")
        self.mind_pruning()

    def mind_pruning(self) -> None:
        if not self.must_stop and self.attempt.task.is_pruned(self.attempt.shard):
            self.must_stop = True
            self.attempt.fail("cancel", "pruned")

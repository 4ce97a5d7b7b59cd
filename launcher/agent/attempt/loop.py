"""One attempt, from its start to its result: the time limit, its warning, a service that dies, and stopping.

Every backend runs this loop. What differs is the driver.
"""

import time
from contextlib import ExitStack
from typing import Optional

from ..drivers.base import Driver
from ..specs import COMMAND, TaskSpec
from . import setup
from .confirm import Confirmations
from .folder import Attempt, StepEnd
from .result import Result, finish, set_pruned_aside
from .retry import plan_next
from .workdir import Spares

STOP_GRACE = 10  # seconds from TERM to KILL
FAILURE_GRACE = 2  # the same after a rank has failed, when the others are usually stuck in a collective
KILL_PATIENCE = 20  # seconds from KILL until the steps are abandoned
CLEANUP_PATIENCE = 120  # the same if all ranks have ended, and a large container is being removed
NEVER = float("inf")


def run_attempt(
    task: TaskSpec, shard: int, driver: Driver, job: str, restart: int, spares: Optional[Spares] = None
) -> Result:
    needs = None
    if task.needs:
        from .needs import Needs

        needs = Needs(task, shard)
        if not needs.is_wanted():
            return Result(None, False)  # a skipped shard has no attempt folder
    attempt = setup.next_attempt(task, shard)
    if task.is_pruned(shard):
        return Result(None, set_pruned_aside(attempt))
    if task.items:
        from ..items.shard import ShardItem

        attempt.item = ShardItem(attempt, task.items)
        if attempt.item.is_dropped():
            return Result(None, False)
        attempt.guards.append(attempt.item)
    end, command = StepEnd(attempt.command, 1), attempt.command
    # Now, since a cancel deletes their file.
    given = {
        name: value
        for step in reversed(task.steps)
        if step.credentials or step.secret_values
        for name, value in driver.variables(step).items()
    }
    is_ready = setup.begin(attempt, job, restart, spares)
    if is_ready and (task.risky or task.items):
        from .crashes import note_crash_before

        note_crash_before(attempt)
    if is_ready and needs:
        try:
            needs.write(attempt.folder)
            if task.reported:
                from .report import write_states

                write_states(task, attempt.folder)
        except OSError:
            attempt.note_full_disk()
            is_ready = False
    with ExitStack() as beside:
        if is_ready and driver.prepare(attempt):
            for each in (attempt, *attempt.servers):
                each.sent_to_services.update(given.get(name, "") for name in command.credentials)
            if task.followers:
                from ..items.watch import watching

                beside.enter_context(watching(attempt))
            end = _Supervision(attempt, driver).run() or end
            if end.status and not attempt.has_failed():
                driver.explain(end)
            if driver.tie:
                driver.tie.end(driver)
        if attempt.sent_to_services and len(task.steps) > 1:
            from .service_logs import blank_out_credentials

            blank_out_credentials(attempt)
        return finish(attempt, end, spares, given)


class _Supervision:
    def __init__(self, attempt: Attempt, driver: Driver) -> None:
        self._attempt, self._task, self._driver = attempt, attempt.task, driver
        self._first_end: Optional[StepEnd] = None
        self._confirmations = Confirmations(attempt)
        self._is_warned = False
        self._ask_at, self._warn_at, self._order_at = 0.0, NEVER, 0.0
        self._kill_at: Optional[float] = None

    def run(self) -> Optional[StepEnd]:
        """Returns the end of the step that ended first."""
        driver, stall = self._driver, None
        if self._task.stall:
            from .stall import StallWatch

            stall = StallWatch(self._attempt, self._task.stall, self._is_being_ended)
        for step in self._task.steps[self._task.is_server :]:
            if not driver.start(step):
                break
        while driver.is_running():
            self._note(driver.wait())
            if driver.tie:
                self._note(driver.tie.watch(driver))
            if self._awaits_services() or not driver.is_running() or driver.scheduler_is_stopping:
                continue
            if self._has_reason_to_stop():
                self._stop_then_kill()
                continue
            self._mind_clock()
            for guard in self._attempt.guards:
                guard.tick()
            if stall and not self._is_warned:  # saving a checkpoint may print nothing
                stall.tick()
        return self._first_end

    def _is_being_ended(self) -> bool:
        return self._driver.scheduler_is_stopping or self._task.is_cancelled()

    def _awaits_services(self) -> bool:
        has_succeeded = self._first_end == StepEnd(self._attempt.command, 0) and not self._task.is_server
        return has_succeeded and not self._driver.must_stop and self._confirmations.are_awaited()

    def _note(self, end: Optional[StepEnd]) -> None:
        if end:
            self._confirmations.ended.add(end.step.name)
        if end is None or self._first_end or end.step.is_optional:
            return
        if end.step.name == COMMAND:
            self._first_end = end
        elif not self._attempt.command_has_ended():  # else the command's own step is about to end
            self._first_end = end
            self._attempt.fail_for(end)

    def _has_reason_to_stop(self) -> bool:
        if self._driver.must_stop or self._first_end:
            return True
        # A rank records `time` as it hands the signal to its program, which then needs time to save.
        return self._attempt.has_failed() and not (
            self._is_warned and self._attempt.read("failure").get("cause") == "time"
        )

    def _mind_clock(self) -> None:
        driver, now = self._driver, time.monotonic()
        if now >= self._warn_at:
            self._send_warning()
        lead = None if self._is_warned else self._task.signal_lead
        if lead is not None and _is_due(driver.allocation_ends, lead):
            self._warn("time limit of its allocation", "allocation")
            return
        # Refresh the deadline just before acting on it, because an administrator may have extended the job.
        if _is_due(driver.deadline, lead) or now >= self._ask_at:
            if self._attempt.command_has_ended():
                return
            self._ask_at = NEVER if driver.update_deadline() else now + 5
        if not _is_due(driver.deadline, lead):
            return
        if lead is not None:
            self._warn("time limit", "command")
            return
        self._attempt.fail("time", "time limit")
        if plan_next(self._attempt):
            driver.book_next_attempt()  # now, while the job still has a few seconds
        driver.must_stop = True

    def _warn(self, reason: str, phase: str) -> None:
        self._is_warned = True
        self._attempt.write("warned", reason=reason, phase=phase)  # rank/warning.sh reads it
        self._send_warning()

    def _send_warning(self) -> None:
        """It is safe to repeat: a rank forwards only the first."""
        self._warn_at = NEVER if self._driver.order("warn") else time.monotonic() + 2

    def _stop_then_kill(self) -> None:
        """Orders are repeated, because a step that is still starting misses them."""
        attempt, now = self._attempt, time.monotonic()
        if self._kill_at is None:
            is_crash = attempt.read("failure").get("cause") in ("exit", "install", "setup", "launch", "stall")
            self._kill_at = now + (FAILURE_GRACE if is_crash else STOP_GRACE)
        if now < self._order_at:
            return
        self._order_at = now + 3
        if now < self._kill_at + CLEANUP_PATIENCE and self._all_ranks_have_ended():
            return
        if now >= self._kill_at + KILL_PATIENCE:
            self._driver.abandon()
        elif now >= self._kill_at:
            self._driver.order("kill")
        else:
            self._driver.order("stop")
            self._order_at = min(self._order_at, self._kill_at)

    def _all_ranks_have_ended(self) -> bool:
        return self._attempt.command_has_ended() and all(map(self._attempt.ranks_ended, self._task.steps[1:]))


def _is_due(moment: Optional[float], lead: Optional[int]) -> bool:
    return moment is not None and time.monotonic() >= moment - (lead or 0)

"""A shard as steps of an allocation that tasks share.

Unlike a job of its own, it keeps its own clock, signals only its own steps, and runs the next attempt itself.
"""

import os
import re
import subprocess
import time
from contextlib import ExitStack, suppress
from typing import Dict, List, NamedTuple, Optional

from .. import files, slurm
from ..allocation import images
from ..allocation.room import Share
from ..allocation.site import OWN_STEPS, RUNNER_DIED, Allocation, await_room, has_room, is_refusal_of_room
from ..attempt.folder import Attempt, StepEnd
from ..attempt.loop import CLEANUP_PATIENCE, STOP_GRACE, run_attempt
from ..attempt.retry import plan_next
from ..attempt.setup import fail_setup, next_attempt
from ..attempt.workdir import Spares
from ..specs import COMMAND, KEPT_IMAGE, SlurmTask, StepSpec
from .base import Tie
from .srun import SrunDriver, name_nodes, release_secrets

# Past its time limit, a job refuses new steps, but Slurm shows it as running for up to a minute.
PAST_ITS_END = "Unable to create step.*already completing|STEP .* DUE TO TIME LIMIT"
ENDED_STATES = ("COMPLET", "CANCEL", "TIMEOUT", "NODE_FAIL", "PREEMPT", "PENDING")
REQUEUE_LEAD = 30  # seconds before a group's job ends, to stop the tasks that continue in its next turn


class AllocationTask(NamedTuple):
    """`read_only_images` has, by step, the images that tasks can share.

    `may_end_early` if its step has nothing left to do after the ranks but remove a container.
    `apart_from` has the shared services whose nodes it must avoid, as both have `own_nodes`.
    """

    slurm: SlurmTask
    read_only_images: Dict[str, images.Image]
    may_end_early: bool
    steps_with_memory: List[str]
    apart_from: List[str]


def run_shard(
    spec: AllocationTask,
    shard: int,
    allocation: Allocation,
    share: Share,
    spares: Optional[Spares],
    tie: Optional[Tie],
) -> bool:
    task, driver, restart = spec.slurm.task, StepsDriver(spec, allocation, share), 0
    driver.tie = tie
    earlier = next_attempt(task, shard).of_this_submission() if allocation.restarts else []
    if earlier and not task.is_server:  # Slurm has requeued the job
        result_before = earlier[-1].read("result")
        if not (result_before.get("next") if result_before else plan_next(earlier[-1])):
            return result_before.get("state") == "succeeded"
        restart = len(earlier)
    try:
        while not task.is_cancelled():
            result = run_attempt(task, shard, driver, allocation.job, restart, spares)
            if result.succeeded and not task.is_server:  # which may be started again
                release_secrets(task, shard)  # now, because a resume may store new ones during the removal
            driver.clean_up()
            if result.succeeded:
                return True
            if not result.next:
                break
            if driver.is_last_attempt():
                if not allocation.is_requeueable:
                    break
                allocation.awaits_requeue = True
                return False
            restart += 1
            time.sleep(result.next.restarts)
    finally:
        driver.abandon()
    if not task.is_server:
        release_secrets(task, shard)
    return False


class StepsDriver(SrunDriver):
    def __init__(self, spec: AllocationTask, allocation: Allocation, share: Share) -> None:
        super().__init__(spec.slurm, allocation.environment)
        self._shared, self._allocation, self._share = spec, allocation, share
        self._name = f"{self.task.name}.{os.urandom(4).hex()}.{self.task.run_id}"
        self._seat: Optional[subprocess.Popen[bytes]] = None
        self._seat_nodes: List[str] = []
        self._kept_images: Dict[images.Image, str] = {}
        self._removal_markers: List[str] = []
        self._first_end: Optional[StepEnd] = None
        self._is_placed, self._asked_at, self._looks = False, 0.0, 0
        self._futile_refusals = 0

    def prepare(self, attempt: Attempt) -> bool:
        self._is_placed, self._asked_at, self._looks, self._futile_refusals = False, time.monotonic(), 0, 0
        self.deadline = self.allocation_ends = None
        if not super().prepare(attempt) or not self._keep_images():
            return False
        if self.task.steps[1:] and not self._take_seat():
            return False
        # A shared service's users may be on any node.
        is_spread = (self._allocation.nodes if self.task.is_server else self._share.nodes) > 1
        if is_spread and not self.publish_addresses(slurm.job_column(self._allocation.job, "%N")):
            return False
        return attempt.write("shared", nodes=",".join(self._seat_nodes), node_count=self._share.nodes)

    def start(self, step: StepSpec) -> bool:
        options = [f"--job-name={self._name}", *self._share.options]
        if self._seat:
            options[1:] = name_nodes(self._seat_nodes, step)
            options += [] if step.name in self._shared.steps_with_memory else [self._share.memory_option]
        image = self._shared.read_only_images.get(step.name)
        kept = self._kept_images[image] if image else ""
        if image and kept and image.runtime == "pyxis":
            options.append(f"--container-name={kept}:no_exec")
        return self.start_srun(step, options, **{KEPT_IMAGE: kept})

    def is_running(self) -> bool:
        return super().is_running() and not self._removal_markers

    def wait(self) -> Optional[StepEnd]:
        end = self.next_end(self._pause())
        if not self._is_placed and self.attempt.ranks_started(self.attempt.command):
            self._note_placed()
        elif not self._is_placed:
            self._note_waiting()
        is_unstarted = end and not self._is_placed and not self.attempt.has_failed()
        if is_unstarted and self._outwait_neighbours("launch.log") and self.start(self.attempt.command):
            return None
        if self.running and self._only_removal_is_left():
            return StepEnd(self.attempt.command, 0)
        self._first_end = self._first_end or end
        if self.running:
            self._mind_neighbours()
        return end

    def _pause(self) -> float:
        """Nothing wakes the loop when a rank ends, so it looks often during a short attempt."""
        if self.tie and self.tie.is_eager:
            return 0.2
        if self.task.is_array:  # there are too many loops for that
            return 1
        if not self._may_end_early:
            return 0.5
        self._looks += self._is_placed
        age = time.monotonic() - self._asked_at
        return 0.005 if 0 < self._looks <= 10 else 0.02 if age < 3 else 0.1 if age < 10 else 0.5

    def order(self, order: str) -> bool:
        steps = slurm.steps_of(self._allocation.job)
        own = [step for step, name in (steps or {}).items() if name == self._name]
        if own:
            return slurm.send(slurm.ORDER_SIGNALS[order], own)
        if steps is not None and order != "warn" and not self._is_placed:  # it still waits for room
            self.abandon()
        return steps is not None

    def is_last_attempt(self) -> bool:
        allocation = self._allocation
        was_warned = self.attempt.read("warned").get("phase") == "allocation" if self._asked_at else False
        is_late = self._requeue_at is not None and time.monotonic() >= self._requeue_at
        return was_warned or is_late or allocation.is_ending or allocation.is_orphaned()

    @property
    def _requeue_at(self) -> Optional[float]:
        """Slurm never requeues a job that reaches its time limit."""
        ends = self._allocation.ends
        return (
            ends - REQUEUE_LEAD
            if ends and self._allocation.is_requeueable and self.task.continuations
            else None
        )

    def _mind_neighbours(self) -> None:
        self.mind_cancel()
        ending_since = self._allocation.ending_since
        if self._allocation.is_orphaned():
            self.must_stop = True
            self.attempt.fail("lost", RUNNER_DIED, "allocation")
        if ending_since is not None:
            self._blame_allocation()
            # If the TERM did not come from Slurm, nobody is stopping the steps, so do that after a while.
            self.must_stop = time.monotonic() > ending_since + STOP_GRACE
            self.scheduler_is_stopping = not self.must_stop

    def _blame_allocation(self) -> None:
        self._allocation.note_end()
        self.mind_cancel()
        self.attempt.fail("interrupted", "its allocation ended", "allocation")

    def _has_ended(self) -> bool:
        """Slurm signals the steps before the runner, so this asks."""
        allocation = self._allocation
        return allocation.is_ending or (slurm.job_column(allocation.job, "%T") or "").startswith(ENDED_STATES)

    def mind_allocation(self) -> None:
        if self._has_ended():
            self._blame_allocation()

    def explain(self, end: StepEnd) -> None:
        attempt = self.attempt
        said = attempt.said(attempt.command) + files.text(attempt.path("seat.log"))
        if re.search(PAST_ITS_END, said) or self._has_ended():
            self._blame_allocation()
        elif (
            attempt.ranks_started(attempt.command) >= attempt.command.ranks
            and attempt.a_rank_was_stopped()
            and not re.search("oom[-_]kill|Out Of Memory", said)
        ):
            attempt.fail("launch", "its step was stopped by Slurm", exit_code=143)

    # Waiting for room

    def _note_waiting(self) -> None:
        if time.monotonic() >= self._asked_at + 2 and not os.path.exists(self.attempt.path("waiting")):
            with suppress(OSError):
                files.touch(self.attempt.path("waiting"))

    def _note_placed(self) -> None:
        """Slurm has started the step. The task's time limit counts from now."""
        self._is_placed, self.allocation_ends = True, self._allocation.ends
        if os.path.exists(self.attempt.path("waiting")):
            self.attempt.write("placed")
        if self.task.time_limit:
            self.deadline = time.monotonic() + self.task.time_limit
            slack = REQUEUE_LEAD if self.task.uses else 0  # a group's job may have just its user's limit
            if self.allocation_ends is not None and self.deadline > self.allocation_ends + slack:
                left = int(self.allocation_ends - time.monotonic())
                self.attempt.tell(f"warning: the allocation ends in {left} s, before this task's time limit")
            if self._requeue_at is not None and self.task.signal_lead is None:
                self.deadline = min(self.deadline, self._requeue_at)

    def pause(self, seconds: float) -> bool:
        return self._keep_waiting(seconds)

    def _keep_waiting(self, seconds: float) -> bool:
        """False if the attempt has to stop."""
        self._mind_neighbours()
        if (
            self.must_stop
            or self._allocation.is_ending
            or (self.tie and not self.tie.is_wanted(self.attempt))
        ):
            return False
        self._note_waiting()
        time.sleep(seconds)
        return True

    def _outwait_neighbours(self, log: str) -> bool:
        """After an srun that started no rank. True if Slurm only lacked room, and there is room now."""
        said = files.last_line(self.attempt.path(log))
        if not is_refusal_of_room(said):
            return False
        if self._share.shortage:  # an allocation that was still queued at submission may turn out too small
            reason = f"it needs {self._share.shortage}"
        else:
            reason = said.rpartition(": ")[2]
            note = "other steps may be using what this task needs, so it waits for room"
            files.append(self.attempt.path(log), f"launcher: note: {note}\n")
            futile = await_room(
                self._allocation.job, self._share.options, self._keep_waiting, self._futile_refusals
            )
            if futile is not None:
                self._futile_refusals = futile
                return True
        self.explain(StepEnd(self.attempt.command, 1))
        self.attempt.fail(
            "launch", f"Slurm found no room for it in the allocation: {reason}", "launch", exit_code=1
        )
        return False

    def _keep_images(self) -> bool:
        for image in set(self._shared.read_only_images.values()):
            try:
                name = images.keep(self._allocation, image, self._keep_waiting)
            except images.NotKept as error:
                name = ""
                self.attempt.tell(
                    f"note: this attempt unpacks its own image, because it could not be shared: {error}"
                )
            if name is None:
                return False
            self._kept_images[image] = name
        return True

    def _take_seat(self) -> bool:
        """A shared service gives its seat up while other runs leave no room for one of its users.

        So the users of the last service to start always fit, and two runs never wait for each other.
        """
        while self._take_seat_apart():
            if not self._is_user_crowded_out():
                self._note_placed()
                return True
            self._leave_seat()
            for node in range(self._share.nodes):
                files.remove(self.attempt.path(f"seat-{node}"))
            if not self._keep_waiting(2 + os.urandom(1)[0] / 128):  # two services must not keep in step
                break
        return False

    def _is_user_crowded_out(self) -> bool:
        options = self._share.users_options
        steps = (slurm.steps_of(self._allocation.job) or {}).values() if options else ()
        others = [
            name for name in steps if not (OWN_STEPS.fullmatch(name) or name.endswith(self.task.run_id))
        ]
        return bool(others) and not all(map(has_room, options))

    def _take_seat_apart(self) -> bool:
        allocation, others = self._allocation, self._shared.apart_from
        with ExitStack() as stack:
            if others:
                stack.enter_context(allocation.seating)
            avoided = [node for name in others for node in allocation.seats.get(name, ())]
            is_seated = self._await_seat([f"--exclude={','.join(avoided)}"] if avoided else [])
            if others and is_seated:
                allocation.seats[self.task.name] = self._seat_nodes
        return is_seated

    def _await_seat(self, options: List[str]) -> bool:
        """The steps of a task with services must start together.

        So one idle step, the seat, reserves the resources for all of them, and they overlap it.
        """
        attempt, seats = self.attempt, [f"seat-{node}" for node in range(self._share.nodes)]
        command = [
            "srun",
            "--export=ALL",
            f"--job-name=seat.{self._name}",
            *self._share.options,
            *options,
            "--mpi=none",
        ]
        command += ["bash", f"{self.spec.library}/sandbox/rank/seat.sh"]
        self._seat = self.spawn(command, attempt.path("seat.log"))
        while not all(map(attempt.read, seats)):
            if not self._keep_waiting(0.1):
                return False
            if self._seat.poll() is None:
                continue
            if not self._outwait_neighbours("seat.log"):
                self.explain(StepEnd(attempt.command, 1))
                said = files.last_line(attempt.path("seat.log"))
                fail_setup(attempt, f"Slurm could not reserve resources for it in the allocation: {said}")
                return False
            self._seat = self.spawn(command, attempt.path("seat.log"))
        self._seat_nodes = [attempt.read(seat)["node"] for seat in seats]
        return True

    # Removing containers

    @property
    def _may_end_early(self) -> bool:
        """Any other allocation than a hold may end with its run, and Slurm would then kill the removal."""
        return self._shared.may_end_early and self._allocation.hold is not None

    def _only_removal_is_left(self) -> bool:
        """srun exits only when the unpacked image is deleted, which takes seconds. The result need not wait.

        Slurm fails a step in which the kernel killed any process for memory, even if every rank exited 0.
        So unless every rank has ruled that out, srun's exit code is still needed.
        """
        attempt = self.attempt
        if not self._may_end_early or not attempt.command_has_ended() or attempt.has_failed():
            return False
        if any((each.get("exit_code"), each.get("oom_kills")) != ("0", "0") for each in attempt.rank_exits()):
            return False
        self._removal_markers = self._allocation.mark_removal(self.task.job_folder)
        return bool(self._removal_markers)

    def clean_up(self) -> None:
        give_up_at = time.monotonic() + CLEANUP_PATIENCE
        while self.running:
            if time.monotonic() > give_up_at:
                self.abandon()
            self._first_end = self.next_end(0.5)
        self._leave_seat()
        if (
            self._first_end
            and not self._allocation.is_ending
            and self._may_have_left_containers(self._first_end)
        ):
            self.prune_nodes(self._allocation.srun_on_every_node("launcher-prune"), is_shared=True)
        for marker in self._removal_markers:
            files.remove(marker)
        self._removal_markers, self._first_end = [], None

    def _leave_seat(self) -> None:
        if self._seat:
            self._seat.terminate()
            self._seat.wait()
            self._allocation.seats.pop(self.task.name, None)
        self._seat = None

    def abandon(self) -> None:
        super().abandon()
        if not self.running:
            self._leave_seat()

    def _may_have_left_containers(self, end: StepEnd) -> bool:
        """The runtime removes the container of one rank that exits by itself. A killed step may leave one."""
        is_alone = not self.task.steps[1:] and end.step.name == COMMAND
        was_killed = end.status > 128 or (end.status and end.step.ranks > 1)
        return not is_alone or bool(was_killed) or not self.attempt.command_has_ended()

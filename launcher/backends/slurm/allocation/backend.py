"""Slurm, with all of a submission's tasks as steps of one allocation: a new one, or one that exists."""

import time
from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from launcher.agent.allocation.beside import Party, fit_together, fitted
from launcher.agent.allocation.room import ask_for_share, shortages
from launcher.agent.login.holds import describe_allocation
from launcher.agent.login.orders import Handover
from launcher.agent.login.site import Trial, refusal_of
from launcher.backends.base import Survey
from launcher.backends.slurm.allocation import PACK, party, scripts, sizes
from launcher.backends.slurm.allocation.holds import Allocation, read_allocation
from launcher.backends.slurm.client import SlurmClient, has_default_size, with_node_sizes
from launcher.backends.slurm.nodes import smallest_node
from launcher.backends.slurm.preparation_scripts import render_preparations, with_assumed_images
from launcher.backends.slurm.queue import tidy_complaint
from launcher.backends.slurm.script import agent_command, allocation_options, output_pattern
from launcher.backends.slurm.submit_orders import render_orders
from launcher.errors import Notify, Problem, TargetError
from launcher.model.pipeline import Cluster, Pipeline, Resolution, Task
from launcher.model.units import format_time
from launcher.plan.jobs import Plan, programs_of
from launcher.plan.shell import quote
from launcher.plan.steps import NodeSize, least_allocation
from launcher.store.runs import RunRecord
from launcher.store.snapshot import Snapshot
from launcher.transport.questions import Question

if TYPE_CHECKING:
    from launcher.agent.attempt.folder import Attempt
    from launcher.backends.slurm.monitor import SlurmMonitor


class AllocationBackend(SlurmClient):
    def refusals(self, resolution: Resolution) -> Iterator[Problem]:
        fix = "run without --in and --pack, so that each task is its own job"
        for key, program in programs_of(resolution.pipeline):
            yield from sizes.refusals(resolution, key, program, self.allocation, fix)

    def admit(self, plan: Plan, notify: Notify, *, check: bool) -> None:
        if not plan.jobs:
            return
        if requeued := [job.task.name for job in plan.jobs if job.allocation.requeue]:
            notify(
                f"warning: {requeued[0]} has `requeue`, but {self.allocation} is not requeued; "
                "after a preemption, use `launcher resume`"
            )
        self._check_room(plan, check=check)
        left = self._seconds_left()
        for job in plan.jobs:
            if left is not None and (limit := job.allocation.time_seconds or 0) > left:
                notify(
                    f"warning: {job.task.name} may take {format_time(limit)}, "
                    f"but {self.allocation} has only {format_time(max(left, 1))} left"
                )

    @abstractmethod
    def _check_room(self, plan: Plan, *, check: bool) -> None:
        """Raises TargetError if the allocation cannot hold the tasks."""

    @abstractmethod
    def _seconds_left(self) -> int | None: ...

    def _render(
        self, plan: Plan, options: dict[str, str | None], handover: Handover | None
    ) -> dict[Path, str]:
        """`options` are those of a new job, and `handover` names an existing one."""
        return (
            render_preparations(plan)
            | scripts.render_runner_files(plan)
            | super().render(plan)
            | {
                scripts.start_script(plan): scripts.render_start_script(plan, options),
                plan.files.submit_orders: render_orders(scripts.order_runner(plan, handover)),
            }
        )


class PackBackend(AllocationBackend):
    """`pack`: submits one new job, which is sized for the tasks."""

    allocation = PACK

    def __init__(self, resolution: Resolution, hidden: frozenset[str]) -> None:
        super().__init__(resolution.cluster, hidden)
        self._pack, self._seconds = resolution.pipeline.pack, resolution.pack_seconds

    def survey(self, pipeline: Pipeline, paths: list[str], snapshot: Snapshot | None) -> Survey:
        # A task with `mem` sizes the pack too; see UNNAMED_MIB_PER_CPU.
        sized = [task for task in pipeline.running if task.resources.mem_mib or has_default_size(task)]
        return self._survey_for_queue(pipeline, paths, snapshot, sized)

    def _check_room(self, plan: Plan, *, check: bool) -> None:
        if not check:
            return
        options = self._options(plan)
        script = scripts.render_start_script(plan, options)
        if said := self.transport.ask(refusal_of, Trial(script, [[]])):
            asked = " ".join(f"--{name}={value}" for name, value in options.items() if value)
            raise TargetError(
                f"Slurm would refuse the pack: {tidy_complaint(said)}. It asks for {asked}; "
                "try a smaller --pack, or a shorter --time"
            )

    def _options(self, plan: Plan) -> dict[str, str | None]:
        if servers := [job for job in plan.jobs if job.task.is_server]:
            jobs = [job for job in plan.jobs if not job.task.is_server]
            return allocation_options(
                party.party_request(plan, jobs, servers, self._pack), self.cluster.gpu_option
            )
        return sizes.pack_options(plan, self._pack, self._seconds)

    def _seconds_left(self) -> int | None:
        return self._seconds or None

    def render(self, plan: Plan) -> dict[Path, str]:
        plan, options = with_assumed_images(plan), {}
        if plan.jobs:
            options = self._options(plan)
            options |= {"no-requeue": None, "output": output_pattern(plan)}
        return self._render(plan, options, None)


class HoldBackend(AllocationBackend):
    """`--in`: hands the run to a hold, or to a job of the user's own."""

    def __init__(self, cluster: Cluster, hidden: frozenset[str], hold: str) -> None:
        super().__init__(cluster, hidden)
        self._hold = hold
        self.allocation = f"{'job' if hold.isdecimal() else 'hold'} {hold}"

    def survey(self, pipeline: Pipeline, paths: list[str], snapshot: Snapshot | None) -> Survey:
        self._lookup, self._surveyed_at = Question(describe_allocation, self._hold), time.monotonic()
        survey = self._survey(pipeline, paths, snapshot, [self._lookup], must_queue=False)
        sized = (task for task in pipeline.running if has_default_size(task))
        found = {task.name: self._smallest_node(task) for task in sized}
        return with_node_sizes(survey, found | party.server_node_sizes(pipeline, self._smallest_node))

    @cached_property
    def _found(self) -> Allocation:
        """As the survey saw it."""
        return read_allocation(self.transport, self.cluster, self._hold, self._lookup.answer)

    def _smallest_node(self, task: Task) -> NodeSize | None:
        return None if self._found.may_grow else smallest_node(self._found.room.nodes, least_allocation(task))

    def _check_room(self, plan: Plan, *, check: bool) -> None:
        problems = [
            Problem(
                f"task {job.task.name} can never fit in {self.allocation}: it needs {shortage}; "
                "ask for less, or start a larger hold"
            )
            for job in plan.jobs
            for shortage in shortages(sizes.wish_of(job), self._found.room, may_grow=self._found.may_grow)
        ]
        if problems := problems or list(self._crowded_users(plan)):
            raise TargetError(problems)

    def _crowded_users(self, plan: Plan) -> Iterator[Problem]:
        uses = {job.task.name: job.task.uses for job in plan.jobs if job.task.uses}
        apart, room = [job.task.name for job in plan.jobs if party.has_own_nodes(job.task)], self._found.room
        wishes = fitted({job.task.name: sizes.wish_of(job) for job in plan.jobs}, Party(uses, apart), room)
        for user, services in () if self._found.may_grow else uses.items():
            if not fit_together({name: wishes[name] for name in (*services, user)}, apart, room):
                yield Problem(
                    f"task {user} can never fit in {self.allocation} beside {' and '.join(services)}; "
                    "ask for less, or start a larger hold"
                )

    def _seconds_left(self) -> int | None:
        return self._found.seconds_left

    def render(self, plan: Plan) -> dict[Path, str]:
        plan = with_assumed_images(plan)
        # `plan` asks no cluster.
        job, folder = ("JOB_ID", "HOLD_FOLDER") if plan.target.assumptions else self._found[:2]
        entry, log = f"{plan.run_id}.{plan.submission}", f"{plan.folder.runner(plan.submission)}.log"
        return self._render(plan, {}, Handover(job, folder, entry, str(scripts.start_script(plan)), log))

    def monitor(self, run: RunRecord) -> "SlurmMonitor":
        monitor = super().monitor(run)
        if not self._found.is_pending:  # the survey saw it running, which counts as a query
            monitor.asked_at = self._surveyed_at
        return monitor

    def _run_shell(self, plan: Plan, attempt: "Attempt") -> int:
        from launcher.backends.slurm.shell import shell_script

        found, wish = self._found, sizes.wish_of(plan.jobs[0])
        placement = ask_for_share(wish, found.room).options
        # A dummy entry in the inbox resets the hold's idle timer.
        wake = (
            f"ln -s /dev/null {quote(found.folder)}/inbox/shell-$RANDOM 2>/dev/null" if found.folder else ":"
        )
        state = f"$(squeue --noheader --jobs={found.job_id} --format=%T)"
        lines = [
            *[f"echo {quote(f'launcher: waiting for {self.allocation}')} >&2"] * found.is_pending,
            *[f"while [[ {state} =~ PENDING|CONFIGURING ]]; do sleep 2; done"] * found.is_pending,
            wake,
            f"export SLURM_JOB_ID={found.job_id}",
            f"{agent_command(plan, 'await-room', self.allocation, *placement)} || exit",
            f"trap {quote(wake)} EXIT; trap : INT",
            "(",
            *shell_script(plan, Path(attempt.folder), placement),
            ")",
        ]
        return self.transport.interactive(["bash", "-c", "\n".join(lines)])

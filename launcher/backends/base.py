"""The interface that every backend implements."""

import signal
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from launcher.errors import Notify, Problem, TargetError
from launcher.model.pipeline import Cluster, Pipeline, Resolution, Resources
from launcher.plan.jobs import Plan, Target
from launcher.plan.private import PrivateValues, private_values
from launcher.store.runs import Image, RunRecord

if TYPE_CHECKING:
    from launcher.agent.attempt.folder import Attempt as OpenAttempt
    from launcher.runtimes.base import Runtime
    from launcher.state.monitor import Monitor
    from launcher.store.attempts import Attempt
    from launcher.store.snapshot import Snapshot
    from launcher.transport.base import Transport


class Survey(NamedTuple):
    """The result of `Backend.survey`. `missing` holds the requested paths that the target lacks."""

    target: Target
    missing: frozenset[str]
    free_bytes: int | None


class Place(NamedTuple):
    """A running rank. `fields` are those of its `where` record."""

    task: str
    shard: int
    attempt: "Attempt"
    step: str
    fields: dict[str, str]


class Backend(ABC):
    runtime_kind: type["Runtime"]  # it works with the runtimes of this class
    starts_containers = True  # if not, a target has no runtime, unless --runtime host drops the containers
    uses_slurm = False  # directly, or through nemo-run
    may_fork = False  # only the CLI sets it: a program that uses the API may be large or have threads
    allocation = ""  # the name of the allocation that all tasks share, such as `hold dev`, or empty
    forms_groups = False  # only the users of a shared service share an allocation; see plan/groups.py

    def __init__(self, cluster: Cluster, hidden: frozenset[str]) -> None:
        self.cluster, self.hidden = cluster, hidden

    @cached_property
    def transport(self) -> "Transport":
        if self.cluster.host is None:
            from launcher.transport.local import LocalTransport

            return LocalTransport(self.hidden, self.cluster.slurm_cluster)
        from launcher.transport.ssh import SshTransport

        return SshTransport(self.cluster, self.hidden)

    def refusals(self, resolution: Resolution) -> Iterator[Problem]:
        """The settings that this backend does not support. It does not contact the target."""
        return iter(())

    def with_defaults(self, wants: Resources) -> Resources:
        """Adds the backend's own defaults to what a job asks for. The job's settings win."""
        return wants

    @abstractmethod
    def assume(self) -> Target:
        """The target as `launcher plan` assumes it, with no side effect and no network access."""

    @abstractmethod
    def survey(self, pipeline: Pipeline, paths: list[str], snapshot: "Snapshot | None") -> Survey:
        """Queries the target in one round trip. Raises TargetError if it cannot run the pipeline."""

    @abstractmethod
    def fetch_images(self, pipeline: Pipeline, target: Target, notify: Notify) -> dict[str, Image]:
        """Resolves the pipeline's images. `target.images` holds the ones that a resumed run must keep."""

    def render(self, plan: Plan) -> dict[Path, str]:
        """The files to submit, by their path on the target. `launcher plan` prints the same files."""
        from launcher.plan.task_file import render_task_files

        return {path: text for job in plan.jobs for path, text in render_task_files(plan, job).items()}

    def as_queued(self, plan: Plan) -> Plan:
        """With one job in the place of each group."""
        return plan

    def try_out(self, plan: Plan) -> Iterator[tuple[str, str | None]]:
        """Yields each task with the reason why the target would refuse it, or None. Submits nothing."""
        return iter(())

    def admit(self, plan: Plan, notify: Notify, *, check: bool) -> None:  # noqa: B027 - most have no `allocation`
        """Raises TargetError if the plan can never run in the `allocation`."""

    def shell(self, plan: Plan) -> int:
        """Opens an interactive bash in the sandbox of the plan's only job, and returns its exit code."""
        from launcher.agent.attempt.folder import Attempt
        from launcher.agent.login.shell import begin_shell
        from launcher.plan.task_spec import describe_task

        job = plan.jobs[0]
        task, secrets = describe_task(plan, job), private_values(plan).input_for(job.task)
        if reason := self.transport.ask(begin_shell, task, job.shards[0], secrets):
            raise TargetError(f"the sandbox cannot be set up: {reason}")
        handler = signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C belongs to the shell
        try:
            return self._run_shell(plan, Attempt(task, job.shards[0], 1))
        finally:
            signal.signal(signal.SIGINT, handler)

    @abstractmethod
    def _run_shell(self, plan: Plan, attempt: "OpenAttempt") -> int:
        """Starts the shell. Its attempt is prepared like any other."""

    @abstractmethod
    def enter(
        self, run: RunRecord, place: Place, script: Path, arguments: list[str], *, terminal: bool
    ) -> list[str]:
        """The command line that runs the run's `script` on the target, in the sandbox of that rank."""

    @abstractmethod
    def submit(self, plan: Plan, run: RunRecord, private: PrivateValues, lock: int) -> None:
        """Submits every job or none. The files are already in the job folder. `lock` is the run's lock."""

    @abstractmethod
    def monitor(self, run: RunRecord) -> "Monitor": ...

"""What the rest asks of a backend."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from launcher.errors import Problem
from launcher.model.pipeline import Cluster, Pipeline, Resolution
from launcher.plan.jobs import Plan, Target
from launcher.plan.task_file import render_task_file
from launcher.runtimes.base import Notify
from launcher.store.attempts import Attempt
from launcher.store.runs import Image, RunRecord
from launcher.store.snapshot import Snapshot

if TYPE_CHECKING:
    from launcher.transport.base import Transport


class Verdict(NamedTuple):
    """A shard's state. For `pending`, `reason` is what it waits for."""

    state: str
    reason: str | None = None
    exit_code: int | None = None
    cause: str | None = None


class Survey(NamedTuple):
    """What a look at the target found. `missing` holds those of the asked paths that are not there."""

    target: Target
    missing: frozenset[str]
    free_bytes: int | None


class Monitor(ABC):
    """Answers for the shards of one run whose own files do not say how they ended."""

    def __init__(self, backend: "Backend", run: RunRecord) -> None:
        self.backend, self.run = backend, run
        self.trouble: str | None = None  # why the last refresh learned nothing
        self.is_behind = False  # a remote run may have records that are not copied to this machine yet

    @abstractmethod
    def refresh(self, *, urgent: bool, with_logs: bool) -> bool:
        """Asks the scheduler if that is due. True if the files should be read again."""

    @abstractmethod
    def explain(self, task: str, shard: int, attempt: Attempt | None) -> Verdict:
        """`attempt` is the shard's latest of this submission."""

    def fetch_logs(self, notify: Notify | None) -> None:  # noqa: B027 - most logs are on this machine
        """Copies what is new in the logs of a remote run. Raises TargetError."""

    def refusal(self, task: str) -> Verdict | None:
        """The task's state if the submission as a whole came to nothing, whatever the task needs."""
        return None

    def job_id(self, task: str) -> str | None:
        return None

    @abstractmethod
    def cancel(self) -> None:
        """Returns at once; the states follow."""

    @abstractmethod
    def clear(self, *, succeeded: bool) -> bool:
        """Removes whatever an ended run still has queued, running or secret. False if it could not yet."""

    def forget_secrets(self, tasks: list[str]) -> None:  # noqa: B027 - most backends store none
        """These tasks are over, although the run is not."""


class Backend(ABC):
    def __init__(self, cluster: Cluster, hidden: frozenset[str]) -> None:
        self.cluster, self.hidden = cluster, hidden

    @cached_property
    def transport(self) -> "Transport":
        from launcher.transport.base import open_transport

        return open_transport(self.cluster, self.hidden)

    def refusals(self, resolution: Resolution) -> Iterator[Problem]:
        """What this backend can never do, found without asking the target."""
        return iter(())

    @abstractmethod
    def assume(self) -> Target:
        """For a plan: no side effect, no network."""

    @abstractmethod
    def survey(self, pipeline: Pipeline, paths: list[str], snapshot: Snapshot | None) -> Survey:
        """Asks the real target, in one go. Raises TargetError if it cannot run the pipeline."""

    def fetch_images(self, pipeline: Pipeline, target: Target, notify: Notify) -> dict[str, Image]:
        """`target.images` holds those that a resumed run must use again."""
        return target.images

    def render(self, plan: Plan) -> dict[Path, str]:
        """The files to submit, by their path on the target. `plan` prints these very ones."""
        return {plan.files.task_file(job.task.name): render_task_file(plan, job) for job in plan.jobs}

    def try_out(self, plan: Plan) -> Iterator[tuple[str, str | None]]:
        """(task, why the target would refuse it or None), without submitting anything."""
        return iter(())

    def shell(self, plan: Plan, secrets: dict[str, str]) -> int:
        """Runs bash on this terminal, in the sandbox of the plan's one job."""
        from launcher.backends.shell import open_shell

        return open_shell(self, plan, secrets)

    @abstractmethod
    def submit(self, plan: Plan, run: RunRecord, secrets: dict[str, str], lock: int) -> None:
        """All or nothing. The files are in the job folder already, and `lock` is the run's."""

    @abstractmethod
    def monitor(self, run: RunRecord) -> Monitor: ...

"""What the rest asks of a backend."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from launcher.errors import Notify, Problem
from launcher.model.pipeline import Cluster, Pipeline, Resolution
from launcher.plan.jobs import Plan, Target
from launcher.plan.task_file import render_task_files
from launcher.state.monitor import Monitor
from launcher.store.attempts import Attempt
from launcher.store.runs import Image, RunRecord
from launcher.store.snapshot import Snapshot

if TYPE_CHECKING:
    from launcher.transport.base import Transport


class Survey(NamedTuple):
    """What a look at the target found. `missing` holds those of the asked paths that are not there."""

    target: Target
    missing: frozenset[str]
    free_bytes: int | None


class Place(NamedTuple):
    """A running rank. `fields` are those of its `where` record."""

    task: str
    shard: int
    attempt: Attempt
    step: str
    fields: dict[str, str]


class Backend(ABC):
    may_fork = False  # only the command line allows it: a user's own program may be large, or have threads
    allocation = ""  # what it is called, if all tasks run in one

    def __init__(self, cluster: Cluster, hidden: frozenset[str]) -> None:
        self.cluster, self.hidden = cluster, hidden

    @cached_property
    def transport(self) -> "Transport":
        from launcher.transport.choice import open_transport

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
        return {path: text for job in plan.jobs for path, text in render_task_files(plan, job).items()}

    def try_out(self, plan: Plan) -> Iterator[tuple[str, str | None]]:
        """(task, why the target would refuse it or None), without submitting anything."""
        return iter(())

    def admit(self, plan: Plan, notify: Notify, *, check: bool) -> None:  # noqa: B027 - most have no `allocation`
        """Raises TargetError if the plan can never run in the `allocation`."""

    @abstractmethod
    def shell(self, plan: Plan, secrets: dict[str, str]) -> int:
        """Runs bash on this terminal, in the sandbox of the plan's one job."""

    @abstractmethod
    def enter(
        self, run: RunRecord, place: Place, script: Path, arguments: list[str], *, terminal: bool
    ) -> list[str]:
        """The command, for the transport, that runs the run's `script` beside that rank."""

    @abstractmethod
    def submit(self, plan: Plan, run: RunRecord, secrets: dict[str, str], lock: int) -> None:
        """All or nothing. The files are in the job folder already, and `lock` is the run's."""

    @abstractmethod
    def monitor(self, run: RunRecord) -> Monitor: ...

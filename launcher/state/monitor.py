"""What each backend provides to watch and stop a run. A monitor reports what it sees; the judge decides."""

from abc import ABC, abstractmethod

from launcher.errors import Notify
from launcher.state.judge import JobView
from launcher.store.attempts import Attempt
from launcher.store.runs import RunRecord


class Monitor(ABC):
    def __init__(self, run: RunRecord) -> None:
        self.run = run
        self.trouble: str | None = None  # the error of the last refresh, if it failed
        self.is_behind = False  # a remote run may have records that are not copied to this machine yet

    @abstractmethod
    def refresh(self, *, urgent: bool, with_logs: bool) -> bool:
        """Asks the scheduler if that is due. True if the files should be read again."""

    @abstractmethod
    def look(self, task: str, shard: int, attempt: Attempt | None) -> JobView:
        """The shard's job, as of the last refresh. `attempt` is the shard's latest of this submission."""

    def refusal(self, task: str) -> JobView | None:
        """Why the task has no job, if the submission as a whole failed."""
        return None

    def job_id(self, task: str) -> str | None:
        return None

    def fetch_logs(self, notify: Notify | None) -> None:  # noqa: B027 - most logs are local
        """Copies what is new in the logs of a remote run. Raises TargetError."""

    @abstractmethod
    def cancel(self) -> None:
        """Asks the run to stop, and returns without waiting for that."""

    @abstractmethod
    def cancel_tasks(self, names: list[str]) -> None:
        """Cancels only these tasks. Each gets a marker file, and its attempts stop when they see it."""

    @abstractmethod
    def clear(self, *, succeeded: bool) -> bool:
        """Removes the jobs, containers and secrets that an ended run left. False means: try again later."""

    def forget_secrets(self, tasks: list[str]) -> None:  # noqa: B027 - most backends store none
        """Deletes the stored secrets of tasks that have ended while the run goes on."""

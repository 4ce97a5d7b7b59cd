"""What each backend provides to watch and stop a run. A monitor reports what it sees; the judge decides."""

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress

from launcher.errors import Notify
from launcher.state.judge import JobView
from launcher.store.attempts import Attempt
from launcher.store.paths import RunFolder
from launcher.store.runs import RunRecord
from launcher.transport.base import NoSuchFolder, Transport


class Monitor(ABC):
    has_one_job = False  # for all shards, so those without an attempt all look the same

    def __init__(self, run: RunRecord, source: Transport | None = None) -> None:
        """`source` reaches the run's job folder."""
        self.run, self.folder, self._source = run, run.folder, source
        self.trouble: str | None = None  # the error of the last refresh, if it failed
        self.is_behind = False  # a remote run may have records that are not copied to this machine yet
        self.is_cancelled = False
        self.cancelled_tasks: set[str] = set()

    def read_cancel_markers(self) -> None:
        names = self.folder.cancelled_names(self.run.latest.number)
        self.is_cancelled, self.cancelled_tasks = "" in names, names - {""}

    @abstractmethod
    def refresh(self, *, urgent: bool, with_logs: bool) -> bool:
        """Asks the scheduler if that is due. True if the files should be read again."""

    def pause(self, seconds: float) -> None:
        """Between two polls."""
        time.sleep(seconds)

    @abstractmethod
    def look(self, task: str, shard: int, attempt: Attempt | None) -> JobView:
        """The shard's job, as of the last refresh. `attempt` is the shard's latest of this submission."""

    def refusal(self, task: str) -> JobView | None:
        """Why the task has no job, if the submission as a whole failed."""
        return None

    def job_id(self, task: str) -> str | None:
        return None

    def fetch_records(self, notify: Notify | None, *, with_logs: bool) -> None:
        """Copies what is new in those of a remote run. Raises TargetError."""
        if self._source:
            theirs = RunFolder(self.run.job_folder).records
            with suppress(*() if self.run.visit else [NoSuchFolder]):  # its job folder was deleted
                self._source.mirror_records(
                    theirs,
                    self.folder.records,
                    notify,
                    with_logs=with_logs,
                    skip_private=bool(self.run.visit),
                )

    @abstractmethod
    def cancel(self, tasks: Sequence[str] = ()) -> None:
        """Asks the run, or only `tasks`, to stop, and does not wait. Attempts stop at a marker file."""

    @abstractmethod
    def clear(self, *, succeeded: bool) -> bool:
        """Removes the jobs, containers and secrets that an ended run left. False means: try again later."""

    def forget_secrets(self, tasks: list[str]) -> None:  # noqa: B027 - most backends store none
        """Deletes the stored secrets of tasks that have ended while the run goes on."""

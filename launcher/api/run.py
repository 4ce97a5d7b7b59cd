"""A handle on a run, live or over. It holds no state that the run folder does not."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec

from launcher.backends import get_backend
from launcher.backends.base import Backend, Monitor
from launcher.errors import InputError, TargetError
from launcher.runtimes.base import Notify
from launcher.state.document import describe_run
from launcher.state.reader import StateReader, TaskState
from launcher.store.attempts import numbered_entries
from launcher.store.files import write_atomically
from launcher.store.paths import RunFolder, runs_folder
from launcher.store.runs import RunRecord, find_run, load_run, run_ids

if TYPE_CHECKING:
    from launcher.model.pipeline import Cluster

Status = dict[str, Any]


class Run:
    """Made by `submit` and `open_run`."""

    def __init__(self, record: RunRecord, backend: Backend | None = None) -> None:
        self.record, self.run_id = record, record.run_id
        self._backend = backend
        self._tasks: list[TaskState] | None = None

    def __repr__(self) -> str:
        return f"Run({self.run_id!r})"

    @cached_property
    def backend(self) -> Backend:
        return self._backend or get_backend(self.record.cluster)

    @cached_property
    def monitor(self) -> Monitor:
        return self.backend.monitor(self.record)

    @cached_property
    def _reader(self) -> StateReader:
        return StateReader(self.record, self.monitor)

    @property
    def trouble(self) -> str | None:
        """Why the state may be out of date: the cluster or its scheduler did not answer."""
        return self.monitor.trouble

    @property
    def is_settled(self) -> bool:
        """It is over, and nothing of it is queued, running or secret any more."""
        return self.record.folder.submission(self.record.latest.number).final_status.exists()

    def status(self) -> Status:
        """What `status --json` prints."""
        self._catch_up()
        if final := _final_status(self.record.folder, self.record.latest.number):
            return final
        return self._describe(self.tasks())

    def wait(self, timeout: float | None = None) -> Status:
        """The final status. Raises TimeoutError if the run is still live after `timeout` seconds."""
        self._catch_up()
        deadline = None if timeout is None else time.monotonic() + timeout
        for tasks in () if self.is_settled else self.watch():
            if deadline and time.monotonic() > deadline and any(task.is_live for task in tasks):
                raise TimeoutError(f"run {self.run_id} is still live after {timeout:g} s")
        return self.status()

    def cancel(self, *, wait: bool = True) -> Status | None:
        """Stops this run's work alone. A run that is over stays as it is."""
        self._catch_up()
        if not self.is_settled:
            self.monitor.cancel()
        return self.wait() if wait else None

    def resume(self, overrides: Sequence[str] = (), *, current_code: bool = False) -> "Run":
        """Runs again what did not succeed, under the same id."""
        from launcher.api.submit.submission import Choices, resume_run

        return resume_run(self, overrides, current_code=current_code, choices=Choices())

    def tasks(self, *, with_logs: bool = False) -> list[TaskState]:
        """The state now, shard by shard."""
        if self._tasks is None or self._may_change(self._tasks):
            self._tasks = self._reader.read()
            for _ in range(2):  # a second round asks accounting about what the queue has forgotten
                urgent = self._reader.awaits_scheduler or self._reader.is_cancelled
                if not self._may_change(self._tasks) or not self.monitor.refresh(
                    urgent=urgent, with_logs=with_logs
                ):
                    break
                self._tasks = self._reader.read()
            if _is_live(self._tasks):
                self.monitor.forget_secrets([task.record.name for task in self._tasks if not task.is_live])
        return self._tasks

    def _may_change(self, tasks: list[TaskState]) -> bool:
        return _is_live(tasks) or self.monitor.is_behind

    def watch(self, *, with_logs: bool = False) -> Iterator[list[TaskState]]:
        """The state again and again, until the run is over. The last one is final."""
        began = time.monotonic()
        while True:
            before = time.process_time()
            tasks = self.tasks(with_logs=with_logs)
            cost = time.process_time() - before
            yield tasks
            if not _is_live(tasks):
                return
            time.sleep(max(5 * min(cost, 1), min(0.5, 0.01 + (time.monotonic() - began) / 100)))

    def fetch_logs(self, notify: Notify) -> None:
        """The logs of a remote run come to this machine only when someone wants them."""
        try:
            self.monitor.fetch_logs(notify)
        except TargetError as error:
            notify(f"warning: showing only what was fetched before: {error}")

    def _catch_up(self) -> None:
        """With a resume, by this process or another."""
        if self.record.folder.submission(self.record.latest.number + 1).root.exists():
            self.record, self._tasks = load_run(self.run_id), None
            for name in ("monitor", "_reader"):
                vars(self).pop(name, None)

    def _describe(self, tasks: list[TaskState]) -> Status:
        status = describe_run(self._reader, tasks, self.monitor)
        all_succeeded = all(task.record.skip or task.verdict.state == "succeeded" for task in tasks)
        if not _is_live(tasks) and self.monitor.clear(succeeded=all_succeeded):
            with contextlib.suppress(OSError):  # someone else's run, or a full disk: it is worked out again
                final = self.record.folder.submission(self.record.latest.number).final_status
                write_atomically(final, msgspec.json.encode(status))
        return status


def _is_live(tasks: list[TaskState]) -> bool:
    return any(task.is_live for task in tasks)


def _final_status(folder: RunFolder, submission: int) -> Status | None:
    try:
        status: Status = msgspec.json.decode(folder.submission(submission).final_status.read_bytes())
    except (OSError, msgspec.DecodeError):
        return None
    if status["run_dir"] != str(folder.root):  # the home has moved
        if status["scratch_dir"] == str(RunFolder(status["run_dir"]).scratch):
            status["scratch_dir"] = str(folder.scratch)
        status["run_dir"] = str(folder.root)
    return status


def open_run(name: str) -> Run:
    """`name` is an id, a unique prefix of one, or `last`."""
    return Run(find_run(name))


def list_runs(limit: int | None = None, notify: Notify | None = None) -> list[Status]:
    """Newest first. Live runs on one cluster share one query of its scheduler."""
    root = runs_folder()
    backends: list[tuple[Cluster, Backend]] = []
    found: list[Status | Run] = []
    for run_id in run_ids()[::-1][:limit]:
        folder = RunFolder(f"{root}/{run_id}")
        if final := _final_status(folder, max(numbered_entries(folder.submissions), default=1)):
            found.append(final)
            continue
        try:
            record = load_run(run_id)
        except InputError as error:
            if notify:
                notify(f"warning: {error}")
            continue
        if not any(cluster == record.cluster for cluster, _ in backends):
            backends.append((record.cluster, get_backend(record.cluster)))
        run = Run(record, next(backend for cluster, backend in backends if cluster == record.cluster))
        run.monitor  # noqa: B018 - it must know the run's jobs before the shared query is made
        found.append(run)
    statuses = [each.status() if isinstance(each, Run) else each for each in found]
    for trouble in {each.trouble for each in found if isinstance(each, Run)}:
        if notify and trouble:
            notify(f"warning: some states may be out of date: {trouble}")
    return sorted(statuses, key=lambda status: status["provenance"]["submitted"], reverse=True)

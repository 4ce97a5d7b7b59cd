"""Watches and stops a local run. The supervisor is alive for as long as it holds the run's lock."""

import os
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

from launcher.agent import files
from launcher.agent.records import SILENCE
from launcher.errors import TargetError
from launcher.model.states import Cause
from launcher.runtimes import runtime_as
from launcher.runtimes.base import LocalRuntime
from launcher.state.judge import JobState, JobView
from launcher.state.monitor import Monitor
from launcher.store.attempts import Attempt
from launcher.store.paths import RunFolder
from launcher.store.run_lock import is_held, when_released
from launcher.store.runs import RunRecord


class LocalMonitor(Monitor):
    def __init__(self, run: RunRecord) -> None:
        super().__init__(run)
        self._is_supervised = True
        self._died_starting = False
        self._released: threading.Event | None = None

    def refresh(self, *, urgent: bool, with_logs: bool) -> bool:
        was_supervised = self._is_supervised
        self._is_supervised = is_held(self.folder) or self._beats_elsewhere()
        return was_supervised != self._is_supervised

    def pause(self, seconds: float) -> None:
        """The supervisor's end cuts it short, so polls can be rare without delaying the result."""
        self._released = self._released or when_released(self.folder)
        if self._released.is_set():  # the run may go on, on another machine
            time.sleep(seconds)
        else:
            self._released.wait(max(seconds, 0.1))

    def _beats_elsewhere(self) -> bool:
        """Whether a supervisor on another machine has a fresh heartbeat. Its lock may not be visible here."""
        if self.run.latest.provenance.get("launched_from") == os.uname().nodename:
            return False
        heartbeat = RunFolder(self.run.job_folder).submission(self.run.latest.number).supervisor_pid
        found = files.status(heartbeat)
        last_beat = found.st_mtime if found else self.run.latest.created
        return time.time() - last_beat < SILENCE

    def look(self, task: str, shard: int, attempt: Attempt | None) -> JobView:
        if self._is_supervised:
            is_withdrawn = attempt is None and task in self.cancelled_tasks
            return JobView(JobState.CANCELLED) if is_withdrawn else JobView()
        self._died_starting |= attempt is not None and not any(attempt.path.glob("rank-*.exit"))
        with suppress(OSError):  # on a full disk, the attempt may not even have a folder
            if os.statvfs(self.run.job_folder).f_bavail < 4:
                return JobView(JobState.FAILED, "the disk is full, so the task could not start", Cause.DISK)
        said = files.text(self.folder.backend_log(f"supervisor-{self.run.latest.number}"), 2000).strip()
        reason = "the supervisor died"
        return JobView(JobState.FAILED, f"{reason}: {said.splitlines()[-1]}" if said else reason, Cause.LOST)

    def cancel(self, tasks: Sequence[str] = ()) -> None:
        for name in tasks or [""]:  # the whole run's marker has no task name
            self.folder.cancel_marker(self.run.latest.number, name).touch()

    def clear(self, *, succeeded: bool) -> bool:
        if succeeded or not self.run.latest.runtime or not self.run.latest.images:
            return True
        runtime = runtime_as(LocalRuntime, self.run.latest.runtime)
        deadline = time.monotonic() + 2
        while is_held(self.folder):  # the supervisor is exiting, or a resume is starting
            if time.monotonic() > deadline:
                return False
            time.sleep(0.01)
        try:
            runtime.clear(self.run)
            if self._died_starting and runtime.creation_lag:
                time.sleep(runtime.creation_lag)
                runtime.clear(self.run)
        except TargetError as error:
            self.trouble = str(error)
            return False
        return True

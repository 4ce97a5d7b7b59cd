"""Whether a run may be live, even if its records are damaged. Whatever deletes files asks here first."""

from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

import msgspec

from launcher.agent.files import numbers
from launcher.agent.login.queue import may_be_queued
from launcher.api.run import Run
from launcher.backends import get_backend
from launcher.errors import LauncherError, Notify
from launcher.store.final_status import glance, load_summary
from launcher.store.paths import RunFolder, runs_folder
from launcher.store.run_lock import is_held
from launcher.store.runs import RunRecord, load_run
from launcher.transport.base import Transport
from launcher.transport.local import LocalTransport

HERE = LocalTransport(frozenset())


class Found(NamedTuple):
    """A run as it was seen. `ended` is None unless it is known to be over."""

    folder: RunFolder
    submission: int
    record: RunRecord | None
    ended: float | None
    is_damaged: bool = False

    @property
    def run_id(self) -> str:
        return self.folder.root.name

    @property
    def transport(self) -> Transport:
        return get_backend(self.record.cluster).transport if self.record else HERE

    @property
    def has_separate_job_folder(self) -> bool:
        return bool(self.record and (self.record.cluster.host or self.record.cluster.job_dir))


def inspect_run(run_id: str, notify: Notify) -> Found:
    """Reading a run's state also cleans up after a run whose supervisor died."""
    folder = RunFolder(runs_folder() / run_id)
    submission = last_submission(folder)
    try:
        record = load_run(run_id)
        if not (summary := glance(str(folder.root), record.latest.number)):
            Run(record).summary()
    except (LauncherError, OSError) as error:
        notify(f"warning: run {run_id} cannot be read: {error}")
        return Found(folder, submission, record_or_copy(run_id), None, is_damaged=True)
    summary = summary or load_summary(folder, record.latest.number)
    ended = datetime.fromisoformat(summary["provenance"]["ended"]).timestamp() if summary else None
    return Found(folder, submission, record, ended)


def record_or_copy(run_id: str) -> RunRecord | None:
    with suppress(LauncherError):
        return load_run(run_id)
    folder = RunFolder(runs_folder() / run_id)
    with suppress(OSError, msgspec.DecodeError):
        copy = folder.submission(last_submission(folder)).record_copy
        return msgspec.json.decode(copy.read_bytes(), type=RunRecord)
    return None


def last_submission(folder: RunFolder) -> int:
    with suppress(PermissionError):
        return max(numbers(folder.submissions), default=0)
    return 0


def may_be_live(run: Found) -> bool:
    if not run.is_damaged:
        return run.ended is None
    if load_summary(run.folder, run.submission):
        return False
    if is_held(run.folder):
        return True
    is_on_slurm = run.folder.submission(run.submission).is_for_slurm()
    return is_on_slurm and run.transport.ask(may_be_queued, [run.run_id])

"""Cancelling a run whose files are damaged or unreadable, which `Run.cancel` alone cannot do."""

from launcher.agent.files import numbers
from launcher.api.run import Run, open_run
from launcher.backends.slurm.queue import read_ledger
from launcher.errors import InputError, Notify, TargetError
from launcher.store.files import write_atomically
from launcher.store.final_status import load_summary
from launcher.store.paths import RunFolder
from launcher.store.run_lock import hold_run
from launcher.store.runs import DamagedRun

STOP_PATIENCE = 90.0  # seconds; more than a task's time to stop


def cancel_run(name: str, notify: Notify) -> Run | str:
    """Stops the run and waits for that. Returns only its id if its state cannot be read."""
    try:
        run = open_run(name)
    except DamagedRun as damage:
        folder = damage.folder
        submission = max(numbers(folder.submissions), default=1)
        copy = folder.submission(submission).record_copy
        if not copy.exists():
            _cancel_without_record(folder, submission)
            notify(f"run {folder.root.name} is stopped; its state is unknown, because run.json is damaged")
            return folder.root.name
        write_atomically(folder.record, copy.read_bytes())
        notify(f"{folder.record} was damaged, and has been restored from {copy}")
        run = open_run(folder.root.name)
    run.cancel(wait=False)
    try:
        run.wait()
    except OSError as error:
        _await_supervisor(run.record.folder)
        if not run.monitor.clear(succeeded=False):
            raise TargetError(f"run {run.run_id} has not stopped yet; run `launcher cancel` again") from None
        notify(f"run {run.run_id} is stopped; its state cannot be read: {error}")
        return run.run_id
    return run


def _cancel_without_record(folder: RunFolder, submission: int) -> None:
    """The first release kept no copy of run.json, and nothing else says how to reach the run's cluster."""
    if load_summary(folder, submission):
        return
    if folder.submission(submission).is_for_slurm() or folder.ledger(submission).exists():
        jobs = " ".join(piece.job_id for piece in read_ledger(folder.ledger(submission)).pieces)
        raise InputError(
            f"{folder.record} is damaged, so the run's cluster is unknown. Log in to it, and stop "
            f"the jobs whose names end with {folder.root.name}: `scancel {jobs or 'JOB_ID...'}`"
        )
    folder.cancel_marker(submission).touch()
    _await_supervisor(folder)


def _await_supervisor(folder: RunFolder) -> None:
    with hold_run(folder, STOP_PATIENCE):
        pass

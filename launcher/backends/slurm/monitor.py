"""Watches and stops a Slurm run. One query covers all its jobs, and is made only while results are due."""

import contextlib
import time
from bisect import bisect_right
from collections.abc import Collection, Sequence

import msgspec
from msgspec.structs import replace

from launcher.agent import files
from launcher.agent.items.book import Book
from launcher.agent.login.queue import cancel_jobs, clear_run, failed_nodes, remove_secrets
from launcher.agent.specs import WHOLE_RUN
from launcher.backends.slurm.preparation_states import PreparationStates
from launcher.backends.slurm.queue import (
    FAULTS,
    FORGOTTEN,
    MOST_RELEASES,
    QUEUED,
    STUCK,
    Piece,
    Queue,
    Sighting,
    parse_sacct,
    parse_squeue,
    read_ledger,
    tidy_complaint,
)
from launcher.errors import TargetError
from launcher.model.states import Cause
from launcher.state.items import CLOSING
from launcher.state.judge import JobState, JobView
from launcher.state.monitor import Monitor
from launcher.store.attempts import Attempt
from launcher.store.files import write_atomically
from launcher.store.final_status import has_status
from launcher.store.paths import RunFolder
from launcher.store.run_lock import is_held
from launcher.store.runs import RunRecord, load_run
from launcher.transport.base import Transport

SLOWEST_POLL = 30.0
SLOWEST_SYNC = 5.0
# By job state: the seconds that shared storage may take to show a job's record after Slurm shows its end.
LAG = {"COMPLETED": 30.0, FORGOTTEN: 20.0, "FAILED": 10.0}
SUBMIT_LAG = 60.0
MOST_PUSHES = 10  # for a closing, which would otherwise spin for as long as a submit limit is reached


def _view_of(sighting: Sighting) -> JobView:
    if sighting.state in QUEUED:
        return JobView(JobState.QUEUED, sighting.reason or None)
    if not sighting.is_over:
        return JobView(JobState.RUNNING)
    if sighting.state == "COMPLETED":
        return JobView(JobState.COMPLETED)
    if sighting.state == "CANCELLED":
        return JobView(JobState.CANCELLED, "cancelled in Slurm")
    if sighting.state == STUCK:
        where = f" on {sighting.host}" if sighting.host else ""
        return JobView(JobState.FAILED, f"the site failed to start it{where}: {sighting.reason}", Cause.SITE)
    if sighting.state in FAULTS:
        fault = FAULTS[sighting.state]
        return JobView(JobState.FAILED, fault.reason, fault.cause)
    reason = f"the job ended with exit code {sighting.exit_code} and left no record"
    reason += f" ({sighting.reason})" if sighting.reason else ""
    return JobView(JobState.FAILED, reason, Cause.LAUNCH, sighting.exit_code or 1)


class SlurmMonitor(Monitor):
    def __init__(self, run: RunRecord, transport: Transport, queue: Queue) -> None:
        super().__init__(run, transport)
        self._transport, self._queue = transport, queue
        self._name_ending = f".{run.latest.number}.{run.run_id}"
        self._job_folder = RunFolder(run.job_folder)
        self._seen_file = run.files.last_seen
        self._is_array = {task.name: task.shards is not None for task in run.tasks}
        self._books = {
            task.name: Book(str(run.folder.records), task.name, 1) for task in run.tasks if task.producer
        }
        self._item_jobs: dict[tuple[str, int], str] = {}
        self._unasked: set[str] = set()  # those of them that may be newer than the last query
        self._seen: dict[str, Sighting] = {}
        with contextlib.suppress(OSError, msgspec.DecodeError):
            self._seen = msgspec.json.decode(self._seen_file.read_bytes(), type=dict[str, Sighting])
        self._listed: set[str] | None = None  # the jobs in the last successful query
        self.asked_at = self._synced_at = float("-inf")
        self._began = time.monotonic()
        self._is_abandoned = self._has_lost_a_job = False
        self._to_hasten: set[str] = set()
        self._to_give_up: set[str] = set()
        self._hastened: set[tuple[str, int]] = set()
        self._forgotten_secrets: set[str] = set()
        self._preparations = PreparationStates(run, self._sighting_of_preparation)
        self.is_behind = bool(run.cluster.host) and not has_status(run.folder, run.latest.number)
        self._read_ledger()

    def _read_ledger(self) -> None:
        ledger = read_ledger(self.folder.ledger(self.run.latest.number))
        if not ledger.is_complete and files.exists(f"{self.folder.runner(self.run.latest.number)}.began"):
            ledger = ledger._replace(is_complete=True)  # the launcher died just after it handed the run over
        pieces: dict[str, list[Piece]] = {}
        for piece in ledger.pieces:
            pieces.setdefault(piece.task, []).append(piece)
        self._pieces, self._ledger = pieces, ledger  # together, because a complete ledger is not read again

    def refresh(self, *, urgent: bool, with_logs: bool) -> bool:
        now = time.monotonic()
        # Poll less often as the run gets older, since a few seconds then matter less.
        patience = 1.0 if urgent else min(SLOWEST_POLL, 2 + (now - self._began) / 10)
        has_requests = bool(self._to_hasten or self._to_give_up) and not self.trouble
        should_ask = self._has_lost_a_job or has_requests or now - self.asked_at >= patience
        is_remote = self._transport.is_remote
        should_sync = is_remote and now - self._synced_at >= min(SLOWEST_SYNC, 0.3 + (now - self._began) / 30)
        if not should_ask and not should_sync:
            return False
        try:
            is_submitting = not self._ledger.is_complete and is_held(self.folder)
            self.is_behind = is_remote
            if should_ask:
                self.asked_at = now
                self._ask()
            if is_remote:  # after the query, so that the files are at least as new as its answer
                self._synced_at = now
                self.fetch_records(None, with_logs=False)
                self.is_behind = False
            if not self._ledger.is_complete:
                self._read_ledger()
                self._notice_abandonment(is_submitting)
            if with_logs:  # last, so that no result waits for a large log
                self.fetch_records(None, with_logs=True)
        except TargetError as error:
            self.trouble = str(error)
        return True

    def _notice_abandonment(self, is_submitting: bool) -> None:
        """Cancels a submission whose ledger has stopped growing.

        The submission's process outlives its launcher, so a free lock alone does not show that the script is
        dead.
        """
        if self._ledger.is_complete or is_submitting or not self.run.latest.has_jobs:
            return
        ledger = files.status(self.folder.ledger(self.run.latest.number))
        last_sign = ledger.st_mtime if ledger else self.run.latest.created - SUBMIT_LAG + 3
        if time.time() - last_sign > SUBMIT_LAG:
            self.cancel()  # the cancel marker also stops a submission's process that was only slow
            self._is_abandoned = True

    def _ask(self) -> None:
        was_submitted = self._ledger.is_complete
        to_cancel = self._jobs_to_cancel()
        # sacct is slow and not every site has it, so it is asked only about jobs that squeue no longer lists.
        forgotten = self._jobs_in({FORGOTTEN})
        self._has_lost_a_job = False
        queue, history = self._queue.ask(self, hasten=self._to_hasten, cancel=to_cancel, forgotten=forgotten)
        self.trouble = None
        self._to_hasten, self._to_give_up = set(), set()  # after a failed query, they are sent again
        found = self._find(queue, history)
        self._listed, self._unasked = set(found) if was_submitted else None, set()
        now, before = time.time(), dict(self._seen)
        for key, sighting in found.items():
            if sighting.is_held_by_fault and sighting.restarts > MOST_RELEASES:
                self._to_give_up.add(key)  # cancel it, or its dependents would wait forever
                sighting = replace(
                    sighting, state=STUCK, host=", ".join(self._transport.ask(failed_nodes, key))
                )
            elif key in before and before[key].state == STUCK:
                continue
            is_same = key in before and before[key].state == sighting.state
            self._seen[key] = replace(sighting, since=before[key].since if is_same else now)
        if forgotten or self._seen != before:
            with contextlib.suppress(OSError):  # only a cache for later commands
                write_atomically(self._seen_file, msgspec.json.encode(self._seen))

    def _find(self, queue: str, history: str, name_ending: str | None = None) -> dict[str, Sighting]:
        ending = self.run.run_id if name_ending is None else name_ending
        # sacct lags behind squeue, so only the jobs that it shows as ended are trusted.
        found = {key: each for key, each in parse_sacct(history, ending) if each.is_over}
        return found | dict(parse_squeue(queue, ending))

    def _jobs_to_cancel(self) -> set[str]:
        # A job may have been requeued at the moment that the run was cancelled.
        is_cancelled = files.exists(self.folder.cancel_marker(self.run.latest.number))
        return (self._jobs_in(QUEUED) if is_cancelled else set()) | self._to_give_up

    def _jobs_in(self, states: Collection[str]) -> set[str]:
        return {key.partition("_")[0] for key, each in self._seen.items() if each.state in states}

    def _key(self, task: str, shard: int) -> str | None:
        pieces = self._pieces.get(task, [])
        if task in self._books:
            return self._item_job(task, shard) if shard != CLOSING else pieces[0].job_id if pieces else None
        count = bisect_right(pieces, shard, key=lambda piece: piece.offset)
        if not count:
            return None
        piece = pieces[count - 1]
        return f"{piece.job_id}_{shard - piece.offset}" if self._is_array[task] else piece.job_id

    def _item_job(self, task: str, shard: int) -> str | None:
        if (task, shard) not in self._item_jobs and (
            job := self._books[task].job_of(shard, self.run.latest.number)
        ):
            self._item_jobs[task, shard] = job
            self._unasked.add(job)
        return self._item_jobs.get((task, shard))

    def job_id(self, task: str) -> str | None:
        for submission in reversed(self.run.submissions):
            if task in submission.shards:
                is_latest = submission is self.run.latest
                names = [task, *(name for name, members in submission.groups.items() if task in members)]
                pieces = (
                    [piece for name in names for piece in self._pieces.get(name, ())]
                    if is_latest
                    else read_ledger(self.folder.ledger(submission.number)).pieces
                )
                return ",".join(piece.job_id for piece in pieces if piece.task in names) or None
        return None

    def refusal(self, task: str) -> JobView | None:
        if self._ledger.refusal:
            culprit, message = self._ledger.refusal
            if message == "the run was cancelled":
                return JobView(JobState.NOT_SUBMITTED, message, Cause.CANCEL)
            if culprit in (task, WHOLE_RUN) or task in self.run.latest.groups.get(culprit, ()):
                return JobView(JobState.NOT_SUBMITTED, f"Slurm refused it: {message}", Cause.REFUSED)
            return JobView(JobState.NOT_SUBMITTED, f"Slurm refused {culprit}")
        if self._is_abandoned:
            reason = "the launcher died before the run was submitted"
            return JobView(JobState.NOT_SUBMITTED, reason, Cause.LOST)
        return None

    def look(self, task: str, shard: int, attempt: Attempt | None) -> JobView:
        if attempt is None and self._ledger.is_complete and (view := self._preparations.look(task)):
            return view
        key = self._key(task, shard)
        sighting = self._sighting(key) if key else None
        if key is None and task in self._books:
            refusal = self._books[task].record("refusal", self.run.latest.number)
            said = tidy_complaint(refusal["said"]) if refusal else None
            return JobView(reason=said and f"waits until Slurm accepts it: {said}")
        if key is None or sighting is None:
            return JobView(JobState.QUEUED if key in self._unasked and not attempt else JobState.UNSEEN)
        is_requeued = sighting.restarts > (attempt.restart if attempt else 0)
        self._push(
            key, sighting, is_requeued=is_requeued and (shard != CLOSING or sighting.restarts < MOST_PUSHES)
        )
        may_lag = self.is_behind or time.time() - sighting.since < LAG.get(sighting.state, 0)
        return _view_of(sighting)._replace(restarts=sighting.restarts, records_may_lag=may_lag)

    def _push(self, key: str, sighting: Sighting, *, is_requeued: bool) -> None:
        is_delayed = sighting.state in QUEUED and sighting.reason == "BeginTime"
        needs_push = sighting.is_held_by_fault or (is_requeued and is_delayed)
        if needs_push and (key, sighting.restarts) not in self._hastened:
            self._hastened.add((key, sighting.restarts))
            self._to_hasten.add(key)

    def _sighting_of_preparation(self, name: str) -> Sighting | None:
        return self._sighting(self._pieces[name][0].job_id) if name in self._pieces else None

    def _sighting(self, key: str) -> Sighting | None:
        sighting = self._seen.get(key)
        is_over = sighting is not None and sighting.is_over
        if self._listed is not None and key not in self._listed and key not in self._unasked and not is_over:
            sighting = self._seen[key] = Sighting(FORGOTTEN, since=time.time())
            self._has_lost_a_job = True
        return sighting

    def cancel(self, tasks: Sequence[str] = ()) -> None:
        number, names = self.run.latest.number, tasks or [""]  # the whole run's marker has no task name
        ids = self._jobs_of(tasks) if tasks else None
        markers = [str(self._job_folder.cancel_marker(number, name)) for name in names]
        with_items = [task for task in tasks if task in self._books]
        error = self._transport.ask(cancel_jobs, self._name_ending, ids, markers, with_items)
        for name in names:  # an existing marker keeps its time, which tells the job when the cancel came
            with contextlib.suppress(FileExistsError):
                self.folder.cancel_marker(number, name).touch(exist_ok=False)
        if error is not None:
            what = "task" if tasks else "run"
            raise TargetError(f"Slurm could not cancel the {what}: {error}; try again")

    def _jobs_of(self, tasks: Sequence[str]) -> list[str]:
        """Those to cancel with these tasks."""
        return [piece.job_id for task in tasks for piece in self._pieces.get(task, ())]

    def _is_superseded(self) -> bool:
        """Whether the run has been resumed. The secrets in its folder then belong to the new submission."""
        return load_run(self.run.run_id).latest.number != self.run.latest.number

    def forget_secrets(self, tasks: list[str]) -> None:
        wanted = self.run.latest.with_secrets
        fresh = [task for task in tasks if task in wanted and task not in self._forgotten_secrets]
        if fresh and not self._is_superseded():
            prefixes = [str(self._job_folder.secret_file(task, "")) for task in fresh]
            with contextlib.suppress(TargetError):
                self._transport.ask(remove_secrets, prefixes)
                self._forgotten_secrets.update(fresh)

    def clear(self, *, succeeded: bool) -> bool:
        if self._is_superseded():
            return False
        if succeeded and not self.run.latest.with_secrets:
            return True
        try:
            return self._transport.ask(
                clear_run, str(self._job_folder.secrets), None if succeeded else self._name_ending
            )
        except TargetError as error:
            self.trouble = str(error)
            return False

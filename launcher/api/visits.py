"""A run that is named by its path, such as a teammate's in a shared job_dir.

What describes it is copied into the launcher's home, so that every reader, and everything that a reader
stores, uses that copy. The cluster that its record names is never used: it says how to run commands.
"""

import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from launcher.agent.login.visit import Shared, may_be_live, read_shared
from launcher.agent.specs import RUN_ID, WHOLE_RUN
from launcher.backends import get_backend
from launcher.backends.slurm.queue import read_ledger
from launcher.config.fields.values import NAME
from launcher.config.profiles import all_clusters, find_cluster
from launcher.errors import InputError, TargetError
from launcher.model.names import short_hash
from launcher.model.pipeline import Cluster
from launcher.model.states import Cause
from launcher.state.judge import JobState, JobView
from launcher.state.monitor import Monitor
from launcher.store.attempts import Attempt
from launcher.store.files import draft_of, write_atomically
from launcher.store.labels import save_written
from launcher.store.paths import RunFolder, runs_folder, visits_folder
from launcher.store.runs import RunRecord, Visit, load_run, parse_run
from launcher.transport.base import Transport


def open_path(path: str) -> RunRecord:
    cluster, shared = _find(path)
    if not shared.is_readable:
        raise InputError(
            f"{path} cannot be read; ask its owner to run `chmod -R go+rX` on its submissions and records"
        )
    run_id = os.path.basename(shared.path)
    if RunFolder(runs_folder() / run_id).record.is_file():
        return load_run(run_id)
    if not shared.record:
        raise InputError(
            f"an earlier release made {path}, and kept its record only in its owner's launcher home"
        )
    theirs = _parse(shared)
    folder = RunFolder(
        visits_folder() / short_hash(os.fsencode(f"{cluster.host}:{shared.path}"), 16) / run_id
    )
    for name, text in shared.texts.items():
        (folder.submissions / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(folder.submissions / name, text.encode())
    if written := shared.texts.get("1/written.json"):
        from launcher.config.refill import shared_text

        save_written(folder, shared_text(written) or "")
    os.utime(folder.root.parent)  # gc leaves a copy that was used lately
    is_apart = theirs.cluster.job_dir and os.path.isdir(theirs.job_folder) and not cluster.host
    job_folder = theirs.job_folder if is_apart and os.path.islink(f"{shared.path}/records") else shared.path
    if not cluster.host:
        _link(Path(job_folder, "records"), folder.records)
    return replace(
        theirs,
        cluster=replace(cluster, name=theirs.cluster.name),
        job_folder=job_folder,
        visit=Visit(shared.path, str(folder.root), theirs.cluster.has_own_nodes),
    )


def _find(path: str) -> tuple[Cluster, Shared]:
    """On this machine, or else on a cluster of this user's."""
    if shared := read_shared(path):
        return Cluster(), shared
    cluster = cluster_for(path)
    if (
        cluster.host
        and path.startswith(("/", "~"))
        and (shared := get_backend(cluster).transport.ask(read_shared, path))
    ):
        return cluster, shared
    where = f"this machine or on {cluster.host}" if cluster.host else "this machine"
    raise InputError(
        f"{path} is not the folder of a run on {where}; write JOB_DIR/RUN_ID, with a job_dir of your profiles"
    )


def cluster_for(path: str) -> Cluster:
    """The profile whose job_dir has that run, or else the default one."""
    parent, default = os.path.dirname(os.path.normpath(path)), find_cluster(None)
    return next(
        (
            each
            for each in (default, *all_clusters())
            if each.job_dir and os.path.normpath(each.job_dir) == parent
        ),
        default,
    )


def cluster_to_repeat_on(run: RunRecord, name: str | None) -> Cluster:
    if name is not None or not run.visit:
        return run.cluster if name is None else find_cluster(name)
    cluster = cluster_for(run.visit.path)
    if run.visit.had_own_nodes and not cluster.has_own_nodes:
        raise InputError(f"run {run.run_id} ran on a cluster's nodes; say where to run it with --cluster")
    return cluster


def _parse(shared: Shared) -> RunRecord:
    """Its names become parts of this user's paths."""
    try:
        run = parse_run(shared.record.encode(), shared.path)
        first = run.submissions[0]
        names = [
            *(each.name for each in run.tasks),
            *(each.name for each in run.services),
            *first.inherited,
            *first.pruned,
        ]
        if run.run_id != os.path.basename(shared.path) or not re.fullmatch(RUN_ID, run.run_id):
            raise ValueError("the folder does not have the run's id as its name")
        if not all(map(NAME.fullmatch, names)):
            raise ValueError("a task has a name that is not valid")
    except ValueError as error:
        raise InputError(f"{shared.path}: the run's record cannot be read ({error})") from None
    return run


def _link(aim: Path, link: Path) -> None:
    with draft_of(link) as draft:
        draft.symlink_to(aim)
        draft.replace(link)


def fetch_code(run: RunRecord, transport: Transport) -> None:
    """Puts the code of its last submission where a run of this user's has it."""
    own, theirs = (each.submission(run.latest.number) for each in (run.folder, RunFolder(run.job_folder)))
    if transport.is_remote and not own.code_archive.exists():
        with suppress(TargetError):
            transport.fetch_paths(theirs.root, [theirs.code_archive.name], own.root, lambda _: None)
    elif not transport.is_remote:
        _link(theirs.code_archive, own.code_archive)
    if not os.access(own.code_archive, os.R_OK):
        raise InputError(
            f"the code of run {run.run_id} cannot be read; it is private if the project had a private file "
            f"or a secret. Its owner can share it with `chmod go+r {theirs.code_archive}`"
        )


class VisitMonitor(Monitor):
    """It goes by the records, and only asks whether anything is left that could write more of them."""

    def __init__(self, run: RunRecord, transport: Transport) -> None:
        super().__init__(run, transport)
        self._transport, self._may_be_live, self._asked_at = transport, True, float("-inf")
        self.is_behind = transport.is_remote

    def refresh(self, *, urgent: bool, with_logs: bool) -> bool:
        if time.monotonic() - self._asked_at < 5:
            return False
        run, self._asked_at = self.run, time.monotonic()
        try:
            job = self._jobs().get(WHOLE_RUN) if run.latest.allocation else None
            answer = self._transport.ask(may_be_live, run.job_folder, run.latest.number, job)
            self.fetch_records(None, with_logs=with_logs)  # after the question
            self._may_be_live = answer or bool(run.latest.allocation and not job and self._jobs())
            self.trouble, self.is_behind = None, False
        except TargetError as error:
            self.trouble = str(error)
        return True

    def _jobs(self) -> dict[str, str]:
        return {
            each.task: each.job_id for each in read_ledger(self.folder.ledger(self.run.latest.number)).pieces
        }

    def job_id(self, task: str) -> str | None:
        return self._jobs().get(WHOLE_RUN if self.run.latest.allocation else task)

    def look(self, task: str, shard: int, attempt: Attempt | None) -> JobView:
        if attempt is None and (self.is_cancelled or task in self.cancelled_tasks):
            return JobView(JobState.CANCELLED, "cancelled")
        return (
            JobView() if self._may_be_live else JobView(JobState.FAILED, "its job left no result", Cause.LOST)
        )

    def cancel(self, tasks: Sequence[str] = ()) -> None:
        raise InputError(f"only its owner can cancel run {self.run.run_id}, on the machine that submitted it")

    def clear(self, *, succeeded: bool) -> bool:
        return False  # so no final status is stored: its owner may resume it

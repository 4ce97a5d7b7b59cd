"""Submits a pipeline, all or nothing. Each job that Slurm accepts becomes a line of the ledger.

The first jobs are held until the last is accepted. That way a refusal wastes no work, and no parent can end
and be forgotten before its child is submitted, which Slurm would take for a satisfied dependency.
"""

import os
import re
import signal
import subprocess
import time
from contextlib import suppress
from functools import partial
from typing import Dict, Iterable, List, NamedTuple, Optional, Set

from .. import commands, files, slurm, wire
from ..specs import WHOLE_RUN
from .orders import Adoption, Handover, JobOrder, SubmitOrders

HOLD = "--hold"
MANY_JOBS = 16  # a longer series of held jobs is submitted two at a time. A shorter one keeps its order
UNCERTAIN = "imed out|[Ss]ocket|transmitted|[Cc]onnect"  # after such an error, Slurm may have the job


class Submitted(NamedTuple):
    ledger: str
    said: str


class _Refusal(Exception):
    """Its arguments are the task and the message."""


def start_submission(path: str, library: str, log: str, secrets: Dict[str, str]) -> Submitted:
    """`path` has the orders, and `secrets` the content of each file of secrets."""
    orders = wire.load(SubmitOrders, path)
    try:
        files.touch(orders.ledger)
        store_secrets(secrets)
    except OSError:
        with suppress(OSError):
            files.delete_tree(f"{orders.job_folder}/secrets")
        return Submitted("", "")
    if orders.jobs or orders.preparations:  # in a process that finishes even if the launcher or ssh dies
        _detach(commands.agent(library, "submit", path), log).wait()
    else:
        submit(orders, library, path)
    said = files.text(log, 2000).strip().splitlines()[-3:]
    return Submitted(os.fsdecode(files.read(orders.ledger)), "\n".join(said))


def _detach(command: List[str], log: str) -> "subprocess.Popen[bytes]":
    with files.open_to_append(log) as output:
        return subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=slurm.submit_environment(),
            start_new_session=True,
        )


def store_secrets(secrets: Dict[str, str]) -> None:
    for path, content in secrets.items():
        files.make_folder(os.path.dirname(path), 0o700)
        files.write(path, os.fsencode(content), 0o600)


def submit(orders: SubmitOrders, library: str, path: str) -> int:
    queue = _Adopter(orders, orders.adoption) if orders.adoption else _Submitter(orders)
    try:
        failed = [each for each in orders.preparations if subprocess.call(["bash", each.script])]
        if orders.environment:
            _save_environment(orders.environment)
        queue.submit_all()
        for each in failed:  # Slurm then cancels their dependents
            queue.drop(each.jobs)
        if orders.handover:
            _hand_over(orders, orders.handover, commands.agent(library, "enter-job", path))
        queue.release()
    except _Refusal as refusal:
        with suppress(OSError):
            files.touch(orders.cancel_marker)  # it also stops a job that Slurm took although sbatch failed
        queue.withdraw()
        files.delete_tree(f"{orders.job_folder}/secrets")
        task, message = refusal.args
        files.append(orders.ledger, f"refused {task} {' '.join(message.splitlines())}\n")
        return 1
    files.append(orders.ledger, "submitted\n")
    # Last, because it takes a while: a run whose launcher dies before that line is cancelled.
    hold = orders.handover and orders.handover.hold and orders.handover.job
    if hold and slurm.job_column(hold, "%T") == "RUNNING":  # for any other job, scancel would wait
        slurm.send(signal.SIGURG, ["--batch", hold])
    return 0


def _save_environment(path: str) -> None:
    """Tasks get the environment and umask of `launcher run`, not those of `hold start`."""
    variables = dict(slurm.submit_environment(), sb_umask=f"{commands.umask():04o}")
    try:
        store_secrets({path: "".join(f"{name}={value}\0" for name, value in variables.items())})
    except OSError:
        raise _Refusal(WHOLE_RUN, "the job folder cannot be written") from None


def _hand_over(orders: SubmitOrders, to: Handover, enter: List[str]) -> None:
    files.append(orders.ledger, f"job {WHOLE_RUN} 0 {to.job} {'hold' if to.hold else 'job'}\n")
    if not to.hold:
        _detach(enter, to.log)
        return
    try:
        if os.stat(to.hold).st_uid != os.getuid():
            raise PermissionError
        os.symlink(to.script, f"{to.hold}/inbox/{to.entry}")  # fails if the idle hold has removed its inbox
    except OSError:
        raise _Refusal(
            WHOLE_RUN, 'the hold has just ended; start another with "launcher hold start"'
        ) from None


def enter_job(orders: SubmitOrders) -> int:
    """Starts the runner in a job that has no keeper, with an srun from this machine."""
    assert orders.handover
    job, script = orders.handover.job, orders.handover.script
    while not files.exists(orders.cancel_marker) and slurm.job_column(job, "%T") in (
        "PENDING",
        "CONFIGURING",
    ):
        time.sleep(5)
    # --whole, because the runner's own children must not be confined to one CPU.
    beside = ["--overlap", "--whole", "--nodes=1", "--ntasks=1", "--mem=0", "--gres=none", "--mpi=none"]
    srun = ["srun", f"--jobid={job}", *beside, "--job-name=launcher-runner", "--export=ALL", "bash", script]
    return subprocess.call(srun) and subprocess.call(
        ["bash", script, "died"], env=dict(os.environ, SLURM_JOB_ID=job)
    )


class _Submitter:
    def __init__(self, orders: SubmitOrders) -> None:
        self._orders = orders
        self._ids: Dict[int, str] = {}  # by the job's position
        self._held: Set[int] = set()

    def submit_all(self) -> None:
        jobs, position = self._orders.jobs, 0
        while position < len(jobs):
            end = next((at for at in range(position, len(jobs)) if HOLD not in jobs[at].options), len(jobs))
            if end - position > MANY_JOBS:
                self._submit_in_pairs(range(position, end))
                position = end
            else:
                self._submit(position)
                position += 1

    def _submit_in_pairs(self, positions: Iterable[int]) -> None:
        remaining = iter(positions)

        def submit_the_rest() -> None:
            try:
                for position in remaining:
                    self._submit(position)
            finally:
                list(remaining)  # after a refusal, the other thread stops too

        commands.at_once([submit_the_rest] * 2)

    def _submit(self, position: int) -> None:
        job = self._orders.jobs[position]
        self._check_cancel(job.task)
        dependency = job.dependency and re.sub(
            r"\{(\d+)\}", lambda at: self._ids[int(at.group(1))], job.dependency
        )
        self._ids[position] = self.queue(job, dependency)
        if HOLD in job.options:
            self._held.add(position)
        try:
            files.append(
                self._orders.ledger, f"job {job.task} {job.offset} {self._ids[position]} {job.name}\n"
            )
        except OSError:
            raise _Refusal(job.task, "the job folder cannot be written") from None

    def queue(self, job: JobOrder, dependency: Optional[str]) -> str:
        """Returns its id."""
        options = [*job.options, *choose_options(job)]
        options += [f"--dependency={dependency}", "--kill-on-invalid-dep=yes"] if dependency else []
        reply = commands.run(
            ["sbatch", "--parsable", f"--job-name={job.name}", *options, job.script, str(job.offset)]
        )
        accepted = slurm.accepted_job(reply)
        if accepted:
            return accepted
        is_certain = "submission failed" in reply.said and not re.search(UNCERTAIN, reply.said)
        found = None if is_certain else self._find(job.name)
        if found is None:
            raise _Refusal(job.task, reply.said)
        return found

    def _find(self, name: str) -> Optional[str]:
        """sbatch can time out although Slurm accepted the job, and submitting again would run it twice."""
        for _ in range(3):
            listed = slurm.own_jobs("--states=all", f"--name={name}", "--format=%F").output.split()
            for job in filter(str.isdecimal, listed):
                if job not in self._ids.values():  # shards that take turns under max_parallel share a name
                    return job
            time.sleep(1)
        return None

    def _check_cancel(self, task: str) -> None:
        if files.exists(self._orders.cancel_marker):
            raise _Refusal(task, "the run was cancelled")

    def drop(self, positions: List[int]) -> None:
        if positions:
            reply = commands.run(["scancel", "--quiet", *(self._ids[each] for each in positions)])
            if not reply.ok:
                raise _Refusal(WHOLE_RUN, reply.said)
            self._held.difference_update(positions)

    def release(self) -> None:
        """scontrol makes one request for each job, so a long list is split over up to four calls."""
        self._check_cancel(WHOLE_RUN)
        held = [self._ids[each] for each in sorted(self._held)]
        size = max(16, len(held) // 4 + 1)

        def release_from(start: int) -> None:
            command = ["scontrol", "release", ",".join(held[start : start + size])]
            if not commands.run(command).ok:
                time.sleep(2)
                reply = commands.run(command)
                if not reply.ok:
                    message = (
                        "scontrol could not release all the held jobs, and any that had started are cancelled"
                    )
                    raise _Refusal(WHOLE_RUN, f"{message}: {reply.said}")

        commands.at_once([partial(release_from, start) for start in range(0, len(held), size)])

    def withdraw(self) -> None:
        if self._ids:
            commands.run(["scancel", "--quiet", *self._ids.values()])


def choose_options(job: JobOrder) -> List[str]:
    """The first choice that Slurm would accept, or else the last."""
    for choice in job.choices[:-1]:
        if commands.run(["sbatch", "--test-only", *choice, job.script]).ok:
            return choice
    return job.choices[-1] if job.choices else []


class _Adopter(_Submitter):
    """Adds the dependencies to the jobs that nemo-run queued."""

    def __init__(self, orders: SubmitOrders, adoption: Adoption) -> None:
        super().__init__(orders)
        self._complaint = files.text(adoption.complaint_file).strip()
        reply = slurm.own_jobs("--format=%j %F")
        if not reply.ok:
            time.sleep(2)
            reply = slurm.own_jobs("--format=%j %F")
        self._complaint += "" if reply.ok else reply.said
        pairs = (line.rpartition(" ") for line in reply.output.splitlines())
        self._queued = {name: job for name, _, job in pairs if name.endswith(adoption.name_ending)}

    def queue(self, job: JobOrder, dependency: Optional[str]) -> str:
        if job.task.startswith("prepare+"):  # nemo-run queues no preparation
            return super().queue(job, dependency)
        # Shards that max_parallel throttles must share a job name, but nemo-run queued each under its own.
        name = re.sub(r"\d+(\.[^.]*\.[^.]*)$", rf"{job.offset}\1", job.name)
        if name not in self._queued:
            raise _Refusal(job.task, self._complaint or "its job is no longer in the queue")
        found = self._queued[name]
        changes = [["update", f"JobId={found}", f"Name={job.name}"]] * (name != job.name)
        changes += [["update", f"JobId={found}", f"Dependency={dependency}"]] * bool(dependency)
        changes += [["release", found]] * (HOLD not in job.options)
        for change in changes:
            reply = commands.run(["scontrol", *change])
            if not reply.ok:
                raise _Refusal(job.task, reply.said)
        return found

    def withdraw(self) -> None:
        self._ids.update({-1 - number: job for number, job in enumerate(self._queued.values())})
        super().withdraw()

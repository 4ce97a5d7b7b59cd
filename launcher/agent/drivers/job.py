"""A shard as a Slurm job of its own. Another attempt is a requeue of the job."""

import os
import re
import signal
import time
from typing import List, Optional

from .. import commands, files, slurm
from ..attempt.folder import Attempt, StepEnd
from ..attempt.loop import run_attempt
from ..attempt.result import Result
from ..attempt.setup import fail_setup, next_attempt
from ..specs import JobTask, StepSpec
from .srun import SrunDriver, name_nodes, release_secrets

RANK_FAILED_TO_START = r"(?m)Exited with exit code ([0-9]{1,2}|12[0-7])$|Task launch for .* failed"


def run_job(spec: JobTask, shard: int) -> int:
    """The whole life of the job. Returns its exit code."""
    task = spec.slurm.task
    if not task.items and not task.followers:
        return _run_shard(spec, shard)
    from ..items import jobs

    if task.items and not jobs.claim(task.items, shard):
        return 1
    with jobs.submitting(task.files, [each.task for each in task.followers], shard):
        code = _run_shard(spec, shard)
    if task.items:
        jobs.wake_closing(task.items)
    return code


def _run_shard(spec: JobTask, shard: int) -> int:
    task, driver = spec.slurm.task, JobDriver(spec)
    if task.is_cancelled():
        return 1
    driver.forbid_requeue()
    # `scontrol requeue` of an array's own id also starts its finished shards again.
    earlier = next_attempt(task, shard).of_this_submission() if driver.restart else []
    if earlier and earlier[-1].read("result").get("state") == "succeeded":
        return 0
    if driver.is_unwanted_rerun(earlier):
        return 1
    while True:
        result = run_attempt(task, shard, driver, os.environ["SLURM_JOB_ID"], driver.restart)
        if not driver.restarts_here(result):
            break
    # Do not requeue a job that Slurm stopped: that is Slurm's decision, and our request could undo a cancel.
    if result.next and not driver.is_terminated:
        driver.requeue(result.attempt)
    if not driver.may_start_again():  # otherwise a later command on the run deletes them
        release_secrets(task, shard)
    if not driver.scheduler_is_stopping and (not result.succeeded or task.steps[1:]):
        driver.prune()
    code = result.attempt.read("failure").get("exit_code", "") if result.attempt else ""
    return 0 if result.succeeded else int(code) if code.isdecimal() and 0 < int(code) < 256 else 1


class JobDriver(SrunDriver):
    is_terminated = False
    _is_requeued = False

    def __init__(self, spec: JobTask) -> None:
        super().__init__(spec.slurm, dict(os.environ))
        self._own = spec
        self._nodes: List[str] = []
        self._gpu_options: List[str] = []
        # ARRAY_INDEX in an array, because one element's plain job id also addresses the whole array.
        array = os.environ.get("SLURM_ARRAY_JOB_ID")
        self._job = f"{array}_{os.environ['SLURM_ARRAY_TASK_ID']}" if array else os.environ["SLURM_JOB_ID"]
        self.restart = int(os.environ.get("SLURM_RESTART_COUNT") or 0)
        self._began, limit = time.monotonic(), self.task.time_limit
        self._job_ends = self._began + limit + -limit % 60 if limit else None  # until Slurm has been asked
        self._allows_requeue = bool(self.task.requeue or self.task.retries or self.task.continuations)

    def prepare(self, attempt: Attempt) -> bool:
        if not super().prepare(attempt):
            return False
        if self.restart:
            self.prune()
        if self.task.steps[1:] and not self._list_nodes():
            fail_setup(attempt, "scontrol cannot list the job's nodes")
            return False
        is_spread = os.environ["SLURM_JOB_NUM_NODES"] != "1"
        if is_spread and not self.publish_addresses(os.environ["SLURM_JOB_NODELIST"]):
            return False
        self._reach_every_gpu()
        signal.signal(signal.SIGTERM, self._on_term)
        return True

    def _list_nodes(self) -> bool:
        count, listed = int(os.environ["SLURM_JOB_NUM_NODES"]), os.environ["SLURM_JOB_NODELIST"]
        self._nodes = (
            commands.run(["scontrol", "show", "hostnames", listed]).output.split() if count > 1 else [listed]
        )
        return len(self._nodes) == count

    def _reach_every_gpu(self) -> None:
        """Before Slurm 26.05.3, an overlapping step can lose the GPUs on a socket where the job has no core.

        A request by socket counts as no number, and gets them all. But it inflates the step's GPUs in the
        accounts, so it is made only after a trial step has lost some.
        """
        environment, nodes = self.environment, int(os.environ["SLURM_JOB_NUM_NODES"])
        if not self.task.gpus or "," not in environment.get("SLURM_JOB_GPUS", "") or self._own.binds_gpus:
            return
        trial = [*self._on_every_node(), "--quiet", "--immediate=30", "--mem=0", "--mpi=none"]
        counts = commands.run([*trial, "printenv", "SLURM_GPUS_ON_NODE"], env=environment).output.split()
        if any(count.isdecimal() and int(count) < self.task.gpus // nodes for count in counts):
            environment["SLURM_GPUS_PER_SOCKET"] = "1"  # as an option, it would draw a warning
            environment.pop("SLURM_CPUS_PER_GPU", None)
            asked = environment.pop("SLURM_GPUS_PER_NODE", None)
            self._gpu_options = [f"--gres={self._own.other_gres}"] * bool(self._own.other_gres)
            self._gpu_options += [f"--export=ALL,SLURM_GPUS_PER_NODE={asked}"] * bool(asked)

    def _on_every_node(self) -> List[str]:
        nodes = os.environ["SLURM_JOB_NUM_NODES"]
        return ["srun", "--overlap", f"--ntasks={nodes}", "--ntasks-per-node=1", "--export=ALL"]

    def _on_term(self, *_: object) -> None:
        self.is_terminated = self.scheduler_is_stopping = True
        if files.exists(self.attempt.path("result")):
            return
        if self.task.is_cancelled():
            self.attempt.fail("cancel", "cancelled")
        else:  # cancelled by hand, preempted or out of time: only the scheduler knows which
            self.attempt.fail("interrupted", "stopped by Slurm")

    def start(self, step: StepSpec) -> bool:
        return self.start_srun(step, [*self._gpu_options, *name_nodes(self._nodes, step)])

    def wait(self) -> Optional[StepEnd]:
        self.mind_pruning()
        return self.next_end(0.5)

    def order(self, order: str) -> bool:
        if "_" not in self._job:
            return slurm.send(slurm.ORDER_SIGNALS[order], [self._job])
        # While part of an array is pending, scancel takes a signal to an element as refused, and retries.
        steps = slurm.steps_of(self._job)
        if steps is None:
            return False
        own = [step for step in steps if step.startswith(f"{self._job}.")]
        return not own or slurm.send(slurm.ORDER_SIGNALS[order], own)

    def update_deadline(self) -> bool:
        """Slurm's limit has whole minutes, and Slurm never requeues a job that reaches it.

        So a task with a warning, further attempts or odd seconds has a deadline of its own.
        """
        task = self.task
        margin = slurm.REQUEUE_MARGIN if task.retries or task.continuations else 0
        if task.signal_lead is None and not margin and not task.time_limit % 60:
            return True
        said = slurm.job_column(self._job, "%L") or ""
        left = slurm.seconds_of(said)
        is_known = left is not None or said == "UNLIMITED"
        if is_known:
            self._job_ends = None if left is None else time.monotonic() + left
        limits = [] if self._job_ends is None else [self._job_ends - margin]
        limits += [self._began + task.time_limit] if task.time_limit % 60 else []
        self.deadline = min(limits, default=None)
        return is_known

    def explain(self, end: StepEnd) -> None:
        """Slurm signals the steps before the batch script, so this waits a moment to see whether it did."""
        attempt, said = self.attempt, self.attempt.said(self.attempt.command)
        if (
            re.search(RANK_FAILED_TO_START, said)
            and attempt.ranks_started(attempt.command) < attempt.command.ranks
        ):
            return  # srun also stops the other ranks then
        if attempt.a_rank_was_stopped() or re.search(r"\*\*\* STEP .* CANCELLED", said):
            files.wait_for(lambda: self.is_terminated, 2)
        if attempt.a_rank_was_stopped():  # at the start of a preemption's grace time, only steps get TERM
            attempt.fail("interrupted", "stopped by Slurm")

    def prune(self) -> None:
        self.prune_nodes(self._on_every_node())

    def book_next_attempt(self) -> bool:
        return self.requeue(self.attempt)

    def requeue(self, attempt: Optional[Attempt]) -> bool:
        if self._is_requeued:
            return True
        # Check first, because scontrol would requeue even a job that was cancelled.
        if self.task.is_cancelled() or slurm.job_column(self._job, "%T") == "COMPLETING":
            return False
        for _ in range(3):
            reply = commands.run(["scontrol", "requeue", self._job])
            # Slurm's TERM, which the requeue brings, may reach scontrol too.
            if reply.ok or reply.status == 143:
                self._is_requeued = self.scheduler_is_stopping = True
                return True
            time.sleep(2)
        if attempt and not attempt.read("not-requeued"):
            attempt.write("not-requeued", reason=reply.said)
        return False

    def may_start_again(self) -> bool:
        return self._is_requeued or (
            self.is_terminated and self._allows_requeue and not self.task.is_cancelled()
        )

    def _update(self, setting: str) -> bool:
        return commands.run(["scontrol", "update", f"JobId={self._job}", setting]).ok

    def forbid_requeue(self) -> None:
        """Every job is submitted with --requeue, because otherwise Slurm cancels a job whose launch fails."""
        if not self._allows_requeue:
            self._update("Requeue=0")

    def is_unwanted_rerun(self, earlier: List[Attempt]) -> bool:
        """For sites that refuse Requeue=0: whether Slurm restarted a command that may already have run."""
        return not self._allows_requeue and any(not each.read("result").get("site_fault") for each in earlier)

    def restarts_here(self, result: Result) -> bool:
        """After a site fault. The first restart is in this allocation, which costs no wait in the queue."""
        if not result.next or result.next.kind != "restart" or self.is_terminated or self.task.is_cancelled():
            return False
        if result.next.restarts > 1 and result.site_fault and self._leave(result.site_fault.host):
            return False
        self.prune()
        time.sleep(result.next.restarts)
        return not self.is_terminated

    def _leave(self, node: str) -> bool:
        """Requeues the job without that node. False if no other could run it, or if Slurm refuses."""
        excluded = slurm.job_column(self._job, "%x")
        nodes: List[str] = [*filter(None, [excluded]), node]
        trial = ["sbatch", "--test-only", f"--exclude={','.join(nodes)}", self.spec.script]
        if excluded is None or not commands.run(trial).ok:
            return False
        if not (self._allows_requeue or self._update("Requeue=1")):
            return False
        # Slurm accepts ExcNodeList only once the job is pending again, and by then it is sending TERM.
        handler = signal.signal(signal.SIGTERM, signal.SIG_IGN)
        if not self.book_next_attempt():
            signal.signal(signal.SIGTERM, handler)
            self.forbid_requeue()
            return False
        self._update(f"ExcNodeList={','.join(nodes)}")
        return True

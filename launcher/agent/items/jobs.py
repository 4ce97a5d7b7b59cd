"""Items on Slurm, where each shard is a job of its own.

The producer's job submits the shards of its items. The closing is a small job behind it, on which later tasks
depend. It submits what is left, and waits in the queue, by requeuing itself behind the shards.
"""

import os
import re
import signal
import threading
import time
from collections import Counter
from contextlib import suppress
from typing import ContextManager, Dict, List, NamedTuple, Optional

from .. import commands, files, slurm, wire
from ..attempt.needs import Needs
from ..specs import ItemsSpec, JobTask
from .alongside import alongside
from .feed import Feed, begin_closing, close, forget_secrets
from .watch import PAUSE, open_book

MAY_PASS = "Submit|submit limit|temporarily|imed out|[Ss]ocket|transmitted|[Cc]onnect|contact"
NEVER_PASSES = "Per(Job|Node)|QOSMin"  # these come with the same words about a submit limit
LINGER = 3  # seconds for which the closing waits in its allocation, since coming back takes longer
MOST_AWAITED = 100  # jobs in one dependency


class ItemJobs(NamedTuple):
    """A job's name is `name_start`, a number and `name_end`.

    `environment` has that of `launcher run`, which all tasks of `sharing` submit their jobs with.
    """

    items: ItemsSpec
    script: str
    spec: str  # the file of a shard's JobTask
    name_start: str
    name_end: str
    throttle: Optional[int]
    environment: str
    sharing: List[str]


def jobs_file(folder: str, task: str) -> str:
    return f"{folder}/{task}.items.json"


class _Submitter:
    def __init__(self, jobs: ItemJobs) -> None:
        self._jobs, self._spec, self._book = jobs, jobs.items, open_book(jobs.items)
        self._lanes: Counter[str] = Counter()
        self._counted_at = self._try_at = float("-inf")
        self._pause = 1.0
        self.lasting_refusal: Optional[str] = None

    def queued(self) -> Optional[Dict[str, str]]:
        """The name of each shard's job that has not ended, by id. None if Slurm does not answer."""
        reply, jobs = slurm.own_jobs("--format=%i %j"), self._jobs
        pairs = (line.partition(" ")[::2] for line in reply.output.splitlines())
        own = {
            job: name
            for job, name in pairs
            if name.startswith(jobs.name_start) and name.endswith(jobs.name_end)
        }
        return own if reply.ok else None

    def submit(self, shard: int) -> bool:
        """If sbatch fails although Slurm has the job, the second job finds the shard taken; see `claim`."""
        spec = self._spec
        if self._book.job_of(shard, spec.submission):
            return True
        if time.monotonic() < self._try_at:
            return False
        name = self._name(shard)
        options = [f"--job-name={name}", *["--dependency=singleton"] * bool(self._jobs.throttle)]
        command = ["sbatch", "--parsable", *options, self._jobs.script, str(shard)]
        reply = commands.run(command, env=self._environment())
        accepted = slurm.accepted_job(reply)
        if not accepted:
            self._note_refusal(reply.said)
            return False
        self._lanes[name] += 1
        self._pause, self.lasting_refusal = 1.0, None
        if spec.is_cancelled():  # `cancel` may have listed the queue just before
            commands.run(["scancel", "--quiet", accepted])
        self._book.write(f"job-{shard}", spec.submission, job=accepted)
        return True

    def _note_refusal(self, said: str) -> None:
        self._pause = min(2 * self._pause, 30)
        self._try_at = time.monotonic() + self._pause
        self.lasting_refusal = (
            said if re.search(NEVER_PASSES, said) or not re.search(MAY_PASS, said) else None
        )
        self._book.write("refusal", self._spec.submission, said=said)

    def _name(self, shard: int) -> str:
        """Under `max_parallel` there are that many names, and `singleton` runs one job of each at a time."""
        jobs = self._jobs
        if not jobs.throttle:
            return f"{jobs.name_start}{shard}{jobs.name_end}"
        if time.monotonic() > self._counted_at + 1:
            self._lanes, self._counted_at = Counter((self.queued() or {}).values()), time.monotonic()
        lanes = range(min(jobs.throttle, len(self._lanes) + 1))
        return min((f"{jobs.name_start}{lane}{jobs.name_end}" for lane in lanes), key=self._lanes.__getitem__)

    def _environment(self) -> Dict[str, str]:
        """This job's own would pass its size, its GPUs and its temporary folder on."""
        environment = slurm.saved_environment(self._jobs.environment)
        environment.pop("sb_umask", None)
        return environment


def submitting(folder: str, tasks: List[str], source: int) -> ContextManager[None]:
    """Around the attempts of a producer's job. Its nodes are not kept for what the closing can submit."""

    def follow(name: str, is_over: threading.Event) -> None:
        jobs = wire.load(ItemJobs, jobs_file(folder, name))
        feed, is_last = Feed(jobs.items, _Submitter(jobs).submit, source), False
        while not is_last:
            is_last = is_over.wait(PAUSE)
            with suppress(OSError):  # the closing reports what lasts
                feed.step(seconds=2)

    return alongside(follow, tasks)


def claim(spec: ItemsSpec, shard: int) -> bool:
    """Whether this job is the one that runs the shard."""
    book, job = open_book(spec), os.environ["SLURM_JOB_ID"]
    book.write(f"job-{shard}", spec.submission, job=job)
    return book.job_of(shard, spec.submission) == job


def wake_closing(spec: ItemsSpec) -> None:
    """Slurm delays a requeued job by two minutes, and only a command from outside that job helps."""
    waiting = open_book(spec).record("closing", spec.submission)
    if waiting:
        commands.run(["scontrol", "update", f"JobId={waiting['job']}", "StartTime=now+2"])


def run_closing(jobs: ItemJobs) -> int:
    """One start of the closing's job. Returns its exit code."""
    spec, submitter, book = jobs.items, _Submitter(jobs), open_book(jobs.items)
    if spec.is_cancelled() or not Needs(wire.load(JobTask, jobs.spec).slurm.task, 0).is_wanted():
        return 1
    begin_closing(spec)
    feed, leave_at = Feed(spec, submitter.submit), time.monotonic() + LINGER
    while True:
        feed.step(is_closing=True)
        queued = submitter.queued()
        if spec.is_cancelled():
            return 1
        if queued == {} and feed.waiting and submitter.lasting_refusal is not None:
            reason = f"Slurm refused the job of shard {feed.waiting[0].number}: {submitter.lasting_refusal}"
            book.write("failure", spec.submission, reason=reason)
            break
        if queued == {} and not feed.waiting:
            break
        if time.monotonic() < leave_at:
            time.sleep(1)
        elif _requeue_behind(spec, sorted(queued or (), key=int), needs_room=bool(feed.waiting)):
            return 1
        else:  # the site allows no requeue, so it waits here
            time.sleep(10)
    has_succeeded = close(spec)
    forget_secrets(spec)
    if all(open_book(spec._replace(task=each)).record("result", spec.submission) for each in jobs.sharing):
        files.remove(jobs.environment)
    return int(not has_succeeded)


def _requeue_behind(spec: ItemsSpec, shards: List[str], *, needs_room: bool) -> bool:
    """Whatever goes wrong with the dependency, the job starts again after Slurm's delay, and looks again."""
    job = os.environ["SLURM_JOB_ID"]
    open_book(spec).write("closing", spec.submission, job=job)
    if slurm.job_column(job, "%T") != "RUNNING":  # scontrol would requeue even a job that was cancelled
        return False
    handler = signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Slurm sends it before a dependency can be set
    reply = commands.run(["scontrol", "requeue", job])
    if not reply.ok:
        signal.signal(signal.SIGTERM, handler)
        return False
    if spec.is_cancelled():
        commands.run(["scancel", "--quiet", job])
    elif shards:
        awaited = shards[:MOST_AWAITED] if needs_room else shards[-MOST_AWAITED:]
        dependency = ("?" if needs_room else ",").join(f"afterany:{each}" for each in awaited)
        commands.run(["scontrol", "update", f"JobId={job}", f"Dependency={dependency}"])
    return True

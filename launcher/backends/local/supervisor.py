"""The process that runs a pipeline on this machine: the scheduler, with this machine as its pool."""

import os
import signal
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import cast

from launcher.backends import get_backend
from launcher.backends.local.gpus import GpuLease, gpus_needed
from launcher.backends.local.shard import Loop, NodeStarter, Orders, Shard
from launcher.plan.jobs import Job, scheduled_work
from launcher.sandbox.scheduler import Pool, Scheduler, Work

HEARTBEAT = 10  # seconds; the heartbeat is for other machines, which may not see our lock
CPUS = os.cpu_count() or 1
SHARDS_AT_ONCE = max(8, CPUS)  # for an array with no throttle of its own
RUNNING_AT_ONCE = max(64, 4 * CPUS)  # shards of the whole run, whatever its throttles allow


class Supervisor(Pool):
    def __init__(self, orders: Orders) -> None:
        self._orders, plan = orders, orders.plan
        self._backend = cast(NodeStarter, get_backend(plan.cluster))
        self._jobs = {job.task.name: job for job in plan.jobs}
        self._cancel_marker = plan.folder.cancel_marker(plan.submission)
        self._unstarted = {name: len(job.shards) for name, job in self._jobs.items()}
        self._idle_loops = {name: SimpleQueue[Loop]() for name in self._jobs}
        self._last_beat = time.monotonic()

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: self._cancel_marker.touch())
        signal.pthread_sigmask(signal.SIG_SETMASK, ())  # tasks inherit the mask
        self._orders.plan.files.supervisor_pid.write_text(f"{os.getpid()}\n")
        tasks = [Work(**each) for each in scheduled_work(self._orders.plan, SHARDS_AT_ONCE)]
        Scheduler(tasks, self, RUNNING_AT_ONCE).run()

    def is_open(self) -> bool:
        if time.monotonic() - self._last_beat > HEARTBEAT:
            self._last_beat = time.monotonic()
            with suppress(OSError):
                self._orders.plan.files.supervisor_pid.touch()
        return not self._cancel_marker.exists()

    def reserve(self, task: str) -> Callable[[int], bool] | None:
        job, lease = self._jobs[task], GpuLease()
        if self._backend.uses_local_gpus and not lease.acquire(gpus_needed(job.steps)):
            return None
        idle = self._idle_loops[task]
        loop = None if idle.empty() else idle.get()
        self._unstarted[task] -= 1  # after taking a loop, because at zero other threads close the idle ones
        return partial(self._run_shard, job, lease, loop)

    def _run_shard(self, job: Job, lease: GpuLease, loop: Loop | None, number: int) -> bool:
        orders, task = self._orders, job.task.name
        shard = Shard(orders, self._backend, job, number, lease.devices)
        with closing(lease):
            loop = loop or Loop(orders.plan, task, orders.environment)
            try:
                succeeded = shard.run(loop)
            except ConnectionError:
                if loop.close() < 0:
                    raise
                return False  # the loop could not write its records, and has logged why
        self._idle_loops[task].put(loop)
        with suppress(Empty):
            while not self._unstarted[task]:
                self._idle_loops[task].get_nowait().close()
        return succeeded

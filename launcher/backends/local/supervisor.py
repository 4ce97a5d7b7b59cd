"""Starts each shard when its turn has come. Every running shard has a thread."""

import contextlib
import os
import queue
import signal
import threading
import time
import traceback
from collections import defaultdict, deque

from launcher.backends.local.attempt import ShardRunner
from launcher.backends.local.detach import Orders
from launcher.backends.local.gpus import GpuLease, gpus_needed
from launcher.plan.jobs import Job

HEARTBEAT = 10  # seconds between signs of life, for a machine that cannot see our lock
CPUS = os.cpu_count() or 1
SHARDS_AT_ONCE = max(8, CPUS)  # of an array with no throttle of its own
RUNNING_AT_ONCE = max(64, 4 * CPUS)


class _Progress:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.waiting = deque(job.shards)
        self.running = 0
        self.has_failed = False
        self.unmet = len(job.after_success) + len(job.after_end)
        array = job.task.resources.array
        self.throttle = (array and array.throttle) or SHARDS_AT_ONCE


class Supervisor:
    def __init__(self, orders: Orders) -> None:
        self._orders = orders
        self._jobs = {job.task.name: _Progress(job) for job in orders.plan.jobs}
        self._dependents: dict[str, list[_Progress]] = defaultdict(list)
        for progress in self._jobs.values():
            for parent in (*progress.job.after_success, *progress.job.after_end):
                self._dependents[parent].append(progress)
        self._ready = [progress for progress in self._jobs.values() if not progress.unmet]
        self._running = 0
        self._ended: queue.SimpleQueue[tuple[_Progress, bool]] = queue.SimpleQueue()
        self._cancelled = threading.Event()

    def run(self) -> None:
        plan = self._orders.plan
        marker = plan.folder.cancel_marker(plan.submission)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: marker.touch())
        signal.pthread_sigmask(signal.SIG_SETMASK, ())  # tasks inherit the mask
        plan.files.supervisor_pid.write_text(f"{os.getpid()}\n")
        last_beat = time.monotonic()
        while self._running or self._ready:
            if time.monotonic() - last_beat > HEARTBEAT:
                last_beat = time.monotonic()
                with contextlib.suppress(OSError):
                    plan.files.supervisor_pid.touch()
            if marker.exists():
                self._cancelled.set()
                self._ready.clear()
            self._start_what_fits()
            try:
                self._note_end(*self._ended.get(timeout=0.1 if self._running or self._ready else 0))
            except queue.Empty:
                continue

    def _start_what_fits(self) -> None:
        for progress in self._ready:
            if self._running >= RUNNING_AT_ONCE:
                break
            while progress.waiting and progress.running < progress.throttle:
                lease = GpuLease()
                if not lease.acquire(gpus_needed(progress.job.steps)):
                    break
                progress.running += 1
                self._running += 1
                threading.Thread(
                    target=self._run_shard, args=(progress, progress.waiting.popleft(), lease)
                ).start()
        self._ready = [progress for progress in self._ready if progress.waiting]

    def _run_shard(self, progress: _Progress, shard: int, lease: GpuLease) -> None:
        succeeded = False
        try:
            succeeded = ShardRunner(self._orders, progress.job, shard, lease.devices, self._cancelled).run()
        except Exception:
            os.write(2, traceback.format_exc().encode(errors="replace"))
        finally:
            lease.release()
            self._ended.put((progress, succeeded))

    def _note_end(self, progress: _Progress, succeeded: bool) -> None:
        self._running -= 1
        progress.running -= 1
        progress.has_failed |= not succeeded
        if progress.running or progress.waiting:
            return
        if progress.has_failed and not progress.job.task.allow_to_fail:
            return
        for dependent in self._dependents[progress.job.task.name]:
            dependent.unmet -= 1
            if not dependent.unmet:
                self._ready.append(dependent)

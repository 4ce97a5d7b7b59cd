"""The process that runs a pipeline on this machine: the scheduler, with this machine as its pool."""

import os
import signal
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from typing import cast

from launcher.agent import files
from launcher.agent.attempt.workdir import Spares, spares_by_task
from launcher.agent.drivers.base import Tie
from launcher.agent.items.pool import schedule
from launcher.agent.scheduler import Pool
from launcher.agent.servers import Servers
from launcher.agent.specs import TaskSpec
from launcher.backends import get_backend
from launcher.backends.local.gpus import GpuLease, gpus_needed
from launcher.backends.local.shard import LocalDriver, NodeStarter, Orders
from launcher.plan.items import describe_items
from launcher.plan.jobs import scheduled_work
from launcher.plan.task_spec import describe_task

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
        self._specs: dict[str, TaskSpec] = {}
        counts = {name: len(job.shards) for name, job in self._jobs.items()}
        self._spares = spares_by_task(counts, {name for name in counts if plan.work_of(name)})
        self._last_beat = time.monotonic()
        self._servers = Servers()

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: self._cancel_marker.touch())
        signal.pthread_sigmask(signal.SIG_SETMASK, ())  # tasks inherit the mask
        self._orders.plan.files.supervisor_pid.write_text(f"{os.getpid()}\n")
        items = [spec for job in self._jobs.values() if (spec := describe_items(self._orders.plan, job))]
        with closing(self._servers):
            schedule(scheduled_work(self._orders.plan, SHARDS_AT_ONCE), self, RUNNING_AT_ONCE, items)
        for spares in self._spares.values():
            spares.delete()

    def is_open(self) -> bool:
        if time.monotonic() - self._last_beat > HEARTBEAT:
            self._last_beat = time.monotonic()
            with suppress(OSError):
                self._orders.plan.files.supervisor_pid.touch()
        return not files.exists(self._cancel_marker)

    def reserve(self, task: str) -> Callable[[int], bool] | None:
        servers = self._servers.lacking(self._jobs[task].task.uses)
        if servers is None:
            return None
        leases = {name: GpuLease() for name in (*servers, task)}
        if self._backend.uses_local_gpus and not all(
            lease.acquire(gpus_needed(self._jobs[name].steps)) for name, lease in leases.items()
        ):
            for lease in leases.values():
                lease.close()
            return None
        for name in leases.keys() - self._specs.keys():
            self._specs[name] = describe_task(self._orders.plan, self._jobs[name])
        for name in servers:
            self._servers.add(
                self._specs[name], partial(self._run, name, leases[name], 0, None), leases[name].close
            )
        return partial(self._run_shard, task, leases[task], self._servers.tie_for(self._specs[task]))

    def keep_only(self, used: set[str], awaited: set[str]) -> None:
        self._servers.keep_only(used, awaited)

    def _run_shard(self, task: str, lease: GpuLease, tie: Tie | None, number: int) -> bool:
        with closing(lease):
            return self._run(task, lease, number, self._spares[task], tie)

    def _run(self, task: str, lease: GpuLease, number: int, spares: Spares | None, tie: Tie | None) -> bool:
        driver = LocalDriver(self._orders, self._backend, self._jobs[task], lease.devices)
        try:
            return driver.run_shard(self._specs[task], number, spares, tie)
        except OSError as error:  # not even its records can be written
            os.write(2, f"{error}\n".encode(errors="replace"))
            return False

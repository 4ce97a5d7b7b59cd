"""Runs one submission inside an allocation: the scheduler, with the allocation as its pool.

It starts one attempt loop for each shard, and Slurm places that loop's steps. It tracks free resources only
to avoid starting sruns that would just wait. It runs on Python 3.6.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from functools import partial
from typing import Any, Callable

from ..scheduler import Pool, Scheduler, Work
from .room import (
    Size,
    Wish,
    job_fields,
    room_of,
    seconds_left,
    share,
    shortages,
    step_options,
)

MOST_AT_ONCE = 512  # each is a bash and an srun on this node
ALLOCATION_IS_ENDING = 3  # an exit code of hold/steps.sh, and of this program


class Runner(Pool):
    def __init__(self, orders: "dict[str, Any]", environment: "dict[bytes, bytes]", job: str) -> None:
        """`job` is what `scontrol --details show job` says of the allocation."""
        self._orders, self._environment = orders, environment
        room, left = room_of(job), seconds_left(job_fields(job))
        self._size = room.total
        ends = "" if left is None else str(int(time.time()) + left)
        self._shares: dict[str, Size] = {}
        self._arguments: dict[str, list[str]] = {}  # of sb_run_shard in steps.sh
        for task, fields in orders["wishes"].items():
            wish = Wish(**fields)
            self._shares[task] = share(wish, room)
            facts = [ends, str(room.total.nodes), next(shortages(wish, room), "")]
            self._arguments[task] = facts + step_options(wish, self._shares[task])
        self._taken: list[Size] = []
        self._lock = threading.Lock()
        self.is_stopping = self.has_lost_a_loop = False
        # The loops' stdin: if this process dies, they see EOF and stop their steps.
        self._lifeline, _ = os.pipe()

    def stop(self, *_: object) -> None:
        self.is_stopping = True

    def is_open(self) -> bool:
        return not self.is_stopping and not os.path.exists(self._orders["cancel_marker"])

    def reserve(self, task: str) -> "Callable[[int], bool] | None":
        if task in self._orders["preparations"]:
            return partial(self._prepare, self._orders["preparations"][task])
        wanted = self._shares[task]
        with self._lock:
            total = Size(*map(sum, zip(wanted, *self._taken)))
            size = self._size
            is_full = total.cpus > size.cpus or total.gpus > size.gpus or total.mem > size.mem > 0
            if is_full and self._taken:
                return None
            self._taken.append(wanted)
        return partial(self._run_shard, task)

    def _run_shard(self, task: str, shard: int) -> bool:
        script = self._orders["scripts"][task]
        try:
            loop = self._start(["bash", script, str(shard), *self._arguments[task]])
            if loop.wait() == ALLOCATION_IS_ENDING:
                self.stop()
            elif loop.returncode < 0:  # the loop was killed; TERM makes its sruns kill their ranks
                self.has_lost_a_loop = True
                _terminate(loop)
                _forget_removal(loop)
            return loop.returncode == 0
        finally:
            with self._lock:
                self._taken.remove(self._shares[task])

    def _prepare(self, command: "list[str]", shard: int) -> bool:
        process = self._start(command)
        while self.is_open():
            with suppress(subprocess.TimeoutExpired):
                return process.wait(0.5) == 0
        _terminate(process)
        return False

    def _start(self, command: "list[str]") -> "subprocess.Popen[bytes]":
        return subprocess.Popen(command, stdin=self._lifeline, env=self._environment, start_new_session=True)


def _terminate(process: "subprocess.Popen[bytes]") -> None:
    with suppress(OSError):
        os.killpg(process.pid, signal.SIGTERM)


def _forget_removal(loop: "subprocess.Popen[bytes]") -> None:
    """Or `hold release` would wait for a loop that is dead. See removal.sh."""
    with suppress(KeyError, OSError):
        os.remove(b"%b/removing-%d" % (os.environb[b"sb_hold"], loop.pid))


def _launching_environment(path: str) -> "dict[bytes, bytes]":
    """The environment of `launcher run`. It omits Slurm's size variables, which srun would inherit."""
    with open(path, "rb") as file:
        pairs = [record.partition(b"=") for record in file.read().split(b"\0") if record]
    os.remove(path)
    with suppress(OSError):
        os.rmdir(os.path.dirname(path))
    environment = {name: value for name, _, value in pairs}
    # The site may have set SLURM_CONF and TMPDIR for this node.
    for name in (b"SLURM_JOB_ID", b"SLURM_CONF", b"TMPDIR", b"sb_hold", b"sb_images", b"sb_image_steps"):
        if name in os.environb:
            environment[name] = os.environb[name]
    return environment


def _die_with(parent: int) -> None:
    """Without start.sh, the run counts as over, so it must start nothing more."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


def main() -> None:
    """Runs in the submission's folder. It gets the pid of start.sh, and reads `scontrol show job`."""
    threading.Thread(target=_die_with, args=(int(sys.argv[1]),), daemon=True).start()
    with open("runner.json", encoding="ascii") as file:
        orders = json.load(file)
    if os.path.exists(orders["cancel_marker"]):
        return
    environment = _launching_environment(orders["environment"])
    os.umask(int(environment.pop(b"sb_umask"), 8))
    job = os.fsdecode(sys.stdin.buffer.read())
    if not job:
        sys.exit("`scontrol show job` keeps failing, so the allocation's size is unknown")
    runner = Runner(orders, environment, job)
    signal.signal(signal.SIGTERM, runner.stop)
    Scheduler([Work(**each) for each in orders["work"]], runner, MOST_AT_ONCE).run()
    sys.exit(ALLOCATION_IS_ENDING if runner.is_stopping else int(runner.has_lost_a_loop))

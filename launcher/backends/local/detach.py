"""Starts a run's supervisor so that it outlives the launcher, without writing its secrets to disk."""

import fcntl
import json
import os
import subprocess
import sys
import traceback
from pathlib import Path

import msgspec

from launcher.backends.local.shard import Orders
from launcher.backends.local.supervisor import Supervisor
from launcher.python import python_command


def spawn_supervisor(orders: Orders, log: Path, lock: int) -> None:
    # If stdin was closed, the lock could be descriptor 0, which the child replaces.
    lock = fcntl.fcntl(lock, fcntl.F_DUPFD_CLOEXEC, 3)
    try:
        with open(log, "ab") as output:
            subprocess.run(
                [*python_command(__name__), orders.plan.run_id],  # the id shows in `ps`
                check=False,
                input=json.dumps(msgspec.to_builtins(orders)).encode(),
                stdout=output,
                stderr=output,
                env=orders.environment,
                pass_fds=[lock],
                start_new_session=True,
            )
    finally:
        os.close(lock)


def main() -> None:
    """The process that `spawn_supervisor` starts."""
    _supervise_as_orphan(msgspec.convert(json.load(sys.stdin), Orders))


def fork_supervisor(orders: Orders, log: Path, lock: int) -> None:
    """Faster than starting Python again. Safe only in a small, single-threaded process on Linux."""
    with open(log, "ab") as output:
        if child := os.fork():
            os.waitpid(child, 0)
            return
        try:
            os.setsid()
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            os.dup2(output.fileno(), 1)
            os.dup2(output.fileno(), 2)
            sys.stderr = sys.__stderr__
            # Release inherited descriptors: an open pipe would hang whoever reads the launcher's output.
            for descriptor in map(int, os.listdir("/proc/self/fd")):
                if descriptor > 2 and descriptor != lock and os.path.exists(f"/proc/self/fd/{descriptor}"):
                    os.dup2(0, descriptor, inheritable=False)
            _supervise_as_orphan(orders)
        finally:
            os._exit(1)


def _supervise_as_orphan(orders: Orders) -> None:
    try:
        if os.fork() == 0:
            os.chdir("/")
            Supervisor(orders).run()
    except BaseException:
        os.write(2, traceback.format_exc().encode(errors="replace"))
    finally:
        os._exit(0)

"""Starting a run's supervisor so that it outlives the launcher. Its secrets never touch a disk."""

import json
import os
import subprocess
import sys
import threading
import traceback
from pathlib import Path

import msgspec

from launcher.plan.jobs import Plan
from launcher.plan.task_file import node_variable_names
from launcher.store.runs import RunRecord
from launcher.transport.environment import job_environment


class Orders(msgspec.Struct):
    plan: Plan
    secrets: dict[str, str]
    environment: dict[str, str]
    node_values: dict[str, str]


def start_supervisor(
    plan: Plan, run: RunRecord, secrets: dict[str, str], hidden: frozenset[str], lock: int
) -> None:
    asked = {name for job in plan.jobs for step in job.steps for name in node_variable_names(step.program)}
    node_values = {name: os.environ[name] for name in asked if name in os.environ}
    orders = Orders(plan, secrets, job_environment(hidden), node_values)
    log = plan.folder.backend_log(f"supervisor-{plan.submission}")
    # A fork saves a second start of Python. It is for the command only, which is small and has no
    # threads, and not where it would keep a secret in its /proc/PID/environ.
    if (
        "launcher.cli" in sys.modules
        and threading.active_count() == 1
        and not hidden
        and sys.platform == "linux"
    ):
        _fork(orders, log, lock)
    else:
        _spawn(orders, log, lock)


def _fork(orders: Orders, log: Path, lock: int) -> None:
    output = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
    child = os.fork()
    if child:
        os.close(output)
        os.waitpid(child, 0)
        return
    try:
        os.setsid()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(output, 1)
        os.dup2(output, 2)
        # A pipe that it kept open would hang whoever reads the launcher's output.
        for descriptor in map(int, os.listdir("/proc/self/fd")):
            if descriptor > 2 and descriptor != lock and os.path.exists(f"/proc/self/fd/{descriptor}"):
                os.dup2(0, descriptor, inheritable=False)
        _supervise_as_orphan(orders)
    finally:
        os._exit(1)


def _spawn(orders: Orders, log: Path, lock: int) -> None:
    package_parent = str(Path(__file__).parents[3])
    program = f"import sys; sys.path.append({package_parent!a}); from {__name__} import main; main()"
    with open(log, "ab") as output:
        subprocess.run(
            [sys.executable, "-P", "-c", program, "supervisor", orders.plan.run_id],
            input=json.dumps(msgspec.to_builtins(orders)).encode(),
            stdout=output,
            stderr=output,
            env=orders.environment,
            pass_fds=[lock],
            start_new_session=True,
            check=False,
        )


def _supervise_as_orphan(orders: Orders) -> None:
    if os.fork():
        os._exit(0)
    try:
        from launcher.backends.local.supervisor import Supervisor

        os.chdir("/")
        Supervisor(orders).run()
    except BaseException:
        os.write(2, traceback.format_exc().encode(errors="replace"))
    finally:
        os._exit(0)


def main() -> None:
    _supervise_as_orphan(msgspec.convert(json.load(sys.stdin), Orders))

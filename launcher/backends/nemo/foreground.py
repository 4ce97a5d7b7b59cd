"""Runs one staged task as a job of the user's own LocalExecutor experiment, with the task's exit code."""

import sys
import threading
from pathlib import Path

import msgspec

from launcher.backends.local.shard import Orders
from launcher.backends.local.supervisor import Supervisor
from launcher.plan.jobs import Plan
from launcher.plan.private import private_values
from launcher.store.attempts import latest_attempt
from launcher.transport.environment import job_environment


class Staged(msgspec.Struct):
    """`parents` are tasks of the same experiment. nemo-run starts a local job even if they failed."""

    plan: Plan
    parents: list[str]


def _relay_logs(shard_folder: Path, is_over: threading.Event) -> None:
    offsets: dict[Path, int] = {}
    while True:
        is_last = is_over.wait(0.5)
        for path in sorted(shard_folder.rglob("*.log")):
            with open(path, "rb") as log:
                log.seek(offsets.get(path, 0))
                sys.stdout.buffer.writelines(log)
                offsets[path] = log.tell()
        sys.stdout.buffer.flush()
        if is_last:
            return


def run_staged(staged: Staged) -> int:
    plan = staged.plan
    job = plan.jobs[0]
    for parent in staged.parents:
        attempt = latest_attempt(plan.folder.task_records(parent) / "0")
        if not (attempt and attempt.succeeded):
            print(f"launcher: {job.task.name} is skipped: it needs {parent}, which did not succeed")
            return 1
    private = private_values(plan)
    orders = Orders(plan, private, job_environment(frozenset(private.secrets)))
    shard_folder, is_over = plan.folder.task_records(job.task.name) / "0", threading.Event()
    relay = threading.Thread(target=_relay_logs, args=(shard_folder, is_over))
    relay.start()
    try:
        Supervisor(orders).run()
    finally:
        is_over.set()
        relay.join()
    attempt = latest_attempt(shard_folder)
    if attempt and attempt.succeeded:
        return 0
    failure = attempt.failure if attempt else None
    print(f"launcher: {job.task.name} failed: {failure.reason if failure else 'it never started'}")
    return (failure.exit_code if failure else None) or 1


if __name__ == "__main__":
    sys.exit(run_staged(msgspec.json.decode(Path(sys.argv[1]).read_bytes(), type=Staged)))

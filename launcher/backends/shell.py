"""The setup for `launcher shell` that all backends share. A shell is prepared like any other attempt."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from launcher.errors import TargetError
from launcher.plan.jobs import Plan
from launcher.plan.private import PrivateValues
from launcher.transport.base import Transport


@contextmanager
def shell_attempt(transport: Transport, plan: Plan, private: PrivateValues) -> Iterator[Path]:
    """Prepares the attempt on the target, and yields its folder."""
    job = plan.jobs[0]
    files = (plan.files.task_file(job.task.name), plan.files.library / "attempt/setup.sh")
    secrets = private.records_for(job.task)
    answers = transport.call("attempt/shell.sh:sb_begin_shell", *files, job.shards[0], *secrets)
    if "ready" not in answers:
        reason = answers.get("error", "its folder cannot be written")
        raise TargetError(f"the sandbox cannot be set up: {reason}")
    handler = signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C belongs to the shell
    try:
        yield plan.folder.attempt(job.task.name, job.shards[0], 1)
    finally:
        signal.signal(signal.SIGINT, handler)

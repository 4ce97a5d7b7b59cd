"""A preparation imports an image or installs requirements before the tasks start.

It runs in a CPU job or on the login node, and ends by writing STEM.done or STEM.failure. If it is stopped it
writes neither: Slurm's job state gives the reason.
"""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, List, NamedTuple, Optional

from . import files, slurm
from .images import cache
from .records import HOST, write_record
from .specs import COMMAND, SlurmTask

if TYPE_CHECKING:
    from .attempt.folder import Attempt


class ImageImport(NamedTuple):
    """The tasks' scripts use the path `reference`. If the digest was not known, that becomes a link."""

    image: cache.Wanted
    reference: str


class Install(NamedTuple):
    """A task with the same sandbox and requirements, and no command. Its script starts no srun."""

    slurm: SlurmTask
    shards: List[int]


class PreparationSpec(NamedTuple):
    stem: str
    cancel_marker: str
    image: Optional[ImageImport]
    install: Optional[Install]


class _Failed(Exception):
    pass


def prepare(spec: PreparationSpec) -> int:
    if files.exists(spec.cancel_marker):
        return 1
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    log, fields = f"{spec.stem}.log", {}
    files.touch(log)
    try:
        if spec.image:
            fields["digest"] = _import(spec.image, log)
        if spec.install:
            _install(spec.install, log)
    except _Failed as reason:
        if not _is_being_stopped():
            write_record(f"{spec.stem}.failure", reason=reason)
        return 1
    write_record(f"{spec.stem}.done", **fields)
    return 0


def _is_being_stopped() -> bool:
    """Slurm may signal the job's other processes before this one."""
    job = os.environ.get("SLURM_JOB_ID")
    return bool(job) and slurm.job_column(str(job), "%T") == "COMPLETING"


def _import(wanted: ImageImport, log: str) -> str:
    image, reference = wanted
    digest, _, error = cache.fetch(image, log)
    if digest and image.file(digest) != reference:
        try:
            files.make_shared_folder(os.path.dirname(reference))
            files.remove(reference)
            os.symlink(image.file(digest), reference)
        except OSError:
            error = f"{reference} cannot be written"
    if error or not digest:
        raise _Failed(f"the image {image.name} could not be imported: {error}")
    return digest


def _install(install: Install, log: str) -> None:
    from .attempt import setup  # `plan` imports this module for its types alone
    from .attempt.workdir import delete_copy

    task = install.slurm.task
    try:
        for shard in install.shards:
            attempt = setup.next_attempt(task, shard)
            has_succeeded = setup.begin(attempt, os.environ.get("SLURM_JOB_ID", "login"), 0) and _run(
                install, attempt
            )
            said = attempt.said(attempt.command)
            files.append(log, said + files.text(attempt.path("rank-0.log")))
            if not has_succeeded:
                reason = attempt.read("failure").get("reason") or said.strip().rpartition("\n")[2]
                raise _Failed(
                    f"its reqs could not be prepared on {HOST}: {reason.rsplit(' on node 0', 1)[0]}"
                )
    finally:
        with suppress(OSError):
            files.remove(task.steps[0].secrets or "")
            delete_copy(task.code)
            files.delete_tree(f"{task.scratch}/{task.name}")


def _run(install: Install, attempt: "Attempt") -> bool:
    environment = dict(os.environ, SLURM_PROCID="0", SLURM_LOCALID="0", SLURM_NODEID="0")
    command, step = ["bash", install.slurm.script, "step", COMMAND], attempt.command
    with files.open_afresh(step.secrets or os.devnull) as secrets, files.open_to_append(
        attempt.launch_log(step)
    ) as log:
        return not subprocess.call(
            command, stdin=secrets, stdout=log, stderr=log, cwd=attempt.folder, env=environment
        )

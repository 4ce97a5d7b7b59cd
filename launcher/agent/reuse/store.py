"""Stores an attempt's result for later runs. If any of this fails, the task still succeeds."""

import os
from contextlib import suppress
from typing import List, Optional, Tuple

from .. import files
from ..attempt.folder import Attempt
from ..records import write_record
from . import digests


def _own_key(attempt: Attempt) -> Tuple[str, List[str]]:
    key = attempt.task.shard(attempt.shard).key
    assert key
    inputs = [digests.digest_input(path) for path in key.inputs]
    return digests.make_key(key.fingerprint, key.needs_digest, inputs), inputs


def _begun_as(attempt: Attempt) -> str:
    return f"{os.path.dirname(attempt.folder)}/.begun-as"


def note_what_work_begins(attempt: Attempt) -> None:
    """A result that continued from a checkpoint is reusable only if the same work wrote that checkpoint."""
    with suppress(OSError):
        if all(entry.is_dir(follow_symlinks=False) for _, entry in files.walk(attempt.output)):
            files.write(_begun_as(attempt), files.encode(f"{_own_key(attempt)[0]}\n"))


def _find_obstacle(attempt: Attempt, key: str, inputs: List[str]) -> Optional[str]:
    task, begun = attempt.task, files.read(_begun_as(attempt)).decode(errors="replace").strip()
    assert task.reuse
    for name, is_twin in task.reuse.upstream.items():
        if digests.outputs_were_touched(task.job_folder, name, attempt.shard if is_twin else None):
            return f"read outputs of {name} that were changed after {name} ended"
    if digests.MISSING in inputs:
        return "could not read one of its inputs"
    if begun.rpartition("-")[0] != key.rpartition("-")[0]:
        return "continued from files that other code or settings had left"
    return "had its inputs changed while it ran" if begun != key else None


def store_result(attempt: Attempt, *, is_indexed: bool = True) -> None:
    """Called before `result` is written, so that the next run finds it as soon as this one is over.

    A result that failed only a gate is stored but not indexed. A resume that corrects the gate indexes it.
    """
    task = attempt.task
    assert task.reuse
    with suppress(OSError):
        key, inputs = _own_key(attempt)
        obstacle, outputs, sample = _find_obstacle(attempt, key, inputs), "", ""
        try:
            outputs, sample = digests.digest_outputs(attempt.output), digests.sample_outputs(attempt.output)
        except OSError:
            obstacle = "left outputs that cannot be read"
        copy_time(attempt.path("started"), attempt.path("began"))  # in case the gates are checked again
        write_record(
            attempt.path("reusable"),
            key=key,
            outputs=outputs,
            sample=sample,
            obstacle=obstacle,
            inputs=" ".join(inputs),
            submission=task.submission,
            made_by=f"{task.run_id}.{task.submission}.{attempt.shard} {task.reuse.version}",
        )
        if is_indexed:
            entry = f"{task.run_id}+{task.name}+{attempt.shard}+{attempt.number}"
            digests.add_to_index(task.reuse.folder, key, entry, task.reuse.history_name)


def copy_time(source: str, target: str) -> None:
    found = os.stat(source)
    files.touch(target)
    os.utime(target, ns=(found.st_atime_ns, found.st_mtime_ns))

"""Stores an attempt's result for later runs. If any of this fails, the task still succeeds."""

import os
from contextlib import suppress
from itertools import chain, filterfalse, islice
from typing import Dict, List, Optional, Set, Tuple

from .. import files
from ..attempt.folder import Attempt
from ..records import read_record, write_record
from ..specs import STALE_METRICS, WatchedSpec, WorkKey
from . import digests
from .index import Index
from .inputs import MISSING, PATIENCE, TOO_LARGE, InputDigests, split_input
from .loose import loose_names
from .reads import uncounted_reads
from .withheld import MOST_LINKED, wrote_elsewhere

JOBS_PATIENCE = 4 * PATIENCE  # more than the lookup's, so that a busy file system does not cost the result


def _work(attempt: Attempt) -> WorkKey:
    key = attempt.task.shard(attempt.shard).key
    assert key
    return key


def _digest_inputs(attempt: Attempt) -> Tuple[List[str], Set[str]]:
    """With the files and folders that they stood for."""
    assert attempt.task.reuse
    found = InputDigests(JOBS_PATIENCE)
    return found.of(_work(attempt).inputs, attempt.task.reuse.uncounted), found.roots


def digest_watched(watched: Dict[str, WatchedSpec]) -> Dict[str, Dict[str, str]]:
    """By user and input."""
    found = InputDigests(JOBS_PATIENCE)
    return {user: dict(zip(it.inputs, found.of(it.inputs, it.uncounted))) for user, it in watched.items()}


def _key(attempt: Attempt, inputs: List[str]) -> str:
    return digests.make_key(_work(attempt).fingerprint, _work(attempt).needs_digest, inputs)


def _index(attempt: Attempt) -> Index:
    assert attempt.task.reuse
    return Index(attempt.task.reuse.folder, os.path.dirname(attempt.task.job_folder))


def _begun_as(attempt: Attempt) -> str:
    return f"{os.path.dirname(attempt.folder)}/.begun-as"


def note_what_work_begins(attempt: Attempt, *, goes_on: bool) -> Set[str]:
    """A result that continued from a checkpoint is reusable only if the same work wrote that checkpoint.

    Returns the roots of its inputs.
    """
    inputs, roots = _digest_inputs(attempt)
    key = _key(attempt, inputs)
    with suppress(OSError):
        _index(attempt).supersede(key, attempt.task.run_id)
    with suppress(OSError, ValueError):
        if not goes_on:
            write_record(_begun_as(attempt), key=key, inputs=" ".join(inputs))
        elif (read_record(_begun_as(attempt)) or {}).get("key") != key:
            files.remove(_begun_as(attempt))  # or going back to the first settings would hide these
    return roots


def _find_obstacle(attempt: Attempt, inputs: List[str]) -> Optional[str]:
    task, begun = attempt.task, read_record(_begun_as(attempt))
    assert task.sight
    if files.exists(attempt.path("warned")):
        return "got the signal of its time limit, so it may have stopped early"
    if os.path.exists(f"{attempt.output}/{STALE_METRICS}"):
        return "did not write metrics.json in its last attempt"
    for spec in task.followers:
        from ..items.watch import deleted_item

        name = deleted_item(spec, attempt.shard)
        if name:
            return f"deleted {name!a}, an item of {spec.task}; keep them all, or take the rest with --from"
    elsewhere = task.sight.on_host and _written_elsewhere(attempt)
    if elsewhere:
        return wrote_elsewhere(elsewhere)
    if not begun:
        return "continued from files that other code or settings had left"
    for text, before, now in zip(_work(attempt).inputs, begun["inputs"].split(), inputs):
        path = split_input(text)[1]
        if now in (MISSING, TOO_LARGE):
            return f"could not list {path}"
        if now != before or any(each.get(text, now) != now for each in attempt.served_inputs):
            return f"ran while {path} changed; add what it only writes there to reuse.ignore"
    return uncounted_reads(attempt) if task.sight.on_host else None


def _written_elsewhere(attempt: Attempt) -> Optional[str]:
    """With no container, nothing stops it. Another task's writing looks the same."""
    task, began = attempt.task, os.stat(attempt.of_this_submission()[0].path("started")).st_mtime_ns
    loose = set(loose_names(task.job_folder))
    if task.is_array:
        names = files.names(f"{task.scratch}/{task.name}")
        loose.update(f"{task.name}/{name}" for name in filterfalse(str.isdecimal, names))
    for name in sorted(loose):
        path = f"{task.scratch}/{name}"
        inner = (files.status_of(entry) for _, entry in files.walk(path)) if os.path.isdir(path) else ()
        found = chain([files.status(path) or os.lstat(path)], islice(inner, MOST_LINKED))
        if any(each.st_ctime_ns >= began for each in found):
            return name
    return None


def store_result(attempt: Attempt, obstacle: Optional[str], *, is_indexed: bool = True) -> None:
    """Called before `result` is written, so that the next run finds it as soon as this one is over.

    A result that failed only a gate is stored but not indexed. A resume that corrects the gate indexes it.
    """
    task = attempt.task
    assert task.reuse
    with suppress(OSError):
        inputs, _ = _digest_inputs(attempt)
        key, obstacle = _key(attempt, inputs), obstacle or _find_obstacle(attempt, inputs)
        outputs = sample = ""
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
            place = (task.run_id, task.name, attempt.shard, attempt.number)
            _index(attempt).add(key, place, task.reuse.history_name)


def copy_time(source: str, target: str) -> None:
    found = os.stat(source)
    files.touch(target)
    os.utime(target, ns=(found.st_atime_ns, found.st_mtime_ns))

"""The start of an attempt: its number, its folders, its working folder and its mount points."""

import os
from contextlib import suppress
from typing import List, Optional

from .. import files
from ..records import HOST, newest_number
from ..specs import CODE_LINK, WENT_ON, MountSpec, TaskSpec
from . import workdir
from .folder import Attempt

MOST_LOOSE = 100  # files at the top of the scratch folder that an attempt notes


class SetupError(Exception):
    """The attempt cannot start. The message is its reason."""


def next_attempt(task: TaskSpec, shard: int) -> Attempt:
    return Attempt(task, shard, newest_number(task.records_of(task.name, shard)) + 1)


def begin(attempt: Attempt, job: str, restart: int, spares: Optional[workdir.Spares] = None) -> bool:
    """False if the attempt has failed already. Raises OSError if not even that can be recorded."""
    task = attempt.task
    files.make_folder(attempt.folder)
    for step in task.steps[1:]:
        files.make_folder(attempt.step_folder(step))
        if step.is_optional:
            files.touch(f"{attempt.step_folder(step)}/optional")
    fields = {"submission": task.submission, "shard": attempt.shard, "attempt": attempt.number, "job": job}
    if task.stall:  # the ranks' watchers send their logs often enough for it
        fields["stall"] = min(task.stall.after, task.stall.first)
    with suppress(OSError):  # reuse/loose.py tells by it who made a file
        loose = [each.name for each in os.scandir(task.scratch) if not each.is_dir(follow_symlinks=False)]
        fields.update({"loose": "/".join(loose)} if len(loose) <= MOST_LOOSE else {})
    if attempt.item:
        fields["source"] = attempt.item.source
    if not attempt.write(
        "started", **fields, restart=restart, key=f"{job}.{restart}", host=HOST, gpus=task.gpus
    ):
        return False
    try:
        _prepare(attempt, spares)
    except SetupError as error:
        fail_setup(attempt, str(error))
        return False
    return not attempt.item or attempt.item.hand_over()


def fail_setup(attempt: Attempt, reason: str) -> None:
    attempt.fail("setup", reason, "setup", exit_code=1, host=HOST)


def _prepare(attempt: Attempt, spares: Optional[workdir.Spares]) -> None:
    for folder in (attempt.output, attempt.code) if attempt.number > 1 else ():
        files.refresh_down(attempt.task.job_folder, folder)  # the last attempt may have run on another host
    try:
        _set_old_files_aside(attempt)
        files.make_folder(attempt.output)
        for folder in attempt.task.shared_folders:  # such as the cache, which other runs write to as well
            files.make_shared_folder(folder)
    except OSError as error:
        attempt.tell(str(error))
        raise SetupError("its output or cache folder cannot be created") from None
    try:
        has_old_copy = workdir.provide(attempt, spares)
        if attempt.task.is_array:
            os.symlink(attempt.code, attempt.path(CODE_LINK))
    except OSError as error:
        attempt.tell(str(error))
        raise SetupError("the project cannot be unpacked") from None
    goes_on = bool(attempt.number > 1 or attempt.task.reuse)  # nothing else asks
    with suppress(OSError, ValueError):
        own = workdir.find_changes(attempt).written if has_old_copy else set()
        goes_on = goes_on and (bool(own) or _has_outputs(attempt))
        if goes_on and attempt.number > 1:
            files.touch(attempt.path(WENT_ON))
        if attempt.task.before or attempt.task.rewritten:
            from .old_copies import OldCopies

            attempt.guards.append(OldCopies(attempt, own))
    if attempt.task.sight:
        from ..reuse.withheld import Views

        attempt.views = views = Views(attempt, attempt.task.sight)
        try:
            views.make()
        except OSError as error:
            raise SetupError(f"its view of the scratch folder cannot be made: {error}") from None
    for mount in attempt.task.mounts:
        _prepare_mount(attempt, mount)
    roots = set()
    if attempt.task.reuse:
        from ..reuse.store import note_what_work_begins

        roots = note_what_work_begins(attempt, goes_on=goes_on)
    if attempt.task.sight and attempt.task.sight.on_host:
        from ..reuse.reads import list_what_counts

        list_what_counts(attempt, roots)


def _has_outputs(attempt: Attempt) -> bool:
    return not all(entry.is_dir(follow_symlinks=False) for _, entry in files.walk(attempt.output))


def _set_old_files_aside(attempt: Attempt) -> None:
    """Moves them to replaced/, so that a shard that `resume --rerun` runs again finds no old checkpoint."""
    task, last = attempt.task, attempt.sibling(attempt.number - 1)
    if not last.number or last.read("started").get("submission") == str(task.submission):
        return
    is_stale = task.starts_afresh or attempt.shard in task.stale_shards
    if task.is_server:  # a submission that did not start it may have redone what it needs
        is_stale |= last.read("started").get("submission") != str(task.submission - 1)
    elif last.read("result").get("state") == "succeeded" or last.read("reused"):
        is_stale = True
    if is_stale:
        set_aside(task.job_folder, task.submission, [attempt.output_name])
        move_aside(attempt.code, f"{task.job_folder}/replaced/{task.submission}/.code/{attempt.output_name}")


def set_aside(job_folder: str, submission: int, names: List[str]) -> None:
    """Moves these paths of the scratch folder to replaced/, unless the submission has done so already."""
    for name in names:
        target = f"{job_folder}/replaced/{submission}/{name}"
        if not files.exists(target):
            move_aside(f"{job_folder}/scratch/{name}", target)


def move_aside(folder: str, target: str) -> bool:
    if not files.exists(folder):
        return False
    files.make_folder(os.path.dirname(target))
    os.rename(folder, target)
    return True


def _prepare_mount(attempt: Attempt, mount: MountSpec) -> None:
    """Creates a missing mount point, because a runtime would create it owned by root or with mode 000."""
    source = os.path.join(attempt.folder, mount.source)
    if not files.exists(source):
        raise SetupError(f"mount source {source} does not exist on {HOST}")
    point = mount.point and os.path.join(attempt.folder, mount.point)
    if not point or os.path.exists(point):
        return
    try:
        files.make_folder(point if os.path.isdir(source) else os.path.dirname(point))
        if not os.path.isdir(source):
            files.touch(point)
    except OSError:
        raise SetupError(f"mount point {point} cannot be made") from None

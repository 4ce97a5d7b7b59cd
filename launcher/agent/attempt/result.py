"""The end of an attempt: checking the ranks' records and the gates, and writing `result`."""

import os
from contextlib import suppress
from typing import Dict, List, NamedTuple, Optional

from .. import files
from ..records import HOST, written_by
from ..specs import COMMAND, MAX_METRICS_BYTES, PRUNED, STALE_METRICS
from . import links, workdir
from .folder import Attempt, StepEnd
from .leaks import guard_outputs, read_masked
from .listing import list_outputs
from .retry import Next, SiteFault, find_site_fault, plan_next
from .setup import move_aside

MOST_PARAMS = 1 << 20  # bytes; a larger params.json holds weights or data
RECORD_PATIENCE = 60  # seconds for a shared file system to show the ranks' records


class Result(NamedTuple):
    """`attempt` is None if the shard did not start. To a scheduler, a pruned shard has `succeeded`."""

    attempt: Optional[Attempt]
    succeeded: bool
    next: Optional[Next] = None
    site_fault: Optional[SiteFault] = None


def finish(attempt: Attempt, end: StepEnd, spares: Optional[workdir.Spares], given: Dict[str, str]) -> Result:
    """`end` is that of the step that ended first. `given` has the secrets of its steps."""
    credentials = attempt.command.to_mask(given)
    is_clean = end.step.name == COMMAND and end.status == 0
    if not attempt.has_failed() and not (is_clean and _all_ranks_succeeded(attempt)):
        attempt.fail_for(end)
    _close_views(attempt)
    for guard in attempt.guards:
        if not attempt.has_failed():
            guard.check()
    if not attempt.has_failed():
        _keep_linked_files(attempt)
    files.refresh(attempt.output)
    if _may_have_left(attempt, "metrics.json"):
        _keep_metrics(attempt, credentials)
    if _may_have_left(attempt, "params.json"):
        _keep_params(attempt, credentials)
    guard_outputs(attempt, (given.get(name, "") for step in attempt.task.steps for name in step.credentials))
    list_outputs(attempt)
    if attempt.task.named_files or attempt.task.has_swept_files:
        from .named_files import note_named_files

        note_named_files(attempt)
    if attempt.task.is_pruned(attempt.shard) and set_pruned_aside(attempt):
        attempt.fail("cancel", "pruned")
        _tidy_after_failure(attempt, spares)
        return Result(attempt, attempt.write("result", state=PRUNED, next="", exit_code=end.status))
    if attempt.task.gates and not attempt.has_failed():
        _check_gates(attempt)
    if end.status == 0 and not attempt.has_failed():
        return _succeed(attempt, spares)
    if _cancel_came_first(attempt):
        _tidy_after_failure(attempt, spares)
        attempt.write("result", state="cancelled", next="", exit_code=end.status)
        return Result(attempt, False)
    fault = find_site_fault(attempt)
    following = plan_next(attempt, fault)
    if following is None:
        _tidy_after_failure(attempt, spares)
    site = {"site_fault": fault.line, "site_host": fault.host} if fault else {}
    attempt.write("result", state="failed", next=following and following.kind, exit_code=end.status, **site)
    return Result(attempt, False, following, fault)


def set_pruned_aside(attempt: Attempt) -> bool:
    """A later task would take what a stopped shard has left for a result. False if that stays."""
    try:
        move_aside(attempt.output, f"{attempt.task.job_folder}/{PRUNED}/{attempt.output_name}")
    except OSError as error:
        attempt.tell(f"the outputs of the pruned shard cannot be moved: {error}")
        return False
    return True


def _succeed(attempt: Attempt, spares: Optional[workdir.Spares]) -> Result:
    _store(attempt, is_indexed=True)
    # Before the result is written, so that a finished run's folder never changes.
    count = workdir.tidy(attempt, spares, afresh=_ran_elsewhere(attempt))
    left = {"code_files": count, "code_folder": attempt.task.code} if count else {}
    is_recorded = attempt.write("result", state="succeeded", **left)
    if attempt.item and is_recorded:
        attempt.item.release()
    return Result(attempt, is_recorded)


def _store(attempt: Attempt, *, is_indexed: bool) -> None:
    if attempt.task.reuse and attempt.views:
        from ..reuse.store import store_result

        store_result(attempt, attempt.views.obstacle, is_indexed=is_indexed)


def _close_views(attempt: Attempt) -> None:
    try:
        if attempt.views:
            attempt.views.close()
    except OSError as error:
        attempt.fail("setup", f"its changes to the scratch folder cannot be kept: {error}", exit_code=1)


def _tidy_after_failure(attempt: Attempt, spares: Optional[workdir.Spares]) -> None:
    """A task with no shards keeps its one copy whole, to look into. So does a shard that may still write."""
    command = attempt.command
    is_over = attempt.task.is_array and attempt.ranks_ended(command) >= attempt.ranks_started(command)
    if is_over and not links.has_linked_files(attempt):
        workdir.tidy(attempt, spares, afresh=True, may_resume=True)


def _ran_elsewhere(attempt: Attempt) -> bool:
    return len(attempt.task.steps) > 1 or any(each.get("host") != HOST for each in attempt.rank_exits())


def _all_ranks_succeeded(attempt: Attempt) -> bool:
    """The exit code of srun or Docker can be 0 although a rank never ran."""
    if not files.wait_for(attempt.command_has_ended, RECORD_PATIENCE, 0.2):
        return False
    return all(each.get("exit_code") == "0" for each in attempt.rank_exits())


def _keep_linked_files(attempt: Attempt) -> None:
    try:
        links.keep_linked_files(attempt)
    except OSError as error:
        attempt.fail("setup", f"a file that its outputs link to cannot be kept: {error}", exit_code=1)


def _may_have_left(attempt: Attempt, name: str) -> bool:
    """Quicker than following links. An output folder that has become one may lead anywhere."""
    return os.path.lexists(f"{attempt.output}/{name}") or not os.path.isdir(attempt.output)


def _keep_metrics(attempt: Attempt, credentials: List[str]) -> None:
    path = links.seen_from_outside(f"{attempt.output}/metrics.json", attempt.task.scratch)
    found, marker = files.status(path), f"{attempt.output}/{STALE_METRICS}"
    if found is None or not os.path.isfile(path) or not os.access(path, os.R_OK):
        return
    try:
        if found.st_mtime_ns < os.stat(attempt.path("started")).st_mtime_ns:
            # An earlier attempt wrote it. It belongs to the user, so it stays, with a marker for later tasks.
            with suppress(OSError):
                files.touch(marker)
            if not attempt.has_failed():
                attempt.tell("warning: metrics.json does not count: only an earlier attempt or run wrote it")
            return
        with suppress(OSError):
            os.unlink(marker)
        if credentials and found.st_size <= MAX_METRICS_BYTES:
            files.publish(attempt.path("metrics.json"), read_masked(path, credentials))
        else:
            files.publish_copy(path, attempt.path("metrics.json"))
    except OSError:
        attempt.note_full_disk()


def _keep_params(attempt: Attempt, credentials: List[str]) -> None:
    """With the file's own mode, since a program may have written a credential among them."""
    path = links.seen_from_outside(f"{attempt.output}/params.json", attempt.task.scratch)
    first = attempt.of_this_submission()[:1] or [attempt]  # a program may write it only on a fresh start
    found = written_by(first[0].folder, path, MOST_PARAMS)
    try:
        if found:
            data = read_masked(path, credentials)
            files.publish(attempt.path("params.json"), data, mode=found.st_mode & 0o644)
    except OSError:
        attempt.note_full_disk()


def _check_gates(attempt: Attempt) -> None:
    from .gates import check_gates

    task, point = attempt.task, attempt.item.source if attempt.item else attempt.shard
    try:
        miss = check_gates(task.shard(point).gates, task.job_folder, attempt.folder, attempt.output_name)
    except OSError:
        attempt.note_full_disk()
        return
    if miss:
        attempt.fail("gate", miss.reason, "gate", exit_code=1, final=1 if miss.is_final else None)
        _store(attempt, is_indexed=False)


def _cancel_came_first(attempt: Attempt) -> bool:
    """A cancel can end the ranks before the loop learns of it, and they record that as their own failure."""
    failure, task = files.status(attempt.path("failure")), attempt.task
    markers = filter(None, map(files.status, (task.cancel_marker(), task.cancel_marker(task.name))))
    return failure is not None and any(failure.st_mtime_ns >= marker.st_mtime_ns for marker in markers)

"""A run's state as the document that `status --json` prints."""

from collections import Counter
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from launcher.model.ranges import parse_ranges
from launcher.model.states import LIVE, State
from launcher.state.monitor import Monitor
from launcher.state.services import describe_service, is_up
from launcher.state.tasks import TaskState, counting_attempt, run_state
from launcher.state.usage import describe_usage, read_task_use
from launcher.store.attempts import (
    Attempt,
    read_gates,
    read_hosts,
    read_metrics,
    read_packages,
    read_services,
    unread_metrics,
)
from launcher.store.files import read_fields
from launcher.store.final_status import Status
from launcher.store.given_secrets import secrets_on_demand
from launcher.store.labels import note_and_overrides
from launcher.store.origins import VERSION_FIELDS, made_by
from launcher.store.paths import RunFolder
from launcher.store.preparations import image_digests
from launcher.store.runs import RunRecord


def describe_run(
    monitor: Monitor, tasks: list[TaskState], services: list[TaskState], *, with_metrics: bool
) -> Status:
    run = monitor.run
    attempts = [shard.attempt for task in tasks for shard in task.shards.values() if shard.attempt]
    described = [_describe_task(task, monitor, with_metrics) for task in tasks]
    state = (
        State.RUNNING if any(map(is_up, services)) else run_state(tasks, is_cancelled=monitor.is_cancelled)
    )
    ended = (
        None
        if state in LIVE
        else max([run.latest.created, *(each.ended or each.started for each in attempts)])
    )
    provenance = run.latest.provenance | {
        "code_hash": run.latest.code_hash,
        "runtime": run.latest.runtime,
        "images": image_digests(run),
        "hosts": sorted({host for task in described for host in task["hosts"]}),
        "submitted": _timestamp(run.submissions[0].created),
        "ended": _timestamp(ended),
        "submissions": len(run.submissions),
        "code_changed": len({each.code_hash for each in run.submissions}) > 1,
        "started_from": run.submissions[0].started_from,
        "continued_from": run.submissions[0].started_from if run.submissions[0].continued else None,
        "rerun_of": run.submissions[0].rerun_of,
    }
    return {
        "run_id": run.run_id,
        "job_name": run.job_name,
        **note_and_overrides(run),
        "cluster": run.cluster.name,
        "state": state.value,
        "run_dir": run.visit.path if run.visit else str(run.folder.root),
        "scratch_dir": str(RunFolder(run.job_folder).scratch),
        "provenance": provenance,
        "tasks": described,
        "services": list(map(describe_service, services)),
    }


def task_span(task: TaskState) -> tuple[float | None, float | None]:
    """When the shards' latest attempts began, and when the last of them ended."""
    attempts = [shard.attempt for shard in task.shards.values() if shard.attempt]
    if not attempts or task.verdict.state in (State.SKIPPED, State.PENDING):
        return None, None
    ends = [each.ended or (each.failure and each.failure.time) or each.started for each in attempts]
    return min(each.started for each in attempts), None if task.is_live else max(ends)


def _describe_task(task: TaskState, monitor: Monitor, with_metrics: bool) -> dict[str, Any]:
    attempts = {number: shard.attempt for number, shard in task.shards.items() if shard.attempt}
    known = secrets_on_demand(monitor.run.folder.root)
    counting = ((number, counting_attempt(monitor.run, shard)) for number, shard in task.shards.items())
    ended = {number: attempt for number, attempt in counting if attempt and attempt.ended and with_metrics}
    metrics = {
        str(number): found for number, attempt in ended.items() if (found := read_metrics(attempt, known))
    }
    unshown = (attempt for number, attempt in ended.items() if str(number) not in metrics)
    is_array = task.record.shards is not None
    counts = Counter(shard.verdict.state for shard in task.shards.values())
    started, finished = task_span(task)
    return {
        "name": task.record.name,
        "state": task.verdict.state.value,
        "exit_code": task.verdict.exit_code,
        "reason": task.verdict.reason or next(filter(None, map(unread_metrics, unshown)), None),
        "attempts": max((attempt.number for attempt in attempts.values()), default=0),
        "job_id": monitor.job_id(task.record.name),
        "metrics": metrics if is_array else metrics.get("0", {}),
        "shards": {
            "total": len(task.shards)
            or (0 if task.record.producer else len(parse_ranges(task.record.shards or "0"))),
            "succeeded": counts[State.SUCCEEDED],
            "failed": counts[State.FAILED],
        },
        "gates": [
            gate | {"shard": number} if is_array else gate
            for number, attempt in ended.items()
            for gate in read_gates(attempt)
        ],
        "needs": list(task.record.parents),
        "allow_to_fail": task.record.allow_to_fail,
        "started": _timestamp(started),
        "ended": _timestamp(finished),
        "hosts": sorted({host for attempt in attempts.values() for host in read_hosts(attempt)}),
        "packages": next(filter(None, map(read_packages, attempts.values())), []),
        "quiet_seconds": None,  # api/live/top.py fills it in for a running task
        "services": [
            service | {"shard": number} if is_array else service
            for number, attempt in attempts.items()
            if with_metrics and task.shards[number].verdict.state is State.RUNNING
            for service in read_services(attempt)
        ],
        "usage": describe_usage(read_task_use(attempts.values()))
        if with_metrics and not task.is_live
        else None,
        "code_changes": _code_changes(monitor, task.record.name, attempts.values()),
        **_origin(monitor.run, task),
    }


def _origin(run: RunRecord, task: TaskState) -> dict[str, Any]:
    """What the task's shards agree on. If all were reused, `reused_from` is the newest run."""
    name, has_run = task.record.name, task.verdict.state not in (State.SKIPPED, State.PENDING)
    found = (made_by(run, name, number, each.attempt) for number, each in task.shards.items() if has_run)
    shards = [each.describe() for each in found if each]
    sources = [each["reused_from"] for each in shards if each["reused_from"]]
    origin = {"reused_from": max(sources, default=None) if len(sources) == len(task.shards) else None}
    for field in VERSION_FIELDS:
        values = {each[field] for each in shards}
        origin[field] = values.pop() if len(values) == 1 else None
    last = next((each for each in run.submissions[::-1] if name in each.shards or name in each.reused), None)
    return origin | {
        "reused_shards": len(sources),
        "rerun_because": last.rerun_because.get(name) if last else None,
    }


def _code_changes(monitor: Monitor, task: str, attempts: Iterable[Attempt]) -> dict[str, Any] | None:
    """The files that a task which succeeded left in its copy of the project."""
    succeeded = [attempt for attempt in attempts if attempt.succeeded]
    if left := [attempt for attempt in succeeded if attempt.code_files]:
        return {"folder": left[-1].code_folder, "files": sum(attempt.code_files for attempt in left)}
    # A run whose shards shared one copy has a record for the whole task.
    last = max((attempt.submission for attempt in succeeded), default=0)
    fields = read_fields(monitor.run.folder.task_records(task) / f"code-{last}") if last else None
    return {"folder": fields["folder"], "files": int(fields["files"])} if fields else None


def _timestamp(seconds: float | None) -> str | None:
    return (
        None if seconds is None else datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")
    )

"""A run's status as a table."""

import time
from datetime import datetime
from typing import Any, TextIO

from launcher.cli.render.output import duration, one_line, print_table, show


def seconds_of(timestamp: str | None) -> float | None:
    return datetime.fromisoformat(timestamp).timestamp() if timestamp else None


def elapsed(started: float | None, ended: float | None) -> str:
    return duration(None if started is None else (ended or time.time()) - started)


def _detail(task: dict[str, Any]) -> str:
    shards = task["shards"]
    notes = [task["reason"]]
    if task["state"] == "failed" and task["allow_to_fail"]:
        notes.append("allowed to fail")
    if shards["total"] > 1 and not shards["failed"]:
        notes.append(f"{shards['succeeded']} of {shards['total']} shards succeeded")
    elif shards["total"] == 1:
        numbers = [(name, value) for name, value in task["metrics"].items() if type(value) in (int, float)]
        notes.append(" ".join(f"{name}={value:.6g}" for name, value in numbers[:4] if abs(value) < 1e300))
    if task.get("reused_from"):
        notes.append(f"reused from {task['reused_from']}")
    elif task.get("reused_shards"):
        notes.append(f"{task['reused_shards']} reused")
    if (task.get("quiet_seconds") or 0) >= 10:
        notes.append(f"quiet for {duration(task['quiet_seconds'])}")
    if task["attempts"] > 1:
        notes.append(f"attempt {task['attempts']}")
    return "; ".join(filter(None, notes))


def mixes_versions(tasks: list[dict[str, Any]]) -> bool:
    """A task whose shards differ has no `code_hash`."""
    hashes = {task["code_hash"] for task in tasks if task["started"] and "code_hash" in task}
    return len(hashes) > 1 or None in hashes


def print_summary(status: dict[str, Any], stream: TextIO) -> None:
    tasks = status["tasks"]
    has_jobs = any(task["job_id"] for task in tasks)
    rows = [
        [
            task["name"],
            task["state"],
            task["exit_code"],
            elapsed(seconds_of(task["started"]), seconds_of(task["ended"])),
            *([task["job_id"]] if has_jobs else []),
            _detail(task),
        ]
        for task in tasks
    ]
    print_table(["TASK", "STATE", "EXIT", "TIME", *(["JOB"] if has_jobs else []), "DETAIL"], rows, stream)
    name = one_line(status["job_name"])
    show(f"run {status['run_id']} ({name}) on {status['cluster']}: {status['state']}", stream)
    if source := status["provenance"].get("started_from"):
        show(f"started from the outputs of run {source}", stream)
    if status["provenance"].get("code_changed", True) and mixes_versions(tasks):
        show(f"the run mixes versions of the code; see `launcher results {status['run_id']}`", stream)
    show(f"outputs: {status['scratch_dir']}", stream)
    for service in status.get("services", []):
        starts = f"{service['starts']} start{'s' * (service['starts'] != 1)}"
        url = f", {one_line(service['url'])}" if service["url"] else ""
        show(f"service {service['name']}: {service['state']}, {starts}{url}", stream)
    for task in tasks:
        for service in task.get("services", [])[:8]:
            place = f"{task['name']}/{service['shard']}" if "shard" in service else task["name"]
            url = one_line(service["url"] or "not ready")
            show(f"service {service['name']}.{service['replica']} of {place}: {url}", stream)
        if changes := task.get("code_changes"):
            count = f"{changes['files']} file{'s' * (changes['files'] > 1)}"
            show(f"{task['name']} also wrote {count} in its working folder: {changes['folder']}", stream)

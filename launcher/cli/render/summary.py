"""A run's status as a table."""

import time
from collections.abc import Sequence
from datetime import datetime
from typing import Any, TextIO

from launcher.cli.render.output import duration, one_line, print_table, show
from launcher.errors import clip


def seconds_of(timestamp: str | None) -> float | None:
    return datetime.fromisoformat(timestamp).timestamp() if timestamp else None


def elapsed(started: float | None, ended: float | None) -> str:
    return duration(None if started is None else (ended or time.time()) - started)


def has_succeeded(status: dict[str, Any]) -> bool:
    return status["state"] in ("succeeded", "skipped")


def overrides_text(overrides: Sequence[str]) -> str:
    return " ".join(clip(each, 200) for each in overrides)


def print_runs(runs: Sequence[dict[str, Any]], stream: TextIO) -> None:
    """The columns after the name are shown only if they are used."""
    rows = []
    for run in runs:
        submitted, ended = (seconds_of(run["provenance"][key]) for key in ("submitted", "ended"))
        done = f"{sum(task['state'] == 'succeeded' for task in run['tasks'])}/{len(run['tasks'])}"
        when = time.strftime("%b %d %H:%M", time.localtime(submitted))
        row = [
            run["run_id"],
            run["state"],
            done,
            run["cluster"],
            when,
            elapsed(submitted, ended),
            run["job_name"],
        ]
        own = [
            ",".join(run.get("tags", ())),
            overrides_text(run.get("overrides", ())),
            (run.get("note") or "").strip(),
        ]
        rows.append(row + own)
    header = ["RUN", "STATE", "TASKS", "CLUSTER", "SUBMITTED", "TIME", "NAME", "TAGS", "OVERRIDES", "NOTE"]
    used = [at for at in range(len(header)) if at <= header.index("NAME") or any(row[at] for row in rows)]
    print_table([header[at] for at in used], [[row[at] for at in used] for row in rows], stream)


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
    if status.get("tags"):
        show(f"tags: {', '.join(status['tags'])}", stream)
    if original := status["provenance"].get("rerun_of"):
        show(f"a rerun of run {original}", stream)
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

"""Explaining a failed run."""

import sys
import time
from collections.abc import Iterator
from typing import Any, TextIO

import click

from launcher.api.debug.diagnosis import diagnose
from launcher.api.debug.hangs import is_long_silence
from launcher.api.run import Run, Status, open_run
from launcher.cli.options import RUN_HELP, json_option, run_argument
from launcher.cli.render.output import duration, one_line, show, show_json, tell
from launcher.cli.render.summary import seconds_of


@click.command(epilog=RUN_HELP)
@run_argument
@json_option
def why(name: str, as_json: bool) -> None:
    """Explain the first failure of a run, and suggest a fix."""
    run = open_run(name)
    if not as_json:
        print_diagnosis(run, sys.stdout)
        return
    run.fetch_logs(tell)
    found = diagnose(run)
    status = run.status()
    quiet = [{"task": task["name"], "quiet_seconds": task["quiet_seconds"]} for task in _long_quiet(status)]
    show_json(
        {"run_id": run.run_id, "state": status["state"], "failure": found and found._asdict(), "quiet": quiet}
    )


def _long_quiet(status: Status) -> Iterator[dict[str, Any]]:
    for task in status["tasks"]:
        quiet, started = task.get("quiet_seconds"), seconds_of(task["started"])
        if quiet and started and is_long_silence(quiet, time.time() - started):
            yield task


def print_diagnosis(run: Run, stream: TextIO) -> None:
    run.fetch_logs(tell)
    found, status = diagnose(run), run.status()
    for task in _long_quiet(status):
        quiet = (
            f"task {task['name']} has been quiet for {duration(task['quiet_seconds'])}, so it may be stuck"
        )
        show(f"{quiet}; `launcher stacks {run.run_id} {task['name']}` shows where each rank is", stream)
    if found is None:
        show(f"nothing has failed; the state of run {run.run_id} is {status['state']}", stream)
        held_up = (task for task in status["tasks"] if task["state"] in ("pending", "cancelled"))
        for task in [task for task in held_up if task["reason"] not in (None, "", task["state"])][:10]:
            show(f"  {task['name']}: {task['reason']}", stream)
        if status["state"] == "cancelled":
            show(f"`launcher resume {run.run_id}` runs the tasks that did not finish", stream)
        return
    places = ("phase", "service", "shard", "point", "attempt", "rank", "node", "host")
    where = ", ".join(f"{name} {value}" for name in places if (value := getattr(found, name)) is not None)
    has_failed = any(task["name"] == found.task and task["shards"]["failed"] for task in status["tasks"])
    event = (
        "failed first"
        if has_failed or found.attempt is None
        else f"was retried after attempt {found.attempt} failed"
    )
    lines = [f"task {found.task} {event}: {one_line(found.reason)}", f"  where: {where}"]
    if found.log:
        lines += [f"  log:   {found.log}", *(f"    | {one_line(line.expandtabs())}" for line in found.lines)]
    if found.stack:
        lines += ["  stack:", *(f"    | {one_line(line)}" for line in found.stack.splitlines())]
    if found.cause:
        lines += [f"  cause: {one_line(found.cause)}", f"  fix:   {found.fix}"]
    elif found.attempt:
        service = (found.service or "").partition(".")[0]
        owner = service if any(each.name == service for each in run.record.services) else found.task
        lines.append(f"  cause: not known to the launcher; see `launcher logs {run.run_id} {owner}`")
    else:
        lines.append(f"  cause: not known to the launcher; see {found.log or run.record.folder.records}")
    show("\n".join(lines), stream)

"""Explaining a failed run."""

import sys
from typing import TextIO

import click

from launcher.api.debug.diagnosis import diagnose
from launcher.api.run import Run, open_run
from launcher.cli.options import json_option, run_argument
from launcher.cli.render.output import one_line, show_json, tell, write


@click.command()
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
    show_json({"run_id": run.run_id, "state": run.status()["state"], "failure": found and found._asdict()})


def print_diagnosis(run: Run, stream: TextIO) -> None:
    run.fetch_logs(tell)
    found = diagnose(run)
    if found is None:
        status = run.status()
        waits = [
            f"\n  {task['name']}: {task['reason']}"
            for task in status["tasks"]
            if task["state"] == "pending" and task["reason"]
        ]
        write(
            stream,
            f"nothing has failed; the state of run {run.run_id} is {status['state']}{''.join(waits[:10])}\n",
        )
        return
    places = ("phase", "service", "shard", "attempt", "rank", "node", "host")
    where = ", ".join(f"{name} {value}" for name in places if (value := getattr(found, name)) is not None)
    lines = [f"task {found.task} failed first: {one_line(found.reason)}", f"  where: {where}"]
    if found.log:
        lines += [f"  log:   {found.log}", *(f"    | {one_line(line.expandtabs())}" for line in found.lines)]
    if found.cause:
        lines += [f"  cause: {found.cause}", f"  fix:   {found.fix}"]
    else:
        more = (
            f"`launcher logs {run.run_id} {found.task}`"
            if found.attempt
            else found.log or run.record.folder.records
        )
        lines.append(f"  cause: not known to the launcher; see {more}")
    write(stream, "".join(f"{line}\n" for line in lines))

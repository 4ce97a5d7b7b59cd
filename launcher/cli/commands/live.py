"""Looking into a running job."""

import signal
import sys
import threading
import time
from contextlib import suppress
from typing import Any

import click

from launcher.api.live.stacks import name_ranks
from launcher.api.run import open_run
from launcher.cli.options import RUN_HELP, json_option, run_argument
from launcher.cli.render.output import duration, is_terminal, one_line, show, show_json, show_list, tell
from launcher.store.files import format_size

HEADER = ["TASK", "RANK", "HOST", "CPU", "MEMORY", "QUIET", "GPUS"]
shard_option = click.option(
    "--shard",
    type=click.IntRange(0),
    metavar="N",
    help="Which shard of an array or sweep. Default: the first that is running.",
)
rank_option = click.option(
    "--rank", type=click.IntRange(0), default=0, metavar="N", help="Which rank. Default: 0."
)


def _name(row: dict[str, Any]) -> str:
    return str(row["task"] if row["shard"] is None else f"{row['task']}/{row['shard']}")


def _gpu(gpu: dict[str, Any]) -> str:
    figures = [
        "?" if gpu["utilization"] is None else f"{gpu['utilization']:.0f}%",
        "" if gpu["memory_mib"] is None else format_size(gpu["memory_mib"] * 2**20),
        "" if gpu["power_watts"] is None else f"{gpu['power_watts']:.0f} W",
    ]
    return f"{gpu['index']}: {' '.join(filter(None, figures))}"


def _cells(row: dict[str, Any]) -> list[object]:
    name = _name(row) + (f" {row['service']}.{row['replica']}" if row["service"] else "")
    if row["cpu_percent"] is None:
        return [name, row["rank"], row["host"], "", "", "", "no sample yet"]
    figures = [
        f"{row['cpu_percent']}%",
        format_size(row["memory_mib"] * 2**20),
        duration(row["quiet_seconds"]),
    ]
    return [name, row["rank"], row["host"], *figures, ", ".join(map(_gpu, row["gpus"]))]


@click.command(epilog=RUN_HELP)
@run_argument
@json_option
def top(name: str, as_json: bool) -> None:
    """Show the CPU, memory and GPU use of each running rank and service.

    On a terminal it updates until the run ends or you press Ctrl-C.
    QUIET is the time since a rank last printed.
    """
    run = open_run(name)
    if not as_json and is_terminal(sys.stdout) and is_terminal(sys.stderr):
        from launcher.cli.render.terminal import LiveTable

        with LiveTable() as table, suppress(KeyboardInterrupt):
            while any(task.is_live for task in run.tasks()):
                rows, room = list(map(_cells, run.top())), 2 * table.room - 3
                table.draw(HEADER, rows[:room] or [["waiting for a task to start"]], len(rows))
                time.sleep(1)
    empty = f"run {run.run_id} has no running task; `launcher usage {run.run_id}` shows what it has used"
    show_list(run.top(), HEADER, _cells, as_json, empty)


@click.command(epilog=RUN_HELP)
@run_argument
@click.argument("task", required=False)
@json_option
def stacks(name: str, task: str | None, as_json: bool) -> None:
    """Show the stack trace of each running rank, to find a hang.

    Ranks that have the same stack are shown together. The smallest group comes first, since a rank
    that differs from the others is usually the one that they wait for.
    """
    run = open_run(name)
    groups = run.stacks(task, notify=tell)
    if as_json:
        show_json(groups)
    elif not groups:
        tell(f"nothing is running; `launcher status {run.run_id}` shows the state")
    for group in () if as_json else groups:
        replica = f" replica {group['replica']}" if group.get("replica") else ""
        show(f"{_name(group)}{replica}, {name_ranks(group['ranks'])}:")
        show("".join(f"  {one_line(line)}\n" for line in group["stack"].splitlines()))


def _end_as_on_ctrl_c() -> None:
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # nohup
            signal.signal(number, signal.default_int_handler)


@click.command(name="exec", epilog=RUN_HELP)
@run_argument
@click.argument("task")
@click.argument("command", nargs=-1, metavar="[-- COMMAND...]")
@rank_option
@shard_option
@click.option(
    "--service", metavar="NAME", help="Run it in this service of the task. NAME.1 is the second replica."
)
def exec_command(
    name: str, task: str, command: tuple[str, ...], rank: int, shard: int | None, service: str | None
) -> int:
    """Run a command, or bash, inside a running task.

    The command sees the rank's files, environment and requirements, and its exit code is passed on.
    """
    _end_as_on_ctrl_c()
    return open_run(name).exec(task, command, rank=rank, shard=shard, service=service)


@click.command(epilog=RUN_HELP)
@run_argument
@click.argument("task")
@click.argument("target", metavar="[SERVICE|PORT]", required=False)
@click.option(
    "--port", type=click.IntRange(0, 65535), default=0, help="The port on this machine. Default: a free one."
)
@rank_option
@shard_option
def forward(name: str, task: str, target: str | None, port: int, rank: int, shard: int | None) -> None:
    """Forward a service or port of a running task to this machine.

    It waits for the task to begin, prints a URL on 127.0.0.1 that only you can use, and relays until you
    press Ctrl-C or the task ends. If TASK is a shared service, nothing need follow it.
    """
    _end_as_on_ctrl_c()
    run = open_run(name)
    with run.forward(task, target, port=port, rank=rank, shard=shard, notify=tell) as forwarder:
        show(forwarder.url)
        threading.Thread(target=forwarder.serve_forever, daemon=True).start()
        place = forwarder.door.place
        for states in run.watch():
            state = next(each for each in run.with_services(states) if each.record.name == place.task)
            verdict, attempt = state.shards[place.shard]
            if verdict.state != "running" or not attempt or attempt.number != place.attempt.number:
                break
    tell(f"this attempt of task {task} has ended, so there is nothing to forward")

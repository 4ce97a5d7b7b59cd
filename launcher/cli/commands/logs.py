"""Printing a run's logs."""

import sys
from pathlib import Path

import click

from launcher.api.live.ranks import require_task
from launcher.api.run import open_run
from launcher.cli.options import RUN_HELP, run_argument
from launcher.cli.render.follow import LogFeed
from launcher.cli.render.output import tell
from launcher.errors import InputError
from launcher.store.logs import Log


@click.command(epilog=RUN_HELP)
@run_argument
@click.argument("task", required=False)
@click.option(
    "--follow",
    "-f",
    is_flag=True,
    help="Keep printing until the run or task ends. Ctrl-C does not cancel the run.",
)
@click.option("--shard", type=click.IntRange(0), metavar="N", help="Only this shard of an array.")
@click.option("--rank", type=click.IntRange(0), metavar="N", help="Only this rank.")
@click.option(
    "--attempt", type=click.IntRange(1), metavar="N", help="Only this attempt. Default: all, oldest first."
)
@click.option("--service", metavar="NAME", help="Only this service.")
@click.option("--tail", "-n", type=click.IntRange(0), metavar="N", help="Only the last N lines of each log.")
@click.option("--timestamps", "-t", is_flag=True, help="Show when each line was written, to about a second.")
@click.option("--raw", is_flag=True, help="Leave out the [task] label at the start of each line.")
def logs(
    name: str,
    task: str | None,
    follow: bool,
    shard: int | None,
    rank: int | None,
    attempt: int | None,
    service: str | None,
    tail: int | None,
    timestamps: bool,
    raw: bool,
) -> None:
    """Print the logs of a run, or of one of its tasks."""
    run = open_run(name)
    require_task(run.record, task)
    matched = False
    shared = {each.name: each.users for each in run.record.services}
    if task in shared:
        service = service or task
    elif task in shared.get((service or "").partition(".")[0], ()):
        task, shard = (service or "").partition(".")[0], None

    def is_wanted(log: Log) -> bool:
        nonlocal matched
        pairs = ((shard, log.shard), (rank, log.rank), (attempt, log.attempt))
        replica = log.service or ""
        is_step = service in (replica, replica.partition(".")[0]) if service else rank is None or not replica
        fits = is_step and all(wanted in (None, actual) for wanted, actual in pairs)
        matched |= fits
        return fits

    ends = None
    if tail is not None and run.backend.transport.is_remote:
        from tempfile import TemporaryDirectory

        from launcher.api.live.log_ends import LogEnds

        folder = click.get_current_context().with_resource(TemporaryDirectory())
        ends = LogEnds(run.record, run.backend.transport, Path(folder), tail)
    else:
        run.fetch_logs(tell)
    feed = LogFeed(run, since=1, wanted=is_wanted, tail=tail, timestamps=timestamps, ends=ends)
    for states in run.watch(with_logs=ends is None):
        chosen = [state for state in run.with_services(states) if task in (None, state.record.name)]
        for chunk in feed.read(chosen, with_labels=not raw):
            sys.stdout.buffer.write(chunk)
        sys.stdout.flush()
        if not follow or not any(state.is_live for state in chosen):
            break
    if not matched:
        if any(choice is not None for choice in (shard, rank, attempt, service)):
            raise InputError(
                f"run {run.run_id} has no such log; "
                "leave out --shard, --rank, --attempt and --service to see all its logs"
            )
        tell("there are no logs, because nothing has started")

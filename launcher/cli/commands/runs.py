"""Looking at runs without waiting for them."""

import sys

import click

from launcher.cli.options import RUN_HELP, json_option, run_argument
from launcher.cli.render.output import show_json, tell
from launcher.cli.render.summary import print_runs, print_summary


@click.command(epilog=RUN_HELP)
@run_argument
@json_option
def status(name: str, as_json: bool) -> None:
    """Show the state of a run and its tasks."""
    from launcher.api.run import open_run

    run = open_run(name)
    document = run.status()
    if not run.is_settled and run.trouble:
        tell(f"warning: this may be out of date: {run.trouble}")
    if as_json:
        show_json(document)
    else:
        print_summary(document, sys.stdout)


@click.command()
@click.option("--limit", "-n", type=click.IntRange(1), metavar="N", help="List only the newest N runs.")
@click.option(
    "--state",
    "states",
    multiple=True,
    metavar="STATE",
    help="List only runs that are pending, running, succeeded, failed, cancelled or skipped. "
    "May be repeated.",
)
@json_option
def ls(limit: int | None, states: tuple[str, ...], as_json: bool) -> None:
    """List runs, newest first."""
    from launcher.api.listing import read_runs

    runs = read_runs(limit, tell, states, with_metrics=False)
    if as_json:
        show_json([{key: value for key, value in run.items() if key != "tasks"} for run in runs])
    else:
        print_runs(runs, sys.stdout)

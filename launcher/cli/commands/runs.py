"""Looking at runs without waiting for them."""

import sys
from typing import Any

import click

from launcher.cli.options import RUN_HELP, json_option, run_argument, selection_options
from launcher.cli.render.output import indented, show, show_json, tell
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
@selection_options
@json_option
def ls(limit: int | None, states: tuple[str, ...], as_json: bool, **select: Any) -> None:
    """List runs, newest first."""
    from launcher.api.listing import read_runs
    from launcher.api.selection import Selection

    selection = Selection(**select)
    runs = read_runs(limit, tell, states, selection, with_metrics=False)
    if selection and not runs:
        tell(selection.why_nothing())
    if as_json:
        show(indented([{key: value for key, value in run.items() if key != "tasks"} for run in runs]))
    else:
        print_runs(runs, sys.stdout)


@click.command(epilog=RUN_HELP)
@run_argument
@click.argument("tags", nargs=-1, metavar="[TAG]...")
@click.option("--remove", is_flag=True, help="Take these tags off the run.")
@json_option
def tag(name: str, tags: tuple[str, ...], remove: bool, as_json: bool) -> None:
    """Give a run a name.

    A tag works wherever an id does, and means the newest run that has it.
    `gc --older-than` keeps a run that has a tag.
    """
    from launcher.api.run import open_run

    run = open_run(name)
    if remove and not tags and name not in run.tag():
        raise click.UsageError("name the tag to remove, as in `launcher tag --remove RUN TAG`")
    now = run.untag(*tags or [name]) if remove else run.tag(*tags)
    if as_json:
        show_json({"run_id": run.run_id, "tags": now})
    else:
        show(f"run {run.run_id}: {', '.join(now) or 'no tags'}")
    for each in () if remove else tags:
        if (newest := open_run(each).run_id) != run.run_id:
            tell(f"warning: {each} still means run {newest}, which is newer; `launcher tag --remove {each}`")

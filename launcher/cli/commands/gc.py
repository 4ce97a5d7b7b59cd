"""Freeing disk space."""

import click

from launcher.api.cleanup import collect_garbage
from launcher.cli.options import RUN_HELP, json_option, older_than_option, runs_argument
from launcher.cli.render.output import print_table, show, show_json, tell
from launcher.store.files import format_size


@click.command(epilog=RUN_HELP)
@runs_argument
@older_than_option(
    help="Also delete the runs with no tag that ended at least this long ago, such as 30d or 12h. "
    "0 means all that have ended."
)
@click.option("--dry-run", is_flag=True, help="List what would be deleted, and delete nothing.")
@json_option
def gc(names: tuple[str, ...], age: int | None, dry_run: bool, as_json: bool) -> None:
    """Free disk space, here and on the clusters that runs have used.

    With RUN, it deletes only that run, with its logs and outputs. Otherwise it deletes cached
    requirements, compiled kernels, unused code snapshots and files left by interrupted commands. It
    never deletes a pending or running run, or anything that such a run uses.
    """
    removals = []
    try:
        for removal in collect_garbage(names, age, dry_run=dry_run, notify=tell):
            removals.append(removal)
    finally:
        if as_json:
            show_json([removal._asdict() for removal in removals])
        elif removals:
            rows = [[each.kind, format_size(each.size), each.where, each.path] for each in removals]
            print_table(["WHAT", "SIZE", "ON", "PATH"], rows)
    if not as_json:
        total = format_size(sum(removal.size for removal in removals))
        show(f"{'would free' if dry_run else 'freed'} {total}" if removals else "there is nothing to remove")

"""What differs between two runs."""

import re

import click

from launcher.api.results.differences import SECTIONS, diff_runs
from launcher.cli.options import RUN_HELP, complete_run, json_option
from launcher.cli.render.output import one_line, print_table, show, show_json, tell
from launcher.model.options import text_of

_WIDTH = 60


@click.command(epilog=RUN_HELP)
@click.argument("a", metavar="RUN_A", shell_complete=complete_run)
@click.argument("b", metavar="RUN_B", shell_complete=complete_run)
@json_option
def diff(a: str, b: str, as_json: bool) -> None:
    """Show what differs between two runs.

    It compares their settings, parameters, images, package versions and metrics, and ends with a
    patch of their code.
    """
    found = diff_runs(a, b)
    for note in found["notes"]:
        tell(f"warning: {note}")
    if as_json:
        show_json(found)
        return
    for name in filter(found.get, SECTIONS):
        rows = [[each["key"], *_cells(each["a"], each["b"])] for each in found[name]]
        print_table([name.upper(), found["a"], found["b"]], rows)
        show()
    if found["code"]:  # a teammate's text must not move the cursor
        show(re.sub(r"[^\n\t]+", lambda text: one_line(text[0]), found["code"].removesuffix("\n")))
    elif not any(found[name] for name in (*SECTIONS, "notes")):
        show("the records of the two runs show no difference")


def _cells(*values: object) -> list[str]:
    """A long text is shown from just before the first difference."""
    a, b = ("-" if each is None else text_of(each) for each in values)
    same = next((at for at, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
    start = same - 20 if max(len(a), len(b)) > _WIDTH and same > 25 else 0
    return [
        "..." * bool(start) + each[start : start + _WIDTH] + "..." * (len(each) > start + _WIDTH)
        for each in (a, b)
    ]

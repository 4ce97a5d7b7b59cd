"""A shell in a task's sandbox."""

from typing import Any

import click

from launcher.api.run import open_source
from launcher.api.shell import open_shell
from launcher.api.submit.submission import Choices
from launcher.cli.options import (
    OVERRIDES_HELP,
    TakesWords,
    file_argument,
    from_option,
    in_option,
    overrides_argument,
    target_options,
)
from launcher.cli.render.output import tell
from launcher.config.resolve import resolve_file


@click.command(cls=TakesWords, epilog=OVERRIDES_HELP)
@file_argument
@click.argument("task")
@overrides_argument
@target_options
@from_option
@in_option
@click.option(
    "--live",
    is_flag=True,
    help="Work in the project's own folder, not in a copy, so that edits show at once.",
)
def shell(
    file: str, task: str, overrides: tuple[str, ...], source: str | None, live: bool, **flags: Any
) -> int:
    """Open bash in a task's sandbox.

    It has the task's image, mounts, environment and requirements, as one rank with no services.
    RANK, WORLD_SIZE and MASTER_* are set, and the task's command is in the history.
    Its scratch folder starts empty, unless --from fills it. Files that you edit or write
    are kept when you leave, and their folder is named.
    The exit code is the shell's.
    """
    resolution = resolve_file(file, overrides, **flags)
    return open_shell(resolution, task, Choices(notify=tell, source=open_source(source), is_live=live))

"""Shell completion."""

import click
from click.shell_completion import get_completion_class

from launcher.cli import group


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the script that completes commands, options, runs and clusters.

    Add this to the shell's start-up file: eval "$(launcher completion bash)"
    """
    completer = get_completion_class(shell)
    assert completer
    click.echo(completer(group, {}, "launcher", "_LAUNCHER_COMPLETE").source())

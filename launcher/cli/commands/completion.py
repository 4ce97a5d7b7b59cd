"""Shell completion."""

import click
from click.shell_completion import get_completion_class

from launcher.cli import group


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the tab completion script for your shell.

    It completes commands, options, runs and clusters. For bash, add this line to ~/.bashrc:

    eval "$(launcher completion bash)"
    """
    completer = get_completion_class(shell)
    assert completer
    click.echo(completer(group, {}, "launcher", "_LAUNCHER_COMPLETE").source())

"""Writes the manual's references of keys and commands. Run `python -m tests.product.reference`."""

import inspect
import re

import click

from launcher.cli import group
from launcher.config.fields import keys
from launcher.config.profiles import PROFILE_KEYS
from tests.support.project import REPOSITORY

PAGE = REPOSITORY / "docs/configuration.md"
COMMANDS_PAGE = REPOSITORY / "docs/cli.md"
TABLES = {
    "pipeline": keys.PIPELINE_KEYS,
    "task": keys.TASK_KEYS,
    "service": {name: key for name, key in keys.SERVICE_KEYS.items() if name not in keys.TASK_KEYS},
    "profile": PROFILE_KEYS,
}
MARKED = re.compile(r"<!-- keys: (\w+) -->\n\n(?:\|.*\n)*")


def rows(table, prefix=""):
    for name, key in table.items():
        yield f"| `{prefix}{name}` | {key.help} | `{key.example}` |\n"
        if name != "slurm_config":  # it has a table of its own
            yield from rows(key.kind.keys or {}, f"{prefix}{name}.{'N.' * (key.kind.shape == 'list')}")


def with_current_tables(text):
    tables = TABLES | {"slurm_config": keys.SLURM_KEYS}
    assert sorted(MARKED.findall(text)) == sorted(tables), "each table needs one `<!-- keys: NAME -->`"
    head = "<!-- keys: {} -->\n\n| Key | Meaning | Example |\n|---|---|---|\n"
    return MARKED.sub(lambda match: head.format(match[1]) + "".join(rows(tables[match[1]])), text)


def describe_commands(context):
    """A section for each command under this one, from its `--help`."""
    for name in context.command.list_commands(context):
        command = context.command.get_command(context, name)
        inner = click.Context(command, parent=context, info_name=name)
        usage = " ".join([inner.command_path, *command.collect_usage_pieces(inner)])
        text = inspect.cleandoc(command.help).replace("\b\n", "")
        yield f"\n## {inner.command_path.removeprefix('launcher ')}\n\n```text\n{usage}\n```\n\n{text}\n"
        options = [each for each in command.params if isinstance(each, click.Option) and not each.hidden]
        if options:
            yield "\n| Option | Meaning |\n|---|---|\n"
        for option in options:
            spelling = option.get_help_record(inner)[0].replace("|", "` or `")
            yield f"| `{spelling}` | {option.help} |\n"
        if isinstance(command, click.Group):
            yield from describe_commands(inner)


def commands_page():
    return (
        "# Commands\n\n<!-- Written by `python -m tests.product.reference`, from each command's --help. -->\n\n"
        "`RUN` is a run's id, a unique prefix of it, its last six characters, or `last` for your newest run.\n"
        "`KEY=VALUE` is an [override](configuration.md#overrides). See also [Exit codes and JSON](commands.md).\n"
    ) + "".join(describe_commands(click.Context(group, info_name="launcher")))


if __name__ == "__main__":
    COMMANDS_PAGE.write_text(commands_page())
    PAGE.write_text(with_current_tables(PAGE.read_text()))

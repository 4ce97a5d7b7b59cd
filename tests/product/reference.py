"""Writes the manual's references of keys and commands. Run `python -m tests.product.reference`."""

import inspect
import re
from collections import Counter

import click

from launcher.cli import group
from launcher.config.fields import keys
from launcher.config.profiles import PROFILE_KEYS
from tests.support.project import REPOSITORY

KEY_PAGES = [REPOSITORY / "docs/configuration.md", REPOSITORY / "docs/switching.md"]
COMMANDS_PAGE = REPOSITORY / "docs/cli.md"
TABLES = {
    "pipeline": keys.PIPELINE_KEYS,
    "task": keys.TASK_KEYS,
    "slurm_config": keys.SLURM_KEYS,
    "service": {name: key for name, key in keys.SERVICE_KEYS.items() if name not in keys.TASK_KEYS},
    "profile": PROFILE_KEYS,
}
# Keys that only Model-Optimizer's files need, which stand on its page.
MODELOPT = {
    "pipeline": ("assets", "test_level"),
    "slurm_config": ("_factory_", "modelopt_install_path", "local", "host", "port", "user"),
}
MARKED = re.compile(r"<!-- keys: (\w+) -->\n\n(?:\|.*\n)*")


def rows(table, prefix=""):
    for name, key in table.items():
        yield f"| `{prefix}{name}` | {key.help} | `{key.example}` |\n"
        if name != "slurm_config":  # it has a table of its own
            yield from rows(key.kind.keys or {}, f"{prefix}{name}.{'N.' * (key.kind.shape == 'list')}")


def key_pages():
    """The text of each page that has tables of keys, with those tables up to date."""
    tables = {
        title: {name: key for name, key in table.items() if name not in MODELOPT.get(title, ())}
        for title, table in TABLES.items()
    }
    tables["modelopt"] = {
        f"{title}.{name}": TABLES[title][name] for title, names in MODELOPT.items() for name in names
    }
    texts = {page: page.read_text() for page in KEY_PAGES}
    marks = MARKED.findall("".join(texts.values()))
    assert sorted(marks) == sorted(tables), "each table needs one `<!-- keys: NAME -->`"
    head = "<!-- keys: {} -->\n\n| Key | Meaning | Example |\n|---|---|---|\n"
    return {
        page: MARKED.sub(lambda match: head.format(match[1]) + "".join(rows(tables[match[1]])), text)
        for page, text in texts.items()
    }


def commands(context):
    for name in context.command.list_commands(context):
        command = context.command.get_command(context, name)
        inner = click.Context(command, parent=context, info_name=name)
        yield inner
        if isinstance(command, click.Group):
            yield from commands(inner)


def options(context):
    """Maps each option's row of a table to its long name."""
    found = {}
    for each in context.command.params:
        if isinstance(each, click.Option) and not each.hidden:
            spelling = each.get_help_record(context)[0].replace("|", "` or `")
            name = next(name for name in each.opts if name.startswith("--") or len(each.opts) == 1)
            found[f"| `{spelling}` | {each.help} |\n"] = name
    return found


def option_table(lines):
    return "\n| Option | Meaning |\n|---|---|\n" + "".join(lines) if lines else ""


def describe(context, shared):
    """A command's section, from its `--help`."""
    command, taken = context.command, options(context)
    text = f"\n## {context.command_path.removeprefix('launcher ')}\n\n"
    arguments = command.collect_usage_pieces(context)[1:]
    if arguments and not isinstance(command, click.Group):
        text += f"`{' '.join([context.command_path, *arguments])}`\n\n"
    text += inspect.cleandoc(command.help).replace("\b\n", "") + "\n"
    if names := [f"`{name}`" for row, name in taken.items() if row in shared]:
        text += f"\n[Shared options](#shared-options): {', '.join(names)}.\n"
    return text + option_table([row for row in taken if row not in shared])


def commands_page():
    contexts = list(commands(click.Context(group, info_name="launcher")))
    uses = Counter(option for context in contexts for option in options(context).items())
    first = {}  # a name's other meanings stay with their commands
    for (row, name), count in uses.items():
        if count > 1:
            first.setdefault(name, row)
    shared = list(first.values())
    return (
        "# Commands\n\n<!-- Written by `python -m tests.product.reference`, from each command's --help. -->\n\n"
        "`RUN` is a run's id, a unique prefix of it, its last six characters, a tag, or `last` for your newest run.\n"
        "`KEY=VALUE` is an [override](configuration.md#overrides). See also [Exit codes and JSON](commands.md).\n"
        + "".join(describe(context, shared) for context in contexts)
        + "\n## Shared options\n"
        + option_table(shared)
    )


if __name__ == "__main__":
    COMMANDS_PAGE.write_text(commands_page())
    for page, text in key_pages().items():
        page.write_text(text)

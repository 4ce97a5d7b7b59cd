"""Prints what the importable launcher offers its users, one fact on each line.

`released.txt` has this script's output for each release. A later version may add lines, and may lose none.
"""

import inspect
import json
import os
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path

import click

RUN_METHODS = ("status", "wait", "cancel", "resume")  # the manual calls a Run's other names internal
PIPELINE = """
job_name: surface
pipeline:
  tasks:
    score:
      inline: >-
        echo '{"accuracy": 1}' >$SANDBOX_OUTPUT/metrics.json
      gates: [{metric: accuracy, min: 0.5}]
    sweep:
      inline: >-
        echo '{"accuracy": 1}' >$SANDBOX_OUTPUT/metrics.json
      sweep: {n: [1]}
      gates: [{metric: accuracy, max: 2}]
    broken: {inline: exit 3}
"""
JSON_COMMANDS = (
    "plan p.yaml",
    "check p.yaml",
    "run p.yaml",
    "status last",
    "wait last",
    "ls",
    "why last",
    "results last",
    "cancel last",
    "resume last",
    "gc last --dry-run",
    "doctor",
)
USER_NAMED = ("scripts", "origins")  # the keys of these are paths and settings, not fields


def signature_facts(name, function):
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    required = []
    for position, each in enumerate(parameters):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield f"python {name} takes any {each.kind.description} argument"
            continue
        yield f"python {name} takes {each.name}"
        if each.kind is not each.KEYWORD_ONLY:
            yield f"python {name} takes {each.name} at position {position}"
        if each.default is each.empty:
            required.append(each.name)
        elif isinstance(each.default, bool | int | float | str | tuple | None):
            yield f"python {name} has {each.name}={each.default!r}"
    yield f"python {name} requires ({', '.join(required)})"


def python_facts():
    for module in map(import_module, ("launcher", "launcher.nemo", "common.ready")):
        for short_name in module.__all__:
            name, value = f"{module.__name__}.{short_name}", getattr(module, short_name)
            yield f"python {name}"
            if short_name == "Run":
                for method in RUN_METHODS:
                    yield from signature_facts(f"{name}.{method}", getattr(value, method))
            elif inspect.isclass(value) and issubclass(value, Exception):
                yield from (f"python {name} is a {base.__name__}" for base in value.__mro__[1:-2])
                yield f"python {name} has exit code {getattr(value, 'exit_code', None)}"
            elif callable(value):
                yield from signature_facts(name, value)


def command_facts(name, command):
    yield f"command {name}"
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    yield f"command {name} requires {sum(each.required for each in arguments)} arguments"
    for option in (each for each in command.params if isinstance(each, click.Option)):
        for flag in (*option.opts, *option.secondary_opts):
            yield f"command {name} {flag}{'' if option.is_flag else ' VALUE'}"
            yield from (f"command {name} {flag} {each}" for each in getattr(option.type, "choices", ()))
    if isinstance(command, click.Group):
        context = click.Context(command)
        for child in command.list_commands(context):
            yield from command_facts(f"{name} {child}", command.get_command(context, child))


def modelopt_command():
    """`launcher --yaml FILE` is a command of its own, whose module has moved since the release."""
    import launcher.cli

    package = Path(launcher.cli.__file__).parent
    path = next(package.rglob("modelopt.py")).relative_to(package).with_suffix("")
    module = import_module(".".join(["launcher.cli", *path.parts]))
    return next(each for each in vars(module).values() if isinstance(each, click.Command))


def key_facts(place, schema, root):
    """Follows references, so that it does not matter how the schema is divided into definitions."""
    if not isinstance(schema, dict):
        return
    if "$ref" in schema:
        _, section, name = schema["$ref"].split("/")
        yield from key_facts(place, root[section][name], root)
    for name, inner in schema.get("properties", {}).items():
        yield f"key {place}.{name}"
        yield from key_facts(f"{place}.{name}", inner, root)
    for inner in (*schema.get("anyOf", ()), *schema.get("allOf", ()), schema.get("items")):
        yield from key_facts(place, inner, root)
    yield from key_facts(f"{place}.*", schema.get("additionalProperties"), root)


def field_facts(place, value):
    if isinstance(value, list):
        for each in value:
            yield from field_facts(f"{place}[]", each)
    elif isinstance(value, dict):
        for name, each in value.items():
            yield f"json {place}.{name}"
            if name not in USER_NAMED:
                yield from field_facts(f"{place}.{name}", each)


def printed_facts(folder):
    def printed(*arguments):
        done = subprocess.run(
            [sys.executable, "-P", "-m", "launcher", *arguments],
            cwd=folder / "project",
            env=os.environ
            | {"LAUNCHER_HOME": str(folder / "home"), "LAUNCHER_CLUSTERS": str(folder / "clusters.yaml")},
            stdout=subprocess.PIPE,
            check=False,
        )
        return json.loads(done.stdout)

    (folder / "project").mkdir()
    (folder / "project/p.yaml").write_text(PIPELINE)
    (folder / "clusters.yaml").write_text("{default: here, clusters: {here: {backend: local}}}")
    for place, schema in (("file", printed("schema")), ("profiles", printed("schema", "--profiles"))):
        yield from key_facts(place, schema, schema)
    for command in map(str.split, JSON_COMMANDS):
        yield from field_facts(f"{command[0]} ", printed(*command, "--json"))


if __name__ == "__main__":
    from launcher.cli import group

    with tempfile.TemporaryDirectory() as temporary:
        facts = {
            *python_facts(),
            *command_facts("launcher", group),
            *command_facts("launcher --yaml", modelopt_command()),
            *printed_facts(Path(temporary)),
        }
    print("\n".join(sorted(facts)))

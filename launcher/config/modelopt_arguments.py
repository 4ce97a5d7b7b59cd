"""The KEY=VALUE arguments of Model-Optimizer's command line, as a `Resolution`."""

from collections.abc import Sequence
from typing import NamedTuple

from launcher.config.fields.reader import Reader
from launcher.config.merge.includes import FILES_READ
from launcher.config.merge.modelopt_preset import CommandLine
from launcher.config.merge.outline import open_document
from launcher.config.merge.pipeline import Options, Resolver
from launcher.config.mistakes import Report, nearest, unknown
from launcher.config.profiles import Profile
from launcher.config.resolve import overridden
from launcher.config.syntax.nodes import Node, Source
from launcher.errors import InputError, clip
from launcher.model.pipeline import Resolution

_TEXTS = ("hf_local", "job_dir", "user", "identity")
_SETTINGS = (*_TEXTS, "detach", "clean", "test_level")


class Launch(NamedTuple):
    resolution: Resolution
    detach: bool


def resolve_arguments(
    file: str | None, arguments: Sequence[str], options: Options, *, dry_run: bool
) -> Launch:
    """`file` is that of `--yaml`. `pipeline=@FILE` among the arguments names one too."""
    report = Report()
    settings: dict[str, Node] = {}
    bodies, overrides = [], []
    for argument in arguments:
        key, equals, value = argument.partition("=")
        node = Node(value, Source(clip(argument, 100), layer="flag"), plain=True)
        if key == "pipeline" and value.startswith("@"):
            bodies.append(value[1:])
        elif equals and key in _SETTINGS:
            settings[key] = node
        elif key not in ("pipeline", "job_name") and "." not in key and nearest(key, _SETTINGS) and equals:
            report.add(node, unknown("argument", key, [*_SETTINGS, "job_name"]))
        elif value == "None" and key.split(".")[-2:-1] == ["slurm_config"]:  # Model-Optimizer's null
            overrides.append(f"{key}=")
        else:
            overrides.append(argument)
    if len(bodies) + (file is not None) != 1:
        raise InputError("name one pipeline, with --yaml FILE or pipeline=@FILE")
    root = _wrapped(open_document(bodies[0], report)) if bodies else open_document(file or "", report)
    if isinstance(root.value, dict):  # the file may hold any argument of the command
        settings = {key: node for key, node in root.value.items() if key in _SETTINGS} | settings
        root = root.holding({key: node for key, node in root.value.items() if key not in _SETTINGS})

    reader = Reader(report)
    given = {key: node for key, node in settings.items() if not node.is_empty and node.value != "None"}
    texts = {key: reader.attempt(key, given[key], reader.line) for key in _TEXTS if key in given}
    if "hf_local" in settings and settings["hf_local"].source.layer and not settings["hf_local"].value:
        report.add(settings["hf_local"], "hf_local is empty; name the folder, or leave it out to use Slurm")
    detach = "detach" in given and reader.attempt("detach", given["detach"], reader.boolean)
    if "clean" in given and reader.attempt("clean", given["clean"], reader.boolean):
        report.add(given["clean"], "the launcher never deletes your files; run `git clean` yourself")
    if "test_level" in given:
        options = options._replace(
            test_level=reader.attempt("test_level", given["test_level"], reader.count) or 0
        )

    command = CommandLine(**texts, dry_run=dry_run)
    profile = Profile(command.cluster())
    root = overridden(root, overrides, profile, report)
    resolver = Resolver(root, profile, options._replace(command=command), report)
    return Launch(resolver.resolve(), bool(detach))


def _wrapped(root: Node) -> Node:
    """The file of `pipeline=@FILE` usually holds just what goes under `pipeline:`."""
    body = dict(root.entries())
    if not body or "pipeline" in body or FILES_READ in body:  # only a whole file can have `include`
        return root
    return root.holding({"job_name": body.pop("job_name"), "pipeline": root.holding(body)})

"""Gives a stored pipeline other values of its global variables, as `resume RUN lr=0.2` does.

Its texts are final, so the pipeline as it was written is resolved with the old values and with the new.
What differs between the two is carried over, and so earlier overrides and the profile stay as they were.
"""

import json
import os
from collections.abc import Collection
from contextlib import chdir, suppress
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from launcher.config.merge.feeds import variables_in, with_sources
from launcher.config.merge.modelopt_preset import CommandLine
from launcher.config.merge.outline import TASK_FILES
from launcher.config.merge.pipeline import Options, Resolver, Written
from launcher.config.mistakes import Report
from launcher.config.profiles import Profile
from launcher.config.syntax.nodes import Node, Source
from launcher.errors import InputError, Mistake, quoted
from launcher.model.pipeline import Cluster, Pipeline

_OR_ELSE = "override the task's own key, or start a new run"


class _Stored(Struct):
    root: Node
    task_keys: tuple[Node, ...]
    places: dict[str, Node]
    global_vars: dict[str, Node]
    flags: dict[str, Any]
    command: CommandLine | None
    folder: str


def written_text(written: Written) -> str:
    root, profile, options, folder = written
    flags = {name: getattr(options, name) for name in ("image", "gpus", "only", "test_level")}
    places = {key: node for key, node in profile.places.items() if key == "cpu_partition"}
    stored = _Stored(root, profile.task_keys, places, profile.global_vars, flags, options.command, folder)
    numbers: dict[Source, int] = {}
    data = msgspec.to_builtins(stored, enc_hook=lambda source: numbers.setdefault(source, len(numbers)))
    # The file of the profile also describes other clusters.
    hidden = {node.source for node in (*profile.task_keys, *places.values(), *profile.global_vars.values())}
    sources = [[each.name, "" if each in hidden else each.text, each.layer, each.file] for each in numbers]
    return json.dumps([sources, data])


def shared_text(text: str) -> str | None:
    """Without the files' text, which may have a secret. None if reading it would import a project's code."""
    with suppress(ValueError, TypeError, KeyError):
        sources, data = json.loads(text)
        if data["command"] is None and '"_target_"' not in json.dumps(data):
            return json.dumps(
                [[["the stored pipeline", "", layer, None] for _, _, layer, _ in sources], data]
            )
    return None


def _read(text: str) -> _Stored:
    try:
        listed, data = json.loads(text)
        sources = [Source(name, text, layer=layer, file=file) for name, text, layer, file in listed]
        return msgspec.convert(data, _Stored, dec_hook=lambda _, number: sources[number])
    except (ValueError, IndexError, TypeError, msgspec.ValidationError) as error:
        raise InputError(
            f"the run's pipeline as it was written cannot be read ({error}); {_OR_ELSE}"
        ) from None


def refill(
    pipeline: Pipeline, cluster: Cluster, text: str, values: dict[str, Node], set_later: Collection[str]
) -> Pipeline:
    """`text` is that of `written_text`. `set_later` are the variables that an earlier resume has set."""
    stored, at = _read(text), Source("the stored pipeline")
    declared = stored.global_vars | stored.root.entries("pipeline", "global_vars")
    old = {
        name: declared[name]
        if name not in set_later and name in declared and variables_in(declared[name])
        else Node(value, at, verbatim=True)
        for name, value in pipeline.global_vars.items()
    }
    if picker := stored.root.entries().get(TASK_FILES):
        for name in with_sources(variables_in(picker), old) & values.keys():
            raise InputError(f"{quoted(name)} chooses the tasks, so it cannot change; start a new run")
    before, after = (_resolved(stored, cluster, each, pipeline.secrets) for each in (old, old | values))
    try:
        new = replace(after, job_name=before.job_name, secrets=before.secrets)
        refilled: Pipeline = _carried_over(pipeline, before, new, "pipeline")
    except Mistake as mistake:
        raise InputError(f"the run's {', '.join(values)} cannot change: {mistake}; {_OR_ELSE}") from None
    return replace(refilled, secrets=after.secrets)  # a credential may be made of one of the variables


def _resolved(
    stored: _Stored, cluster: Cluster, variables: dict[str, Node], secrets: dict[str, str]
) -> Pipeline:
    body = stored.root.entries()["pipeline"]
    body = body.holding(body.entries() | {"global_vars": body.holding(variables)})
    root = stored.root.holding(stored.root.entries() | {"pipeline": body})
    profile = Profile(cluster, stored.task_keys, stored.places)
    options = Options(**stored.flags, command=stored.command)
    report = Report()
    report.secrets |= secrets
    try:
        # Relative mounts and typed tasks start there.
        with chdir(stored.folder if os.access(stored.folder, os.X_OK) else "/"):
            return Resolver(root, profile, options, report).resolve().pipeline
    except OSError as error:
        raise InputError(f"the run was started in {stored.folder}: {error.strerror}; {_OR_ELSE}") from None


def _carried_over(stored: Any, old: Any, new: Any, key: str) -> Any:
    """`stored`, with the change from `old` to `new`."""
    if old == new:
        return stored
    if stored == old:
        return new
    if isinstance(stored, Struct) and type(stored) is type(old) is type(new):
        key = getattr(stored, "name", key)
        fields = {
            name: _carried_over(
                getattr(stored, name), getattr(old, name), getattr(new, name), f"{key}.{name}"
            )
            for name in stored.__struct_fields__
        }
        return replace(stored, **fields)
    if all(isinstance(each, dict) for each in (stored, old, new)):
        names = stored | new
        entries = {name: _carried_over(stored.get(name), old.get(name), new.get(name), key) for name in names}
        return {name: value for name, value in entries.items() if value is not None or name in stored}
    if all(isinstance(each, tuple) for each in (stored, old, new)) and len(old) == len(new) <= len(stored):
        items = (_carried_over(*each, key) for each in zip(stored, old, new, strict=False))
        return (*items, *stored[len(old) :])
    raise Mistake(f"{key} is no longer what the file made of it, after an override or an edit of a class")

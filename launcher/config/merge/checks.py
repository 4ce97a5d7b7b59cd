"""Mistakes that show only once a task's layers are merged."""

import os
import re
from collections.abc import Callable, Iterator

from msgspec import Struct
from msgspec.structs import asdict, replace

from launcher.config.merge.settings import FORMS, Layer, Setting, is_given, under, value_of
from launcher.config.mistakes import Report, nearest, unknown
from launcher.config.syntax.nodes import Node
from launcher.config.syntax.variables import SHELL_SPECIAL, SWEEP, warn_of_bare_names
from launcher.errors import Problem, clip, quoted
from launcher.model import secrets
from launcher.model.locks import is_lock_file
from launcher.model.pipeline import Resolution, shell_name, word_text
from launcher.model.units import format_time

# What a task may read, as SANDBOX_<name>. A test compares it with the manual.
SANDBOX_VARIABLES = (
    "ATTEMPT", "CACHE", "CODE", "ITEM", "JOB_NAME", "LOCAL_RANK", "NEEDS", "NODE", "NODES", "OUTPUT", "PORT",
    "PROCESS_MARK", "PROVENANCE", "RANK", "REPLICA", "RUN_ID", "SCRATCH", "SERVICE", "SHARD", "SHARDS",
    "TASK", "WORLD_SIZE",
)  # fmt: skip
_SANDBOX_REFERENCE = re.compile(r"\$\{?SANDBOX_(?!VAR_|SWEEP_|SERVICE_)(\w+)")
_OF_A_SHARD = re.compile(r"\$\{?(SANDBOX_(?:SHARDS?|ITEM|SWEEP_\w+)|SLURM_ARRAY_TASK_ID)\b")
_THE_PROJECT = re.compile(r"(-e ?)?\./?(\[.*\])?")


def check_form(what: str, settings: Layer, at: Node, report: Report) -> None:
    forms = [form for form in FORMS if value_of(settings, form) is not None]
    if len(forms) > 1:
        report.add(settings[forms[-1]].node, f"{what} has {' and '.join(forms)}; keep exactly one of them")
    elif not any(is_given(settings, form) for form in FORMS):
        report.add(at, f"{what} has nothing to run; give it script, inline or _target_")
    elif forms and not settings[forms[0]].value.strip():
        report.add(settings[forms[0]].node, f"{forms[0]} is blank; give {what} something to run")
    if forms == ["inline"] and value_of(settings, "args"):
        report.add(
            settings["args"].node, "args cannot be used with inline; write them in the command, or use script"
        )
    if forms and value_of(settings, "config") and not is_given(settings, "_target_"):
        report.add(
            settings["config"].node, "config fills the fields of a _target_; add one, or remove config"
        )
    if "\n" in value_of(settings, "script", ""):
        report.add(settings["script"].node, "script names a file; for lines of bash, use inline")


def check_distinct(what: str, nodes: dict[str, Node], spell: Callable[[str], str], report: Report) -> None:
    seen: dict[str, str] = {}
    for name, node in nodes.items():
        first = seen.setdefault(spell(name), name)
        if first != name:
            message = f"the {what} {quoted(first)} and {quoted(name)} would both be {clip(spell(name))}"
            report.add(node, f"{message} in a variable's name; rename one")


def check_task(settings: Layer, services: dict[str, Layer], report: Report) -> None:
    sweep = under(settings, "sweep")
    for what, group in (("services", under(settings, "services")), ("sweep names", sweep)):
        nodes = {name: found.node for name, found in group.items()}
        nodes |= dict(value_of(settings, "uses", ())) if what == "services" else {}
        check_distinct(what, nodes, lambda name: shell_name(name).upper(), report)
    if sweep and value_of(settings, "slurm_config.array"):
        report.add(settings["slurm_config.array"].node, "a sweep makes its own array; remove array or sweep")
    _check_service_names(settings, services, report)
    for program in (settings, *services.values()):
        _check_sweep_names(program, settings, report)
        _warn_of_misspelled_variables(program, report)
        if value_of(program, "balance") and value_of(program, "optional"):
            message = "a service cannot have both balance and optional, as balance needs all replicas"
            message += "; remove one key"
            report.add(program["balance"].node, message)
        if value_of(program, "sandbox.network") == "none":
            at = program["sandbox.network"].node
            if services:
                report.add(
                    at, "`network: none` would cut the task off from its services; remove one of the two"
                )
            elif value_of(settings, "slurm_config.nodes", 1) > 1:
                report.add(at, "`network: none` would cut the nodes off from each other; use one node")


def _check_service_names(settings: Layer, services: dict[str, Layer], report: Report) -> None:
    known = [f"SANDBOX_SERVICE_{shell_name(name).upper()}_URL" for name in services]
    for word in value_of(settings, "args", ()):
        for name in (part.name for part in word if not isinstance(part, str) and part.default is None):
            is_url = name.startswith("SANDBOX_SERVICE_") and name.endswith("_URL")
            if is_url and name not in known and f"environment.{name}" not in settings:
                fix = f"use ${' or $'.join(known)}" if known else "add it under services, or to uses"
                report.add(settings["args"].node, f"${name} names no service of this task; {fix}")


def check_time(settings: Layer, report: Report) -> None:
    """Separate from check_task, because it needs the profile, which may supply any of these keys."""
    limit = value_of(settings, "slurm_config.time")
    unlimited = limit == 0 or not is_given(settings, "slurm_config.time")
    if signal := value_of(settings, "slurm_config.signal"):
        at = settings["slurm_config.signal"].node
        if unlimited:
            report.add(
                at, "signal is sent before the time limit, but the task has none; set slurm_config.time"
            )
        elif limit and signal.seconds >= limit:
            report.add(
                at,
                f"the signal would be due before the task starts, as time is {format_time(limit)}; "
                "lower the seconds after the @, or raise time",
            )
    elif value_of(settings, "continuations") and unlimited:
        message = "continuations start at the time limit, but the task has none; set slurm_config.time"
        report.add(settings["continuations"].node, message)


def settle_lock(program: Layer, root: str, report: Report) -> None:
    """A `lock` in `defaults` reaches only the programs that have a lock file."""
    if is_lock_file(value_of(program, "reqs_file")):
        return
    if value_of(program, "lock"):
        found = program.pop("lock")
        if found.origin.layer != "defaults":
            report.add(
                found.node, "lock applies to `reqs_file: uv.lock` or pylock.toml; add that, or remove lock"
            )
    if any(map(_THE_PROJECT.fullmatch, value_of(program, "reqs", ()))) and os.path.exists(f"{root}/uv.lock"):
        report.warn(
            program["reqs"].node,
            "pip does not read uv.lock, so versions may differ from it; use `reqs_file: uv.lock` instead",
        )


def _shard_texts(program: Layer) -> Iterator[tuple[str, Setting, bool]]:
    """Each text that may hold `<<sweep.x>>`, and whether bash will read it."""
    for key, found in program.items():
        if found.value is None:
            continue
        if key in ("script", "inline"):
            yield found.value, found, key == "inline"
        elif key.startswith("environment."):
            yield found.value.text, found, False
        elif key == "args":
            yield "\n".join(map(word_text, found.value)), found, False
        elif key == "reqs":
            yield "\n".join(found.value), found, False
        elif key == "gates":
            yield "\n".join(gate.file for gate in found.value), found, False
        elif key == "reuse":
            yield "\n".join(found.value.inputs), found, False


def _check_sweep_names(program: Layer, task: Layer, report: Report) -> None:
    swept = under(task, "sweep")
    for text, found, for_shell in _shard_texts(program):
        if swept and not found.node.verbatim:
            warn_of_bare_names(text, "sweep", swept, found.node, report)
        for name in dict.fromkeys(SWEEP.findall(text)):
            placeholder = f"<<sweep.{name}>>"
            if f"sweep.{name}" not in task:
                message = unknown("sweep variable", name, swept)
                report.add(found.node, message, near=placeholder)
            elif for_shell and (
                bad := next(filter(re.compile(SHELL_SPECIAL).search, task[f"sweep.{name}"].value or ()), None)
            ):
                variable = shell_name(name).upper()
                message = (
                    f"the shell would interpret the value {quoted(bad)} of {placeholder}; "
                    f'add `{variable}: {placeholder}` to environment, and write "${variable}"'
                )
                report.add(found.node, message, near=placeholder)


def check_has_no_shard(service: Layer, report: Report) -> None:
    for text, found, _ in _shard_texts(service):
        if named := _OF_A_SHARD.search(text):
            message = f"a shared service is the same for every shard, so it has no ${named[1]}"
            report.add(found.node, f"{message}; move it to the task's own `services`", near=named[1])


def _warn_of_misspelled_variables(program: Layer, report: Report) -> None:
    for text, found, _ in _shard_texts(program):
        for name in dict.fromkeys(_SANDBOX_REFERENCE.findall(text)):
            is_own = f"environment.SANDBOX_{name}" in program or f"SANDBOX_{name}=" in text
            if name not in SANDBOX_VARIABLES and not is_own and (meant := nearest(name, SANDBOX_VARIABLES)):
                message = f"the launcher does not set $SANDBOX_{clip(name)}; did you mean $SANDBOX_{meant}?"
                report.warn(found.node, message, near=f"SANDBOX_{name}")


def misplaced_secrets(resolution: Resolution) -> Iterator[Problem]:
    """Only a rank can fill a secret in. Any other key would show it, in a record or to a scheduler."""
    pipeline = resolution.pipeline
    places: dict[str, Struct] = {
        "": replace(pipeline, tasks=(), services=(), global_vars={}, secrets={}),
        "cluster.": replace(resolution.cluster, executor=None),
    }
    places |= {f"services.{each.name}.": each for each in pipeline.services}
    for task in pipeline.tasks:
        places[f"tasks.{task.name}."] = replace(task, services=())
        places |= {f"tasks.{task.name}.services.{each.name}.": each for each in task.own_services}
    for prefix, place in places.items():
        fields = asdict(place)
        if resources := fields.pop("resources", None):
            fields |= {f"slurm_config.{name}": value for name, value in asdict(resources).items()}
        for key, value in fields.items():
            if key not in ("environment", "args", "inline") and (names := secrets.names_in(repr(value))):
                fix = (
                    "set PIP_EXTRA_INDEX_URL in environment, or write ${NAME} in a reqs_file"
                    if key == "reqs"
                    else "pass it in environment, or rename it if it is none"
                )
                name = names[0].removeprefix(secrets.GIVEN)
                yield resolution.problem(
                    prefix + key, f"{name} is a credential, and {key} cannot keep it secret; {fix}"
                )

"""Which keys decide whether two tasks do the same work.

A new field of the model counts, and tests/reuse/test_counted.py fails until it is in one of these tables.
"""

import json
from collections.abc import Iterator

import msgspec
from msgspec import Struct

from launcher.model.pipeline import Lock, Pipeline, Program, Resources, Service, Task

COUNTED: dict[type, set[str]] = {
    Program: {"name", "script", "args", "inline", "reqs", "reqs_file", "environment", "isolation"} | {"lock"},
    Lock: {"extras", "groups", "from_image", "default_groups"},
    Task: {"uses"},
    Service: {"inherit", "replicas", "optional", "balance"},
    Resources: {"container_mounts", "mount_home", "docker_user", "nodes", "ntasks_per_node", "gpus_per_node"}
    | {"mpi", "srun_args"},
}
# The value itself does not count, but what it stands for does: an image's digest, a sweep's point.
COUNTED_INDIRECTLY: dict[type, set[str]] = {
    Pipeline: {"tasks", "code", "global_vars", "services"},
    Service: {"needs"},
    Program: {"resources"},
    Task: {"needs", "needs_each", "when", "services", "sweep", "reuse", "for_each"},
    Resources: {"container", "array", "additional_parameters"},
}
NOT_COUNTED: dict[type, set[str]] = {
    Pipeline: {"job_name", "assets", "note", "pack", "secrets"},
    Program: {"cleared"},
    Task: {"retries", "continuations", "allow_to_fail", "skip", "gates", "stall", "max_parallel"},
    Service: {"ready", "own_nodes"},
    Resources: {"gpu_type", "cpus_per_task", "mem_mib", "time_seconds", "partition", "account", "qos"}
    | {"constraint", "reservation", "exclusive", "segment", "requeue", "signal"},
}
_KEY_NAMES = {"isolation": "sandbox"}


def counted_settings(program: Program) -> dict[str, str]:
    """The settings that count, by key. Defaults are left out, so adding a key invalidates no result."""
    settings = dict(_changed_fields(program)) | dict(_changed_fields(program.resources))
    if settings.pop("environment", None):
        for name, value in program.environment.items():  # of a secret, this is only its name
            settings[f"environment.{name}"] = f"{value.kind}:{value.text}"
    if program.args:  # a reference to a variable differs from the text `$NAME`
        words = [[each if isinstance(each, str) else [str(each)] for each in word] for word in program.args]
        settings["args"] = json.dumps(words, ensure_ascii=False)
    for option, text in program.resources.additional_parameters.items():
        if "gpu" in option or (option in ("gres", "tres-per-task") and "gpu" in (text or "")):
            settings[f"additional_parameters.{option}"] = text or ""
    return settings


def _changed_fields(model: Struct) -> Iterator[tuple[str, str]]:
    tables = (*COUNTED_INDIRECTLY.items(), *NOT_COUNTED.items())
    left_out = {name for kind, names in tables if isinstance(model, kind) for name in names}
    blank = type(model)(name="") if isinstance(model, Program) else type(model)()
    for name in model.__struct_fields__:
        value = getattr(model, name)
        if name not in left_out and value != getattr(blank, name):
            text = (
                value
                if isinstance(value, str)
                else json.dumps(msgspec.to_builtins(value), ensure_ascii=False)
            )
            yield _KEY_NAMES.get(name, name), text

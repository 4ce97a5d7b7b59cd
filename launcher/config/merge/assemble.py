"""Makes resolved tasks and services out of merged settings."""

from math import prod
from typing import Any

from launcher.config.fields.keys import SLURM_KEYS
from launcher.config.merge.settings import MOUNTS, PARAMETERS, Layer, under, value_of
from launcher.model.pipeline import Array, Isolation, Readiness, Resources, Service, Task

RENAMED = {"mem": "mem_mib", "time": "time_seconds"}
_RESOURCES = frozenset(Resources.__struct_fields__)
# A stored pipeline leaves these out where they are empty.
_OPTIONAL = frozenset(
    key
    for key in SLURM_KEYS.keys() - {"container", "gpus_per_node"}
    if getattr(Resources(), RENAMED.get(key, key), False) is None
)


def _values(layer: Layer, key: str) -> dict[str, Any]:
    return {name: found.value for name, found in under(layer, key).items()}


def shard_count(settings: Layer) -> int:
    """0 for a task that has no shards."""
    if sweep := _values(settings, "sweep"):
        return prod(map(len, sweep.values()))
    return len(value_of(settings, "slurm_config.array", Array(())).indices)


def _cleared(settings: Layer) -> tuple[str, ...]:
    emptied = (key.removeprefix("slurm_config.") for key, found in settings.items() if found.value is None)
    return tuple(
        sorted(key for key in emptied if key in _OPTIONAL or key.startswith("additional_parameters."))
    )


def _program(name: str, settings: Layer) -> dict[str, Any]:
    given = {RENAMED.get(key, key): value for key, value in _values(settings, "slurm_config").items()}
    resources = {key: value for key, value in given.items() if key in _RESOURCES}
    resources["gpus_per_node"] = resources.get("gpus_per_node") or None
    resources["container_mounts"] = tuple(_values(settings, MOUNTS).values())
    resources["additional_parameters"] = {
        key: text or None for key, text in _values(settings, PARAMETERS).items()
    }
    if under(settings, "sweep"):
        resources["array"] = Array(tuple(range(shard_count(settings))))
    return {
        "name": name,
        "script": value_of(settings, "script"),
        "args": value_of(settings, "args", ()),
        "inline": value_of(settings, "inline"),
        "reqs": value_of(settings, "reqs", ()),
        "reqs_file": value_of(settings, "reqs_file") or None,
        "environment": _values(settings, "environment"),
        "resources": Resources(**resources),
        "isolation": Isolation(**_values(settings, "sandbox")),
        "cleared": _cleared(settings),
    }


def assemble_service(name: str, settings: Layer) -> Service:
    ready = value_of(settings, "ready", Readiness())
    return Service(**_program(name, settings), ready=ready, replicas=value_of(settings, "replicas", 1))


def assemble_task(name: str, settings: Layer, services: dict[str, Layer], needs: tuple[str, ...]) -> Task:
    return Task(
        **_program(name, settings),
        needs=needs,
        retries=value_of(settings, "retries", 0),
        continuations=value_of(settings, "continuations", 0),
        allow_to_fail=value_of(settings, "allow_to_fail", False),
        skip=value_of(settings, "skip", False),
        services=tuple(assemble_service(*service) for service in services.items()),
        gates=value_of(settings, "gates", ()),
        sweep=_values(settings, "sweep"),
    )

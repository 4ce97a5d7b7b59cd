"""Makes resolved tasks and services out of merged settings."""

from msgspec.structs import replace

from launcher.config.fields.keys import SERVICE_KEYS, SLURM_KEYS, TASK_KEYS
from launcher.config.fields.kinds import Data, Table, stored
from launcher.config.fields.values import gather_sweep
from launcher.config.merge.settings import Layer, under, value_of
from launcher.model import sweeps
from launcher.model.pipeline import Array, Resources, Service, Task

# A stored pipeline leaves these out where they are empty.
_OPTIONAL = {name for name, field, _ in stored(SLURM_KEYS) if getattr(Resources(), field) is None}
_OPTIONAL -= {"container", "gpus_per_node"}


def _values(settings: Layer, path: str) -> Data:
    return {name: found.value for name, found in under(settings, path).items()}


def sweep_of(settings: Layer) -> sweeps.Sweep:
    return gather_sweep(_values(settings, "sweep"))


def shard_count(settings: Layer) -> int:
    """0 for a task that has no shards."""
    array = value_of(settings, "slurm_config.array", Array(()))
    return sweeps.size(sweep_of(settings)) or len(array.indices)


def _fields(keys: Table, settings: Layer, prefix: str = "") -> Data:
    fields = {}
    for name, field, kind in stored(keys):
        path = prefix + name
        if kind.gather:
            entries = _fields(kind.keys, settings, f"{path}.") if kind.keys else _values(settings, path)
            fields[field] = kind.gather(entries)
        elif (value := value_of(settings, path)) is not None:
            fields[field] = value
    return fields


def _program(name: str, keys: Table, settings: Layer) -> Data:
    emptied = (key.removeprefix("slurm_config.") for key, found in settings.items() if found.value is None)
    cleared = sorted(key for key in emptied if key in _OPTIONAL or key.startswith("additional_parameters."))
    return _fields(keys, settings) | {"name": name, "cleared": tuple(cleared)}


def assemble_task(
    name: str, settings: Layer, services: dict[str, Layer], needs: tuple[str, ...], twins: tuple[str, ...]
) -> Task:
    beside = tuple(Service(**_program(each, SERVICE_KEYS, layer)) for each, layer in services.items())
    task = Task(**_program(name, TASK_KEYS, settings))
    array = Array(tuple(range(sweeps.size(task.sweep)))) if task.sweep else task.resources.array
    # The task's job also holds the GPUs of its services.
    gpu_type = next(filter(None, (each.resources.gpu_type for each in (task, *beside))), None)
    return replace(
        task,
        needs=needs,
        needs_each=twins,
        services=beside,
        resources=replace(task.resources, array=array, gpu_type=gpu_type),
    )

"""Makes resolved tasks and services out of merged settings, and out of those of the tasks they need."""

from msgspec.structs import replace

from launcher.config.fields.keys import SERVICE_KEYS, SLURM_KEYS, TASK_KEYS
from launcher.config.fields.kinds import Data, Table, stored
from launcher.config.merge.settings import Layer, setting, under, value_of
from launcher.config.mistakes import Report, unknown
from launcher.model import sweeps
from launcher.model.pipeline import Array, Resources, Service, Task
from launcher.model.sweeps import PLACEHOLDER, spellings

ARRAY = "slurm_config.array"
# A stored pipeline leaves these out where they are empty.
_OPTIONAL = {name for name, field, _ in stored(SLURM_KEYS) if getattr(Resources(), field) is None}
_OPTIONAL -= {"container", "gpus_per_node"}


def _values(settings: Layer, path: str) -> Data:
    return {name: found.value for name, found in under(settings, path).items()}


def _sweep_of(settings: Layer) -> sweeps.Sweep:
    """A list of points is one setting, and a grid has one for each name."""
    return value_of(settings, "sweep") or _values(settings, "sweep")


def shard_count(settings: Layer) -> int:
    """0 for a task that has no shards."""
    array = value_of(settings, ARRAY, Array(()))
    return sweeps.size(_sweep_of(settings)) or len(array.indices)


def _fields(keys: Table, settings: Layer) -> Data:
    """Only for the keys that are given. The model's defaults supply the rest."""
    fields = {}
    given = {path.partition(".")[0] for path in settings}
    for name, field, kind in stored({name: keys[name] for name in given if name in keys}):
        if kind.gather:
            entries = _fields(kind.keys, under(settings, name)) if kind.keys else _values(settings, name)
            fields[field] = kind.gather(entries)
        elif (value := value_of(settings, name)) is not None:
            fields[field] = value
    return fields


def _program(name: str, keys: Table, settings: Layer) -> Data:
    emptied = (key.removeprefix("slurm_config.") for key, found in settings.items() if found.value is None)
    cleared = sorted(key for key in emptied if key in _OPTIONAL or key.startswith("additional_parameters."))
    return _fields(keys, settings) | {"name": name, "cleared": tuple(cleared)}


def assemble_service(name: str, settings: Layer, needs: tuple[str, ...] = ()) -> Service:
    return Service(**_program(name, SERVICE_KEYS, settings), needs=needs)


def assemble_task(
    name: str,
    settings: Layer,
    services: dict[str, Layer],
    needs: tuple[str, ...],
    twins: tuple[str, ...],
    used: dict[str, Service],
) -> Task:
    beside = tuple(used.get(each) or assemble_service(each, layer) for each, layer in services.items())
    task = Task(**_program(name, TASK_KEYS, settings))
    sweep = _sweep_of(settings)
    array = Array(tuple(range(sweeps.size(sweep)))) if sweep else task.resources.array
    # The task's job also holds the GPUs of its services.
    gpu_type = next(filter(None, (each.resources.gpu_type for each in (task, *beside))), None)
    return replace(
        task,
        needs=needs,
        needs_each=twins,
        services=beside,
        uses=tuple(used),
        sweep=sweep,
        resources=replace(task.resources, array=array, gpu_type=gpu_type),
    )


def shards_in(settings: Layer) -> tuple[object, ...]:
    return sweeps.axes(_sweep_of(settings)), value_of(settings, ARRAY, Array(())).indices


def take_shards_of(theirs: Layer, own: Layer, because: str) -> None:
    own |= {key: found for key, found in theirs.items() if key.partition(".")[0] == "sweep"}
    if array := value_of(theirs, ARRAY):
        own[ARRAY] = setting(Array(array.indices), own[because].node, own[because].origin.layer)


def take_shards(name: str, twins: tuple[str, ...], layers: dict[str, Layer], report: Report) -> None:
    """Gives the task the sweep or array of its twins, which have theirs already."""
    own, source = layers[name], "this task"
    for twin in twins:
        theirs, at = layers[twin], own["needs_each"].node
        if value_of(theirs, "for_each"):  # for_each.py reports it
            continue
        if not shard_count(theirs):
            report.add(at, f"needs_each: {twin} has no sweep or array; list it under needs instead")
        elif not shard_count(own):
            take_shards_of(theirs, own, "needs_each")
            source = twin
        elif shards_in(own) != shards_in(theirs):
            fix = "remove this task's sweep or array" if source == "this task" else "list one under needs"
            report.add(at, f"needs_each: {twin} has different shards from {source}; {fix}")


def leaves_output_folder(path: str) -> bool:
    return path.startswith(("/", "$SANDBOX_SCRATCH/")) or ".." in path.split("/")


def baselines_of(name: str, twins: tuple[str, ...], layers: dict[str, Layer], report: Report) -> list[str]:
    """The tasks that this task's gates compare with."""
    found = []
    for gate in (gate for gate in value_of(layers[name], "gates", ()) if gate.baseline):
        at, baseline = layers[name]["gates"].node, gate.baseline
        swept = {
            each: value_of(layers[name], f"sweep.{each}") or [""] for each in PLACEHOLDER.findall(gate.file)
        }
        if any(leaves_output_folder(each) for each in spellings(gate.file, swept)):
            report.add(
                at, "with a baseline, file is read from the output folder of each task; name a file inside it"
            )
        if baseline == name:
            report.add(at, f"baseline: {name} cannot be its own baseline; name another task")
        elif baseline not in layers:
            report.add(at, "baseline: " + unknown("task", baseline, layers))
        else:
            found.append(baseline)
            if baseline not in twins and shard_count(layers[baseline]):
                report.add(
                    at,
                    f"baseline: {baseline} has a value for each of its shards; name a task that has none, "
                    f"or add `needs_each: [{baseline}]` to compare shard by shard",
                )
    return found

"""`needs_each` and the baselines of gates: the settings of a task that depend on another task's."""

from collections.abc import Mapping

from launcher.config.merge.assemble import shard_count, sweep_of
from launcher.config.merge.settings import Layer, setting, value_of
from launcher.config.mistakes import Report, unknown
from launcher.model import sweeps
from launcher.model.pipeline import Array

ARRAY = "slurm_config.array"


def _shards(settings: Layer) -> tuple[object, ...]:
    return sweeps.axes(sweep_of(settings)), value_of(settings, ARRAY, Array(())).indices


def take_shards(name: str, twins: tuple[str, ...], layers: Mapping[str, Layer], report: Report) -> None:
    """Gives the task the sweep or array of its twins, which have theirs already."""
    own, source = layers[name], "this task"
    for twin in twins:
        theirs, at = layers[twin], own["needs_each"].node
        if not shard_count(theirs):
            report.add(at, f"needs_each: {twin} has no sweep or array; list it under needs instead")
        elif not shard_count(own):
            own |= {key: found for key, found in theirs.items() if key.startswith("sweep.")}
            if array := value_of(theirs, ARRAY):
                own[ARRAY] = setting(Array(array.indices), at, own["needs_each"].origin.layer)
            source = twin
        elif _shards(own) != _shards(theirs):
            fix = "remove this task's sweep or array" if source == "this task" else "list one under needs"
            report.add(at, f"needs_each: {twin} has different shards from {source}; {fix}")


def baselines(name: str, layers: Mapping[str, Layer], report: Report) -> tuple[str, ...]:
    found = []
    for gate in value_of(layers[name], "gates", ()):
        if gate.baseline == name:
            report.add(
                layers[name]["gates"].node, f"baseline: {name} cannot be its own baseline; name another task"
            )
        elif gate.baseline in layers:
            found.append(gate.baseline)
        elif gate.baseline:
            report.add(layers[name]["gates"].node, "baseline: " + unknown("task", gate.baseline, layers))
    return tuple(found)


def check_baselines(name: str, twins: tuple[str, ...], layers: Mapping[str, Layer], report: Report) -> None:
    for baseline in dict.fromkeys(gate.baseline for gate in value_of(layers[name], "gates", ())):
        if baseline in layers and baseline not in (name, *twins) and shard_count(layers[baseline]):
            message = (
                f"baseline: {baseline} has a value for each of its shards; name a task that has none, "
                f"or add `needs_each: [{baseline}]` to compare shard by shard"
            )
            report.add(layers[name]["gates"].node, message)

"""What `for_each` needs from the other tasks, and the keys that it does not go with."""

from launcher.config.merge.assemble import shard_count, shards_in, take_shards_of
from launcher.config.merge.settings import Layer, value_of
from launcher.config.mistakes import Report, unknown

_INSTEAD = {
    "needs_each": "use needs",
    "reuse": "set `reuse: false`",
    "uses": "a shared service would hold its GPUs between items, so put it under the task's own `services`",
    "when": "set `when: success`",
}


def producer_of(name: str, layers: dict[str, Layer], report: Report) -> tuple[str, ...]:
    """Empty if the task has none. It gets the producer's sweep or array, which is final by now."""
    own = layers[name]
    for twin, node in value_of(own, "needs_each", ()):
        if value_of(layers.get(twin, {}), "for_each"):
            report.add(
                node, f"needs_each: the shards of {twin} are not known in advance; list it under needs"
            )
    for gate in value_of(own, "gates", ()):
        if value_of(layers.get(gate.baseline, {}), "for_each"):
            message = f"baseline: {gate.baseline} has a value for each of its items; name another task"
            report.add(own["gates"].node, message)
    if not value_of(own, "for_each"):
        return ()
    at, producer = own["for_each"].node, own["for_each"].value.task
    if producer not in layers:
        report.add(at, "for_each: " + unknown("task", producer, layers))
        return ()
    if value_of(layers[producer], "for_each"):
        report.add(at, f"for_each: {producer} has for_each itself; name a task that has none")
        return ()
    if not shard_count(own):
        take_shards_of(layers[producer], own, "for_each")
    elif shards_in(own) != shards_in(layers[producer]):
        report.add(at, "for_each makes the task's shards; remove its sweep or array")
    conflicts = {
        "needs_each": value_of(own, "needs_each"),
        "reuse": value_of(own, "reuse"),
        "uses": value_of(own, "uses"),
        "when": value_of(own, "when", "success") != "success",
    }
    for key in filter(conflicts.__getitem__, conflicts):
        report.add(own[key].node, f"a task with for_each cannot have {key}; {_INSTEAD[key]}")
    if any(gate.baseline == producer for gate in value_of(own, "gates", ())):
        report.add(own["gates"].node, f"baseline: {producer} still runs when an item is judged; name another")
    return (producer,)

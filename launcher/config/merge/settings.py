"""Layers of typed values under dotted keys, so that merging them is little more than `update`."""

from collections.abc import Callable, Collection, Iterable
from typing import Any

from msgspec import Struct

from launcher.config.syntax.nodes import Node
from launcher.model.pipeline import Origin

FORMS = ("script", "inline", "_target_")
RECORDS = ("lock", "reuse", "stall", "for_each", "ready")  # mappings that are read as one value
WAYS = frozenset({"http", "tcp", "command"})  # of `ready`, which takes one
MOUNTS = "slurm_config.container_mounts"
SRUN_ARGS = "slurm_config.srun_args"
PARAMETERS = "slurm_config.additional_parameters"


class Setting(Struct):
    """A `value` of None removes an inherited value. `failed` means that its mistake is already reported."""

    value: Any
    node: Node
    origin: Origin
    failed: bool = False


Layer = dict[str, Setting]
Rule = Callable[[str, Node, Node], Node]  # takes a key, and its weaker and stronger value


def origin_of(node: Node, layer: str) -> Origin:
    return Origin(node.source.layer or layer, *node.source.locate(node.line))


def setting(value: object, node: Node, layer: str = "", *, failed: bool = False) -> Setting:
    return Setting(value, node, origin_of(node, layer), failed)


def value_of(layer: Layer, key: str, default: Any = None) -> Any:
    found = layer.get(key)
    return default if found is None or found.value is None else found.value


def is_given(layer: Layer, key: str) -> bool:
    """True for a value with a mistake too, which must not be reported again as missing."""
    found = layer.get(key)
    return found is not None and (found.failed or found.value is not None)


def under(layer: Layer, key: str) -> Layer:
    """The entries of the mapping at `key` that have a value."""
    prefix = key + "."
    start = len(prefix)
    return {
        name[start:]: found
        for name, found in layer.items()
        if name.startswith(prefix) and found.value is not None
    }


def merge(layers: Iterable[Layer]) -> Layer:
    """Weakest first."""
    merged: Layer = {}
    for layer in filter(None, layers):
        for key in displaced_by([form for form in FORMS if is_given(layer, form)]):
            merged.pop(key, None)
        if cleared := tuple(f"{group}." for group in ("services", "sweep") if group in layer):
            merged = {key: found for key, found in merged.items() if not key.startswith(cleared)}
        # A grid replaces a list of points.
        if value_of(merged, "sweep") and "sweep" not in layer and under(layer, "sweep"):
            merged = {key: found for key, found in merged.items() if key.partition(".")[0] != "sweep"}
        for key, stronger in layer.items():
            weaker = merged.get(key)
            merged[key] = _combine(key, weaker, stronger) if weaker and weaker.value else stronger
    return merged


def displaced_by(forms: Collection[str]) -> list[str]:
    """The keys that a weaker layer loses when a stronger one says what to run."""
    companions = {"args": "script", "config": "_target_"}
    return [*FORMS, *(key for key, form in companions.items() if form not in forms)] if forms else []


def _combine(key: str, weaker: Setting, stronger: Setting) -> Setting:
    if key == SRUN_ARGS:
        added = stronger.value or ()
        # A stored pipeline already starts with its profile's.
        value = added if added[: len(weaker.value)] == weaker.value else weaker.value + added
    elif stronger.value is None:
        return stronger
    elif (
        key == "gates" and stronger.node.items() and not any(each.is_empty for each in stronger.node.items())
    ):
        value = tuple(dict.fromkeys((*weaker.value, *stronger.value)))
    elif key == "config":
        value = merge_nodes(weaker.value, stronger.value)
    elif key.startswith("services."):
        value = merge([weaker.value, stronger.value])
    else:
        return stronger
    return Setting(value, stronger.node, stronger.origin)


def merge_records(weaker: Node, stronger: Node) -> Node:
    """For the `RECORDS`, before they are read."""
    if WAYS & stronger.entries().keys():
        weaker = weaker.holding({key: node for key, node in weaker.entries().items() if key not in WAYS})
    return merge_nodes(weaker, stronger)


def merge_nodes(
    weaker: Node, stronger: Node, rule: Rule = lambda key, weaker, stronger: merge_nodes(weaker, stronger)
) -> Node:
    """`rule` decides where two mappings both have a key. By default they merge at every depth."""
    if not (isinstance(weaker.value, dict) and isinstance(stronger.value, dict)):
        return stronger
    merged = dict(weaker.value)
    for key, node in stronger.value.items():
        merged[key] = rule(key, merged[key], node) if key in merged else node
    return stronger.holding(merged)

"""Notes where a task's lists are stored otherwise than they were written, for config/stored_keys.py."""

from collections.abc import Iterator
from itertools import takewhile

from msgspec.structs import replace

from launcher.config.merge.added_words import is_added
from launcher.config.merge.feeds import variables_in, with_services, words_in
from launcher.config.merge.settings import MOUNTS, Layer, under, value_of
from launcher.config.syntax.nodes import Node
from launcher.model.labels import Feed


def with_numbering(
    feed: Feed, task: Node, settings: Layer, services: dict[str, Layer], defaults: Layer, built: Layer | None
) -> Feed:
    """`built` is what the task's class made, if it has one."""
    every = with_services(settings, services)
    renumbered = dict(_renumbered(every))
    gates, default = value_of(settings, "gates", ()), value_of(defaults, "gates", ())
    default = default if gates[: len(default)] == default else ()
    of_class = [*takewhile(value_of(built or {}, "gates", ()).__contains__, gates[len(default) :])]
    own = task.entries().get("gates")
    # A `null` is not stored, nor a gate that is there already.
    if own and len(own.items()) != len(gates) - len(default) - len(of_class):
        renumbered["gates"] = 0
    if default and len(defaults["gates"].node.items()) != len(default):
        renumbered["defaults.gates"] = 0
    is_last = [
        key == "args" and item is found.node.items()[-1]
        for key, found in every.items()
        if key.rpartition(".")[2] == "args"
        for item in filter(is_added, found.node.items())
    ]
    words = ("last" if all(is_last) else "elsewhere") if is_last else "" if built is None else "nowhere"
    return replace(
        feed, default_gates=len(default), built_gates=len(of_class), renumbered=renumbered, words=words
    )


def _renumbered(layer: Layer) -> Iterator[tuple[str, int]]:
    """A stored list has an item for each word, and has the inherited items too."""
    for key, found in layer.items():
        if not isinstance(items := found.node.value, list) or found.value is None:
            continue
        name = key.rpartition(".")[2]
        if key.endswith(MOUNTS):
            if [each.node for each in under(layer, key).values()] != items:
                yield key, 0
        elif name == "args":
            is_one = [not is_added(each) and len([*words_in(each.holding([each]))]) == 1 for each in items]
            if not all(is_one):
                yield key, is_one.index(False)
        elif name in ("reqs", "srun_args") and not (
            len(found.value) == len(items) and all(map(_is_stored_as, items, found.value))
        ):
            yield key, 0


def _is_stored_as(item: Node, word: str) -> bool:
    return item.value == word or bool(variables_in(item) and " " not in str(item.value))

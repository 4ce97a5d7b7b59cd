"""Traces which variables and overrides end up in a task, from the nodes that its settings were read from."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice

from launcher.config.merge.settings import Layer, Setting
from launcher.config.syntax.nodes import Effect, Node, Source
from launcher.config.syntax.words import is_json_object, split_words
from launcher.errors import Mistake
from launcher.model.labels import Feed
from launcher.model.pipeline import shell_name, word_text
from launcher.model.secrets import hidden

_VARIABLE = re.compile(r"<<global_vars\.([^<>\n]*)>>")
_READ_BY_THE_JOB = re.compile(r"<<sweep\.([^<>\n]*)>>|SANDBOX_SWEEP_(\w+)|SANDBOX_VAR_(\w+)")
# The others only say where and when a task runs, or how it is judged. plan/work/counted.py says the same.
WORK_KEYS = frozenset(
    {"script", "args", "inline", "_target_", "config", "reqs", "reqs_file", "lock", "environment", "sandbox"}
    | {"inherit", "replicas", "optional", "balance", "uses"}
    | {"container", "container_mounts", "mount_home", "docker_user", "nodes", "ntasks_per_node"}
    | {"gpus_per_node", "mpi", "srun_args"}
)


def changes_work(key: str) -> bool:
    """Whether the key, a path under a task, can change what the task computes."""
    parts = key.removesuffix("+").split(".")
    parts = parts[2:] if parts[0] == "services" else parts
    parts = parts[1:] if parts[:1] == ["slurm_config"] else parts
    return not any(parts) or parts[0] in WORK_KEYS


def variables_in(node: Node) -> list[str]:
    texts = (str(each.value) for each in node.texts() if not each.verbatim)
    return [name for text in texts if "<<" in text for name in _VARIABLE.findall(text)]


def with_sources(names: Iterable[str], declared: dict[str, Node]) -> set[str]:
    """Adds the variables that these are made of."""
    found, pending = set(), list(names)
    while pending:
        if (name := pending.pop()) not in found:
            found.add(name)
            pending += variables_in(declared[name]) if name in declared else ()
    return found


def _uses_of(names: list[str], declared: dict[str, Node]) -> Counter[str]:
    """How often each variable is filled in for these, also by way of others."""
    pending = list(names)
    for name in islice(pending, len(names) + 100):  # the loop appends to it, in a circle without end
        pending += variables_in(declared[name]) if name in declared else ()
    return Counter(pending) | Counter(with_sources(names, declared))


def names_in(node: Node, declared: dict[str, Node]) -> set[str]:
    """As `Feed.displaced` spells them. A name is in the shell's spelling, which all its uses share."""
    found = {f"global_vars.{shell_name(name)}" for name in with_sources(variables_in(node), declared)}
    for each in node.texts():
        for placeholder, swept, variable in _READ_BY_THE_JOB.findall(str(each.value)):
            found.add(f"global_vars.{variable}" if variable else f"sweep.{shell_name(placeholder or swept)}")
    return found


def effects_in(node: Node) -> Iterator[Effect]:
    """Of the overrides that wrote this node, or a part of it."""
    if node.source.effect:
        yield node.source.effect
    if not isinstance(node.value, str):
        for child in node.value.values() if isinstance(node.value, dict) else node.value:
            yield from effects_in(child)


def typed_overrides(nodes: Iterable[Node]) -> tuple[str, ...]:
    """The overrides that are left in these trees, as they were typed but without their secrets."""
    sources: set[Source] = set()
    seen, pending = set(), list(nodes)
    for node in pending:  # the loop appends the children
        sources.add(node.source)
        if not isinstance(node.value, str) and id(node) not in seen:  # aliases share nodes
            seen.add(id(node))
            pending += node.value.values() if isinstance(node.value, dict) else node.value
    typed = sorted((each.typed, each.text, id(each), each) for each in sources if each.typed)
    return tuple(
        f"-- {hidden(text)}" if key == "--" else source.shown(f"{key}={text}")
        for (_, key), text, _, source in typed
    )


def with_services(settings: Layer, services: dict[str, Layer]) -> Layer:
    """A task's settings and those of its services, each by its path under the task."""
    own = {key: found for key, found in settings.items() if not (key.startswith("services.") and found.value)}
    return own | {f"services.{name}.{key}": each for name in services for key, each in services[name].items()}


class Tracer:
    def __init__(self, declared: dict[str, Node]) -> None:
        self.declared = declared
        self.effective: set[Effect] = set()
        # Tasks share the settings of `defaults`. The setting is kept, so that its id stays its own.
        self._seen: dict[tuple[str, int], tuple[Setting, dict[str, tuple[str, ...]], list[Effect]]] = {}

    def feed(self, task: str, settings: Layer, services: dict[str, Layer]) -> Feed:
        filled: dict[str, tuple[str, ...]] = {}
        effects: set[Effect] = set()
        for key, found in with_services(settings, services).items():
            if (seen := self._seen.get((key, id(found)))) is None:
                places = dict(self._places(key, found.node)) if self.declared else {}
                seen = self._seen[key, id(found)] = (found, places, list(effects_in(found.node)))
            filled |= seen[1]
            effects.update(seen[2])
        self.effective |= effects
        ordered = sorted(effects, key=lambda each: each.number)
        overrides: dict[str, str] = {}
        for each in ordered:
            if changes_work(each.key):
                note_override(overrides, each.key, each.text)

        def own_part(by_task: Iterable[Mapping[str, Iterable[str]]]) -> tuple[str, ...]:
            return tuple(sorted({name for each in by_task for name in each.get(task, each.get("", ()))}))

        return Feed(
            filled=filled,
            overrides=overrides,
            displaced=own_part(each.displaced for each in ordered),
            added_axes=own_part(each.added_axes for each in ordered),
        )

    def _places(self, key: str, node: Node) -> Iterator[tuple[str, tuple[str, ...]]]:
        """`args` are stored word by word, so each word is a place."""
        if not variables_in(node):
            return
        parts = {key: node}
        if key.rpartition(".")[2] == "args":
            parts = {f"{key}.{number}": word for number, word in enumerate(words_in(node))}
        for place, part in parts.items():
            if names := variables_in(part):
                yield place, tuple(sorted(_uses_of(names, self.declared).elements()))


def note_override(overrides: dict[str, str], key: str, text: str) -> None:
    """An override replaces the earlier ones of its key, and of the keys under it. Additions add up."""
    if key.endswith("+"):
        overrides[key] = f"{overrides[key]} {text}" if key in overrides else text
        return
    for earlier in [each for each in overrides if is_under(each.removesuffix("+"), key)]:
        del overrides[earlier]
    overrides[key] = text


def is_under(key: str, outer: str) -> bool:
    return not outer or f"{key}.".startswith(f"{outer}.")


def words_in(args: Node) -> Iterator[Node]:
    for item in args.items():
        if isinstance(item.value, list):
            yield from item.value
        elif isinstance(item.value, dict) or is_json_object(item.value) or not (item.value or item.plain):
            yield item
        else:
            try:
                yield from (item.holding(word_text(word)) for word in split_words(item.value))
            except Mistake:  # it is reported where the arguments are read
                yield item

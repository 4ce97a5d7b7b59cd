"""Makes an override mean in a stored pipeline what it means in the file, or refuses it.

A stored task has what it inherits merged in, and an item of `args` for each word.
"""

import re
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from launcher.config.merge.overrides import INDEX, Override
from launcher.config.merge.settings import RECORDS, WAYS
from launcher.config.mistakes import Report
from launcher.config.syntax.nodes import Node
from launcher.errors import InputError
from launcher.model.labels import Feed, Feeds
from launcher.model.pipeline import Pipeline, Task

_WORKED_OUT = dict.fromkeys(("needs", "needs_each", "uses"), 0)  # as in `Feed.renumbered`
_MERGED = re.compile(r"(services\.[^.]+\.)?(environment|sandbox|slurm_config(\.additional_parameters)?)|")
_SERVICES = re.compile(r"services(\.[^.]+)?")


class StoredKeys:
    """Takes the overrides in order. `feeds` then counts the inherited gates that they have left."""

    def __init__(self, tasks: Sequence[Task], root: Node, feeds: Feeds, command: str, report: Report) -> None:
        """`root` may have newer values of the variables than `tasks`, and so other built gates."""
        self._tasks, self._root, self._command, self._report = tasks, root, command, report
        self._gates: dict[str, list[Node]] = {}
        self.feeds: dict[str, Feed] = {}
        for task in tasks:
            feed, gates = feeds.of(task.name), root.entries("pipeline", "tasks", task.name).get("gates")
            self._gates[task.name] = items = gates.items() if gates else []
            built = max(0, feed.built_gates + len(items) - len(task.gates))
            self.feeds[task.name] = replace(feed, built_gates=built)

    def translate(self, override: Override) -> Override:
        match override.path[1:]:
            case ("tasks", name, *rest) if name in self.feeds:
                self._check(override, ".".join(rest), [name])
                return self._with_gates(override, name, rest[1:]) if rest[:1] == ["gates"] else override
            case ("services", *rest):
                users = [task.name for task in self._tasks if set(rest[:1]) & set(task.uses)]
                self._check(override, ".".join(["services", *rest]), users)
        return override

    def item_of_defaults(self, override: Override, tasks: Iterable[str]) -> list[Override]:
        """Only the gates of `defaults` can still be told from a task's own."""
        key, number, *rest = override.path[2:]
        feeds = {name: self.feeds[name] for name in tasks if key == "gates" and number.isdecimal()}
        having = [name for name, feed in feeds.items() if int(number) < feed.default_gates]
        if not having or any("defaults.gates" in feeds[name].renumbered for name in having):
            self._refuse(override, "pick this item of defaults by its number", "override the task's own key")
        return [override._replace(path=("pipeline", "tasks", name, key, number, *rest)) for name in having]

    def _refuse(self, override: Override, what: str, fix: str) -> None:
        self._report.add(
            override.value,
            f"{self._command} cannot {what}, since the run stored its tasks with what they inherit, "
            f"and their lists word by word; {fix}",
        )

    def _check(self, override: Override, key: str, tasks: Iterable[str]) -> None:
        if key.partition(".")[0] == "config":
            fix = "override a global variable, or the task's args, or start a new run"
            self._report.add(override.value, f"{self._command} does not build a typed task again; {fix}")
        is_mapping = _MERGED.fullmatch(key) or (_SERVICES.fullmatch(key) and not override.value.is_empty)
        if is_mapping and not (override.appends and key):
            self._refuse(override, f"replace {key or 'a task'} as a whole", "override its keys one by one")
        if not override.appends and self._drops_keys(override):
            self._refuse(override, f"replace {key} as a whole", "override its keys one by one")
        for name in tasks:
            for place, first in (_WORKED_OUT | self.feeds[name].renumbered).items():
                at = re.match(rf"{re.escape(place)}\.({INDEX.pattern})", key)
                if at and not 0 <= int(at[1]) < first:
                    self._refuse_number(override, place)

    def _drops_keys(self, override: Override) -> bool:
        """Of one of the `RECORDS`, which the task may have inherited. A new way to be ready stands alone."""
        given, stored = override.value.entries(), self._root.entries(*override.path)
        is_record = override.path[-1] in RECORDS and bool(given) and not WAYS & given.keys()
        return is_record and any(node.value for key, node in stored.items() if key not in given)

    def _refuse_number(self, override: Override, key: str) -> None:
        self._refuse(override, "pick this item by its number", f"set the whole list, as {key}=[...]")

    def _with_gates(self, override: Override, name: str, rest: list[str]) -> Override:
        """A task's gates are those of `defaults`, then those that its class built, then its own."""
        feed, gates, given = self.feeds[name], self._gates[name], override.value.items()
        inherited = feed.default_gates + feed.built_gates
        if rest:
            if len(rest) == 1 and override.value.is_empty:
                self._refuse_number(override, "gates")
            if not (rest[0].isdecimal() and gates[inherited:]):  # with none of its own, they all count
                return override
            return override._replace(path=(*override.path[:4], str(int(rest[0]) + inherited), *rest[1:]))
        nulls = [number for number, each in enumerate(given) if each.is_empty]
        if override.appends and not nulls:
            self._gates[name] = [*gates, *given]
            return override
        own = given[nulls[-1] + 1 :] if nulls else given
        default, built = gates[: feed.default_gates], gates[feed.default_gates : inherited]
        default, built = default if own and not nulls else [], built if own else []
        self.feeds[name] = replace(feed, default_gates=len(default), built_gates=len(built))
        self._gates[name] = [*default, *built, *own]
        return override._replace(value=override.value.holding([*default, *built, *own]), appends=False)


def takers(pipeline: Pipeline, feeds: Feeds) -> list[str]:
    """The tasks that get the words after `--`. None has `<<args>>` any more, and typed ones are scripts."""
    places = {task.name: feeds.of(task.name).words for task in pipeline.running}
    marked = [name for name, place in places.items() if place == "last"]
    scripts = [
        task.name
        for task in pipeline.tasks
        if task.script and not task.script.startswith("common/") and places.get(task.name) == ""
    ]
    others = {feed.words for name, feed in feeds.tasks.items() if name not in places}
    left_out = others - {"", "nowhere"}  # the task that takes them does not run
    if "elsewhere" in places.values() or (left_out and not marked) or not (marked or len(scripts) == 1):
        raise InputError("it is not clear where the words after -- belong; write TASK.args+='WORDS'")
    return marked or scripts

"""Which settings reach a task, and which ones a result really got."""

from collections.abc import Mapping

from msgspec import Struct

from launcher.model.ranges import format_ranges, parse_ranges

ADDED = "args+"  # the key of the words after `--`, and of an override that adds to `args`
MIXED = "(mixed)"  # an override that only some of the results that a task builds on have


class Feed(Struct, frozen=True, omit_defaults=True):
    """How variables and overrides reach one task. A key is a path under the task, such as `args.0`."""

    filled: dict[str, tuple[str, ...]] = {}  # the global variables in each key, once for each use
    overrides: dict[str, str] = {}  # those that change its work. The key of an addition ends in `+`
    displaced: tuple[str, ...] = ()  # `global_vars.x` or `sweep.x`, whose place an override has taken
    frozen: tuple[str, ...] = ()  # variables that an override on resume has put in or taken out
    added_axes: tuple[str, ...] = ()  # swept names that an override brought in
    default_gates: int = 0  # how many of its first gates come from `defaults`
    built_gates: int = 0  # how many of the next ones its class built
    words: str = ""  # of those after `--`: `last` in its args, `elsewhere`, or for a typed task `nowhere`
    renumbered: dict[str, int] = {}  # for a list, its first item that is not stored as it was written


class Feeds(Struct, frozen=True, omit_defaults=True):
    tasks: dict[str, Feed] = {}
    filled_in: tuple[str, ...] = ()  # the variables whose values were put into any text
    set_later: tuple[str, ...] = ()  # the variables that a resume has set
    overridden: tuple[str, ...] = ()  # `global_vars.NAME` and `tasks.TASK.sweep` (or array), if overridden
    is_complete: bool = True  # not for a run from before labels, whose variables may be anywhere

    def of(self, task: str) -> Feed:
        return self.tasks.get(task) or Feed()


class Label(Struct, frozen=True, omit_defaults=True):
    """Where a result, or what it builds on, departs from its run's global variables and sweep."""

    global_vars: dict[str, str | None] = {}  # None: it got no one value of that variable
    overrides: dict[str, str] = {}  # by `TASK.KEY`
    unswept: tuple[str, ...] = ()  # swept names whose values did not reach it


PLAIN = Label()
ByShard = dict[int, Label]


class Labels(Struct, frozen=True, omit_defaults=True):
    """Of every result in a run, as of one submission. A shard that is not listed is `PLAIN`."""

    feeds: Feeds = Feeds()
    tasks: dict[str, list[tuple[str, Label]]] = {}  # (ranges of shards, their label)

    def of(self, task: str) -> ByShard:
        return {shard: label for text, label in self.tasks.get(task, ()) for shard in parse_ranges(text)}


def grouped(labels: Mapping[int, Label]) -> list[tuple[str, Label]]:
    groups: dict[str, tuple[Label, list[int]]] = {}
    for shard, label in sorted(labels.items()):
        if label != PLAIN:
            groups.setdefault(repr(label), (label, []))[1].append(shard)
    return [(format_ranges(shards), label) for label, shards in groups.values()]

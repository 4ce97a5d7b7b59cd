"""For a task with `reuse`: everything that must be unchanged for an earlier result to be reused."""

import re
from collections import Counter
from functools import cached_property
from itertools import takewhile

import msgspec
from msgspec import Struct

from launcher.errors import shortened
from launcher.model.names import short_hash
from launcher.model.secrets import is_secret
from launcher.model.sweeps import Point, fill

RULE = 2  # of what counts. A result that was stored under another is not reused.


def digest(value: object) -> str:
    import json

    return short_hash(json.dumps(value, sort_keys=True).encode())


class Work(Struct, frozen=True, kw_only=True, dict=True):
    """Texts may hold `<<sweep.x>>`. It is stored with the run, to explain a later miss."""

    rule: int = 1
    settings: dict[str, str]  # by key; also `the image`, `Python`, and `$NAME` for a variable of the shell
    files: dict[str, str]  # the digest of each file that it is given
    withheld: tuple[str, ...] = ()  # other files of the project, whose names count
    variables: dict[str, str]  # the global variables that the task is given
    inputs: tuple[str, ...]  # paths on the target; agent/reuse/inputs.py has the kinds
    point_inputs: dict[int, tuple[str, ...]] = {}  # more of them, by shard
    shards: tuple[tuple[int, Point], ...]  # `shard number` is among the names if that counts
    # The rest does not count.
    other_variables: dict[str, str]  # they may explain why a setting changed
    ignored_variables: tuple[str, ...] = ()
    ignored_paths: tuple[str, ...] = ()
    mounts: dict[str, str] = {}  # the source of each target, for the paths that its inputs hold
    ignored_names: tuple[str, ...] = ()  # of variables, global or not
    names_scratch: bool = False  # its keys or code name $SANDBOX_SCRATCH
    may_be_root: bool = False
    obstacle: str | None = None  # why its result can be neither reused nor stored
    needs_digest: str = ""  # of the results that it builds on; known after the lookup
    shard_needs: tuple[tuple[int, str], ...] = ()  # with `needs_each`, each shard has a digest of its own

    def inputs_of(self, shard: int) -> list[str]:
        return [*(fill(path, self.points[shard]) for path in self.inputs), *self.point_inputs.get(shard, ())]

    @cached_property
    def counted_variables(self) -> dict[str, str]:
        return {name: value for name, value in self.variables.items() if name not in self.ignored_variables}

    @cached_property
    def points(self) -> dict[int, Point]:
        return dict(self.shards)

    def fingerprints(self) -> dict[int, str]:
        """For each shard. A point that is listed twice is computed twice."""
        shared = digest(
            [self.rule, self.settings, self.files, self.withheld, self.counted_variables, self.inputs]
        )
        seen: Counter[str] = Counter()
        found = {}
        for shard, point in self.points.items():
            seen[text := digest(point)] += 1
            found[shard] = digest([shared, text, seen[text]])
        return found


def parse_work(text: str) -> Work | None:
    """None if it is damaged. By way of `json`, which also takes file names that are not UTF-8."""
    import json

    try:
        return msgspec.convert(json.loads(text), Work, str_keys=True)
    except (ValueError, msgspec.ValidationError):
        return None


def differences(before: Work, now: Work) -> list[str]:
    """Such as `train.py changed` or `lr was 0.1`."""
    found = []
    old_values, new_values = (each.other_variables | each.variables for each in (before, now))
    changed = {name: old for name, old in old_values.items() if new_values.get(name, old) != old}
    for key in dict.fromkeys([*now.settings, *before.settings]):
        old, new = before.settings.get(key), now.settings.get(key)
        if old != new:
            behind = [name for name in changed if _explains(changed[name], new_values[name], old, new)]
            found += [_was(name, changed[name]) for name in behind] or [_setting(key, old, new)]
    for name in sorted(before.files.keys() | now.files.keys()):
        old, new = before.files.get(name), now.files.get(name)
        if old != new:
            found.append(f"{name} {'is new' if old is None else 'is gone' if new is None else 'changed'}")
    for name in sorted({*before.withheld}.symmetric_difference(now.withheld) - {*before.files, *now.files}):
        found.append(f"{name} {'is new' if name in now.withheld else 'is gone'}")
    for name in dict.fromkeys([*now.counted_variables, *before.counted_variables]):
        if name in changed:
            found.append(_was(name, changed[name]))
        elif (name in old_values) != (name in new_values):
            found.append(f"{name} {'is new' if name in new_values else 'is gone'}")
    return list(dict.fromkeys(found))


def _was(name: str, old: str) -> str:
    """An earlier release stored the values of credentials."""
    return f"{name} changed" if is_secret(name, old) else f"{name} was {_short(old)}"


def _explains(old_value: str, new_value: str, old: str | None, new: str | None) -> bool:
    """Whether a variable's change explains a setting's. It compares texts, as variables are filled in."""
    if old is None or new is None:
        return False
    pairs = [(old_value, new_value), *zip(old_value.split(), new_value.split(), strict=False)]
    return any(
        a in old and b in new and (old.count(a), old.count(b)) != (new.count(a), new.count(b))
        for a, b in pairs
    )


def _setting(key: str, old: str | None, new: str | None) -> str:
    if (
        key.rpartition(".")[2]
        in ("nodes", "ntasks_per_node", "gpus_per_node", "replicas", "shards", "script")
        and old
    ):
        return f"{key} was {_short(old)}"
    if key.rpartition(".")[2] == "args":
        return _changed_words(key, old, new)
    return f"{key} changed"


def _changed_words(key: str, old: str | None, new: str | None) -> str:
    """From the first word that differs to the last, with the option before it."""
    import json

    before, now = (["".join(map("".join, word)) for word in json.loads(each or "[]")] for each in (old, new))
    start = _equal_words(before, now)
    rest = _equal_words(before[start:][::-1], now[start:][::-1])
    start -= bool(start and re.fullmatch("-[^=]+", now[start - 1]))
    gone, added = (_short(" ".join(each[start : len(each) - rest]), "nothing") for each in (before, now))
    return f"{key} had {gone} where it now has {added}"


def _equal_words(one: list[str], other: list[str]) -> int:
    """At their start."""
    return sum(1 for _ in takewhile(bool, map(str.__eq__, one, other)))


def _short(text: str, empty: str = "empty") -> str:
    return shortened(text) or empty

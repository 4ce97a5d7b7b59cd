"""For a task with `reuse`: everything that must be unchanged for an earlier result to be reused."""

from collections import Counter
from functools import cached_property

import msgspec
from msgspec import Struct

from launcher.model.names import short_hash
from launcher.model.secrets import is_secret
from launcher.model.sweeps import Point


def digest(value: object) -> str:
    import json

    return short_hash(json.dumps(value, sort_keys=True).encode())


class Work(Struct, frozen=True, kw_only=True, dict=True):
    """Texts may hold `<<sweep.x>>`. It is stored with the run, to explain a later miss."""

    settings: dict[str, str]  # by key
    files: dict[str, str]  # the digest of each file in the task's copy of the project
    variables: dict[str, str]  # the global variables that the task is given
    inputs: tuple[str, ...]  # paths on the target; one that starts with `?` need not exist
    shards: tuple[tuple[int, Point], ...]  # `shard number` is among the names if that counts
    other_variables: dict[str, str]  # they do not count, but may explain why a setting changed
    obstacle: str | None = None  # why its result can be neither reused nor stored
    needs_digest: str = ""  # of the results that it builds on; known after the lookup
    shard_needs: tuple[tuple[int, str], ...] = ()  # with `needs_each`, each shard has a digest of its own

    @cached_property
    def points(self) -> dict[int, Point]:
        return dict(self.shards)

    def fingerprints(self) -> dict[int, str]:
        """For each shard. A point that is listed twice is computed twice."""
        shared = digest([self.settings, self.files, self.variables, self.inputs])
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
        return msgspec.convert(json.loads(text), Work)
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
    for name in dict.fromkeys([*now.variables, *before.variables]):
        if name in changed:
            found.append(_was(name, changed[name]))
        elif (name in old_values) != (name in new_values):
            found.append(f"{name} {'is new' if name in new_values else 'is gone'}")
    if not found and before.inputs != now.inputs:
        found.append("reuse.inputs changed")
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
    return f"{key} changed"


def _short(text: str) -> str:
    return (text if len(text) <= 60 else f"{text[:57]}...") or "empty"

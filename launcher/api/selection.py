"""Which runs and results `--name`, `--tag`, `--since` and `--where` select."""

import re
import time
from collections.abc import Container, Mapping, Sequence
from datetime import datetime, timedelta
from fnmatch import fnmatchcase
from typing import Any

from launcher.errors import InputError, clip, quoted
from launcher.model.names import as_list
from launcher.model.options import is_same, spellings
from launcher.model.secrets import masked
from launcher.store.final_status import Status

Where = str | Sequence[str] | Mapping[str, Any]


class Selection:
    """A run must pass every kind of test. Several names, or several values of one key, are alternatives."""

    def __init__(
        self,
        name: str | Sequence[str] = (),
        tag: str | Sequence[str] = (),
        since: str | datetime | timedelta | None = None,
        where: Where = (),
    ) -> None:
        self.names, self.tags = as_list(name), set(as_list(tag))
        self.since = None if since is None else _moment(since)
        self.where: dict[str, list[object]] = {}
        for key, value in where.items() if isinstance(where, Mapping) else map(_condition, as_list(where)):
            # A list may be one value, or several to choose from.
            self.where.setdefault(key, []).extend(
                [value, *(value if isinstance(value, list | tuple) else ())]
            )
        self._seen: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self.names or self.tags or self.where) or self.since is not None

    def takes_tags(self, tags: Sequence[str]) -> bool:
        return self.tags.issubset(tags)

    def takes_run(self, summary: Status) -> bool:
        name = summary["job_name"]
        if self.names and not any(name == each or fnmatchcase(name, each) for each in self.names):
            return False
        submitted = summary["provenance"]["submitted"]
        return self.since is None or datetime.fromisoformat(submitted).timestamp() >= self.since

    def takes_result(self, params: Mapping[str, Any], task: str = "sweep") -> bool:
        self._seen.update(params)
        own = ("global_vars.", "sweep.", f"{task}.")  # a result has these names only if it needs them
        names = {
            key: key.partition(".")[2] if key not in params and key.startswith(own) else key
            for key in self.where
        }
        return all(self._matches(params, key, name) for key, name in names.items())

    def _matches(self, params: Mapping[str, Any], key: str, name: str) -> bool:
        return name in params and any(is_same(params[name], each) for each in self.where[key])

    def refuse_unclear(self, params: Mapping[str, Any], variables: Container[str]) -> None:
        """Training and scoring may each have a --batch-size."""
        for key in self.where.keys() & params:
            names = spellings(key, params)
            is_shared = f"global_vars.{key}" in names or (len(names) > 1 and key not in variables)
            if is_shared and len({self._matches(params, key, name) for name in (key, *names)}) > 1:
                raise InputError(f"--where: a result has several values of {key}; write {' or '.join(names)}")

    def why_nothing(self) -> str:
        from launcher.config.mistakes import unknown

        key = next((key for key in self.where if key not in self._seen and self._seen), None)
        return "no run matches" + (f": {unknown('parameter', key, sorted(self._seen))}" if key else "")


def _condition(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals) or key[-1] in "<>!" or value.startswith("="):
        raise InputError(f"--where {clip(masked(text))}: write KEY=VALUE, as in optim.lr=3e-4")
    return key, value


def _moment(since: str | datetime | timedelta) -> float:
    """A date with no zone is in local time, as `ls` shows it."""
    from launcher.model.units import parse_age

    if not isinstance(since, str):
        return since.timestamp() if isinstance(since, datetime) else time.time() - since.total_seconds()
    try:
        is_date = re.match(r"[0-9]{4}-?[0-9]{2}-?[0-9]{2}", since)
        return datetime.fromisoformat(since).timestamp() if is_date else time.time() - parse_age(since)
    except ValueError:
        fix = "write an age such as 2d, 12h or 45min, or a date such as 2026-03-31"
        raise InputError(f"--since: {quoted(since)} is unclear; {fix}") from None

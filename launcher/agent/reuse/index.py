"""Where to look for the results with a key. It is only a hint: an attempt's own records decide.

KEY/ has an empty file RUN+TASK+SHARD+ATTEMPT for each run that holds the result, and `newest` spares the
lookup a listing. superseded/RESULT names a run that has done the work of that result again.
"""

import os
import re
from contextlib import suppress
from typing import Iterator, NamedTuple, Optional, Tuple

from .. import files
from ..records import field

ENTRY = re.compile(r"([0-9][0-9a-f-]*)\+([^/]+)\+([0-9]+)\+([0-9]+)")
SUPERSEDED = "superseded"


class Entry(NamedTuple):
    run: str
    task: str
    shard: int
    job_folder: str
    attempt: str


class Index:
    def __init__(self, folder: str, runs: str) -> None:
        self._folder, self._runs = folder, runs

    def add(self, key: str, place: Tuple[str, str, int, int], history_name: str) -> None:
        """`place` is the run, task, shard and attempt."""
        entry = "+".join(map(str, place))
        with suppress(OSError):
            for folder in (key, "last"):
                files.make_shared_folder(f"{self._folder}/{folder}")
            files.touch(f"{self._folder}/{key}/{entry}")
            for name in (f"{key}/newest", f"last/{history_name}"):
                files.publish(f"{self._folder}/{name}", files.encode(f"{entry}\n"))

    def last(self, history_name: str) -> Optional[Entry]:
        """The task's newest result, whatever its key."""
        return self._entry(self._read(f"last/{history_name}"))

    def entries(self, key: str) -> Iterator[Entry]:
        """The newest first."""
        newest = self._read(f"{key}/newest")
        yield from filter(None, [self._entry(newest)])
        others = set(files.names(f"{self._folder}/{key}")) - {newest}
        yield from filter(None, map(self._entry, sorted(others, reverse=True)))

    def supersede(self, key: str, run: str) -> None:
        """Marks every result that has the key now. Raises OSError."""
        results = {
            field(f"{each.attempt}/reusable", "made_by").partition(" ")[0] for each in self.entries(key)
        }
        for result in results - {""}:
            files.make_shared_folder(f"{self._folder}/{key}/{SUPERSEDED}")
            files.publish(f"{self._folder}/{key}/{SUPERSEDED}/{result}", files.encode(run))

    def superseded_by(self, key: str, result: str) -> Optional[str]:
        """The run that has done the result's work again."""
        name = f"{key}/{SUPERSEDED}/{result}"
        return self._read(name) if files.exists(f"{self._folder}/{name}") else None

    def prune(self) -> None:
        """Removes the entries of deleted runs. A mark stays as long as any result with its key does."""
        for key in files.names(self._folder):
            folder = f"{self._folder}/{key}"
            with suppress(OSError):
                for name in set(files.names(folder)) - {SUPERSEDED}:
                    entry = self._entry(name if "+" in name else self._read(f"{key}/{name}"))
                    if not name.startswith(".") and not (entry and files.exists(entry.job_folder)):
                        files.remove(f"{folder}/{name}")
                if files.names(folder) == [SUPERSEDED]:
                    files.delete_tree(f"{folder}/{SUPERSEDED}")
                os.rmdir(folder)

    def _read(self, name: str) -> str:
        return files.text(f"{self._folder}/{name}").strip()

    def _entry(self, name: str) -> Optional[Entry]:
        found = ENTRY.fullmatch(name)
        if not found:
            return None
        run, task, shard, attempt = found.groups()
        folder = f"{self._runs}/{run}"
        return Entry(run, task, int(shard), folder, f"{folder}/records/tasks/{task}/{shard}/{attempt}")

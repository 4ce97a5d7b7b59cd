"""The records of a task's items. Each file is published once, so no lock is needed on any file system."""

import os
import re
import time
import zlib
from contextlib import suppress
from typing import Dict, List, NamedTuple, Optional, Set, Tuple, Union

from .. import files, wire
from ..records import Fields, read_record, record_bytes

MOST_ITEMS = 10_000
COARSEST_CLOCK = 2  # seconds; a file system may give two changes that are so close the same time


class Item(NamedTuple):
    """`name` is its path in the output folder of the producer's shard `source`."""

    number: int
    name: str
    source: int
    submission: int
    is_carried: bool = False  # it came unchanged from the run of --continue
    written_in: int = 0  # the submission in which the producer wrote it, if that is known


def natural_order(name: str) -> List[Union[str, int]]:
    """`ckpt-2` comes before `ckpt-10`."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split("([0-9]+)", name))]


def watch_record(pattern: str, done: Optional[str], settle: int) -> str:
    """Its name, in a producer's attempt. Only one that was watched so is known to have kept its items."""
    return f"watched-{zlib.crc32(files.encode(repr((pattern, done, settle)))):08x}"


class Book:
    """What was entered before the submission `since` no longer counts."""

    def __init__(self, records: str, task: str, since: int) -> None:
        self.folder, self.since = f"{records}/items/{task}", since
        self.entries: Dict[int, Item] = {}  # also those that no longer count

    def read(self) -> Dict[int, Item]:
        """The items that count, by number."""
        names = set(files.names(self.folder))
        for number in {int(name) for name in names if name.isdecimal()} - self.entries.keys():
            with suppress(ValueError, TypeError):  # a copy of it is not whole yet
                self.entries[number] = wire.loads(Item, files.read(f"{self.folder}/{number}"))
        newest = {(each.source, each.name): each for _, each in sorted(self.entries.items())}
        return {
            each.number: each
            for each in sorted(newest.values())
            if each.submission >= self.since and f"{each.number}.dropped" not in names
        }

    def item(self, number: int) -> Item:
        with files.open_afresh(f"{self.folder}/{number}") as file:
            return wire.loads(Item, file.read())

    def enter(self, item: Item) -> None:
        self._publish(str(item.number), os.fsencode(wire.dumps(item)))

    def drop(self, number: int) -> None:
        self._publish(f"{number}.dropped", b"")

    def is_dropped(self, number: int) -> bool:
        return files.exists(f"{self.folder}/{number}.dropped")

    def note_incomplete(self, source: int, name: str, submission: int) -> None:
        item = Item(-1, name, source, submission)
        self._publish(f"incomplete/{os.urandom(8).hex()}", os.fsencode(wire.dumps(item)))

    def incomplete(self) -> Set[Tuple[int, str]]:
        """The source and name of each match that at some time was given up on."""
        folder = f"{self.folder}/incomplete"
        names = (name for name in files.names(folder) if not name.startswith("."))
        found = (wire.loads(Item, files.read(f"{folder}/{name}")) for name in names)
        return {(each.source, each.name) for each in found if each.submission >= self.since}

    def write(self, record: str, submission: int, **fields: object) -> None:
        """The first writer wins. docs/records.md has the records."""
        self._publish(f"{submission}.submission/{record}", record_bytes(**fields))

    def record(self, record: str, submission: int) -> Optional[Fields]:
        return read_record(f"{self.folder}/{submission}.submission/{record}")

    def job_of(self, number: int, submission: int) -> Optional[str]:
        return (self.record(f"job-{number}", submission) or {}).get("job")

    def _publish(self, name: str, data: bytes) -> None:
        path = f"{self.folder}/{name}"
        files.make_folder(os.path.dirname(path))
        files.publish(path, data, replace=False)


class FolderStamp:
    """Saves listing folders whose names have not changed, which would cost more with every item."""

    def __init__(self) -> None:
        self._seen: object = None
        self._seen_at, self._is_sure = 0.0, False

    def may_have_changed(self, folders: List[str]) -> bool:
        stamps = [(folder, _stamp(folder)) for folder in folders]
        if stamps != self._seen:
            self._seen, self._seen_at, self._is_sure = stamps, time.monotonic(), False
        was_sure, self._is_sure = self._is_sure, time.monotonic() - self._seen_at > COARSEST_CLOCK
        return not was_sure


def _stamp(folder: str) -> object:
    files.refresh(folder)
    found = files.status(folder)
    return found and (found.st_ino, found.st_mtime_ns, found.st_ctime_ns)

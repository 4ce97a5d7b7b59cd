"""Starts a shard for each item of the book, and closes the task once the last has ended."""

import time
from collections import deque
from contextlib import suppress
from typing import Callable, Dict, Optional, Set

from .. import files
from ..attempt.setup import set_aside
from ..records import field, read_record
from ..specs import ItemsSpec
from .book import FolderStamp, Item, natural_order
from .copies import Copy
from .watch import has_succeeded, last_attempt, look_after_producer, open_book


class Feed:
    """`start` is false if the shard has to wait. With `source`, only that shard's items are started."""

    def __init__(self, spec: ItemsSpec, start: Callable[[int], bool], source: Optional[int] = None) -> None:
        self._spec, self._start, self._source = spec, start, source
        self._book, self._stamp = open_book(spec), FolderStamp()
        self._handled: Set[int] = set()
        self._needs = [(need, shard) for need in spec.other_needs for shard in need.shards]
        self.waiting: deque[Item] = deque()

    def step(self, *, is_closing: bool = False, seconds: float = float("inf")) -> None:
        """The closing has itself waited for the task's other needs."""
        give_up_at = time.monotonic() + seconds
        if self._stamp.may_have_changed([self._book.folder]):
            items = (each for each in self._book.read().values() if each.number not in self._handled)
            self.waiting = deque(each for each in items if self._source in (None, each.source))
        if not self.waiting or not (is_closing or self._has_what_it_needs()):
            return
        while self.waiting and time.monotonic() < give_up_at and not self._spec.is_cancelled():
            item = self.waiting[0]
            is_old = item.submission < self._spec.submission
            if not (is_old and has_succeeded(self._spec, item)) and not self._start(item.number):
                return
            self._handled.add(self.waiting.popleft().number)

    def read_again(self) -> None:
        self._stamp = FolderStamp()

    def _has_what_it_needs(self) -> bool:
        while self._needs:
            need, shard = self._needs[-1]
            attempt = last_attempt(self._spec, need.task, shard)
            result = read_record(f"{attempt}/result") or {}
            is_excused = need.may_fail and result.get("state") == "failed" and not result.get("next")
            is_good = result.get("state") == "succeeded" or is_excused
            if not is_good or field(f"{attempt}/started", "submission") != str(self._spec.submission):
                return False
            self._needs.pop()
        return all(map(files.exists, self._spec.awaited_files))


def begin_closing(spec: ItemsSpec) -> None:
    """Only once, or a shard that writes into its item would run for ever."""
    book = open_book(spec)
    if not book.record("looked", spec.submission):
        try:
            look_after_producer(spec)
        except OSError as error:
            book.write("failure", spec.submission, reason=f"its items cannot be taken: {error}")
        book.write("looked", spec.submission)


def close(spec: ItemsSpec) -> bool:
    """Once no shard is left to run. True if the task has succeeded."""
    book = open_book(spec)
    items = book.read()
    for number in book.entries.keys() - items.keys():  # so that a later task finds only results that count
        set_aside(spec.job_folder, spec.submission, [f"{spec.task}/{number}"])
        Copy(spec, book.entries[number]).release()
    left_out = book.incomplete() - {(each.source, each.name) for each in items.values()}
    names = sorted((name for _, name in left_out), key=natural_order)
    note = names and f"left out, as never seen complete: {', '.join(names[:3])}"
    note = note and note + f" and {len(names) - 3} more" * (len(names) > 3)
    reason = (book.record("failure", spec.submission) or {}).get("reason") or _fault(spec, items, note or "")
    state, shards = "failed" if reason else "succeeded", ",".join(map(str, items))
    book.write("result", spec.submission, state=state, reason=reason, note=note or None, shards=shards)
    if not reason:
        book.write("succeeded", spec.submission)
    return not reason


def _fault(spec: ItemsSpec, items: Dict[int, Item], note: str) -> Optional[str]:
    if not items:
        where = f"`{spec.pattern}` in the output folder of {spec.producer}"
        return f"nothing complete matched {where}; {note}" if note else f"nothing matched {where}"
    faults = [each for each in items.values() if not has_succeeded(spec, each)]
    if not faults:
        return None
    why = field(f"{last_attempt(spec, spec.task, faults[0].number)}/failure", "reason")
    which = f"shard {faults[0].number} ({faults[0].name})"
    return f"{len(faults)} of its shards did not succeed; {which}: {why or 'its job ended with no result'}"


def forget_secrets(spec: ItemsSpec) -> None:
    with suppress(OSError):
        files.remove_starting(f"{spec.job_folder}/secrets/{spec.task}.")

"""Finds the items of one shard of the producer, and decides when each is complete."""

import fnmatch
import os
import re
import threading
import time
import zlib
from collections import deque
from contextlib import suppress
from typing import Callable, ContextManager, Dict, List, NamedTuple, Optional, Set

from .. import files
from ..attempt import globs
from ..attempt.folder import Attempt
from ..records import field, newest_attempt
from ..specs import ItemsSpec, shard_records
from .alongside import alongside
from .book import MOST_ITEMS, Book, FolderStamp, Item, natural_order, watch_record
from .copies import FOLDER, Copy, Listing, has_grown, list_item

CUT_SHORT = ".items-cut-short"  # in the producer's output folder, so that it goes wherever the items do
PRINTED = ".printed"  # in the producer's attempt: when it last printed, other than its last words
PAUSE = 0.2  # seconds between looks
# Each second, so many of the newest items are checked for a change, and as many others in turn.
CHECKED_AT_ONCE = 2
CHANGED = "its item changed while its shard ran"
TOO_MANY = f"over the limit of {MOST_ITEMS:,} items; put several in one folder, and match the folders"
TOO_SOON = (
    "{} deleted {} before it had settled; set `done` to the file that is written last, or lower `settle`. "
    "`launcher resume` goes on without it"
)


def _comes_after(later: str, name: str) -> bool:
    """As `ckpt-20` after `ckpt-10`, which was thus most likely whole, and no temporary file."""
    first, second = natural_order(name), natural_order(later)
    return first[::2] == second[::2] and first < second


def _last_write(listing: Listing) -> int:
    return max((entry.time for entry in listing.values()), default=0)


def open_book(spec: ItemsSpec) -> Book:
    return Book(f"{spec.job_folder}/records", spec.task, spec.since)


def last_attempt(spec: ItemsSpec, task: str, shard: int) -> str:
    return newest_attempt(shard_records(spec.job_folder, task, shard))


def has_succeeded(spec: ItemsSpec, item: Item) -> bool:
    return field(f"{last_attempt(spec, spec.task, item.number)}/result", "state") == "succeeded"


def deleted_item(spec: ItemsSpec, source: int) -> Optional[str]:
    """One that a later run could not take from this output folder."""
    book = open_book(spec)
    missed = book.incomplete() if book.record("failure", spec.submission) else ()
    taken = ((each.source, each.name) for each in book.read().values())
    names = (name for shard, name in (*taken, *missed) if shard == source)
    return next((name for name in names if not os.path.lexists(f"{spec.output_of(source)}/{name}")), None)


class End(NamedTuple):
    """Of the producer's attempt. It `is_orderly` if every rank exited with 0, as after saving at a signal."""

    is_orderly: bool
    has_succeeded: bool


class _Candidate(NamedTuple):
    listing: Listing
    unchanged_since: float
    has_shrunk: bool  # it may be halfway through being deleted


class Watcher:
    """`attempt` is the folder of the producer's latest attempt."""

    def __init__(self, spec: ItemsSpec, source: int, attempt: str, book: Book) -> None:
        self._spec, self._source, self._book, self._output = spec, source, book, spec.output_of(source)
        has_leftovers = spec.producer_is_continued or os.path.basename(attempt) != "1"
        started = files.status(f"{attempt}/started") if has_leftovers else None
        self._began: float = started.st_mtime_ns if started else 0  # what is older, a former attempt left
        first = files.status(f"{os.path.dirname(attempt)}/1/started") or started
        self._first_began = first.st_mtime_ns if first else float("inf")
        self._is_foreign = not files.exists(f"{attempt}/started") or files.exists(f"{attempt}/reused")
        self._taken = {each.name: each for each in book.read().values() if each.source == source}
        older = [number for number, each in book.entries.items() if each.submission < spec.since]
        self._limit = max(older, default=-1) + 1 + MOST_ITEMS
        self._next = max(book.entries, default=-1) + 1
        self._stamp = FolderStamp()
        self._present: Set[str] = set()
        self._candidates: Dict[str, _Candidate] = {}
        self._settling: Set[str] = set()  # what this attempt wrote, and lacked only time to be complete
        self._newest: deque[str] = deque(maxlen=CHECKED_AT_ONCE)
        self._in_turn: List[str] = []
        self._check_at = self._listen_at = 0.0
        self._attempt, self._printed = attempt, 0
        self._cut_short = set(files.read(f"{self._output}/{CUT_SHORT}").split())

    def look(self, is_running: Callable[[], bool]) -> None:
        """What a crash cut off stays unchanged too, so an item settles only while its producer runs."""
        self._listen(is_running)
        for name in filter(self._taken.__contains__, {*self._find(), *self._due_for_a_check()}):
            if Copy(self._spec, self._taken[name]).original_has_changed():
                self._drop(name)
        for name in sorted(self._candidates, key=natural_order):
            looked_at = time.monotonic()
            listing, since, _ = self._relist(name)
            has_files = any(entry.kind != FOLDER for entry in listing.values())
            if self._is_complete(name, has_files and looked_at - since >= self._spec.settle and is_running()):
                self._take(name)

    def _listen(self, is_running: Callable[[], bool]) -> None:
        """Output counts once more has followed it, since a producer that hangs still prints as it dies."""
        if time.monotonic() >= self._listen_at:
            self._listen_at = time.monotonic() + self._spec.settle
            logs = (files.status(f"{self._attempt}/rank-{n}.log") for n in range(self._spec.producer_ranks))
            before, self._printed = self._printed, max((log.st_mtime_ns for log in logs if log), default=0)
            if 0 < before < self._printed and is_running():
                files.publish(f"{self._attempt}/{PRINTED}", b"%d" % before)

    def _due_for_a_check(self) -> List[str]:
        if time.monotonic() < self._check_at:
            return []
        self._check_at, self._in_turn = time.monotonic() + 1, self._in_turn or [*self._present]
        turn, self._in_turn[-CHECKED_AT_ONCE:] = self._in_turn[-CHECKED_AT_ONCE:], []
        return [*self._newest, *turn]

    def look_at_the_end(self, end: End) -> None:
        self._stamp = FolderStamp()
        self._find()
        for name, item in list(self._taken.items()):
            if self._is_spoilt(item) or (
                name in self._present and Copy(self._spec, item).original_has_changed()
            ):
                self._drop(name)
        if not end.is_orderly:
            self._drop_what_may_have_hung()
        marks = (f"{self._output}/{name}/{self._spec.done}" for name in self._present if self._spec.done)
        if self._is_foreign and any(map(files.exists, marks)):
            self._began = float("inf")  # another run wrote them, and any of its attempts may have crashed
        for name in sorted(self._candidates, key=natural_order):
            self._relist(name)
            if not (self._is_complete(name, end.is_orderly, end.has_succeeded) and self._take(name)):
                self._note_incomplete(name)
        if not end.is_orderly:
            self._note_cut_short()

    def _drop_what_may_have_hung(self) -> None:
        """An item also settles while its writer hangs, so the last one needs a later sign of progress."""
        has_stalled = field(f"{self._attempt}/failure", "cause") == "stall"
        printed = 0 if has_stalled else int(files.read(f"{self._attempt}/{PRINTED}") or 0)
        listings = {name: self._list(name) for name in self._present}
        times = {name: _last_write(each) for name, each in listings.items()}
        last = max((*times.values(), self._began, printed - self._spec.settle * 10**9))
        for name in [name for name in self._taken if times.get(name) == last]:
            mark = listings[name].get(f"/{self._spec.done}") if self._spec.done else None
            if not mark or mark.time < last:
                self._drop(name)

    def _last_write(self, name: str) -> int:
        return _last_write(self._candidates[name].listing)

    def _stamp_of(self, name: str) -> bytes:
        return b"%08x-%d" % (zlib.crc32(os.fsencode(name)), self._last_write(name))

    def _note_cut_short(self) -> None:
        """The item that was being written at a crash must not settle later, unless it is written again."""
        last = max(map(self._last_write, self._candidates), default=0)
        stamps = {self._stamp_of(name) for name in self._candidates if self._last_write(name) == last}
        if stamps - self._cut_short:
            self._cut_short |= stamps
            files.publish(f"{self._output}/{CUT_SHORT}", b"\n".join(sorted(self._cut_short)))

    def _is_spoilt(self, item: Item) -> bool:
        """Also if the original is gone by now. A shard that succeeds meanwhile releases the copy."""
        failure = f"{last_attempt(self._spec, self._spec.task, item.number)}/failure"
        is_sound = field(failure, "reason") != CHANGED and Copy(self._spec, item).is_intact()
        return not is_sound and not has_succeeded(self._spec, item)

    def _find(self) -> Set[str]:
        """Returns the names that have appeared."""
        parent, last = os.path.split(self._spec.pattern.rstrip("/"))
        folders = globs.matches(self._output, parent) if parent else [self._output]
        if not self._stamp.may_have_changed(folders):
            return set()
        found: Set[str] = set()
        for folder in folders:
            start = f"{folder}/"[len(self._output) + 1 :]
            names = fnmatch.filter(files.names(folder), last)
            found.update(start + name for name in names if name[0] != "." or last[0] == ".")
        appeared = found - self._present
        if self._spec.pattern.endswith("/"):
            found -= {name for name in appeared if not os.path.isdir(f"{self._output}/{name}")}
            appeared &= found
        if len(found) > MOST_ITEMS:
            self._give_up()
            return set()
        gone, self._present = self._present - found, found
        for name in gone:
            self._forget(name, appeared)
        for name in appeared - self._taken.keys():
            self._candidates[name] = _Candidate({}, time.monotonic(), False)
        return appeared

    def _forget(self, name: str, appeared: Set[str]) -> None:
        """`ckpt-5.tmp` that became `ckpt-5` was no item of its own."""
        stems = [each for each in appeared if re.search(rf"(^|[\W_]){re.escape(each)}($|[\W_])", name)]
        if name in self._taken and stems:
            inode = Copy(self._spec, self._taken[name]).listing()[""].inode
            found = (files.status(f"{self._output}/{each}") for each in stems)
            if any(each and each.st_ino == inode for each in found):
                self._book.drop(self._taken.pop(name).number)
        elif self._candidates.pop(name, None) and not stems:
            self._note_deleted(name, seemed_whole=name in self._settling)
        self._settling.discard(name)

    def _note_deleted(self, name: str, *, seemed_whole: bool) -> None:
        self._note_incomplete(name)
        if seemed_whole and any(_comes_after(each, name) for each in (*self._present, *self._taken)):
            reason = TOO_SOON.format(self._spec.producer, name)
            self._book.write("failure", self._spec.submission, reason=reason)

    def _note_incomplete(self, name: str) -> None:
        self._book.note_incomplete(self._source, name, self._spec.submission)

    def _give_up(self) -> None:
        self._book.write("failure", self._spec.submission, reason=TOO_MANY)

    def _drop(self, name: str) -> None:
        item = self._taken[name]
        self._book.drop(item.number)
        del self._taken[name]
        Copy(self._spec, item).release()
        if name in self._present:
            self._candidates[name] = _Candidate({}, time.monotonic(), False)
        else:
            self._note_deleted(name, seemed_whole=True)

    def _list(self, name: str) -> Listing:
        return list_item(f"{self._output}/{name}", self._spec.scratch)

    def _relist(self, name: str) -> _Candidate:
        listing, before = self._list(name), self._candidates[name].listing
        if listing != before:
            self._candidates[name] = _Candidate(listing, time.monotonic(), not has_grown(before, listing))
            has_mark = self._spec.done is None or f"/{self._spec.done}" in listing
            if has_mark and any(entry.time > self._began for entry in listing.values()):
                self._settling.add(name)
        return self._candidates[name]

    def _is_complete(self, name: str, has_settled: bool, has_succeeded: bool = False) -> bool:
        listing, _, has_shrunk = self._candidates[name]
        if not listing or self._spec.done is None:
            return bool(listing) and has_settled and self._stamp_of(name) not in self._cut_short
        done, newest = listing.get(f"/{self._spec.done}"), _last_write(listing)
        is_leftover = newest < self._began
        if done is None:
            return has_succeeded and not is_leftover
        if done.time < newest:  # the mark may be that of a version that is being overwritten
            is_whole = has_succeeded and self._stamp_of(name) not in self._cut_short
            return is_whole or (has_settled and not is_leftover)
        return has_settled or not has_shrunk

    def _writer(self, listing: Listing) -> int:
        """The submission of the attempt that wrote last. A `resume` may have changed the settings since."""
        records = shard_records(self._spec.job_folder, self._spec.producer, self._source)
        newest = _last_write(listing)
        for number in sorted(files.numbers(records), reverse=True):
            attempt = f"{records}/{number}"
            began = files.status(f"{attempt}/started")
            if began and (began.st_mtime_ns <= newest or files.exists(f"{attempt}/reused")):
                return int(field(f"{attempt}/started", "submission") or 0)
        return 0

    def _take(self, name: str) -> bool:
        """False if it changed while it was being copied."""
        files.make_folder(self._spec.copies)
        while self._next < self._limit:
            with suppress(FileExistsError):  # another shard of the producer has that number
                os.mkdir(f"{self._spec.copies}/{self._next}", 0o755)
                break
            self._next += 1
        else:
            self._give_up()
            return False
        listing = self._candidates[name].listing
        is_old = all(entry.time < self._first_began for entry in listing.values())
        is_carried = self._spec.producer_is_continued and is_old
        item = Item(self._next, name, self._source, self._spec.submission, is_carried, self._writer(listing))
        copy, is_whole = Copy(self._spec, item), False
        try:
            with suppress(FileNotFoundError):
                copy.make(listing)
                is_whole = not has_grown(listing, self._list(name))
        finally:
            if not is_whole:
                files.delete_tree(copy.folder)
        if is_whole:
            self._book.enter(item)
            self._next += 1
            self._taken[name] = item
            self._newest.append(name)
            del self._candidates[name]
        return is_whole


def look_after_producer(spec: ItemsSpec) -> None:
    """For a producer that was killed before its own last look, or that did not have to run."""
    book = open_book(spec)
    for source in spec.sources:
        attempt = last_attempt(spec, spec.producer, source)
        submission = field(f"{attempt}/started", "submission")
        if source in spec.sources_to_run and submission != str(spec.submission):
            continue
        end = _end_of(attempt, spec.producer_ranks) if submission else End(True, True)
        Watcher(spec, source, attempt, book).look_at_the_end(end)


def _end_of(attempt: str, ranks: int) -> End:
    has_succeeded = field(f"{attempt}/result", "state") == "succeeded"
    codes = (field(f"{attempt}/rank-{rank}.exit", "exit_code") for rank in range(ranks))
    return End(has_succeeded or all(code == "0" for code in codes), has_succeeded)


def watching(attempt: Attempt) -> ContextManager[None]:
    """Around an attempt of a producer. Nothing that goes wrong here disturbs it: the closing looks again."""
    told = set()

    def is_running() -> bool:
        command = attempt.command
        return not attempt.has_failed() and attempt.ranks_ended(command) < attempt.ranks_started(command)

    def watch(spec: ItemsSpec, is_over: threading.Event) -> None:
        watcher: Optional[Watcher] = None
        while True:
            is_last, began = is_over.is_set(), time.monotonic()
            try:
                watcher = watcher or Watcher(spec, attempt.shard, attempt.folder, open_book(spec))
                if is_last:
                    watcher.look_at_the_end(_end_of(attempt.folder, spec.producer_ranks))
                else:
                    watcher.look(is_running)
            except OSError as error:
                if error.errno not in told:
                    told.add(error.errno)
                    attempt.tell(f"warning: the items of {spec.task} cannot be taken: {error}")
            if is_last:
                return
            is_over.wait(min(max(PAUSE, 2 * (time.monotonic() - began)), 30))  # large items get fewer looks

    last = attempt.sibling(attempt.number - 1)  # it may have been killed before its own last look
    for spec in attempt.task.followers:
        if int(last.read("started").get("submission", 0)) >= spec.since:
            with suppress(OSError):
                end = _end_of(last.folder, spec.producer_ranks)
                if not end.is_orderly:
                    Watcher(spec, attempt.shard, last.folder, open_book(spec)).look_at_the_end(end)
    for each in attempt.task.followers if attempt.task.reuse else ():
        attempt.write(watch_record(each.pattern, each.done, each.settle))
    return alongside(watch, attempt.task.followers)

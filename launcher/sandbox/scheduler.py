"""Starts each shard when what it needs has ended and the pool has room for it.

It uses only the standard library of Python 3.6, so that a compute node can run it too.
"""

import queue
import threading
import traceback
from collections import defaultdict, deque
from typing import Callable, NamedTuple

PAUSE = 0.1  # seconds; another run may free a GPU, and a cancellation is only a file


class Work(NamedTuple):
    """One task. As in Slurm, `after_success` must succeed first, and `after_end` only has to end."""

    name: str
    shards: "tuple[int, ...]"
    after_success: "tuple[str, ...]"
    after_end: "tuple[str, ...]"
    throttle: int


class Pool:
    """Where shards run. A subclass knows the resources."""

    def reserve(self, task: str) -> "Callable[[int], bool] | None":
        """A function that runs one shard, frees its resources and tells whether it succeeded.

        None if there is no room just now.
        """
        raise NotImplementedError

    def is_open(self) -> bool:
        """Called several times a second. Once it is false, nothing more is started."""
        raise NotImplementedError


class _Progress:
    def __init__(self, work: Work) -> None:
        self.work = work
        self.waiting = deque(work.shards)
        self.running = 0
        self.has_failed = False
        self.unmet = {*work.after_success, *work.after_end}


class Scheduler:
    def __init__(self, tasks: "list[Work]", pool: Pool, most_at_once: int) -> None:
        self._pool, self._room = pool, most_at_once
        self._running = 0
        self._ready: list[_Progress] = []
        self._dependents: dict[str, list[_Progress]] = defaultdict(list)
        self._ended: queue.Queue[tuple[_Progress, bool]] = queue.Queue()
        for progress in map(_Progress, tasks):
            for parent in progress.unmet:
                self._dependents[parent].append(progress)
            if not progress.unmet:
                self._ready.append(progress)

    def run(self) -> None:
        while self._running or self._ready:
            if not self._pool.is_open():
                self._ready.clear()
            self._start_what_fits()
            try:
                self._note_end(*self._ended.get(timeout=PAUSE if self._running or self._ready else 0))
            except queue.Empty:
                continue

    def _start_what_fits(self) -> None:
        for progress in self._ready:
            while progress.waiting and progress.running < progress.work.throttle:
                run = self._pool.reserve(progress.work.name) if self._running < self._room else None
                if run is None:
                    break
                progress.running += 1
                self._running += 1
                threading.Thread(target=self._run, args=(progress, run, progress.waiting.popleft())).start()
        self._ready = [progress for progress in self._ready if progress.waiting]

    def _run(self, progress: _Progress, run: "Callable[[int], bool]", shard: int) -> None:
        succeeded = False
        try:
            succeeded = run(shard)
        except Exception:
            traceback.print_exc()
        finally:
            self._ended.put((progress, succeeded))

    def _note_end(self, progress: _Progress, succeeded: bool) -> None:
        self._running -= 1
        progress.running -= 1
        progress.has_failed |= not succeeded
        ended = [] if progress.running or progress.waiting else [progress]
        for parent in ended:  # it grows by the tasks that are skipped
            name = parent.work.name
            for child in self._dependents[name]:
                child.has_failed |= parent.has_failed and name in child.work.after_success
                child.unmet.remove(name)
                if not child.unmet:
                    (ended if child.has_failed else self._ready).append(child)

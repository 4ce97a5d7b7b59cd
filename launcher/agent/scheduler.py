"""Starts each shard when what it needs has ended and the pool has room for it."""

import queue
import threading
from collections import Counter, defaultdict, deque
from typing import Callable, Mapping, NamedTuple, Sequence

PAUSE = 0.1  # seconds between polls for a freed GPU or a cancel marker


class Queued(NamedTuple):
    """One task. As in Slurm, `after_success` must succeed first, and `after_end` only has to end.

    `twins_succeed` and `twins_end` are the same for `needs_each`: a shard waits only for the other task's
    shard with the same number.
    """

    name: str
    shards: Sequence[int]
    after_success: Sequence[str]
    after_end: Sequence[str]
    throttle: int
    twins_succeed: Sequence[str] = ()
    twins_end: Sequence[str] = ()
    uses: Sequence[str] = ()  # shared services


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

    def keep_only(self, used: "set[str]", awaited: "set[str]") -> None:
        """Stops the shared services that no shard uses now. A user of the `awaited` ones waits for room."""


Closings = Mapping[str, Callable[[int], bool]]
"""By task. They stand for a task's shards, take no room in the pool, and tell whether it succeeded."""


class _Turn:
    """Shards with the same dependencies: all shards of a task, or with `needs_each` a single one."""

    def __init__(self, progress: "_Progress", shards: Sequence[int]) -> None:
        self.progress, self.shards = progress, shards
        self.unmet = 0
        self.is_skipped = False


class _Progress:
    def __init__(self, task: Queued) -> None:
        self.task = task
        self.waiting: deque[int] = deque()
        self.running = 0
        self.unfinished = len(task.shards)
        self.has_failed = False


class Scheduler:
    def __init__(
        self, tasks: "list[Queued]", pool: Pool, most_at_once: int, closings: "Closings | None" = None
    ) -> None:
        self._pool, self._room, self._closings = pool, most_at_once, closings or {}
        self._running = 0
        self._users: Counter[str] = Counter()  # running shards, by shared service
        self._ready: list[_Progress] = []
        # By task and shard (None for the whole task): who waits for it, and whether it must succeed.
        self._dependents: dict[tuple[str, int | None], list[tuple[_Turn, bool]]] = defaultdict(list)
        self._ended: queue.Queue[tuple[_Progress, int, bool]] = queue.Queue()
        shards_of = {task.name: set(task.shards) for task in tasks}
        for task in tasks:
            progress, twins = _Progress(task), {*task.twins_succeed, *task.twins_end}
            for shards in [(shard,) for shard in task.shards] if twins else [task.shards]:
                turn = _Turn(progress, shards)
                for name in {*task.after_success, *task.after_end}:
                    self._dependents[name, None].append((turn, name in task.after_success))
                    turn.unmet += 1
                for name in twins:
                    if shards[0] in shards_of[name]:  # else it succeeded before this submission
                        self._dependents[name, shards[0]].append((turn, name in task.twins_succeed))
                        turn.unmet += 1
                if not turn.unmet:
                    self._admit(turn)

    def run(self) -> None:
        while self._running or self._ready:
            if not self._pool.is_open():
                self._ready.clear()
            self._start_what_fits()
            try:
                self._note_end(*self._ended.get(timeout=PAUSE if self._running or self._ready else 0))
            except queue.Empty:
                continue

    def _admit(self, turn: _Turn) -> None:
        if not turn.progress.waiting:
            self._ready.append(turn.progress)
        turn.progress.waiting.extend(turn.shards)

    def _start_what_fits(self) -> None:
        # The room that a service's last user has left goes to its next one, or it would have to load again.
        idle = {name for name, count in self._users.items() if not count}
        for progress in sorted(self._ready, key=lambda each: idle.isdisjoint(each.task.uses)):
            while progress.waiting and progress.running < progress.task.throttle:
                run = self._reserve(progress.task.name) if self._running < self._room else None
                if run is None:
                    break
                progress.running += 1
                self._running += 1
                self._users.update(progress.task.uses)
                threading.Thread(target=self._run, args=(progress, run, progress.waiting.popleft())).start()
        self._ready = [progress for progress in self._ready if progress.waiting]
        self._users = +self._users
        self._pool.keep_only(set(self._users), {name for each in self._ready for name in each.task.uses})

    def _reserve(self, task: str) -> "Callable[[int], bool] | None":
        return self._closings.get(task) or self._pool.reserve(task)

    def _run(self, progress: _Progress, run: "Callable[[int], bool]", shard: int) -> None:
        succeeded = False
        try:
            succeeded = run(shard)
        finally:
            self._ended.put((progress, shard, succeeded))

    def _note_end(self, progress: _Progress, shard: int, succeeded: bool) -> None:
        self._running -= 1
        progress.running -= 1
        self._users.subtract(progress.task.uses)
        ended = [(progress, shard, succeeded)]
        for parent, number, is_success in ended:  # the loop appends the shards that this skips
            parent.unfinished -= 1
            parent.has_failed |= not is_success
            news: list[tuple[int | None, bool]] = [(number, is_success)]
            if not parent.unfinished:
                news.append((None, not parent.has_failed))
            for which, is_good in news:
                for turn, must_succeed in self._dependents.pop((parent.task.name, which), ()):
                    turn.is_skipped |= must_succeed and not is_good
                    turn.unmet -= 1
                    if not turn.unmet and turn.is_skipped:
                        ended += [(turn.progress, each, False) for each in turn.shards]
                    elif not turn.unmet:
                        self._admit(turn)

"""Items where one process schedules all shards: the local supervisor, or an allocation's runner."""

import sys
import threading
from contextlib import suppress
from typing import Callable, List

from ..scheduler import Pool, Queued, Scheduler
from ..specs import ItemsSpec
from .feed import Feed, begin_closing, close, forget_secrets
from .watch import PAUSE


def schedule(tasks: List[Queued], pool: Pool, most_at_once: int, specs: List[ItemsSpec]) -> None:
    """Of a task with items, the scheduler runs the closing, and a feeder beside it the shards."""
    throttles = {task.name: min(task.throttle, most_at_once) for task in tasks}
    feeders = {spec.task: _Feeder(spec, pool, throttles[spec.task]) for spec in specs}
    try:
        Scheduler(tasks, pool, most_at_once, {name: each.close for name, each in feeders.items()}).run()
    finally:
        for feeder in feeders.values():
            feeder.stop()


class _Feeder:
    def __init__(self, spec: ItemsSpec, pool: Pool, throttle: int) -> None:
        self._spec, self._pool, self._throttle = spec, pool, throttle
        self._feed = Feed(spec, self._start)
        self._running: List[threading.Thread] = []
        self._is_stopped, self._news = False, threading.Event()
        self._thread = threading.Thread(target=self._follow)
        self._thread.start()

    def _follow(self) -> None:
        while not self._is_stopped and self._pool.is_open():
            with suppress(OSError):  # the closing reports what lasts
                self._feed.step()
            self._pause()

    def _pause(self) -> None:
        self._news.wait(PAUSE)
        self._news.clear()

    def _start(self, shard: int) -> bool:
        run = self._pool.reserve(self._spec.task) if len(self._running) < self._throttle else None
        if run:
            thread = threading.Thread(target=self._run, args=(run, shard))
            self._running.append(thread)
            thread.start()
        return run is not None

    def _run(self, run: Callable[[int], bool], shard: int) -> None:
        try:
            run(shard)
        finally:
            self._running.remove(threading.current_thread())
            self._news.set()

    def _stop_following(self) -> None:
        self._is_stopped = True
        self._news.set()
        self._thread.join()

    def stop(self) -> None:
        self._stop_following()
        for thread in list(self._running):
            thread.join()

    def close(self, _: int) -> bool:
        self._stop_following()
        try:
            if not self._spec.is_cancelled():
                begin_closing(self._spec)
            self._feed.read_again()
            while self._pool.is_open() and not self._spec.is_cancelled():
                self._feed.step(is_closing=True)
                if not self._feed.waiting and not self._running:
                    return close(self._spec)
                self._pause()
        except OSError as error:
            print(error, file=sys.stderr)
        finally:
            self.stop()
            forget_secrets(self._spec)
        return False

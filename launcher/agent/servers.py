"""Shared services at run time: when one starts and stops, and what its users learn of it.

A start is an attempt with the service's steps and no command. Where a task's own service would stop with the
command, this one stops when it is released. Its users' ranks wait for the same `ready` records, which are
copied to their attempts.
"""

import os
import threading
import time
from contextlib import suppress
from typing import Callable, Dict, List, Optional, Sequence, Set

from . import files
from .attempt.folder import Attempt, StepEnd
from .drivers.base import Driver, Tie
from .records import HOST, Fields, field, record_bytes
from .specs import TaskSpec, UseSpec

Serve = Callable[[Tie], object]
"""Runs the service's attempt, in the room that was reserved for it."""

DEATH_PATIENCE = 2  # seconds; a client can fail before its dead server's rank has recorded anything
SICK_PATIENCE = 10  # seconds for a server that fails its check to recover, or to record its own end
NOT_ITS_FAULT = ("cancel", "interrupted", "lost")
UNNEEDED = "no task needed it any more"


class _Start(Tie):
    """One start of a service, from its own side. Its users read these fields from their threads."""

    def __init__(self, spec: TaskSpec, serve: Serve, previous: "Optional[_Start]") -> None:
        self.attempt: Optional[Attempt] = None
        self.inputs: Dict[str, Dict[str, str]] = {}
        self.ready: Dict[str, bytes] = {}  # the `ready` record of each replica
        self._reachable: Dict[str, str] = {}  # the URLs that could be probed from here when it became ready
        self.is_placed = self.is_ready = self.has_failed = self.is_over = self.is_released = False
        self._spec = spec
        self.thread = threading.Thread(target=self._run, args=(serve, previous))
        self.thread.start()

    def _run(self, serve: Serve, previous: "Optional[_Start]") -> None:
        try:
            if previous:
                previous.thread.join()
            if self._spec.watched:
                from .reuse.store import digest_watched

                self.inputs = digest_watched(self._spec.watched)
            if not self.is_released:
                serve(self)
        finally:
            self.is_over = True

    def begin(self, driver: Driver) -> bool:
        self.attempt, self.ready = driver.attempt, {}
        return True

    def is_wanted(self, attempt: Attempt) -> bool:
        if self.is_released:
            attempt.fail("cancel", UNNEEDED)
        return not self.is_released

    def watch(self, driver: Driver) -> Optional[StepEnd]:
        attempt, self.is_placed = driver.attempt, True
        steps = attempt.task.steps[1:]
        # Until it is ready, the site's fault may yet bring another attempt, so its users wait for the end.
        self.has_failed = self.is_ready and attempt.has_failed()
        if not self.is_ready and not attempt.has_failed():
            found = {step.name: files.read(attempt.path(f"services/{step.name}.ready")) for step in steps}
            self.ready = {name: record for name, record in found.items() if record}
            if all(found.values()):
                urls = {step: field(attempt.path(f"services/{step}.ready"), "url") for step in found}
                self._reachable = {step: url for step, url in urls.items() if not _complaint(url, None)}
                self.is_ready = True
        if not self.is_released:
            return None
        if not attempt.command_has_ended():  # so the ranks take their own end for no failure
            attempt.write("rank-0.exit", exit_code=0, host=HOST)
        return StepEnd(attempt.command, 0)

    def failure(self) -> Fields:
        return self.attempt.read("failure") if self.attempt else {}

    def confirm(self, use: UseSpec) -> None:
        """Returns once it has passed its check again, or has failed. A server can take long to exit."""
        for step, url in self._reachable.items():
            give_up_at = time.monotonic() + SICK_PATIENCE
            while self.attempt and not self.failure() and not self.is_over:
                complaint = _complaint(url, use.ready_path)
                if not complaint:
                    break
                if time.monotonic() >= give_up_at:
                    reason = f"service {use.name} no longer passes its ready check: {complaint}"
                    self.attempt.fail("service", reason, "service", step=step, exit_code=1)
                    return
                time.sleep(0.2)


def _complaint(url: str, path: Optional[str]) -> Optional[str]:
    from .probe import complaint_about  # http.client is slow to import

    return complaint_about(url, path)


class _Server:
    """A service that has room. Within that room it may be started several times."""

    def __init__(self, spec: TaskSpec, serve: Serve, free: Callable[[], None]) -> None:
        self._spec, self._serve, self._free = spec, serve, free
        self._start: Optional[_Start] = None
        self._lock = threading.Lock()
        self.closing: Optional[threading.Thread] = None

    def start_for(self, is_retry: bool) -> _Start:
        """One that never became ready is started again only for a retry, not for each shard in turn."""
        with self._lock:
            last = self._start
            has_died = last is not None and (last.is_over or (last.is_ready and bool(last.failure())))
            if last is None or (has_died and (is_retry or last.is_ready)):
                last = self._start = _Start(self._spec, self._serve, last)
            return last

    def close(self) -> None:
        if not self.closing:
            self.closing = threading.Thread(target=self._stop)
            self.closing.start()

    def _stop(self) -> None:
        if self._start:
            self._start.is_released = True
            self._start.thread.join()
        self._free()


class Servers:
    """Those of one pool. Only the scheduler's thread adds and removes them."""

    def __init__(self) -> None:
        self._open: Dict[str, _Server] = {}

    def lacking(self, names: Sequence[str]) -> Optional[List[str]]:
        """Those that need room. None while one of them is still stopping."""
        if not names:  # as for an item's shard, which another thread starts
            return []
        if any(self._open[name].closing for name in names if name in self._open):
            return None
        return [name for name in names if name not in self._open]

    def add(self, spec: TaskSpec, serve: Serve, free: Callable[[], None]) -> None:
        """It starts with its first user's attempt, so a user that `when` rules out starts nothing."""
        self._open[spec.name] = _Server(spec, serve, free)

    def tie_for(self, user: TaskSpec) -> Optional[Tie]:
        return _Use({each.name: self._open[each.name] for each in user.uses}) if user.uses else None

    def keep_only(self, used: Set[str], awaited: Set[str]) -> None:
        """An `awaited` one stays only while another is making room, as a judge does between two models."""
        for name in self._open.keys() - used - awaited:
            self._open[name].close()
        if not any(each.closing for each in self._open.values()):
            for name in self._open.keys() - used:
                self._open[name].close()
        self._open = {
            name: each for name, each in self._open.items() if not each.closing or each.closing.is_alive()
        }

    def close(self) -> None:
        self.keep_only(set(), set())
        for each in self._open.values():
            assert each.closing
            each.closing.join()


class _Use(Tie):
    """One shard's use of its shared services."""

    def __init__(self, servers: Dict[str, _Server]) -> None:
        self._servers = servers
        self._starts: Dict[str, _Start] = {}
        self._copied: Set[str] = set()

    def begin(self, driver: Driver) -> bool:
        """The services get their room first. A user that took it would wait for them forever."""
        attempt, is_retry = driver.attempt, bool(self._starts)
        self._starts = {name: each.start_for(is_retry) for name, each in self._servers.items()}
        self._copied, self.is_eager = set(), True
        while not all(each.is_placed or each.is_over for each in self._starts.values()):
            if not driver.pause(0.05):
                return False
        attempt.served_inputs = [each.inputs.get(attempt.task.name, {}) for each in self._starts.values()]
        attempt.servers = [each.attempt for each in self._starts.values() if each.attempt]
        self.watch(driver)
        return not attempt.has_failed()

    def watch(self, driver: Driver) -> Optional[StepEnd]:
        attempt = driver.attempt
        for use in attempt.task.uses:
            start = self._starts[use.name]
            if start.has_failed or start.is_over:
                if not use.is_optional and not attempt.has_failed():
                    self._blame(driver, use)
            elif start.is_ready or use.is_optional:
                self._copy_records(attempt, start.ready)
        self.is_eager = len(self._copied) < sum(each.replicas for each in attempt.task.uses)
        return None

    def _copy_records(self, attempt: Attempt, records: Dict[str, bytes]) -> None:
        try:
            for step in records.keys() - self._copied:
                files.make_folder(attempt.path("services"))
                files.publish(attempt.path(f"services/{step}.ready"), records[step])
                self._copied.add(step)
        except OSError:
            attempt.note_full_disk()

    def end(self, driver: Driver) -> None:
        """A client may have counted its failed requests as wrong answers, so even a success is checked."""
        attempt = driver.attempt
        required = [use for use in attempt.task.uses if not use.is_optional]

        def dead() -> List[UseSpec]:
            return [use for use in required if self._starts[use.name].failure()]

        own = attempt.read("failure").get("cause")
        if not required or own not in (None, "exit"):
            return
        for use in required:
            self._starts[use.name].confirm(use)
        if files.wait_for(dead, DEATH_PATIENCE if own else 0):
            with suppress(OSError):  # it is only an effect
                files.remove(attempt.path("failure"))
            self._blame(driver, dead()[0])

    def _blame(self, driver: Driver, use: UseSpec) -> None:
        attempt, start = driver.attempt, self._starts[use.name]
        driver.mind_cancel()
        driver.mind_allocation()  # Slurm may have stopped the service a moment before this task
        fields = {key: value for key, value in start.failure().items() if key != "time"}
        if not fields:
            was_ruled_out = start.attempt is None and use.needs
            why = (
                f"it needs {' and '.join(use.needs)} to succeed"
                if was_ruled_out
                else "its records cannot be written"
            )
            fields = {"reason": f"service {use.name} could not start: {why}"}
        if fields.get("cause") not in NOT_ITS_FAULT:
            name = "" if fields["reason"].startswith("service ") else f"service {use.name}: "
            fields.update(cause="service", phase="service", reason=name + fields["reason"])
            fields.setdefault("exit_code", "1")
            fields.setdefault("step", f"{use.name}.0")
            if start.attempt:
                fields["server"] = os.path.relpath(start.attempt.folder, attempt.folder)
        try:
            files.publish(attempt.path("failure"), record_bytes(**fields), replace=False)
        except OSError:
            attempt.note_full_disk()

"""The `stall` key: ending an attempt that makes no progress.

Whatever cannot be measured counts as progress, so that a broken tool never ends a healthy task.
"""

import os
import re
import time
from contextlib import suppress
from typing import Callable, Dict, Optional

from .. import files
from ..samples import newest_samples
from ..specs import StallSpec
from .folder import Attempt
from .globs import matches

OVERLAP = 4096  # bytes before the new ones that are searched too, because those may complete a line
MOST_SEARCHED = 8 << 20
STACK_PATIENCE = 15
SAMPLE_AGE = 120  # seconds after which a rank's watcher counts as dead


class StallWatch:
    def __init__(self, attempt: Attempt, spec: StallSpec, is_ending: Callable[[], bool]) -> None:
        self._attempt, self._spec, self._is_ending = attempt, spec, is_ending
        self._watched = self._quiet = self._looked_at = 0.0
        self._last_tick: Optional[float] = None
        self._has_progressed = False
        self._log_sizes: Dict[int, int] = {}
        self._newest_file = os.stat(attempt.path("started")).st_ctime_ns

    def tick(self) -> None:
        attempt, now = self._attempt, time.monotonic()
        # The clock starts with the command, after the install and the wait for services.
        if self._last_tick is None and not files.exists(attempt.path("rank-0.where")):
            return
        passed = now - (self._last_tick or now)
        passed, self._last_tick = passed if passed < 3 else 1, now  # longer: the job was suspended
        self._watched += passed
        self._quiet += passed
        if self._watched < self._looked_at + max(1, min(30, self._spec.after / 10)):
            return
        self._looked_at = self._watched
        if self._any_progress():
            self._quiet, self._has_progressed = 0, True
        elif self._has_stalled() and not attempt.command_has_ended():
            self._save_stacks()
            if not attempt.command_has_ended():
                attempt.fail("stall", f"stalled: no progress for {int(self._quiet)} s")

    @property
    def _names_a_sign(self) -> bool:
        return bool(self._spec.log or self._spec.file or self._spec.gpu_above is not None)

    def _has_stalled(self) -> bool:
        if not self._has_progressed:
            return self._quiet >= self._spec.first
        # Any program prints something as it starts, so plain output does not end the warm-up.
        return self._quiet >= self._spec.after and (self._names_a_sign or self._watched >= self._spec.first)

    def _any_progress(self) -> bool:
        spec = self._spec
        signs = [
            (spec.log or not self._names_a_sign) and self._logs_progressed(),
            spec.file and self._file_progressed(spec.file),
            spec.gpu_above is not None and self._gpu_progressed(spec.gpu_above),
        ]
        return any(signs)

    def _logs_progressed(self) -> bool:
        found = False
        for rank in range(self._attempt.command.ranks):
            path, old = self._attempt.path(f"rank-{rank}.log"), self._log_sizes.get(rank, 0)
            status = files.status(path)
            if status and status.st_size != old:
                self._log_sizes[rank] = status.st_size
                found = (
                    found or not self._spec.log or _has_new_match(path, self._spec.log, old, status.st_size)
                )
        return found

    def _file_progressed(self, pattern: str) -> bool:
        times = [self._newest_file]
        for path in matches(self._attempt.output, pattern):
            status = files.status(path)
            times += [status.st_ctime_ns] if status else []
            with suppress(OSError):
                times += (files.status_of(entry).st_ctime_ns for _, entry in files.walk(path))
        before, self._newest_file = self._newest_file, max(times)
        return self._newest_file > before

    def _gpu_progressed(self, idle: int) -> bool:
        samples = newest_samples(self._attempt.folder)
        for rank in range(self._attempt.command.ranks):
            when, _, sample = samples.get(rank, "").partition(" ")
            loads = [int(load) for load in re.findall(r"(?:^| )\d+:(\d+):", sample)]
            if (
                not when.isdecimal()
                or time.time() - int(when) >= SAMPLE_AGE
                or not loads
                or max(loads) > idle
            ):
                return True
        return False

    def _save_stacks(self) -> None:
        attempt, folder = self._attempt, self._attempt.path("stacks-stall")

        def is_over() -> bool:
            answers = len(files.numbers(folder)) + attempt.ranks_ended(attempt.command)
            return answers >= attempt.command.ranks or self._is_ending()

        with suppress(OSError):
            files.make_folder(folder)
            files.write(attempt.path(".request"), b"stall\n")
            files.wait_for(is_over, STACK_PATIENCE, 0.2)


def _has_new_match(path: str, pattern: str, old_size: int, size: int) -> bool:
    def count(data: bytes) -> int:
        lines = re.split("[\r\n]", data.decode(errors="replace"))
        return sum(1 for _ in filter(expression.search, filter(None, lines)))

    try:
        expression = re.compile(files.encode(pattern).decode(errors="replace"))
        with files.open_afresh(path) as file:
            start = file.seek(max(0, old_size - OVERLAP))
            known = file.read(old_size - start)
            while file.tell() < size:
                piece = file.read(min(MOST_SEARCHED, size - file.tell()))
                if not piece or count(known + piece) > count(known):
                    return True
                known = piece[-OVERLAP:]
    except (OSError, re.error):
        return True
    return False

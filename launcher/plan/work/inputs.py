"""The files and folders whose content counts for a task with `reuse`."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence

from launcher.agent.files import is_within
from launcher.agent.reuse.inputs import OPTIONAL
from launcher.model import sweeps
from launcher.model.pipeline import Cluster, Program, Task
from launcher.plan.jobs import Target
from launcher.plan.sandbox import expand_home, outside_path
from launcher.plan.work.path_search import paths_in
from launcher.plan.work.paths import mounts_on_target, users_mounts


def listed_inputs(task: Task) -> list[str]:
    """One may be named as the container sees it."""
    mounts = users_mounts(task)
    return [
        path if is_within(path, *(each.source for each in mounts)) else outside_path(path, mounts) or path
        for path in (task.reuse.inputs if task.reuse else ())
    ]


class Inputs:
    """Gathers a task's inputs, as paths on the target."""

    def __init__(self, task: Task, cluster: Cluster, target: Target) -> None:
        assert task.reuse
        self._task, self._cluster, self._target = task, cluster, target
        self._listed = [os.path.normpath(expand_home(path, target.home)) for path in listed_inputs(task)]
        self._listed_in_full = {each for path in self._listed for each in sweeps.spellings(path, task.sweep)}
        ignored = [expand_home(path, target.home) for path in task.reuse.ignore if path[0] in "/~"]
        programs = (task, *task.services)
        inside = (self.on_target(path, each) for path in ignored for each in programs)
        self.ignored = sorted({*map(os.path.normpath, ignored), *filter(None, inside)})
        self.required = set(self._listed)
        binds = [bind for each in programs for bind in mounts_on_target(each, cluster, target) or ()]
        self.mounts = {bind.target: bind.source for bind in reversed(binds)}
        self._found = {bind.source for bind in binds}

    def on_target(self, path: str, program: Program) -> str | None:
        path = expand_home(path, self._target.home)
        mounts = mounts_on_target(program, self._cluster, self._target)
        return path if mounts is None else outside_path(path, mounts)

    def add(self, paths: Iterable[str]) -> None:
        self._found.update(paths)

    def named_in(self, texts: Iterable[str], programs: Sequence[Program]) -> Iterator[str]:
        return self.seen_by({path for text in texts for path in paths_in(text)}, programs)

    def seen_by(self, paths: Iterable[str], programs: Sequence[Program]) -> Iterator[str]:
        return filter(None, (self.on_target(path, program) for path in paths for program in programs))

    def is_settled(self, path: str) -> bool:
        """Whether the user has said how much of it counts. An input inside it is all that is read of it."""
        return is_within(path, *self.ignored, *self.required) or any(
            is_within(each, path) for each in self._listed_in_full
        )

    def is_covered(self, path: str) -> bool:
        return self.is_settled(path) or is_within(
            path, *(each for each in self._found if not self.is_settled(each))
        )

    def all(self) -> tuple[str, ...]:
        return (*sorted(self.required), *self._optional(self._found))

    def of_point(self, point: sweeps.Point) -> tuple[str, ...]:
        """Those that the values of a sweep's point name."""
        found = self.named_in(point.values(), (self._task, *self._task.services))
        return self._optional(path for path in found if not self.is_covered(path))

    def _optional(self, paths: Iterable[str]) -> tuple[str, ...]:
        kept: dict[str, None] = {}
        for path in sorted(paths):  # a folder comes before what is in it
            above = (path[: each.start()] for each in re.finditer("/|$", path))
            if not self.is_settled(path) and kept.keys().isdisjoint(above):
                kept[path] = None
        return tuple(OPTIONAL + path for path in kept)

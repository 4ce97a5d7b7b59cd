"""Refuses a run with `--from` whose settings are not those that the inherited outputs got."""

from collections.abc import Iterator, Mapping, Sequence

from launcher.api.submit.labelling import Earlier, Kept, distinct
from launcher.api.submit.readers import Readers
from launcher.errors import InputError, Problem, clip
from launcher.model import sweeps
from launcher.model.labels import Label
from launcher.model.pipeline import Resolution, Task
from launcher.plan.links import shards_of
from launcher.plan.work.counted import counted_settings
from launcher.plan.work.values import is_a_setting
from launcher.store.runs import Inherited


def check_inherited(
    resolution: Resolution,
    readers: Readers,
    inherited: Mapping[str, Inherited],
    kept: Kept,
    reads: Mapping[str, Sequence[str]],
    run_id: str,
) -> list[str]:
    """Returns warnings."""
    assert kept.source
    checks = _Checks(kept.source, resolution, readers, reads, run_id)
    problems = [
        problem
        for name, each in inherited.items()
        for problem in checks.conflicts(name, each, distinct(kept.inherited[name].values()))
    ]
    if problems:
        raise InputError(problems)
    return list(checks.edited_settings())


class _Checks:
    def __init__(
        self,
        source: Earlier,
        resolution: Resolution,
        readers: Readers,
        reads: Mapping[str, Sequence[str]],
        run_id: str,
    ) -> None:
        self.run_id = run_id
        self.source, self.resolution, self.readers = source, resolution, readers
        self.running = resolution.pipeline.running
        self.read = {need for task in self.running for need in reads.get(task.name, ())}
        self.reported: set[str] = set()

    def conflicts(self, name: str, inherited: Inherited, labels: list[Label]) -> Iterator[Problem]:
        made, feeds = f"--from: in run {self.run_id}, {name}", self.resolution.feeds
        for variable, complaint in self._variables(name, labels):
            yield self.resolution.problem(f"global_vars.{variable}", f"{made} {complaint}, or run {name} too")
        for key, text in feeds.of(name).overrides.items():
            is_shared = any(feeds.of(task.name).overrides.get(key) == text for task in self.running)
            if not is_shared and any(label.overrides.get(f"{name}.{key}") != text for label in labels):
                yield Problem(f"{made} did not get {key}={clip(text)}; leave that out, or run {name} too")
        for key, text in self._forgotten(name) if name in self.read else ():
            yield Problem(
                f"{made} got {key}={clip(text)}, as a task did that runs now; "
                f"repeat that override, or run {name} too"
            )
        for variable, value, other in self._edited_for_both(name) if name in self.read else ():
            yield Problem(
                f"{made} got {variable}={clip(value)}, as {other} did, and the file now gives both another "
                f"value; run {name} too, or pass {other}.environment.{variable}=VALUE if they may differ"
            )
        key, task = f"tasks.{name}.sweep", self.readers.tasks.get(name)
        is_harmless = self._was_left_out(key) and not any(each.resources.array for each in self.running)
        if name not in self.read or not task or is_harmless or inherited.sweep is None or task.for_each:
            return  # an older run did not record its sweep
        if change := _sweep_change(task, inherited) or self._surplus(task, inherited):
            yield self.resolution.problem(key, f"{made} had {change}; give that sweep, or run {name} too")

    def _forgotten(self, name: str) -> Iterator[tuple[str, str]]:
        """Overrides of `defaults` or of a shared service, which reached both sides of a comparison."""
        old, new = self.source.labels.feeds, self.resolution.feeds
        for key, text in old.of(name).overrides.items():
            having = (task for task in self.running if old.of(task.name).overrides.get(key) == text)
            shared = [task.name for task in having if not self._is_unchanged(task, key)]
            is_lost = shared and all(new.of(each).overrides.get(key) != text for each in (name, *shared))
            if is_lost and key not in self.reported:
                self.reported.add(key)
                yield key, text

    def _edited_for_both(self, name: str) -> Iterator[tuple[str, str, str]]:
        """A variable, its old value, and a task that shares it. Not if an override or <<...>> fills it."""
        then, now, feeds = self.source.readers.tasks, self.readers.tasks, self.resolution.feeds
        if name not in then or name not in now:
            return
        for other in (task.name for task in self.running if task.name in then and task.name in now):
            for variable, old in then[name].environment.items():
                key, new = f"environment.{variable}", now[name].environment.get(variable)
                is_shared = (old, new) == tuple(each[other].environment.get(variable) for each in (then, now))
                fed = (each.of(task) for each in (feeds, self.source.labels.feeds) for task in (name, other))
                if not is_shared or new in (old, None) or old.kind != "lit" or key in self.reported:
                    continue
                if is_a_setting(variable) and not any(
                    key in each.overrides or key in each.filled for each in fed
                ):
                    self.reported.add(key)
                    yield variable, old.text, other

    def edited_settings(self) -> Iterator[str]:
        """Only a warning, since a scorer's part of a common file is often what was meant to change."""
        then, now = self.source.readers, self.readers
        in_use = {name for task in self.running for name in now.named_files(task.name)}
        for name in sorted(self.read & then.tasks.keys() & now.tasks.keys()):
            old, new = then.named_files(name), now.named_files(name)
            for file in sorted(in_use & old.keys() & new.keys()):
                if old[file] != new[file] and not file.endswith((".py", ".sh")):
                    yield f"{name} ran with an earlier {file}; if that matters, run {name} too"

    def _is_unchanged(self, task: Task, key: str) -> bool:
        """The override may have moved into the file."""
        then, now = (
            [
                text
                for each in (one, *one.services)
                for name, text in counted_settings(each).items()
                if name in key
            ]
            for one in (self.source.readers.tasks[task.name], task)
        )
        return bool(now) and then == now

    def _surplus(self, task: Task, inherited: Inherited) -> str | None:
        """A shard that is left out now, but that a task which reads them all would find."""
        extra = {*map(int, inherited.made_by)} - {*shards_of(task)}
        is_asked = task.sweep or f"tasks.{task.name}.sweep" in self.resolution.feeds.overridden
        is_found = any(
            task.name in self.readers.tasks[each.name].needs
            and task.name
            not in (*self.readers.tasks[each.name].needs_each, each.for_each and each.for_each.task)
            for each in self.running
        )
        if not (extra and is_asked and is_found):
            return None
        return f"{sweeps.shard_name(inherited.sweep or {}, min(extra))} too"

    def _was_left_out(self, key: str) -> bool:
        """Whether the two runs may differ only because the earlier one had an override, and this has none."""
        old = self.source.labels.feeds
        return key not in self.resolution.feeds.overridden and (key in old.overridden or not old.is_complete)

    def _variables(self, name: str, labels: list[Label]) -> Iterator[tuple[str, str]]:
        for variable, value in self.resolution.pipeline.global_vars.items():
            got = {label.global_vars[variable] for label in labels if variable in label.global_vars}
            if not got or value in got or variable in self.reported:
                continue
            key = f"global_vars.{variable}"
            is_named = any(self.readers.names(task.name, variable) for task in self.running)
            is_as_it_was = (
                key not in self.resolution.feeds.overridden
                and self.source.pipeline.global_vars.get(variable) == value
            )
            # If nobody asks for the new value and no task gets it, the new results simply have the old one.
            is_unasked = is_as_it_was or self._was_left_out(key)
            if (is_unasked and (not is_named or got == {None})) or (is_named and name not in self.read):
                continue
            self.reported.add(variable)
            if got == {None}:
                yield variable, f"had no one value of {variable}; leave {variable}={clip(value)} out"
            else:
                old = f"{variable}={clip(min(each for each in got if each is not None))}"
                yield variable, f"got {old}, not {variable}={clip(value)}; pass {old}"


def _sweep_change(task: Task, inherited: Inherited) -> str | None:
    assert inherited.sweep is not None
    for shard in shards_of(task):
        if str(shard) not in inherited.made_by and shard not in inherited.pruned:
            return f"no {sweeps.shard_name(task.sweep, shard)}"
        if sweeps.point(task.sweep, shard) != sweeps.point(inherited.sweep, shard):
            old, new = (
                sweeps.point_name(each, shard) or "no sweep" for each in (inherited.sweep, task.sweep)
            )
            return f"{old} in shard {shard}, not {new}"
    return None

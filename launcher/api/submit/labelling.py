"""Labels each result with the settings that it really got. Every submission labels all results of its run.

A result that is already there keeps its label. A new one has the submission's settings, and for what its
task does not read itself, the label of the results that it builds on.
"""

from collections.abc import Collection, Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple

from msgspec.structs import replace

from launcher.api.submit.readers import Readers, readers_of
from launcher.model import graph, secrets, sweeps
from launcher.model.labels import MIXED, PLAIN, ByShard, Feed, Feeds, Label, Labels, grouped
from launcher.model.pipeline import Resolution, Task
from launcher.plan.links import shards_of
from launcher.store.labels import load_labels
from launcher.store.mentions import in_archive
from launcher.store.runs import Inherited, RunRecord, load_pipeline


def stored_readers(run: RunRecord, resolution: Resolution) -> Readers:
    """With the code that the run last had."""
    return readers_of(resolution, partial(in_archive, run.files.code_archive), run.submissions[0].sources)


class _Dependence:
    """Which results a variable has gone into, directly or through the results that they build on."""

    def __init__(
        self, readers: Readers, inherited: Mapping[str, ByShard], reads: Mapping[str, Sequence[str]]
    ):
        self.needs = {
            name: tuple(dict.fromkeys((*task.needs, *reads.get(name, ()))))
            for name, task in readers.tasks.items()
            if name not in inherited
        }
        own = {
            name: tuple(need for need in needs if need in self.needs) for name, needs in self.needs.items()
        }
        self.order = graph.runnable_order(own)
        self._readers, self._inherited = readers, inherited
        self.tasks_with = cache(self._tasks_with)

    def _tasks_with(self, variable: str) -> set[str]:
        readers, inherited = self._readers, self._inherited.items()
        found = {
            name for name, shards in inherited if any(variable in e.global_vars for e in shards.values())
        }
        for name in self.order:
            if not found.isdisjoint(self.needs[name]) or (
                not readers.tasks[name].skip
                and (readers.is_displaced(name, "global_vars", variable) or readers.uses(name, variable))
            ):
                found.add(name)
        return found


class Earlier:
    """A run whose results a submission keeps: the one that it resumes, or that of --from."""

    def __init__(self, run: RunRecord) -> None:
        self.run, self.pipeline, stored = run, load_pipeline(run), load_labels(run)
        self.labels = stored or Labels(Feeds(is_complete=not self.pipeline.global_vars))
        self.readers = stored_readers(
            run, Resolution(pipeline=self.pipeline, cluster=run.cluster, feeds=self.labels.feeds)
        )
        self.variables = [
            name for name, value in self.pipeline.global_vars.items() if secrets.MARK not in value
        ]
        first = run.submissions[0]
        self.inherited = {name: self.labels.of(name) for name in first.inherited}
        self._dependence = _Dependence(self.readers, self.inherited, first.inherited_needs)

    def labels_of(self, task: str, shards: Collection[int], variables: Collection[str]) -> ByShard:
        """With the value of each of `variables` that has gone into them, even if it is the run's."""
        values = self.pipeline.global_vars
        got = {
            name: values[name]
            for name in variables
            if task in self._dependence.tasks_with(name) and name in values and task not in self.inherited
        }
        stored, plain = self.labels.of(task), Label(dict(got))
        return {
            shard: replace(stored[shard], global_vars=got | stored[shard].global_vars)
            if shard in stored
            else plain
            for shard in shards
        }

    def trace_by(self, resolution: Resolution) -> None:
        """A run from before labels does not say where its variables went, so the file of today is asked."""
        everywhere = {"inline": tuple(self.pipeline.global_vars)}
        known = {task.name for task in resolution.every_task}
        self.readers.feeds = Feeds(
            {
                name: Feed(resolution.feeds.of(name).filled if name in known else everywhere)
                for name in self.readers.tasks
            }
        )


class Kept(NamedTuple):
    """The labels of the results that a submission does not make."""

    done: Mapping[str, ByShard] = {}
    inherited: Mapping[str, ByShard] = {}
    source: Earlier | None = None  # the run of --from
    items: Mapping[str, Collection[Label]] = {}  # with `for_each`: of those that are scored already


def label_results(
    resolution: Resolution, readers: Readers, kept: Kept, reads: Mapping[str, Sequence[str]]
) -> Labels:
    """`reads` has the inherited outputs that each task may read."""
    feeds, values = resolution.feeds, resolution.pipeline.global_vars
    labels: dict[str, ByShard] = {**kept.inherited, **kept.done}
    is_plain = not any(each.overrides or each.displaced for each in feeds.tasks.values())
    known = (*(shards.values() for shards in labels.values()), *kept.items.values())
    if not (is_plain and all(label == PLAIN for each in known for label in each)):
        dependence = _Dependence(readers, kept.inherited, reads)
        running = {task.name for task in resolution.pipeline.running}
        for name in dependence.order:
            labeller = _Labeller(
                readers.tasks[name], name in running, readers, dependence, labels, values, kept
            )
            labels[name] = labeller.all_shards() | labels.get(name, {})
        labels = {name: each for name, each in labels.items() if name in running or name in kept.inherited}
    return Labels(feeds, {name: groups for name, shards in labels.items() if (groups := grouped(shards))})


class _Labeller:
    """For the new results of one task. One that does not run only hands on what is before it."""

    def __init__(
        self,
        task: Task,
        runs: bool,
        readers: Readers,
        dependence: _Dependence,
        labels: Mapping[str, ByShard],
        values: Mapping[str, str],
        kept: Kept,
    ) -> None:
        self.task, self.runs, self.readers, self.dependence, self.values = (
            task,
            runs,
            readers,
            dependence,
            values,
        )
        parents = {need: labels[need] for need in dependence.needs[task.name] if need in labels}
        twins = (*task.needs_each, task.for_each and task.for_each.task)
        self.twins = {need: shards for need, shards in parents.items() if need in twins}
        self.whole = {
            need: distinct([*shards.values(), *kept.items.get(need, ())])
            for need, shards in parents.items()
            if need not in self.twins
        }

    def all_shards(self) -> ByShard:
        made: dict[tuple[int, ...], Label] = {}
        labels = {}
        for shard in shards_of(self.task):
            twins = {need: shards.get(shard, PLAIN) for need, shards in self.twins.items()}
            key = tuple(map(id, twins.values()))  # most shards share their twins' labels
            if key not in made:
                parents = self.whole | {need: [label] for need, label in twins.items()}
                made[key] = Label(self._variables(parents), self._overrides(parents), self._unswept(twins))
            labels[shard] = made[key]
        return labels

    def _variables(self, parents: Mapping[str, list[Label]]) -> dict[str, str | None]:
        name, readers = self.task.name, self.readers
        found: dict[str, str | None] = {}
        departing = (
            variable
            for labels in parents.values()
            for label in labels
            for variable, value in label.global_vars.items()
            if variable not in self.values or value != self.values[variable]
        )
        for variable in dict.fromkeys(departing):
            if not (self.runs and variable in self.values and readers.uses(name, variable, surely=True)):
                sources = self.dependence.tasks_with(variable)
                got = {
                    label.global_vars.get(variable, self.values.get(variable))
                    for need, labels in parents.items()
                    for label in labels
                    if need in sources or variable in label.global_vars
                }
                found[variable] = got.pop() if len(got) == 1 else None
        return found | {each: None for each in self.values if self.runs and readers.has_lost(name, each)}

    def _overrides(self, parents: Mapping[str, list[Label]]) -> dict[str, str]:
        own = self.readers.feeds.of(self.task.name).overrides if self.runs else {}
        found: dict[str, str] = {}
        for labels in parents.values():
            for key in dict.fromkeys(key for label in labels for key in label.overrides):
                texts = {label.overrides.get(key, MIXED) for label in labels} | {found.get(key)} - {None}
                found[key] = str(texts.pop()) if len(texts) == 1 else MIXED
        # An override of `defaults` is named once, not for each task before this one.
        found = {key: text for key, text in found.items() if own.get(key.partition(".")[2]) != text}
        return found | {f"{self.task.name}.{key}".rstrip("."): text for key, text in own.items()}

    def _unswept(self, twins: Mapping[str, Label]) -> tuple[str, ...]:
        name, lost = self.task.name, {each for label in twins.values() for each in label.unswept}
        return tuple(
            axis
            for axis in sweeps.axes(self.task.sweep)
            if (axis in lost or self.readers.is_displaced(name, "sweep", axis))
            and not self.readers.reads_sweep(name, axis, surely=True)
        )


def distinct(labels: Collection[Label]) -> list[Label]:
    return list({id(label): label for label in labels}.values())


def inherited_labels(source: Earlier, resolution: Resolution, inherited: Mapping[str, Inherited]) -> Kept:
    """They name every variable that went into them, since their tasks are not at hand later."""
    if not source.labels.feeds.is_complete:
        source.trace_by(resolution)
    labels = {
        name: source.labels_of(name, list(map(int, each.made_by)), source.variables)
        for name, each in inherited.items()
    }
    return Kept(inherited=labels, source=source)

"""Overrides on `resume` and `rerun`, applied to a run's stored pipeline."""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from launcher.config.fields.dump import to_data
from launcher.config.fields.keys import INHERITED
from launcher.config.merge.added_words import contradictions
from launcher.config.merge.feeds import changes_work, is_under, note_override, typed_overrides
from launcher.config.merge.overrides import INDEX, Override, aim, outline_with, parse_overrides
from launcher.config.merge.pipeline import Options, Resolver
from launcher.config.mistakes import Report
from launcher.config.profiles import Profile
from launcher.config.stored_keys import StoredKeys, takers
from launcher.config.syntax.from_python import Converter
from launcher.config.syntax.nodes import Effect, Node, Source
from launcher.errors import InputError, quoted
from launcher.model.labels import Feed, Feeds
from launcher.model.pipeline import Cluster, Pipeline, Readiness, Resolution, Task, shell_name
from launcher.model.sweeps import axes

_FIXED = {
    "global_vars": "set them one at a time, as NAME=VALUE",
    "code": "a run keeps the code that it was submitted with; start a new run",
    "job_name": "a run keeps its name; start a new run",
    "task_configs": "a run keeps its tasks; start a new run",
}
_AT = Node("", Source("overrides"))


class History(NamedTuple):
    """What a run keeps beside its pipeline."""

    cluster: Cluster = Cluster()
    feeds: Feeds = Feeds(is_complete=False)
    written: str | None = None
    command: str = "resume"  # or `rerun`, which makes a new run of it

    def refusal(self, what: str) -> str:
        return f"{self.command} cannot change {what}"


def amend(pipeline: Pipeline, overrides: Iterable[str], finished: Collection[str] = ()) -> Pipeline:
    return amend_run(pipeline, overrides, finished, History()).pipeline


def amend_run(
    pipeline: Pipeline,
    overrides: Iterable[str],
    finished: Collection[str],
    history: History,
    words: Sequence[str] = (),
) -> Resolution:
    """Its code and `finished` tasks stay as they are, and on `resume` its shards too."""
    report = Report()
    report.secrets |= pipeline.secrets
    unfinished = [task.name for task in pipeline.tasks if task.name not in finished]

    def tree(stored: Pipeline) -> Node:
        converter = Converter(report, Node("", Source("the stored pipeline")), verbatim=True)
        data = to_data(stored)
        for task in stored.tasks:
            # It follows another's, also if that is changed.
            if task.sweep and (task.needs_each or task.for_each):
                del data["pipeline"]["tasks"][task.name]["sweep"]
        return converter.convert(data, "")

    def read(root: Node, changes: list[Override], words: Sequence[str] = ()) -> Resolution:
        options = Options(words=words, takers=takers(pipeline, history.feeds) if words else ())
        return Resolver(outline_with(root, changes, report), Profile(Cluster()), options, report).resolve()

    root = tree(pipeline)
    given = [one for each in parse_overrides(overrides, root, report) if (one := aim(each, root, report))]
    of_variables = [each for each in given if each.path[1:2] == ("global_vars",) and len(each.path) == 3]
    unamended = read(root, [])
    values = {each.path[2]: each.value for each in of_variables}
    if values:
        refilled = _with_variables(pipeline, read(root, of_variables).pipeline, values, history, finished)
        report.secrets |= refilled.secrets
        root = tree(refilled)
    keys = StoredKeys(pipeline.tasks, root, history.feeds, history.command, report)
    used = {name: None for task in pipeline.tasks if task.name in unfinished for name in task.uses}
    rest: list[Override] = []
    for each in (each for each in given if each not in of_variables):
        if each.path[1:2] == ("defaults",) and any(map(INDEX.fullmatch, each.path[3:])):
            rest += keys.item_of_defaults(each, unfinished)
        else:
            if history.command == "rerun":
                _refuse_levelling(each, root, report)
            spread = (*_spread(each, unfinished, history, report), *_spread_to_services(each, used))
            rest += map(keys.translate, spread)
    report.raise_if_any()
    resolution = read(root, rest, words) if given or words else unamended
    _check_fixed_parts(unamended.pipeline, resolution.pipeline, finished, history, report)
    old, new = history.feeds, resolution.feeds
    tasks = {
        task.name: _continued(keys.feeds[task.name], new.of(task.name), task, rest) for task in pipeline.tasks
    }
    feeds = Feeds(
        {name: feed for name, feed in tasks.items() if feed != Feed()},
        tuple(sorted({*old.filled_in, *new.filled_in, *(() if old.is_complete else pipeline.global_vars)})),
        tuple(sorted({*old.set_later, *values})),
        tuple(sorted({*old.overridden, *(f"global_vars.{name}" for name in values)})),
        old.is_complete,
    )
    is_added = words or any(each.appends for each in given)
    if is_added and (problems := list(contradictions(resolution.pipeline.tasks, feeds, words))):
        raise InputError(problems)
    typed = (*typed_overrides(each.value for each in given), *(resolution.typed[-1:] if words else ()))
    return Resolution(pipeline=resolution.pipeline, cluster=history.cluster, feeds=feeds, typed=typed)


def _with_variables(
    pipeline: Pipeline, wanted: Pipeline, values: dict[str, Node], history: History, finished: Collection[str]
) -> Pipeline:
    """`wanted` has the new values, but only in `global_vars`."""
    changed = [name for name in values if wanted.global_vars[name] != pipeline.global_vars.get(name)]
    feeds, fix = history.feeds, "override the task's own key, or start a new run"
    for task, feed in feeds.tasks.items():
        for name in changed if task not in finished else ():
            if name in feed.frozen:
                raise InputError(
                    f"{history.refusal(quoted(name))}: an earlier resume has overridden a key of {task} "
                    f"that has it; {fix}"
                )
    if not changed or (feeds.is_complete and not set(changed) & set(feeds.filled_in)):
        return replace(pipeline, global_vars=wanted.global_vars)
    if not feeds.is_complete or history.written is None:
        raise InputError(
            f"{history.refusal(quoted(changed[0]))}: this run has its variables already filled into the "
            f"tasks, and does not say where; {fix}"
        )
    from launcher.config.refill import refill

    final = {name: replace(values[name], value=wanted.global_vars[name], verbatim=True) for name in changed}
    pipeline = replace(pipeline, secrets=wanted.secrets)
    refilled = refill(pipeline, history.cluster, history.written, final, feeds.set_later)
    # A task that has succeeded needs no other memory or time. If its work would change, resume refuses.
    tasks = (
        replace(old, gates=new.gates) if old.name in finished else new
        for old, new in zip(pipeline.tasks, refilled.tasks, strict=True)
    )
    return replace(refilled, tasks=tuple(tasks))


def has_succeeded(task: str, what: str = "") -> str:
    return (
        f"'{task}' has succeeded{what}, so resume will not run it; add `--rerun {task}`, or start a new run"
    )


def _check_fixed_parts(
    stored: Pipeline, amended: Pipeline, finished: Collection[str], history: History, report: Report
) -> None:
    if [task.name for task in amended.tasks] != [task.name for task in stored.tasks]:
        report.stop(_AT, history.refusal("the set of tasks; start a new run"))
    if amended.code != stored.code:
        report.stop(_AT, history.refusal(f"code: {_FIXED['code']}"))
    for before, after in zip(stored.tasks, amended.tasks, strict=True):
        old, new = (task.resources.array and task.resources.array.indices for task in (before, after))
        if before.name in finished and _as_it_ran(before) != _as_it_ran(after):
            is_own = replace(before, services=before.own_services) != replace(
                after, services=after.own_services
            )
            what = "" if is_own else f" with {' and '.join(before.uses)} as it was"
            report.add(_AT, has_succeeded(before.name, what))
        elif (before.for_each and before.for_each.task) != (after.for_each and after.for_each.task):
            report.add(_AT, history.refusal(f"whose items '{before.name}' takes; start a new run"))
        elif history.command == "rerun":
            if axes(before.sweep).keys() != axes(after.sweep).keys():
                report.add(_AT, history.refusal(f"which names '{before.name}' sweeps; start a new run"))
        elif old != new or list(axes(before.sweep).items()) != list(axes(after.sweep).items()):
            message = f"resume cannot change the shards of '{before.name}', as some are done; start a new run"
            report.add(_AT, message)
    report.raise_if_any()


def _as_it_ran(task: Task) -> Task:
    """Without those settings of its shared services that change no result, and that other users may need."""
    services = (
        replace(
            each,
            ready=Readiness(),
            own_nodes=False,
            cleared=(),
            resources=replace(each.resources, cpus_per_task=None, mem_mib=None),
        )
        if each.name in task.uses
        else each
        for each in task.services
    )
    return replace(task, services=tuple(services))


def _refuse_levelling(override: Override, root: Node, report: Report) -> None:
    """In a file, a task's own value wins over `defaults`. A stored pipeline does not say which is its own."""
    key = ".".join(override.path[2:])
    if override.path[1:2] != ("defaults",) or override.appends or not (key and changes_work(key)):
        return
    nodes = list(root.entries()["pipeline"].entries("tasks").values())
    for part in override.path[2:]:
        nodes = [each.entries()[part] for each in nodes if part in each.entries()]
    if len({tuple(text.value for text in each.texts()) for each in nodes}) > 1:
        report.add(override.value, f"the run's tasks differ in {key}; write TASK.{key}=VALUE for each")


def _spread_to_services(override: Override, services: Iterable[str]) -> list[Override]:
    """Of `defaults`, a shared service gets what a task's own would inherit."""
    rest = override.path[2:]
    if override.path[1:2] != ("defaults",) or not any(is_under(".".join(rest), key) for key in INHERITED):
        return []
    return [override._replace(path=("pipeline", "services", name, *rest)) for name in services]


def _replacing(task: Task, overrides: list[Override]) -> list[Effect]:
    """Of those that set a key of this task, or of a service that it uses."""
    effects = (each.value.source.effect for each in overrides if not each.appends)
    return [
        each
        for each in effects
        if each
        and (task.name in each.displaced or any(is_under(each.key, f"services.{name}") for name in task.uses))
    ]


def _continued(old: Feed, new: Feed, task: Task, overrides: list[Override]) -> Feed:
    """`new` has only what these overrides did, since the stored texts hold no variable any more."""
    keys = [
        re.sub(r"^args\.(-\d+)", lambda at: f"args.{len(task.args) + int(at[1])}", each.key)
        for each in _replacing(task, overrides)
    ]
    renumbered = {
        place: min(first, new.renumbered.get(place, first))
        for place, first in old.renumbered.items()
        if not any(is_under(place, key) for key in keys)
    }
    if any(key.partition(".")[0] in ("args", "inline", "script") for key in keys):
        keys.append("config")  # which of these a typed task made of it is not known
    gone = {place for place in old.filled for key in keys if is_under(place, key) or is_under(key, place)}
    gone = {place for place in gone if changes_work(place) and any(map(changes_work, keys))}
    taken_out = {name for place in gone for name in old.filled[place]}
    put_in = {name for names in new.filled.values() for name in names}
    noted = dict(old.overrides)
    for key, text in new.overrides.items():
        note_override(noted, key, text)
    displaced = {*old.displaced, *new.displaced, *(f"global_vars.{shell_name(name)}" for name in taken_out)}
    return Feed(
        filled={place: names for place, names in old.filled.items() if place not in gone} | new.filled,
        overrides=noted,
        displaced=tuple(sorted(displaced - {f"global_vars.{shell_name(name)}" for name in put_in})),
        frozen=tuple(sorted({*old.frozen, *taken_out, *put_in})),
        default_gates=old.default_gates,
        built_gates=old.built_gates,
        words=new.words or ("" if "args" in keys and old.words != "nowhere" else old.words),
        renumbered=new.renumbered | renumbered,
    )


def _spread(override: Override, tasks: list[str], history: History, report: Report) -> list[Override]:
    """`defaults` are already folded into a stored pipeline, so they are set on each task instead."""
    key, *rest = override.path[1:] or override.path
    if key == "job_name" and history.command == "rerun":
        return [override]
    if key in _FIXED or key == "pipeline":
        report.add(
            override.value, f"{history.refusal(key)}: {_FIXED.get(key, 'override its keys one by one')}"
        )
        return []
    if key == "defaults" and not rest:
        report.add(
            override.value,
            f"{history.command} sets defaults one at a time; write pipeline.defaults.KEY=VALUE",
        )
        return []
    if key not in ("defaults", "allow_to_fail", "skip"):
        return [override]
    inner = rest if key == "defaults" else [key, *rest]
    if not tasks and changes_work(".".join(inner)):
        report.add(override.value, "every task has succeeded, so this reaches none; add `--rerun TASK`")
    if inner == ["gates"] and override.value.items():  # as in a file, they join each task's own
        override = override._replace(appends=True)
    return [override._replace(path=("pipeline", "tasks", task, *inner)) for task in tasks]

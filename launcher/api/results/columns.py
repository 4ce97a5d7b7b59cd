"""Which settings set the results of several runs apart, and so get a column."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from launcher.api.results.items import item_labels
from launcher.api.results.params import AFTER_CRASH, Params, shards_to_show
from launcher.api.run import Run
from launcher.model.labels import PLAIN, Labels
from launcher.model.options import text_of
from launcher.model.pipeline import Pipeline
from launcher.model.secrets import MASK, is_secret
from launcher.model.states import State
from launcher.model.sweeps import axes
from launcher.plan.links import shards_of
from launcher.store.labels import load_labels
from launcher.store.runs import load_pipeline

Settings = tuple[dict[str, str | None], dict[str, str]]  # global variables, and overrides


class Columns(NamedTuple):
    """`variables` and `params` differ between the results. The others are shown wherever they are set."""

    variables: list[str]
    params: list[str]
    overrides: list[str]
    swept: list[str]


def columns_of(runs: Sequence[Run]) -> Columns:
    """It reads no metrics of results that have ended, since those of many runs may not fit in memory."""
    settings: list[Settings] = []
    swept: dict[str, object] = {}
    alike: dict[tuple[str, str], list[tuple[Params, bool]]] = {}
    for run in runs:
        pipeline, params = shown_pipeline(run), run.moment.params
        settings += settings_of(run, pipeline)
        for task, state in zip(pipeline.tasks, run.moment.tasks, strict=True):
            if not task.skip:
                swept |= axes(task.sweep)
                shards = shards_to_show(state).items()
                results = [
                    (params[task.name, n], each.verdict.state is State.SUCCEEDED) for n, each in shards
                ]
                for kind in [("task", task.name)] + [("script", task.script or "")] * bool(task.script):
                    alike.setdefault(kind, []).extend(results)
    names = dict.fromkeys(name for values, _ in settings for name in values)
    variables = [name for name in names if len({values.get(name) for values, _ in settings}) > 1]
    return Columns(
        variables=variables,
        params=list(dict.fromkeys(name for each in alike.values() for name in _differing(each, variables))),
        overrides=list(dict.fromkeys(key for _, overrides in settings for key in overrides)),
        swept=list(swept),
    )


def _differing(results: list[tuple[Params, bool]], variables: list[str]) -> Iterable[str]:
    """Of one task or script. A shard that has not succeeded may only have written no params.json yet."""
    reported = {name for params, _ in results for name in params.reported}
    for name in dict.fromkeys(name for params, _ in results for name in params.values if name in params.own):
        values = {
            text_of(params.values[name]) if name in params.values else None
            for params, has_succeeded in results
            if has_succeeded or name in params.values or name not in reported
        }
        shown = {f"sweep.{name}", *[f"global_vars.{name}"] * (name in variables)}
        is_overruling = any(shown & params.values.keys() for params, _ in results)
        if len(values) > 1 or is_overruling or name == AFTER_CRASH:
            yield name


def shown_pipeline(run: Run) -> Pipeline:
    """An earlier release stored the values of credentials."""
    pipeline = load_pipeline(run.record)
    secret = [name for name, value in pipeline.global_vars.items() if is_secret(name, value)]
    return replace(pipeline, global_vars=pipeline.global_vars | dict.fromkeys(secret, MASK))


def settings_of(run: Run, pipeline: Pipeline) -> list[Settings]:
    """Each combination that a result of the run has."""
    stored, found = load_labels(run.record) or Labels(), []
    for task in pipeline.running:
        labels = [label for _, label in stored.tasks.get(task.name, ())]
        found += labels + [PLAIN] * (len(stored.of(task.name)) < len(shards_of(task)))
    if len(run.record.submissions) > 1 or run.record.submissions[0].carried:
        with_items = (task for task in run.moment.tasks if task.items)
        found += [label for task in with_items for label in item_labels(run.record, task).values()]
    distinct = {repr(label): label for label in found or [PLAIN]}.values()
    return [({**pipeline.global_vars, **label.global_vars}, label.overrides) for label in distinct]

"""A run's metrics and gates, shard by shard, with the settings that each got."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from launcher.agent.items.book import natural_order
from launcher.api.listing import is_selected, read_runs
from launcher.api.results.columns import Columns, settings_of, shown_pipeline
from launcher.api.results.params import shards_to_show
from launcher.api.run import Run, Status, open_run
from launcher.api.selection import Selection
from launcher.errors import InputError, Notify
from launcher.model.states import LIVE
from launcher.state.tasks import counting_attempt
from launcher.store.attempts import read_gates, read_metrics, unread_metrics
from launcher.store.given_secrets import secrets_on_demand
from launcher.store.labels import load_labels
from launcher.store.origins import UNKNOWN, made_by

OneRun = Run | str | Mapping[str, Any]  # a mapping is a status, such as an item of `list_runs`
Runs = OneRun | Iterable[OneRun]

MOST_SEARCHED = 20  # versions of the code


def open_runs(
    runs: Runs | None, selection: Selection | None = None, notify: Notify = lambda _: None
) -> list[Run]:
    """Each run once, as it is now. With no `runs`, the `selection` is made among all, oldest first."""
    if runs is None:
        if not selection:
            raise InputError(
                "name a run, such as `last`, or select some with --name, --tag, --since or --where"
            )
        return list(map(open_run, read_runs(None, notify, (), selection, with_metrics=False)[::-1]))
    listed = runs if isinstance(runs, Iterable) and not isinstance(runs, str | Mapping) else [runs]
    opened = {run.run_id: run for run in map(open_run, listed)}
    return [run for run in opened.values() if not selection or is_selected(run, selection)]


def collect_results(run: Run, columns: Columns, selection: Selection | None = None) -> Status:
    """The run's status, and in `results` one item for each task or shard.

    A variable in `global_vars` is None unless all results have one value of it.
    """
    tasks, status, pipeline = run.moment.tasks, run.status(), shown_pipeline(run)
    array_sources = {task.name for task in pipeline.tasks if task.resources.array}
    results, known = [], secrets_on_demand(run.record.folder.root)
    for task, described in zip(tasks, status["tasks"], strict=True):
        name, is_array = task.record.name, task.record.shards is not None and bool(task.shards)
        shards = shards_to_show(task)
        if task.items:
            ordered = sorted(task.items.values(), key=lambda each: (each.source, natural_order(each.name)))
            shards = {each.number: shards[each.number] for each in ordered}
        for number, shard in shards.items():
            params = run.moment.params[name, number].values
            if selection and not selection.takes_result(params, name):
                continue
            if selection:
                selection.refuse_unclear(params, pipeline.global_vars | run.moment.reader.point(name, number))
            item, label = task.items.get(number), run.moment.reader.label(name, number)
            # Slurm forgets a job that never started. The stored final status of its task is used then.
            is_stored = run.moment.is_final and (shard.verdict.state in LIVE or not is_array)
            state, reason = (described["state"], described["reason"]) if is_stored else shard.verdict[:2]
            attempt = counting_attempt(run.record, shard)
            ended = attempt if attempt and attempt.ended and state not in LIVE else None
            origin = made_by(run.record, name, number, ended)
            metrics = read_metrics(ended, known) if ended else run.moment.current.get((name, number), {})
            results.append(
                {
                    "task": name,
                    "shard": number if is_array else None,
                    "item": item and os.fsencode(item.name).decode(errors="backslashreplace"),
                    "item_shard": item.source if item and name in array_sources else None,
                    "sweep": run.moment.reader.point(name, number),
                    "differs": {
                        each: label.global_vars.get(each, pipeline.global_vars.get(each))
                        for each in columns.variables
                    },
                    "overrides": label.overrides,
                    "params": params,
                    "state": state,
                    "reason": reason or (unread_metrics(ended) if ended and not metrics else None),
                    "metrics": metrics,
                    "is_current": bool(run.moment.current.get((name, number))),
                    "gates": read_gates(ended) if ended else [],
                    **(origin.describe() if origin else UNKNOWN),
                }
            )
    inherited = [
        {"task": name, "shard": int(shard), **origin}
        for name, each in run.record.submissions[0].inherited.items()
        for shard, origin in each.made_by.items()
    ]
    first, *others = (values for values, _ in settings_of(run, pipeline))
    shared = {
        name: value if all(each.get(name) == value for each in others) else None
        for name, value in first.items()
    }
    return status | {
        "global_vars": shared,
        "differs": {name: shared.get(name) for name in columns.variables},
        "differing_params": columns.params,
        "results": results,
        "inherited": inherited,
    }


def unread_variables(runs: Sequence[Run], names: Sequence[str]) -> list[tuple[str, str]]:
    """A run and a variable that labels its results, but that no task is seen to read."""
    versions = {(run.record.latest.code_hash, *run.record.submissions[0].sources): run for run in runs}
    newest = [*versions.values()][-MOST_SEARCHED:]
    return [(run.run_id, name) for run in newest for name in _unread(run, names)] if names else []


def _unread(run: Run, names: Sequence[str]) -> list[str]:
    stored = load_labels(run.record)
    if not (stored and stored.feeds.is_complete) or run.record.visit or run.record.submissions[0].inherited:
        return []
    if not (names := [each for each in names if each not in stored.feeds.filled_in]):
        return []
    from launcher.api.submit.labelling import Earlier

    earlier = Earlier(run.record)
    own = (name for name in names if name in earlier.pipeline.global_vars)
    return [name for name in own if not earlier.readers.is_read(name)]


def version_of(result: dict[str, Any]) -> str:
    """For people: the commit, or the hash of the code where no commit holds it. Empty if nothing ran."""
    commit, code = (result.get("git_commit") or "")[:7], (result.get("code_hash") or "")[:7]
    if commit and not result["git_dirty"]:
        return commit
    return " ".join(filter(None, [commit, code and f"code {code}"]))


def mixed_versions(run: Status) -> str | None:
    """A sentence, if the run's results were made by different versions of the project."""
    tasks: dict[str, dict[str, None]] = {}
    # A reused result is what the run's own code would have made, unless a resume has changed that code.
    own = (
        each
        for each in run["results"]
        if run["provenance"].get("code_changed") or not each.get("reused_from")
    )
    for result in (*run.get("inherited", ()), *own):
        if version := version_of(result):
            tasks.setdefault(version, {})[result["task"]] = None
    listed = "; ".join(f"{version} made {', '.join(list(names)[:5])}" for version, names in tasks.items())
    return (
        f"run {run['run_id']} mixes {len(tasks)} versions of the code: {listed}" if len(tasks) > 1 else None
    )

"""A run's metrics and gates, shard by shard, with the settings that each got."""

import json
import os
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeGuard

from msgspec.structs import replace

from launcher.agent.items.book import natural_order
from launcher.api.results.items import item_labels
from launcher.api.run import Run, Status, open_run
from launcher.errors import clip
from launcher.model.labels import PLAIN, Labels
from launcher.model.pipeline import Pipeline
from launcher.model.ranges import parse_ranges
from launcher.model.secrets import MASK, is_secret
from launcher.model.states import LIVE
from launcher.model.sweeps import axes, point
from launcher.plan.links import shards_of
from launcher.state.tasks import ShardState
from launcher.store.attempts import read_gates, read_metrics, unread_metrics
from launcher.store.labels import load_labels
from launcher.store.origins import UNKNOWN, made_by
from launcher.store.runs import load_pipeline

OneRun = Run | str | Mapping[str, Any]  # a mapping is a status, such as an item of `list_runs`
Runs = OneRun | Iterable[OneRun]
METRICS, ITEM = "metrics.json", "item"
_DEEPEST_NAME = 20


class Measurement(NamedTuple):
    """One line of a table: a metric of one item of a run's `results`, with a gate on it if there is one."""

    run: Status
    result: dict[str, Any]
    metric: str = ""
    value: Any = None
    gate: dict[str, Any] | None = None

    @property
    def verdict(self) -> str:
        return "" if self.gate is None else "passed" if self.gate["passed"] else "failed"

    @property
    def bounds(self) -> tuple[float | None, float | None]:
        return (self.gate["min"], self.gate["max"]) if self.gate else (None, None)

    @property
    def reason(self) -> str:
        """Why the gate failed, or why there is no metric."""
        if self.gate:
            return self.gate["reason"] or ""
        return "" if self.metric else self.result["reason"] or ""

    @property
    def run_label(self) -> str:
        """What sets the result apart from those that it is compared with, or else its run's id."""
        return self.differences or str(self.run["run_id"])

    @property
    def differs(self) -> dict[str, Any]:
        return dict(self.result.get("differs", {}))

    @property
    def overrides(self) -> dict[str, str]:
        return dict(self.result.get("overrides", {}))

    @property
    def differences(self) -> str:
        """The variables that set this result apart from others, and its overrides."""
        return spelled(self.differs | self.overrides)

    @property
    def point(self) -> str:
        """The sweep's values and the item, or else the shard's number."""
        shard, item = self.result["shard"], self.result.get("item")
        if self.result.get("item_shard") is not None and not self.result["sweep"]:
            item = f"{item} of shard {self.result['item_shard']}"
        values = " ".join(
            [*(f"{name}={value}" for name, value in self.result["sweep"].items()), *filter(None, [item])]
        )
        return values or ("" if shard is None else f"shard {shard}")

    @property
    def settings(self) -> dict[str, str]:
        """The item, the sweep's values, the global variables that set the result apart, and its overrides."""
        swept: dict[str, str] = self.result["sweep"]
        differs = self.differs.items()
        variables = {variable_title(name, swept): value for name, value in differs if value is not None}
        item = {ITEM: self.result["item"]} if self.result.get("item") else {}
        if self.result.get("item_shard") is not None and not swept:
            item["shard"] = str(self.result["item_shard"])
        return {**swept, **item, **variables, **self.overrides}

    @property
    def is_final(self) -> bool:
        """Whether its command ran to its end. Gates are checked only then, and may have failed it."""
        return self.result["state"] == "succeeded" or bool(self.result["gates"])

    @property
    def short_value(self) -> str:
        """Rounded for display, unless rounding would make the value equal to its gate's bound."""
        value = self.value
        if isinstance(value, float):
            rounded = f"{value:.6g}"
            return repr(value) if float(rounded) != value and float(rounded) in self.bounds else rounded
        text = (
            value if isinstance(value, str) else json.dumps(value, ensure_ascii=False) if self.metric else ""
        )
        return text if len(text) <= 60 else f"{text[:57]}..."

    @property
    def short_bounds(self) -> str:
        sides = zip((">=", "<="), self.bounds, strict=True)
        return ", ".join(f"{sign} {bound:.15g}" for sign, bound in sides if bound is not None)


def variable_title(name: str, swept: Container[str]) -> str:
    return f"global_vars.{name}" if name in swept else name


def spelled(values: Mapping[str, str | None]) -> str:
    return " ".join(f"{name}={clip(value, 80)}" for name, value in values.items() if value is not None)


def differences(run: Status) -> str:
    return spelled(run.get("differs", {}))


def is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e300


def open_runs(runs: Runs) -> list[Run]:
    """Each run once, as it is now."""
    listed = runs if isinstance(runs, Iterable) and not isinstance(runs, str | Mapping) else [runs]
    opened = map(open_run, listed)
    return list({run.run_id: run for run in opened}.values())


def _shown_pipeline(run: Run) -> Pipeline:
    """An earlier release stored the values of credentials."""
    pipeline = load_pipeline(run.record)
    secret = [name for name, value in pipeline.global_vars.items() if is_secret(name, value)]
    return replace(pipeline, global_vars=pipeline.global_vars | dict.fromkeys(secret, MASK))


def _settings(run: Run, pipeline: Pipeline) -> list[tuple[dict[str, str | None], dict[str, str]]]:
    """Each combination of global variables and overrides that a result of the run has."""
    stored, found = load_labels(run.record) or Labels(), []
    for task in (task for task in pipeline.tasks if not task.skip):
        labels = [label for _, label in stored.tasks.get(task.name, ())]
        found += labels + [PLAIN] * (len(stored.of(task.name)) < len(shards_of(task)))
    if len(run.record.submissions) > 1 and any(task.producer for task in run.record.tasks):
        found += [
            label for task in run.tasks() if task.items for label in item_labels(run.record, task).values()
        ]
    distinct = {repr(label): label for label in found or [PLAIN]}.values()
    return [({**pipeline.global_vars, **label.global_vars}, label.overrides) for label in distinct]


def differing_variables(runs: Sequence[Run]) -> list[str]:
    """The global variables that do not have one value in all results of the runs."""
    values = [each for run in runs for each, _ in _settings(run, _shown_pipeline(run))]
    names = dict.fromkeys(name for each in values for name in each)
    return [name for name in names if len({each.get(name) for each in values}) > 1]


def overridden_keys(runs: Sequence[Run]) -> list[str]:
    settings = (each for run in runs for _, each in _settings(run, load_pipeline(run.record)))
    return list(dict.fromkeys(key for each in settings for key in each))


def collect_results(run: Run, differing: Sequence[str]) -> Status:
    """The run's status, and in `results` one item for each task or shard.

    A variable in `global_vars` is None unless all results have one value of it.
    """
    tasks = run.tasks()
    status, pipeline = run.status(), _shown_pipeline(run)
    sweeps = {task.name: task.sweep for task in pipeline.tasks}
    array_sources = {task.name for task in pipeline.tasks if task.resources.array}
    stored, latest, results = load_labels(run.record) or Labels(), run.record.latest, []
    for task, described in zip(tasks, status["tasks"], strict=True):
        name, is_array = task.record.name, task.record.shards is not None and bool(task.shards)
        labels, resumed = stored.of(name), set(parse_ranges(latest.shards.get(name, "")))
        shards = task.shards or {0: ShardState(task.verdict, None)}
        if task.items:
            ordered = sorted(task.items.values(), key=lambda each: (each.source, natural_order(each.name)))
            shards, labels = (
                {each.number: shards[each.number] for each in ordered},
                item_labels(run.record, task),
            )
            resumed = {number for number, (verdict, _) in shards.items() if verdict.state != "succeeded"}
        for number, shard in shards.items():
            item = task.items.get(number)
            # Slurm forgets a job that never started. The stored final status of its task is used then.
            has_own_state = is_array and (shard.verdict.state not in LIVE or described["state"] in LIVE)
            state = shard.verdict.state if has_own_state else described["state"]
            attempt = (
                shard.attempt
                if shard.attempt and shard.attempt.ended and state not in (*LIVE, "skipped")
                else None
            )
            if attempt and number in resumed and 0 < attempt.submission < latest.number:
                attempt = None  # it has not begun since the resume, and that attempt had other settings
            label = labels.get(number, PLAIN)
            swept = point(sweeps[name], item.source if item else number) if is_array else {}
            origin = made_by(run.record, name, number, attempt)
            results.append(
                {
                    "task": name,
                    "shard": number if is_array else None,
                    "item": item and os.fsencode(item.name).decode(errors="backslashreplace"),
                    "item_shard": item.source if item and name in array_sources else None,
                    "sweep": {axis: value for axis, value in swept.items() if axis not in label.unswept},
                    "differs": {
                        each: label.global_vars.get(each, pipeline.global_vars.get(each))
                        for each in differing
                    },
                    "overrides": label.overrides,
                    "state": state,
                    "reason": (shard.verdict.reason if has_own_state else described["reason"])
                    or (attempt and unread_metrics(attempt)),
                    "metrics": read_metrics(attempt) if attempt else {},
                    "gates": read_gates(attempt) if attempt else [],
                    **(origin.describe() if origin else UNKNOWN),
                }
            )
    inherited = [
        {"task": name, "shard": int(shard), **origin}
        for name, each in run.record.submissions[0].inherited.items()
        for shard, origin in each.made_by.items()
    ]
    first, *others = (values for values, _ in _settings(run, pipeline))
    shared = {
        name: value if all(each.get(name) == value for each in others) else None
        for name, value in first.items()
    }
    return status | {
        "global_vars": shared,
        "differs": {name: shared.get(name) for name in differing},
        "results": results,
        "inherited": inherited,
    }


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


def swept_names(runs: Sequence[Run]) -> list[str]:
    tasks = (task for run in runs for task in load_pipeline(run.record).tasks if not task.skip)
    return list(dict.fromkeys(name for task in tasks for name in axes(task.sweep)))


def measurements(runs: Iterable[Status]) -> Iterator[Measurement]:
    return (line for run in runs for result in run["results"] for line in measurements_of(run, result))


def measurements_of(run: Status, result: dict[str, Any]) -> list[Measurement]:
    """Gated metrics come first. A task or shard with no metric still has a line, so none goes unseen."""
    metrics = list(_flattened(result["metrics"]))
    lines, shown = [], {}
    for gate in result["gates"]:
        name, value = gate["metric"], gate["value"]
        if gate["file"] == METRICS:
            # A gate that found no number has no value, but the task may have reported something by that name.
            if value is None:
                value = next((reported for each, reported in metrics if each == name), None)
            shown[name] = value
        lines.append(Measurement(run, result, name, value, gate))
    lines += [
        Measurement(run, result, name, value)
        for name, value in metrics
        if name not in shown or shown[name] != value
    ]
    return lines or [Measurement(run, result)]


def _flattened(metrics: dict[str, Any], keys: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
    for key, value in metrics.items():
        if isinstance(value, dict) and value and len(keys) < _DEEPEST_NAME:
            yield from _flattened(value, (*keys, key))
        else:
            yield ".".join((*keys, key)), value

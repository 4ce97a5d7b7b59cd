"""A run's metrics and gates, shard by shard, with the settings that each got."""

import os
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeGuard

from launcher.agent.items.book import natural_order
from launcher.api.listing import is_selected, read_runs
from launcher.api.results.columns import Columns, settings_of, shown_pipeline
from launcher.api.results.params import counting_attempt, flattened, plain_overrides, shards_to_show
from launcher.api.run import Run, Status, open_run
from launcher.api.selection import Selection
from launcher.errors import InputError, Notify, clip, shortened
from launcher.model.options import text_of
from launcher.model.states import LIVE
from launcher.store.attempts import read_gates, read_metrics, unread_metrics
from launcher.store.origins import UNKNOWN, made_by

OneRun = Run | str | Mapping[str, Any]  # a mapping is a status, such as an item of `list_runs`
Runs = OneRun | Iterable[OneRun]
METRICS, ITEM = "metrics.json", "item"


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
        return plain_overrides(self.result.get("overrides", {}))

    @property
    def params(self) -> dict[str, str]:
        """Those that set it apart, and that its variables and swept values do not show."""
        values, shown = self.result.get("params", {}), self.differs | self.result["sweep"]
        texts = {
            name: text_of(values[name]) for name in self.run.get("differing_params", ()) if name in values
        }
        return {param_title(name, shown): text for name, text in texts.items() if shown.get(name) != text}

    @property
    def differences(self) -> str:
        """The variables that set this result apart from others, and its overrides."""
        return spelled(self.differs | self.overrides | self.params)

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
        return {**swept, **item, **variables, **self.overrides, **self.params}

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
        return shortened(text_of(value)) if self.metric or isinstance(value, str) else ""

    @property
    def marked_value(self) -> str:
        if self.is_final or not self.metric:
            return self.short_value
        return f"{self.short_value} ({'so far' if self.result.get('is_current') else 'unfinished'})"

    @property
    def short_bounds(self) -> str:
        sides = zip((">=", "<="), self.bounds, strict=True)
        return ", ".join(f"{sign} {bound:.15g}" for sign, bound in sides if bound is not None)


def variable_title(name: str, swept: Container[str]) -> str:
    return f"global_vars.{name}" if name in swept else name


def param_title(name: str, taken: Container[str]) -> str:
    return f"params.{name}" if name in taken else name


def spelled(values: Mapping[str, str | None]) -> str:
    return " ".join(f"{name}={clip(value, 80)}" for name, value in values.items() if value is not None)


def differences(run: Status) -> str:
    return spelled(run.get("differs", {}))


def is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e300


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
    results = []
    for task, described in zip(tasks, status["tasks"], strict=True):
        name, is_array = task.record.name, task.record.shards is not None and bool(task.shards)
        shards = shards_to_show(task)
        if task.items:
            ordered = sorted(task.items.values(), key=lambda each: (each.source, natural_order(each.name)))
            shards = {each.number: shards[each.number] for each in ordered}
        for number, shard in shards.items():
            params = run.moment.params[name, number].values
            if selection and not selection.takes_result(params):
                continue
            item, label = task.items.get(number), run.moment.reader.label(name, number)
            # Slurm forgets a job that never started. The stored final status of its task is used then.
            is_stored = run.moment.is_final and (shard.verdict.state in LIVE or not is_array)
            state, reason = (described["state"], described["reason"]) if is_stored else shard.verdict[:2]
            attempt = counting_attempt(run.record, shard)
            ended = attempt if attempt and attempt.ended and state not in LIVE else None
            origin = made_by(run.record, name, number, ended)
            current = run.moment.current.get((name, number), {})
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
                    "reason": reason or (ended and unread_metrics(ended)),
                    "metrics": read_metrics(ended) if ended else current,
                    "is_current": bool(current),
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


def measurements(runs: Iterable[Status]) -> Iterator[Measurement]:
    return (line for run in runs for result in run["results"] for line in measurements_of(run, result))


def measurements_of(run: Status, result: dict[str, Any]) -> list[Measurement]:
    """Gated metrics come first. A task or shard with no metric still has a line, so none goes unseen."""
    metrics = list(flattened(result["metrics"]))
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

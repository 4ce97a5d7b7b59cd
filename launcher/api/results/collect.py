"""A run's metrics and gates, shard by shard, and a copy of its outputs."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeGuard

from launcher.api.run import Run, Status
from launcher.errors import InputError, Notify, TargetError, clip
from launcher.model.names import split_names
from launcher.model.states import LIVE
from launcher.model.sweeps import axes, point
from launcher.plan.sandbox import SCRATCH
from launcher.state.tasks import ShardState
from launcher.store.attempts import read_gates, read_metrics
from launcher.store.origins import UNKNOWN, made_by
from launcher.store.paths import RunFolder
from launcher.store.runs import load_pipeline
from launcher.transport.base import NoSuchFolder

METRICS = "metrics.json"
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
        return run_label(self.run)

    @property
    def point(self) -> str:
        """The sweep's values, or else the shard's number."""
        shard = self.result["shard"]
        values = " ".join(f"{name}={value}" for name, value in self.result["sweep"].items())
        return values or ("" if shard is None else f"shard {shard}")


def spelled(values: Mapping[str, str | None]) -> str:
    return " ".join(f"{name}={clip(value, 80)}" for name, value in values.items() if value is not None)


def run_label(run: Status) -> str:
    """What sets the run apart from those that it is compared with, or else its id."""
    return spelled(run.get("differs", {})) or str(run["run_id"])


def is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e300


def differing_variables(runs: Sequence[Run]) -> list[str]:
    """The global variables that do not have one value in all of the runs."""
    values = [load_pipeline(run.record).global_vars for run in runs] if len(runs) > 1 else []
    names = dict.fromkeys(name for each in values for name in each)
    return [name for name in names if len({each.get(name) for each in values}) > 1]


def collect_results(run: Run, differing: Sequence[str] = ()) -> Status:
    """The run's status, its `global_vars`, and in `results` one item for each task or shard."""
    tasks = run.tasks()
    status, pipeline = run.status(), load_pipeline(run.record)
    sweeps = {task.name: task.sweep for task in pipeline.tasks}
    results = []
    for task, described in zip(tasks, status["tasks"], strict=True):
        name, is_array = task.record.name, task.record.shards is not None and bool(task.shards)
        for number, shard in (task.shards or {0: ShardState(task.verdict, None)}).items():
            # Slurm forgets a job that never started. The stored final status of its task is used then.
            has_own_state = is_array and (shard.verdict.state not in LIVE or described["state"] in LIVE)
            state = shard.verdict.state if has_own_state else described["state"]
            # A shard that waits, or was held back, still has the attempt from before a resume.
            has_ended = shard.attempt and shard.attempt.ended and state not in (*LIVE, "skipped")
            attempt = shard.attempt if has_ended else None
            origin = made_by(run.record, name, number, attempt)
            results.append(
                {
                    "task": name,
                    "shard": number if is_array else None,
                    "sweep": point(sweeps[name], number) if is_array else {},
                    "state": state,
                    "reason": shard.verdict.reason if has_own_state else described["reason"],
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
    differs = {name: pipeline.global_vars.get(name) for name in differing}
    return status | {
        "global_vars": pipeline.global_vars,
        "differs": differs,
        "results": results,
        "inherited": inherited,
    }


def version_of(result: dict[str, Any]) -> str:
    """For people: the commit, or the hash of the code where no commit holds it. Empty if nothing ran."""
    commit, code = (result.get("git_commit") or "")[:7], (result.get("code_hash") or "")[:7]
    return (
        commit
        if commit and not result["git_dirty"]
        else " ".join(filter(None, [commit, code and f"code {code}"]))
    )


def mixed_versions(run: Status) -> str | None:
    """A sentence, if the run's results were made by different versions of the project."""
    tasks: dict[str, dict[str, None]] = {}
    for result in (*run.get("inherited", ()), *run["results"]):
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
    """Gated metrics come first. A task or shard with no metric still has a line, so none goes unseen."""
    for run in runs:
        for result in run["results"]:
            metrics = list(_flattened(result["metrics"]))
            lines = [_gated(run, result, gate, metrics) for gate in result["gates"]]
            shown = {line.metric: line.value for line in lines if line.gate and line.gate["file"] == METRICS}
            lines += [
                Measurement(run, result, name, value)
                for name, value in metrics
                if name not in shown or shown[name] != value
            ]
            yield from lines or [Measurement(run, result)]


def _gated(
    run: Status, result: dict[str, Any], gate: dict[str, Any], metrics: list[tuple[str, Any]]
) -> Measurement:
    """A gate that found no number has no value, but the task may still have reported one by that name."""
    value = gate["value"]
    if value is None and gate["file"] == METRICS:
        value = next((reported for name, reported in metrics if name == gate["metric"]), None)
    return Measurement(run, result, gate["metric"], value, gate)


def _flattened(metrics: dict[str, Any], keys: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
    for key, value in metrics.items():
        if isinstance(value, dict) and value and len(keys) < _DEEPEST_NAME:
            yield from _flattened(value, (*keys, key))
        else:
            yield ".".join((*keys, key)), value


def short_value(line: Measurement) -> str:
    """Rounded for display, unless rounding would make the value equal to its gate's bound."""
    value = line.value
    if isinstance(value, float):
        rounded = f"{value:.6g}"
        return repr(value) if float(rounded) != value and float(rounded) in line.bounds else rounded
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False) if line.metric else ""
    return text if len(text) <= 60 else f"{text[:57]}..."


def short_bounds(line: Measurement) -> str:
    sides = zip((">=", "<="), line.bounds, strict=True)
    return ", ".join(f"{sign} {bound:.15g}" for sign, bound in sides if bound is not None)


def tasks_to_fetch(runs: Sequence[Run], only: str | Sequence[str]) -> list[str]:
    """The names of `--only`. Each must be a task of one of the runs."""
    from launcher.config.mistakes import unknown

    known = dict.fromkeys(name for run in runs for name in _task_names(run))
    names = split_names(only)
    for name in names:
        if name not in known:
            raise InputError(f"--only: {unknown('task', name, known)}")
    return names


def _task_names(run: Run) -> list[str]:
    return [*(task.name for task in run.record.tasks), *run.record.submissions[0].inherited]


def fetch_outputs(run: Run, folder: Path, notify: Notify, only: Sequence[str] = ()) -> Path:
    """Copies the scratch folder, or `only` some tasks' folders, to `folder/RUN_ID`, over what is there."""
    source, target = RunFolder(run.record.job_folder).scratch, folder / run.run_id
    transport = run.backend.transport
    if not transport.is_remote and target.resolve().is_relative_to(source.resolve()):
        raise InputError(f"--fetch {folder} is inside the outputs that it would copy; name another folder")
    for task in only or [""]:
        if task and not _has_run(run, task):
            notify(f"warning: {task} did not run in {run.run_id}, so it has no outputs")
            continue
        try:
            transport.fetch_folder(source / task, target / task, notify)
        except NoSuchFolder:
            raise TargetError(
                f"the outputs of run {run.run_id} are gone: {transport.name} has no {source / task}"
            ) from None
    _repoint_links(target, (Path(SCRATCH), source))
    return target


def _has_run(run: Run, name: str) -> bool:
    shards = (shard for task in run.tasks() if task.record.name == name for shard in task.shards.values())
    return name in run.record.submissions[0].inherited or any(shard.attempt for shard in shards)


def _repoint_links(copy: Path, originals: Sequence[Path]) -> None:
    """Makes absolute links between outputs relative, since their old targets are not in the copy."""
    for folder, subfolders, files in os.walk(copy):
        for link in filter(Path.is_symlink, (Path(folder, name) for name in (*subfolders, *files))):
            aim = link.readlink()
            if original := next(filter(aim.is_relative_to, originals), None):
                link.unlink()
                link.symlink_to(os.path.relpath(copy / aim.relative_to(original), folder))

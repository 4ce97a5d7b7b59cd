"""A run's metrics and gates, shard by shard, and a copy of its outputs."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeGuard

from launcher.api.run import Run, Status, open_run
from launcher.config.mistakes import unknown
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

Runs = Run | str | Iterable[Run | str]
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
        """What sets the run apart from those that it is compared with, or else its id."""
        return differences(self.run) or str(self.run["run_id"])

    @property
    def point(self) -> str:
        """The sweep's values, or else the shard's number."""
        shard = self.result["shard"]
        values = " ".join(f"{name}={value}" for name, value in self.result["sweep"].items())
        return values or ("" if shard is None else f"shard {shard}")

    @property
    def settings(self) -> dict[str, str]:
        """The sweep's values, and the global variables that set the run apart."""
        swept: dict[str, str] = self.result["sweep"]
        differs = self.run.get("differs", {}).items()
        return swept | {name: value for name, value in differs if name not in swept and value is not None}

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


def spelled(values: Mapping[str, str | None]) -> str:
    return " ".join(f"{name}={clip(value, 80)}" for name, value in values.items() if value is not None)


def differences(run: Status) -> str:
    return spelled(run.get("differs", {}))


def is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e300


def open_runs(runs: Runs) -> list[Run]:
    """Each run once, as it is now."""
    listed = [runs] if isinstance(runs, Run | str) else runs
    opened = (open_run(each.run_id if isinstance(each, Run) else each) for each in listed)
    return list({run.run_id: run for run in opened}.values())


def differing_variables(runs: Sequence[Run]) -> list[str]:
    """The global variables that do not have one value in all of the runs."""
    values = [load_pipeline(run.record).global_vars for run in runs] if len(runs) > 1 else []
    names = dict.fromkeys(name for each in values for name in each)
    return [name for name in names if len({each.get(name) for each in values}) > 1]


def collect_results(run: Run, differing: Sequence[str]) -> Status:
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
    if commit and not result["git_dirty"]:
        return commit
    return " ".join(filter(None, [commit, code and f"code {code}"]))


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


def tasks_to_fetch(runs: Sequence[Run], only: str | Sequence[str]) -> list[str]:
    """The names of `--only`. Each must be a task of one of the runs."""
    known: dict[str, object] = {}
    for run in runs:
        known |= {task.name: task for task in run.record.tasks} | run.record.submissions[0].inherited
    names = split_names(only)
    for name in names:
        if name not in known:
            raise InputError(f"--only: {unknown('task', name, known)}")
    return names


def fetch_outputs(run: Run, folder: Path, notify: Notify, only: Sequence[str] = ()) -> Path:
    """Copies the scratch folder, or `only` some tasks' folders, to `folder/RUN_ID`, over what is there."""
    source, target = RunFolder(run.record.job_folder).scratch, folder / run.run_id
    transport = run.backend.transport
    if not transport.is_remote and target.resolve().is_relative_to(source.resolve()):
        raise InputError(f"--fetch {folder} is inside the outputs that it would copy; name another folder")
    states = run.tasks() if only else []  # reading them may ask the cluster
    begun = {task.record.name for task in states for shard in task.shards.values() if shard.attempt}
    for task in only or [""]:
        if task and task not in begun and task not in run.record.submissions[0].inherited:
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


def _repoint_links(copy: Path, originals: Sequence[Path]) -> None:
    """Makes absolute links between outputs relative, since their old targets are not in the copy."""
    for folder, subfolders, files in os.walk(copy):
        for link in filter(Path.is_symlink, (Path(folder, name) for name in (*subfolders, *files))):
            aim = link.readlink()
            if original := next(filter(aim.is_relative_to, originals), None):
                link.unlink()
                link.symlink_to(os.path.relpath(copy / aim.relative_to(original), folder))

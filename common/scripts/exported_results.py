"""What the exporters share: each task's or shard's metrics, parameters, files and provenance."""

from __future__ import annotations

import argparse
import itertools
import json
import math
import os
import sys
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

RESULTS_ARE_INTACT = "The evaluation's results are intact; `launcher resume` runs only what failed."


class Result(NamedTuple):
    name: str  # TASK or TASK/SHARD
    metrics: dict[str, float]
    parameters: dict[str, Any]
    files: Sequence[Path] = ()  # relative to its folder
    state: str = "succeeded"

    @property
    def task(self) -> str:
        return self.name.partition("/")[0]

    @property
    def folder(self) -> Path:
        return Path(os.environ["SANDBOX_SCRATCH"], self.name)


def make_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    for name in ("--task", "--tag", "--metric", "--artifact", "--exclude"):
        parser.add_argument(name, action="append", default=[])
    for name in ("--skip-failed", "--run-name", "--description"):
        parser.add_argument(name)
    for name in ("--parameters", "--labels"):
        parser.add_argument(name, type=json.loads, default={})
    parser.add_argument("--separator", default=".")
    return parser


def flattened(value: object, separator: str, name: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, child in value.items():
            yield from flattened(child, separator, f"{name}{separator}{key}" if name else key)
    elif name:
        yield name, value


def with_numbered_items(value: Any) -> Any:
    """A list of mappings becomes a mapping, so that each of their values is a parameter of its own."""
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = {str(index): item for index, item in enumerate(value)}
    return (
        {key: with_numbered_items(each) for key, each in value.items()} if isinstance(value, dict) else value
    )


def read_metrics(result: Result, options: argparse.Namespace) -> dict[str, float]:
    path = result.folder / "metrics.json"
    if path.with_name(".metrics-are-stale").exists():
        sys.exit(
            f"{result.name} did not write metrics.json this time, and the one in its folder is from an "
            "earlier attempt or run; nothing is exported"
        )
    numbers: dict[str, float] = {}
    try:
        for name, value in flattened(json.loads(path.read_bytes()), options.separator):
            if not isinstance(value, (int, float)):
                continue
            if name in numbers:
                sys.exit(f"{path}: two names would both be {name}; rename one")
            if math.isfinite(value):
                numbers[name] = float(value)
            else:
                print(f"{name} is {value}, and is left out")
    except FileNotFoundError:
        sys.exit(f"{result.name} has no metrics.json; check config.tasks")
    except (OSError, ValueError, OverflowError) as error:
        sys.exit(f"{path} cannot be read: {error}")
    if not numbers:
        sys.exit(f"{path} holds no named number, so there is nothing to export")
    return numbers


def chosen_metrics(result: Result, options: argparse.Namespace) -> dict[str, float]:
    def plain(name: str) -> str:
        return name.lower().replace(options.separator, "_").replace(".", "_")

    numbers = read_metrics(result, options)
    wanted = [plain(part) for part in options.metric] or [""]
    chosen = {name: value for name, value in numbers.items() if any(part in plain(name) for part in wanted)}
    if not chosen:
        print(f"{result.name}: config.metrics matches none of {', '.join(itertools.islice(numbers, 20))}")
    return chosen


def chosen_files(folder: Path, options: argparse.Namespace) -> list[Path]:
    matches = [match for pattern in options.artifact for match in folder.glob(pattern)]
    paths = {path for match in matches for path in (match.rglob("*") if match.is_dir() else [match])}
    files = (path.relative_to(folder) for path in paths if path.is_file())
    chosen = {
        file
        for file in files
        if not any(fnmatchcase(part, each) for part in file.parts for each in options.exclude)
    }
    listed = folder / ".files-with-secrets"  # launcher/agent/attempt/leaks.py writes it
    unsafe = (
        {(folder / each).resolve() for each in json.loads(listed.read_bytes())} if listed.exists() else ()
    )
    for file in sorted(each for each in chosen if (folder / each).resolve() in unsafe):
        print(f"{folder / file} holds a credential, so it is not uploaded")
        chosen.remove(file)
    return sorted(chosen - {Path(listed.name)})


def points_of(task: str, provenance: dict[str, Any]) -> dict[str, dict[str, str]]:
    """The name of each of the task's results, and its values of the sweep."""
    if sweep := provenance["sweeps"].get(task):
        if isinstance(sweep, dict):
            sweep = [dict(zip(sweep, values)) for values in itertools.product(*sweep.values())]
        return {f"{task}/{shard}": point for shard, point in enumerate(sweep)}
    return {f"{task}/{shard}": {} for shard in provenance["shards"].get(task) or ()} or {task: {}}


def labels_of(task: str) -> dict[int, dict[str, Any]]:
    """By shard, where its settings depart from the run's. launcher/model/labels.py has the format."""
    path = Path(os.environ["SANDBOX_PROVENANCE"]).with_name("labels.json")
    groups = json.loads(path.read_bytes()).get("tasks", {}).get(task, ()) if path.exists() else ()
    return {
        shard: label
        for ranges, label in groups
        for bounds in (each.split("-") for each in ranges.split(","))
        for shard in range(int(bounds[0]), int(bounds[-1]) + 1)
    }


def settings_of(
    task: str, point: dict[str, str], label: dict[str, Any], provenance: dict[str, Any]
) -> dict[str, Any]:
    """What a result really got. A value that did not reach it is None."""
    variables = {**provenance["global_vars"], **label.get("global_vars", {})}
    fixed = {
        name: each
        for name, each in provenance.get("fixed", {}).get(task, {}).items()
        if variables[name] is not None
    }
    return {
        **{
            f"global_vars.{name}" if name in (*fixed, *point) else name: each
            for name, each in variables.items()
        },
        **fixed,
        **{
            f"sweep.{name}": None if name in label.get("unswept", ()) else each
            for name, each in point.items()
        },
        **{f"overrides.{key}": text for key, text in label.get("overrides", {}).items()},
    }


def shard_states() -> dict[str, str]:
    """By TASK/SHARD, as launcher/agent/attempt/report.py wrote them."""
    path = Path(os.environ.get("SANDBOX_NEEDS", "needs.json")).with_name("states")
    if "SANDBOX_NEEDS" not in os.environ or not path.exists():
        sys.exit("the launcher did not say how the tasks ended; use MlflowExport or WandbExport")
    return dict(line.split() for line in path.read_text().splitlines())


def states_of(task: str, states: dict[str, str], provenance: dict[str, Any]) -> dict[str, str]:
    """By the name of each of the task's results. --from takes only what succeeded, and no pruned shard."""
    names = points_of(task, provenance)
    found = {name: states.get(name if "/" in name else f"{name}/0", "unknown") for name in names}
    if task in provenance.get("inherited", ()):
        taken = {task, *(f"{task}/{shard}" for shard in provenance["shards"].get(task, ()))}
        usual = {name: "succeeded" if name in taken else "pruned" for name in names}
        return {name: state if state == "after_crash" else usual[name] for name, state in found.items()}
    if "unknown" in found.values():
        sys.exit(f"{task} is no task of this run; check config.tasks")
    if "unfinished" in found.values():
        sys.exit(f"{task} has not ended yet; add {task} to this task's needs")
    return found


def tasks_that_succeeded(states: dict[str, dict[str, str]]) -> list[str]:
    succeeded = []
    for task, own in states.items():
        if faults := sorted(set(own.values()) - {"succeeded", "pruned"}):
            print(f"{task} is not exported, because its state is {faults[0]}")
        else:
            succeeded.append(task)
    if not succeeded:
        sys.exit("none of config.tasks succeeded, so there is nothing to export")
    return succeeded


def given_parameters(options: argparse.Namespace) -> dict[str, Any]:
    return dict(flattened(with_numbered_items(options.parameters), "."))


def read_results(options: argparse.Namespace, provenance: dict[str, Any]) -> list[Result]:
    results, given = [], given_parameters(options)
    known = shard_states()
    states = {task: states_of(task, known, provenance) for task in options.task}
    for task in tasks_that_succeeded(states) if options.skip_failed else options.task:
        labels = labels_of(task)
        for name, point in points_of(task, provenance).items():
            shard = int(name.partition("/")[2] or 0)
            parameters = {**settings_of(task, point, labels.get(shard, {}), provenance), **given}
            result = Result(name, {}, parameters, state=states[task][name])
            if result.state in ("skipped", "pruned"):
                print(f"{name} is not exported, because it was {result.state}")
                continue
            try:
                metrics = chosen_metrics(result, options)
            except SystemExit:
                if result.state == "succeeded":
                    raise
                metrics = {}  # it failed before it had any, and that is what is exported
            results.append(result._replace(metrics=metrics, files=chosen_files(result.folder, options)))
    if all(each.state != "succeeded" and not each.metrics for each in results):
        sys.exit("no task has succeeded or left a metric, so there is nothing to export")
    if not any(result.metrics for result in results):
        sys.exit("config.metrics matches no metric of any task; correct it, or remove it to export all")
    return results


def provenance_tags(provenance: dict[str, Any], result: Result) -> dict[str, str]:
    """A result from before a resume, or from another run, keeps the version that made it."""
    task, _, shard = result.name.partition("/")
    provenance = {**provenance, **provenance.get("made_by", {}).get(task, {}).get(shard or "0", {})}
    return {
        f"launcher.{name}": value if isinstance(value, str) else json.dumps(value)
        for name, value in provenance.items()
        if name not in ("global_vars", "sweeps", "shards", "fixed", "made_by", "inherited")
        and value is not None
    }

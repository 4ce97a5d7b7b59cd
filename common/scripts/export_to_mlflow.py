"""Makes one MLflow run of each task or shard. Run again, it updates those runs and adds none."""

from __future__ import annotations

import argparse
import itertools
import json
import math
import os
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

IDENTITY_TAG = "launcher.result"
LONGEST_NAME, LONGEST_VALUE = 250, 6000  # MLflow's


class Result(NamedTuple):
    name: str
    metrics: dict[str, float]
    parameters: dict[str, str]


def numbers_in(value: object, name: str = "") -> Iterator[tuple[str, float]]:
    if isinstance(value, dict):
        for key, child in value.items():
            yield from numbers_in(child, f"{name}.{key}" if name else key)
    elif name and isinstance(value, (int, float)):
        if math.isfinite(value):
            yield name, float(value)
        else:
            print(f"{name} is {value}, and is left out")


def with_mlflow_names(pairs: list[tuple[str, Any]], place: str) -> dict[str, Any]:
    renamed: dict[str, Any] = {}
    for name, value in pairs:
        allowed = re.sub(r"[^\w ./-]", "_", name)
        if allowed in renamed:
            sys.exit(f"{place}: two names would both be {allowed} in MLflow; rename one")
        if len(allowed) > LONGEST_NAME or len(str(value)) > LONGEST_VALUE:
            sys.exit(f"{place}: {allowed[:80]} or its value is too long for MLflow; shorten it")
        renamed[allowed] = value
    return renamed


def read_result(name: str, parameters: list[tuple[str, str]]) -> Result:
    path = Path(os.environ["SANDBOX_SCRATCH"], name, "metrics.json")
    if path.with_name(".metrics-are-stale").exists():
        sys.exit(f"{name} wrote its metrics.json in an earlier attempt, not in its last; nothing is exported")
    try:
        numbers = list(numbers_in(json.loads(path.read_bytes())))
    except FileNotFoundError:
        sys.exit(f"{name} has no metrics.json; check config.tasks, and that this task needs that one")
    except (OSError, ValueError, OverflowError) as error:
        sys.exit(f"{path} cannot be read: {error}")
    if not numbers:
        sys.exit(f"{path} holds no named number, so there is nothing to export")
    return Result(name, with_mlflow_names(numbers, str(path)), with_mlflow_names(parameters, "global_vars"))


def read_results(task: str, provenance: dict[str, Any]) -> list[Result]:
    variables = list(provenance["global_vars"].items())
    if sweep := provenance["sweeps"].get(task):
        if isinstance(sweep, dict):
            sweep = [dict(zip(sweep, values)) for values in itertools.product(*sweep.values())]
        points = ([(f"sweep.{name}", value) for name, value in point.items()] for point in sweep)
        return [read_result(f"{task}/{shard}", [*variables, *point]) for shard, point in enumerate(points)]
    shards = provenance["shards"].get(task)
    if not shards:
        return [read_result(task, variables)]
    return [read_result(f"{task}/{shard}", variables) for shard in shards]


def provenance_tags(provenance: dict[str, Any], result: Result) -> dict[str, str]:
    """A result from before a resume, or from another run, keeps the version that made it."""
    task, _, shard = result.name.partition("/")
    provenance = {**provenance, **provenance.get("made_by", {}).get(task, {}).get(shard or "0", {})}
    return {
        f"launcher.{name}": value if isinstance(value, str) else json.dumps(value)
        for name, value in provenance.items()
        if name not in ("global_vars", "sweeps", "shards", "made_by") and value is not None
    }


def check_store(uri: str) -> None:
    if not re.match(r"https?://|sqlite:////", uri):
        sys.exit(f"tracking_uri is {uri!r}; is the variable that it names set in this task?")
    # MLflow would make the folder, inside a container that is then thrown away.
    if uri.startswith("sqlite:") and not (folder := Path(uri[len("sqlite:///") :]).parent).is_dir():
        sys.exit(f"{folder} does not exist; make or mount it, or use sqlite:///$SANDBOX_CACHE/mlflow.db")


def find_experiment(client: Any, name: str) -> str:
    from mlflow.exceptions import MlflowException

    if client.get_experiment_by_name(name) is None:
        try:
            client.create_experiment(name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":  # another run was just ahead
                raise
    return str(client.get_experiment_by_name(name).experiment_id)


def export(
    client: Any, experiment: str, result: Result, provenance: dict[str, Any], tags: dict[str, str]
) -> None:
    from mlflow.entities import Metric, Param, RunTag

    identity = f"{provenance['run_id']}/{result.name}"
    found = client.search_runs([experiment], f"tags.`{IDENTITY_TAG}` = '{identity}'", max_results=1)
    name = f"{provenance['job_name'][:100]}/{result.name}"
    run = found[0] if found else client.create_run(experiment, tags={IDENTITY_TAG: identity}, run_name=name)
    now = int(time.time() * 1000)
    client.log_batch(
        run.info.run_id,
        metrics=[
            Metric(key, value, now, 0)
            for key, value in result.metrics.items()
            if run.data.metrics.get(key) != value
        ],
        params=[Param(key, value) for key, value in result.parameters.items()],
        tags=[RunTag(key, value) for key, value in {**provenance_tags(provenance, result), **tags}.items()],
        synchronous=True,
    )
    client.set_terminated(run.info.run_id)
    print(f"{result.name}: {'updated' if found else 'made'} MLflow run {run.info.run_id}")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--tracking-uri", "--experiment"):
        parser.add_argument(name, required=True)
    for name in ("--task", "--tag"):
        parser.add_argument(name, action="append", default=[])
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    provenance = json.loads(Path(os.environ["SANDBOX_PROVENANCE"]).read_bytes())
    results = [result for task in options.task for result in read_results(task, provenance)]
    check_store(options.tracking_uri)
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "3")  # its own 7 take minutes
    from mlflow import MlflowClient

    tags = dict(tag.split("=", 1) for tag in options.tag)
    try:
        client = MlflowClient(options.tracking_uri)
        experiment = find_experiment(client, options.experiment)
        for result in results:
            export(client, experiment, result, provenance, tags)
    except Exception as error:  # each kind of store has errors of its own
        sys.exit(
            f"the export to {options.tracking_uri} failed: {error}\n"
            "The evaluation's results are intact; `launcher resume` runs only what failed."
        )


if __name__ == "__main__":
    main()

"""Makes one MLflow run of each task or shard. Run again, it updates those runs and adds none."""

from __future__ import annotations

import argparse
import json
import os
import re
import sys
import time
from collections.abc import Container
from pathlib import Path
from typing import Any

from exported_results import (
    RESULTS_ARE_INTACT,
    Result,
    given_parameters,
    make_parser,
    provenance_tags,
    read_results,
)

IDENTITY_TAG = "launcher.result"
STATUSES = {"succeeded": "FINISHED", "cancelled": "KILLED"}
LONGEST_NAME, LONGEST_VALUE = 250, 6000  # MLflow's


def with_mlflow_names(values: dict[str, Any], place: str) -> dict[str, Any]:
    renamed: dict[str, Any] = {}
    for name, value in values.items():
        allowed = re.sub(r"[^\w ./-]", "_", name)
        if allowed in renamed:
            sys.exit(f"{place}: two names would both be {allowed} in MLflow; rename one")
        if len(allowed) > LONGEST_NAME or len(str(value)) > LONGEST_VALUE:
            sys.exit(f"{place}: {allowed[:80]} or its value is too long for MLflow; shorten it")
        renamed[allowed] = value
    return renamed


def for_mlflow(result: Result, given: Container[str]) -> Result:
    texts = {
        name: each if isinstance(each, str) else json.dumps(each)
        for name, each in result.parameters.items()
        if each is not None or name in given
    }
    return result._replace(
        metrics=with_mlflow_names(result.metrics, str(result.folder / "metrics.json")),
        parameters=with_mlflow_names(texts, "global_vars and config.parameters"),
    )


def check_store(uri: str) -> None:
    if not re.match(r"https?://|sqlite:////", uri):
        sys.exit(f"tracking_uri is {uri!r}; is the variable that it names set in this task?")
    # MLflow would make the folder, inside a container that is then thrown away.
    if uri.startswith("sqlite:") and not (folder := Path(uri[len("sqlite:///") :]).parent).is_dir():
        sys.exit(f"{folder} does not exist; make or mount it, or use sqlite:///$SANDBOX_CACHE/mlflow.db")


def find_experiment(client: Any, name: str, uri: str) -> str:
    from mlflow.exceptions import MlflowException

    if client.get_experiment_by_name(name) is None:
        # By default, an SQLite store would keep its files in the task's copy of the project.
        files = Path(uri[len("sqlite:///") :]).with_name("mlartifacts") if uri.startswith("sqlite:") else None
        try:
            client.create_experiment(name, files and files.as_uri())
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":  # another run was just ahead
                raise
    return str(client.get_experiment_by_name(name).experiment_id)


def export(
    client: Any, experiment: str, result: Result, provenance: dict[str, Any], options: argparse.Namespace
) -> None:
    from mlflow.entities import Metric, Param, RunTag

    identity = f"{provenance['run_id']}/{result.name}"
    found = client.search_runs([experiment], f"tags.`{IDENTITY_TAG}` = '{identity}'", max_results=1)
    old = found[0].data if found else None
    if old and ((old.params and old.params != result.parameters) or old.metrics.keys() - result.metrics):
        # MLflow never changes a parameter or drops a metric. The old run stays true of its own attempt.
        client.set_tag(found[0].info.run_id, IDENTITY_TAG, f"{identity} (replaced)")
        if old.params == result.parameters:  # or a search for the best run could find the superseded number
            client.set_terminated(found[0].info.run_id, "KILLED")
        found = []
    if found and options.skip_existing and found[0].info.status == "FINISHED":
        print(f"{result.name}: MLflow run {found[0].info.run_id} exists, and is left as it is")
        return
    name = options.run_name or f"{provenance['job_name'][:100]}/{result.name}"
    tags = {**options.labels.get(result.task, {}), **dict(tag.split("=", 1) for tag in options.tag)}
    if options.description:
        tags["mlflow.note.content"] = options.description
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
    for file in result.files:
        client.log_artifact(run.info.run_id, str(result.folder / file), os.path.dirname(file) or None)
    client.set_terminated(run.info.run_id, STATUSES.get(result.state, "FAILED"))
    print(f"{result.name}: {'updated' if found else 'made'} MLflow run {run.info.run_id}")


def parse_options() -> argparse.Namespace:
    parser: argparse.ArgumentParser = make_parser(__doc__)
    for name in ("--tracking-uri", "--experiment"):
        parser.add_argument(name, required=True)
    parser.add_argument("--skip-existing")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    provenance = json.loads(Path(os.environ["SANDBOX_PROVENANCE"]).read_bytes())
    given = given_parameters(options)
    results = [for_mlflow(result, given) for result in read_results(options, provenance)]
    check_store(options.tracking_uri)
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "3")  # its own 7 take minutes
    from mlflow import MlflowClient

    try:
        client = MlflowClient(options.tracking_uri)
        experiment = find_experiment(client, options.experiment, options.tracking_uri)
        for result in results:
            export(client, experiment, result, provenance, options)
    except Exception as error:  # each kind of store has errors of its own
        sys.exit(f"the export to {options.tracking_uri} failed: {error}\n{RESULTS_ARE_INTACT}")


if __name__ == "__main__":
    main()

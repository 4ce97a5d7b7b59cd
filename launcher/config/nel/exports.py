"""`execution.auto_export` and `export`, as last tasks."""

import json
import os
from typing import Any

from launcher.config.nel.evaluations import Evaluation
from launcher.config.nel.execution import Execution, environment_of, mounts_in
from launcher.config.nel.sections import Section
from launcher.config.syntax.nodes import Placed
from launcher.errors import quoted

_SHARED_KEYS = (
    "log_metrics", "copy_logs", "log_logs", "copy_artifacts", "log_artifacts", "only_required", "description",
    "tags", "extra_metadata",
)  # fmt: skip
_MLFLOW_KEYS = (
    "tracking_uri", "experiment_name", "run_name", "skip_existing", "exclude_patterns", "log_config_params",
    "log_config_params_max_depth",
)  # fmt: skip
_WANDB_KEYS = ("entity", "project", "name", "group", "job_type", "log_mode", "run_id")
_REFUSED = {"job_dirs": "only this run's results are exported; remove it"}
_MAIN_FILES = (
    "results.yml",
    "eval_factory_metrics.json",
    "run_config.yml",
    "metadata.yaml",
    "omni-info.json",
)
_BULKY = (
    "*cache*",
    "*.db",
    "*.lock",
    "synthetic",
    "debug.json",
    "preprocessed_datasets",
    "evaluator_rollouts*",
)
_SLURM_IMAGE = "python:3.12.7-slim"


def exports_of(root: Section, execution: Execution, evaluations: dict[str, Evaluation]) -> dict[str, Placed]:
    keys, settings = execution.keys, root.section("export")
    if isinstance(keys.data.get("auto_export"), list):
        auto = Section({"destinations": keys.data["auto_export"]}, (*keys.path, "auto_export"), keys.origins)
    else:
        auto = keys.section("auto_export")
    reason = (
        "the export does not install nemo-evaluator-launcher; remove this key. "
        "To use another package index, set PIP_INDEX_URL in export.env_vars"
    )
    auto.only(("destinations", "export_image", "export_mounts"), {"launcher_install_cmd": reason})
    settings.only(("env_vars", "mlflow", "wandb", "local", "gsheets"))
    tasks = {}
    for destination in auto.texts("destinations"):
        if destination not in ("mlflow", "wandb"):
            message = f"{quoted(destination)} is not supported; use mlflow or wandb, or `launcher results`"
            auto.refuse("destinations", message)
            continue
        own, environment = settings.section(destination), environment_of(root, settings)
        if destination == "mlflow":
            target, config = "MlflowExport", _mlflow(own, root, environment)
        else:
            target, config = "WandbExport", _wandb(own, environment, execution)
        config = _shared(own, evaluations) | config
        task = {
            "_target_": f"common.ready.{target}",
            "config": {key: value for key, value in config.items() if value or key == "api_key_env"},
            "when": "always",
            "environment": environment,
            "slurm_config": _resources(auto, execution),
        }
        name = f"export-{destination}"
        tasks[name + "_" * (name in evaluations)] = settings.placed(destination, task)
    return tasks


def _resources(auto: Section, execution: Execution) -> dict[str, Any]:
    """On this machine it needs no container, and so sees the user's files and logins."""
    config: dict[str, Any] = dict(execution.queue("cpu_partition", "partition"))
    if execution.is_on_slurm:
        config["time"] = "00:30:00"
    image = auto.text(
        "export_image", _SLURM_IMAGE if execution.is_for_slurm and execution.has_containers else ""
    )
    if image:
        mounts = mounts_in(auto.section("export_mounts"))
        folder = execution.keys.text("output_dir")
        if folder.startswith("/") and execution.has_containers and not execution.request.cluster:
            mounts.insert(0, execution.keys.placed("output_dir", f"<job_dir>:{folder}"))
        config |= {"container": auto.placed("export_image", image), "container_mounts": mounts}
    elif auto.has("export_mounts"):
        auto.refuse("export_mounts", "the export runs in no container here; set export_image, or remove them")
    return config


def _shared(keys: Section, evaluations: dict[str, Evaluation]) -> dict[str, Any]:
    artifacts, exclude = [], []
    if keys.flag("copy_artifacts", keys.flag("log_artifacts", True)):
        if keys.flag("only_required", True):
            artifacts = [f"artifacts/{name}" for name in _MAIN_FILES]
        else:
            artifacts, exclude = ["artifacts"], [*_BULKY, *keys.texts("exclude_patterns")]
    if keys.flag("copy_logs", keys.flag("log_logs")):
        artifacts.append("logs")
    labels = {
        name: {"benchmark": each.benchmark.name, "task_name": each.benchmark.name}
        | ({"harness": each.benchmark.harness} if each.benchmark.harness else {})
        for name, each in evaluations.items()
    }
    return {
        "tasks": list(evaluations),
        "skip_failed": True,
        "separator": "_",
        "metrics": keys.texts("log_metrics"),
        "description": keys.text("description"),
        "parameters": keys.mapping("extra_metadata"),
        "labels": labels,
        "artifacts": artifacts,
        "exclude": exclude,
    }


def _mlflow(keys: Section, root: Section, environment: dict[str, Placed]) -> dict[str, Any]:
    keys.only(_SHARED_KEYS + _MLFLOW_KEYS, _REFUSED)
    uri = keys.text("tracking_uri", "MLFLOW_TRACKING_URI")
    if uri.isidentifier():  # the name of a variable that holds it
        kind, _, text = environment[uri].value.partition(":") if uri in environment else ("host", "", uri)
        name, uri = uri, text if kind == "lit" else os.environ.get(text, "") if kind == "host" else ""
        if not uri:
            keys.refuse("tracking_uri", f"is missing; set it, or export {name} in this shell")
    parameters = keys.mapping("extra_metadata")
    if keys.flag("log_config_params"):
        parameters["config"] = _cut(root.data, keys.count("log_config_params_max_depth", 10))
    return {
        "tracking_uri": keys.placed("tracking_uri", uri),
        "experiment": keys.text("experiment_name", "nemo-evaluator-launcher"),
        "run_name": keys.text("run_name"),
        "skip_existing": keys.flag("skip_existing"),
        "tags": {name: str(value) for name, value in keys.mapping("tags").items() if value not in (None, "")},
        "parameters": parameters,
    }


def _cut(value: Any, depth: int) -> Any:
    """What is nested deeper becomes one text."""
    if isinstance(value, list):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        return value
    return {key: _cut(child, depth - 1) for key, child in value.items()} if depth else json.dumps(value)


def _wandb(keys: Section, environment: dict[str, Placed], execution: Execution) -> dict[str, Any]:
    keys.only(_SHARED_KEYS + _WANDB_KEYS, _REFUSED)
    if keys.text("log_mode", "per_task") not in ("per_task", "multi_task"):
        keys.refuse("log_mode", "expected per_task or multi_task")
    # A task on this machine inherits the shell, where `wandb login` or WANDB_MODE may stand in for a key.
    if "WANDB_API_KEY" in os.environ and not execution.is_for_slurm:
        environment.setdefault("WANDB_API_KEY", keys.placed("project", "host:WANDB_API_KEY"))
    is_settled = environment.keys() & {"WANDB_API_KEY", "WANDB_MODE"} or not execution.is_for_slurm
    return {
        "project": keys.required("project"),
        **{key: keys.text(key) for key in ("entity", "group", "run_id")},
        "job_type": keys.text("job_type", "evaluation"),
        "run_name": keys.text("name"),
        "tags": keys.texts("tags"),
        "single_run": keys.text("log_mode") == "multi_task",
        "api_key_env": "" if is_settled else "WANDB_API_KEY",
    }

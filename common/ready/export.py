"""Records a run's metrics, parameters, files and provenance in MLflow or in Weights & Biases."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from common.ready.fields import expanding, key_environment, literal_options, one_cpu_process, require
from launcher import SandboxTask, TypedTask
from launcher.model.secrets import hidden


@dataclass(kw_only=True)
class _Selection:
    """What to export. common/scripts/exported_results.py reads these options."""

    skip_failed: bool = False
    metrics: list[str] = field(default_factory=list)
    separator: str = "."
    parameters: dict[str, Any] = field(default_factory=dict)
    labels: dict[str, dict[str, str]] = field(default_factory=dict)
    artifacts: list[str] = field(default_factory=list)
    exclude: list[str] = field(default_factory=list)
    run_name: str = ""
    description: str = ""

    def _options(self, tasks: list[str]) -> list[str]:
        require(tasks, "tasks", "is empty; list the tasks whose metrics are to be exported")
        for task in tasks:
            require(re.fullmatch(r"[\w-]+", task, re.ASCII), "tasks", f"has {task!r}; give a task's name")
        require(self.separator in (".", "_", "/", "-"), "separator", "must be one of . _ / -")
        for task, labels in self.labels.items():
            require(task in tasks, f"labels.{task}", "is not one of tasks; add it there, or remove it")
            _check_tags(f"labels.{task}", labels)
        for pattern in self.artifacts:
            parts = pattern.split("/")
            require(
                parts[0] not in ("", ".")
                and all(part != ".." and (part == "**" or "**" not in part) for part in parts),
                "artifacts",
                f"has {pattern!r}; give a glob under the task's output folder, such as `**/*.png`",
            )
        return _without_secrets(
            task=tasks,
            skip_failed=self.skip_failed or None,
            metric=self.metrics,
            separator=None if self.separator == "." else self.separator,
            parameters=json.dumps(self.parameters) if self.parameters else None,
            labels=json.dumps(self.labels) if self.labels else None,
            artifact=self.artifacts,
            exclude=self.exclude,
            run_name=self.run_name or None,
            description=self.description or None,
        )


def _without_secrets(**options: Any) -> list[str]:
    """For what is exported. A rank would put each secret's value in the place of its name."""
    return [hidden(each) for each in literal_options(**options)]


def _check_tags(place: str, tags: dict[str, str]) -> None:
    for name in tags:
        require(
            re.fullmatch(r"[\w ./-]+", name) and not name.startswith("launcher."),
            f"{place}.{name}",
            "cannot be a tag; use letters, digits and `_-./`, and do not start with `launcher.`",
        )


@dataclass
class MlflowExport(_Selection, TypedTask):
    tracking_uri: str
    experiment: str
    tasks: list[str]
    tags: dict[str, str] = field(default_factory=dict)
    skip_existing: bool = False

    def build(self) -> SandboxTask:
        self._check()
        is_sqlite = self.tracking_uri.startswith("sqlite:")
        options = literal_options(
            experiment=self.experiment,
            tag=[hidden(f"{name}={value}") for name, value in self.tags.items()],
            skip_existing=self.skip_existing or None,
        )
        return SandboxTask(
            script="common/scripts/export_to_mlflow.py",
            args=[
                *expanding(literal_options(tracking_uri=self.tracking_uri)),
                [*options, *self._options(self.tasks)],
            ],
            reqs=["mlflow-skinny==3.18.2", *(["sqlalchemy==2.1.10", "alembic==1.20.1"] if is_sqlite else [])],
            slurm_config=one_cpu_process(),
            needs=self.tasks,
        )

    def _check(self) -> None:
        require(
            re.match(r"https?://[^/]|sqlite:///(/|\$\{?SANDBOX_)|\$\{?SANDBOX_SERVICE_", self.tracking_uri),
            "tracking_uri",
            "must be https://HOST, or sqlite:/// and an absolute path, as in "
            "sqlite:///$SANDBOX_CACHE/mlflow.db",
        )
        require(
            not re.match(r"https?://[^/]*@", self.tracking_uri),
            "tracking_uri",
            "holds a password, which would be recorded; put `MLFLOW_TRACKING_PASSWORD: host:NAME` "
            "and MLFLOW_TRACKING_USERNAME in environment",
        )
        require(self.experiment.strip(), "experiment", "is empty; give the experiment's name")
        _check_tags("tags", self.tags)


@dataclass
class WandbExport(_Selection, TypedTask):
    project: str
    tasks: list[str]
    entity: str = ""
    group: str = ""
    job_type: str = "evaluation"
    tags: list[str] = field(default_factory=list)
    single_run: bool = False
    run_id: str = ""
    offline: bool = False
    api_key_env: str = "WANDB_API_KEY"

    def build(self) -> SandboxTask:
        self._check()
        key = key_environment(self.api_key_env, "WANDB_API_KEY") if self.api_key_env else {}
        options = literal_options(
            project=self.project,
            entity=self.entity or None,
            group=self.group or None,
            job_type=self.job_type or None,
            tag=[*map(hidden, self.tags)],
            single_run=self.single_run or None,
            run_id=self.run_id or None,
        )
        return SandboxTask(
            script="common/scripts/export_to_wandb.py",
            args=[[*options, *self._options(self.tasks)]],
            reqs=["wandb==0.32.0"],
            environment={"WANDB_MODE": "offline"} if self.offline else key,
            slurm_config=one_cpu_process(),
            needs=self.tasks,
        )

    def _check(self) -> None:
        rule = r"must be 1 to 128 characters, with none of / \ # ? % : ,"
        for name in ("project", "run_id") if self.run_id else ("project",):
            value = getattr(self, name)
            require(value == value.strip() and re.fullmatch(r"[^/\\#?%:,]{1,128}", value), name, rule)
        require(self.single_run or not self.run_id, "run_id", "only works with `single_run: true`; add that")
        require(all(0 < len(tag) <= 64 for tag in self.tags), "tags", "must each be 1 to 64 characters")

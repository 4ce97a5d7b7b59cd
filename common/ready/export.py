"""Records a run's metrics, parameters and provenance in MLflow."""

import re
from dataclasses import dataclass, field

from common.ready.fields import expanding, literal_options, one_cpu_process, require
from launcher import SandboxTask, TypedTask


@dataclass
class MlflowExport(TypedTask):
    tracking_uri: str
    experiment: str
    tasks: list[str]
    tags: dict[str, str] = field(default_factory=dict)

    def build(self) -> SandboxTask:
        self._check()
        is_sqlite = self.tracking_uri.startswith("sqlite:")
        options = literal_options(
            experiment=self.experiment,
            task=self.tasks,
            tag=[f"{name}={value}" for name, value in self.tags.items()],
        )
        return SandboxTask(
            script="common/scripts/export_to_mlflow.py",
            args=[*expanding(literal_options(tracking_uri=self.tracking_uri)), options],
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
        require(self.tasks, "tasks", "is empty; list the tasks whose metrics are to be exported")
        for task in self.tasks:
            require(re.fullmatch(r"[\w-]+", task, re.ASCII), "tasks", f"has {task!r}; give a task's name")
        for name in self.tags:
            require(
                re.fullmatch(r"[\w ./-]+", name) and not name.startswith("launcher."),
                f"tags.{name}",
                "cannot be a tag; use letters, digits and `_-./`, and do not start with `launcher.`",
            )

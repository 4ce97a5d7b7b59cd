"""The shards that are running now, and who may look into them."""

import os
from pathlib import Path
from typing import NamedTuple

from launcher.errors import InputError
from launcher.model.states import State
from launcher.state.tasks import TaskState
from launcher.store.attempts import Attempt
from launcher.store.paths import RunFolder
from launcher.store.runs import RunRecord, TaskRecord


class LiveShard(NamedTuple):
    """`folder` is the path of the attempt's folder on the target."""

    task: TaskRecord
    number: int
    attempt: Attempt
    folder: Path

    @property
    def shard(self) -> int | None:
        return None if self.task.shards is None else self.number


def require_owner(run: RunRecord) -> None:
    if run.visit or run.folder.record.stat().st_uid != os.getuid():
        raise InputError(
            f"only its owner can do this with run {run.run_id}, on the machine that submitted it"
        )


def require_task(run: RunRecord, name: str | None) -> None:
    names = [task.name for task in run.tasks] + [service.name for service in run.services]
    if name is not None and name not in names:
        raise InputError(f"run {run.run_id} has no task {name!r}; its tasks are {', '.join(names[:20])}")


def live_shards(run: RunRecord, tasks: list[TaskState], only: str | None = None) -> list[LiveShard]:
    job_folder = RunFolder(run.job_folder)
    return [
        LiveShard(task.record, number, attempt, job_folder.attempt(task.record.name, number, attempt.number))
        for task in tasks
        for number, (verdict, attempt) in task.shards.items()
        if only in (None, task.record.name)
        and verdict.state is State.RUNNING
        and attempt
        and not attempt.ended
    ]

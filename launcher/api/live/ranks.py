"""The ranks that are running now, and their newest samples."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from launcher.errors import InputError
from launcher.model.states import State
from launcher.state.tasks import TaskState
from launcher.store.attempts import Attempt, parse_metrics
from launcher.store.paths import RunFolder
from launcher.store.runs import RunRecord, TaskRecord
from launcher.store.samples import Sample, parse_sample
from launcher.transport.base import Transport


class LiveShard(NamedTuple):
    """`folder` is the path of the attempt's folder on the target."""

    task: TaskRecord
    number: int
    attempt: Attempt
    folder: Path

    @property
    def shard(self) -> int | None:
        return None if self.task.shards is None else self.number


class RankNews(NamedTuple):
    """`step` is `command`, or a service's NAME.REPLICA."""

    step: str
    rank: int
    sample: Sample
    quiet_seconds: int


class ShardNews(NamedTuple):
    ranks: list[RankNews]
    metrics: dict[str, Any]


def require_owner(run: RunRecord) -> None:
    if run.folder.record.stat().st_uid != os.getuid():
        raise InputError(f"run {run.run_id} belongs to another user, and only its owner can do this")


def require_task(run: RunRecord, name: str | None) -> None:
    names = [task.name for task in run.tasks]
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


def read_news(run: RunRecord, transport: Transport, shards: list[LiveShard]) -> list[ShardNews]:
    """In one round trip."""
    if not shards:
        return []
    scratch = RunFolder(run.job_folder).scratch
    outputs = (scratch / each.task.name / ("" if each.shard is None else str(each.shard)) for each in shards)
    paths = (
        path
        for each, output in zip(shards, outputs, strict=True)
        for path in (each.folder, output / "metrics.json")
    )
    answers = transport.call("login/live.sh:sb_read_live_attempts", *paths)
    return [
        ShardNews(
            sorted(_ranks(answers.get(f"samples-{index}", ""), int(answers["now"]))),
            parse_metrics(os.fsencode(answers.get(f"metrics-{index}", ""))),
        )
        for index in range(len(shards))
    ]


def _ranks(text: str, now: int) -> Iterator[RankNews]:
    for line in text.splitlines():
        path, last_output, figures = line.split(" ", 2)
        if sample := parse_sample(figures):
            folder, _, name = path.rpartition("/")
            # The watcher counts only while it runs, so that a suspended job is not taken for a quiet one.
            quiet = min(sample.quiet_seconds + now - sample.time, now - int(last_output))
            yield RankNews(
                folder.removeprefix("services/") or "command",
                int(name.split("-")[1].split(".")[0]),
                sample,
                max(0, quiet),
            )

"""One sample of every running rank and service."""

import os
from collections.abc import Iterator
from typing import Any

from launcher.agent import files
from launcher.agent.login.live import News, read_news
from launcher.agent.specs import COMMAND
from launcher.api.live.ranks import LiveShard
from launcher.store.attempts import shown_metrics, step_folder
from launcher.store.files import read_fields
from launcher.store.given_secrets import secrets_on_demand
from launcher.store.paths import RunFolder
from launcher.store.runs import RunRecord
from launcher.store.samples import Sample, parse_sample
from launcher.transport.base import Transport
from launcher.transport.questions import Question

Samples = dict[tuple[str, int], Sample]  # by step and rank; a step is `command`, or a service's NAME.REPLICA


def ask_for_news(run: RunRecord, transport: Transport, shards: list[LiveShard]) -> list[News]:
    """Of each shard, in one round trip."""
    scratch, questions = RunFolder(run.job_folder).scratch, []
    for each in shards:
        output = scratch / each.task.name / ("" if each.shard is None else str(each.shard))
        questions.append(Question(read_news, str(each.folder), str(output)))
    transport.settle(questions)
    return [each.answer for each in questions]


def _read_news(
    run: RunRecord, transport: Transport, shards: list[LiveShard]
) -> Iterator[tuple[LiveShard, Samples, dict[str, Any]]]:
    """Each shard with its ranks' newest samples and its metrics."""
    known = secrets_on_demand(run.folder.root)
    for shard, news in zip(shards, ask_for_news(run, transport, shards), strict=True):
        yield shard, _samples(news), shown_metrics(os.fsencode(news.metrics), known)


def _samples(news: News) -> Samples:
    samples, now = {}, news.now
    for step, rank, figures, last_output in news.ranks:
        if sample := parse_sample(figures):
            # The watcher counts only while it runs, so that a suspended job is not taken for a quiet one.
            quiet = min(sample.quiet_seconds + now - sample.time, now - last_output)
            samples[step, rank] = sample._replace(quiet_seconds=max(0, quiet))
    return samples


def describe_ranks(run: RunRecord, transport: Transport, shards: list[LiveShard]) -> list[dict[str, Any]]:
    """What `top --json` prints. A rank of the command that has no sample yet has `null` figures."""
    rows = []
    for shard, samples, _ in _read_news(run, transport, shards):
        command = [(COMMAND, rank) for rank in range(shard.task.ranks)]
        for step, rank in dict.fromkeys(command + sorted(samples)):
            folder, found = step_folder(shard.attempt.path, step), samples.get((step, rank))
            if files.exists(folder / f"rank-{rank}.exit"):
                continue
            service, _, replica = step.partition(".")
            rows.append(
                {
                    "task": shard.task.name,
                    "shard": shard.shard,
                    "rank": rank,
                    "service": service if replica else None,
                    "replica": int(replica) if replica else None,
                    "host": (read_fields(folder / f"rank-{rank}.where") or {}).get("host"),
                    "cpu_percent": found.cpu_percent if found else None,
                    "memory_mib": round(found.memory_mib, 1) if found else None,
                    "quiet_seconds": found.quiet_seconds if found else None,
                    "gpus": [
                        {"index": number, "utilization": load, "memory_mib": memory, "power_watts": watts}
                        for number, load, memory, watts in (found.gpus if found else ())
                    ],
                }
            )
    return rows


def add_news(status: dict[str, Any], run: RunRecord, transport: Transport, shards: list[LiveShard]) -> None:
    """Gives each running task of a status its `quiet_seconds` and its current `metrics`."""
    tasks = {task["name"]: task for task in status["tasks"]}
    for shard, samples, metrics in _read_news(run, transport, shards):
        task = tasks[shard.task.name]
        # A shard is quiet if all its ranks are. A task is as quiet as its quietest shard.
        if quiet := [each.quiet_seconds for (step, _), each in samples.items() if step == COMMAND]:
            task["quiet_seconds"] = max(min(quiet), task["quiet_seconds"] or 0)
        if metrics:
            task["metrics"] |= metrics if shard.shard is None else {str(shard.shard): metrics}

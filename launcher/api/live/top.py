"""One sample of every running rank and service."""

from typing import Any

from launcher.api.live.ranks import LiveShard, ShardNews
from launcher.store.attempts import step_folder
from launcher.store.files import read_fields


def describe_ranks(shards: list[LiveShard], news: list[ShardNews]) -> list[dict[str, Any]]:
    """What `top --json` prints. A rank of the command that has no sample yet has `null` figures."""
    rows = []
    for shard, (ranks, _) in zip(shards, news, strict=True):
        known = {(each.step, each.rank): each for each in ranks}
        for step, rank in dict.fromkeys([*(("command", rank) for rank in range(shard.task.ranks)), *known]):
            folder, found = step_folder(shard.attempt.path, step), known.get((step, rank))
            if (folder / f"rank-{rank}.exit").exists():
                continue
            gpus = found.sample.gpus if found else ()
            service, _, replica = step.partition(".")
            rows.append(
                {
                    "task": shard.task.name,
                    "shard": shard.shard,
                    "rank": rank,
                    "service": service if replica else None,
                    "replica": int(replica) if replica else None,
                    "host": (read_fields(folder / f"rank-{rank}.where") or {}).get("host"),
                    "cpu_percent": found.sample.cpu_percent if found else None,
                    "memory_mib": round(found.sample.memory_mib, 1) if found else None,
                    "quiet_seconds": found.quiet_seconds if found else None,
                    "gpus": [
                        {"index": number, "utilization": load, "memory_mib": memory, "power_watts": watts}
                        for number, load, memory, watts in gpus
                    ],
                }
            )
    return rows


def add_news(status: dict[str, Any], shards: list[LiveShard], news: list[ShardNews]) -> None:
    """Gives each running task of a status its `quiet_seconds` and its current `metrics`."""
    tasks = {task["name"]: task for task in status["tasks"]}
    for shard, (ranks, metrics) in zip(shards, news, strict=True):
        task = tasks[shard.task.name]
        # A shard is quiet if all its ranks are. A task is as quiet as its quietest shard.
        if quiet := [each.quiet_seconds for each in ranks if each.step == "command"]:
            task["quiet_seconds"] = max(min(quiet), task["quiet_seconds"] or 0)
        if metrics:
            task["metrics"] |= metrics if shard.shard is None else {str(shard.shard): metrics}

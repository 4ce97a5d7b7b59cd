"""The state of every shard of the run, for an export. It may name tasks that it does not need directly."""

from typing import Set

from .. import files
from ..records import field, newest_attempt
from ..specs import ReportedSpec, TaskSpec


def write_states(task: TaskSpec, folder: str) -> None:
    """Writes `states`, with a line `TASK/SHARD STATE` for each shard."""
    lines, risky = [], {name for each in task.reported.values() for name in each.risky}
    crashed = {name: _crashed(task, name) for name in risky}
    for name, other in task.reported.items():
        to_run = set(other.to_run)
        for shard in other.shards:
            state = _state(task, name, other, shard, shard in to_run)
            if state == "succeeded" and any(
                shard in crashed[each] if is_twin else crashed[each] for each, is_twin in other.risky.items()
            ):
                state = "after_crash"
            lines.append(f"{name}/{shard} {state}\n")
    files.write(f"{folder}/states", files.encode("".join(lines)))


def _crashed(task: TaskSpec, name: str) -> Set[int]:
    lasts = {shard: newest_attempt(task.records_of(name, shard)) for shard in task.reported[name].shards}
    return {
        shard
        for shard, last in lasts.items()
        if field(f"{last}/result", "state") == "failed" and field(f"{last}/failure", "cause") != "gate"
    }


def _state(task: TaskSpec, name: str, other: ReportedSpec, shard: int, is_to_run: bool) -> str:
    """`skipped` if its output folder holds nothing that was made with the settings that it has now."""
    last = newest_attempt(task.records_of(name, shard))
    submission, may_go_on = field(f"{last}/started", "submission"), is_to_run and not other.is_awaited
    if task.is_pruned(shard, name) and field(f"{last}/result", "state") != "succeeded":
        return "pruned"
    if not submission or (is_to_run and submission != str(task.submission)):
        return "unfinished" if may_go_on else "skipped"
    state = field(f"{last}/result", "state")
    if may_go_on and (not state or field(f"{last}/result", "next")):
        return "unfinished"
    return state or "failed"

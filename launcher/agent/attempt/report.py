"""The state of every shard of the run, for an export. It may name tasks that it does not need directly."""

from .. import files
from ..records import field, newest_attempt
from ..specs import ReportedSpec, TaskSpec
from .crashes import AFTER_CRASH, inherited_crashes


def write_states(task: TaskSpec, folder: str) -> None:
    """Writes `states`, with a line `TASK/SHARD STATE` for each shard."""
    tasks, lines = f"{task.job_folder}/records/tasks", []
    for name, other in task.reported.items():
        to_run = set(other.to_run)
        lines += [f"{name}/{n} {_state(task, name, other, n, n in to_run)}\n" for n in other.shards]
    for name in files.names(tasks):  # a later line wins
        lines += [f"{name}/{shard} after_crash\n" for shard in inherited_crashes(f"{tasks}/{name}")]
    files.write(f"{folder}/states", files.encode("".join(lines)))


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
    if state == "succeeded" and field(f"{last}/{AFTER_CRASH}", "task"):
        return "after_crash"
    return state or "failed"

"""The state of a task with `for_each`, from those of its shards and of its closing. Pure, like the judge."""

from launcher.agent.records import Fields
from launcher.model.states import LIVE, Cause, State, Verdict
from launcher.state.tasks import TaskState, task_verdict

CLOSING = -1  # in the place of a shard's number, when a monitor is asked about it


def closing_verdict(result: Fields) -> Verdict:
    if result["state"] == "succeeded":
        return Verdict(State.SUCCEEDED, result["note"] or None, 0)
    return Verdict(State.FAILED, result["reason"], 1, Cause.ITEM)


def items_verdict(state: TaskState, *, awaits_items: bool) -> Verdict:
    """`state` has the verdict of the closing."""
    task, closing, shards, items = state
    own = task_verdict(task, shards, items) if shards else None
    if own and own.state in LIVE:
        return own
    if closing.state in LIVE:
        reason = f"waits for items of {task.producer}" if awaits_items else closing.reason
        return Verdict(State.RUNNING if shards else State.PENDING, reason)
    if own and own.state is not State.SUCCEEDED and closing.cause in (None, Cause.ITEM):
        return own
    return closing

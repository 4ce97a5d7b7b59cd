"""The state of a run's shared services. Each has the records of a task, with an attempt for each start."""

from typing import Any

from launcher.agent import files
from launcher.model.ranges import format_ranges
from launcher.model.states import LIVE, Cause, State, Verdict
from launcher.state.judge import JobState, JobView, Records, judge
from launcher.state.monitor import Monitor
from launcher.state.tasks import ShardState, TaskState
from launcher.store.attempts import Attempt, all_attempts, latest_attempt, read_launch_log, service_steps
from launcher.store.files import read_fields
from launcher.store.runs import ServiceRecord, TaskRecord


def read_service(service: ServiceRecord, tasks: list[TaskState], monitor: Monitor) -> TaskState:
    """It has a shard for each Slurm job that has started it."""
    folder = monitor.folder.task_records(service.name)
    found = {
        number: each for number in files.numbers(folder) if (each := latest_attempt(folder / str(number)))
    }
    shards = {
        number: ShardState(_judge(service, number, each, monitor), each) for number, each in found.items()
    }
    verdicts = [shards[number].verdict for number in sorted(found, key=lambda each: -found[each].started)]
    is_awaited = any(task.is_live for task in tasks if task.record.name in service.users)
    rest = Verdict(State.PENDING) if is_awaited else Verdict(State.SKIPPED, "no task that ran has used it")
    if verdicts and not (is_awaited and verdicts[0].state is State.SUCCEEDED):
        rest = verdicts[0]
    record = TaskRecord(service.name, ranks=0, shards=format_ranges(found) if any(found) else None)
    return TaskState(record, next((each for each in verdicts if each.state in LIVE), rest), shards)


def _judge(service: ServiceRecord, shard: int, attempt: Attempt, monitor: Monitor) -> Verdict:
    if attempt.ended and attempt.failure and attempt.failure.cause is Cause.INTERRUPTED:
        return Verdict(State.FAILED, attempt.failure.reason, cause=Cause.INTERRUPTED)
    records = Records(attempt, read_launch_log(attempt), is_cancelled=monitor.is_cancelled)
    if attempt.submission == monitor.run.latest.number and not attempt.ended:
        return judge(records, monitor.look(service.name, shard, attempt))
    return judge(records, JobView(JobState.FAILED, "it ended with no result", Cause.LOST))


def is_up(service: TaskState) -> bool:
    """A run is not over while this holds, so that nothing of it is left when `wait` returns."""
    return any(shard.verdict.state is State.RUNNING for shard in service.shards.values())


def describe_service(service: TaskState) -> dict[str, Any]:
    attempts = [shard for shard in service.shards.values() if shard.attempt]
    running = (shard.attempt for shard in attempts if shard.verdict.state is State.RUNNING)
    return {
        "name": service.record.name,
        "state": service.verdict.state.value,
        "starts": sum(len(all_attempts(each.path.parent)) for _, each in attempts if each),
        "url": next(filter(None, map(_url, filter(None, running))), None),
    }


def _url(attempt: Attempt) -> str | None:
    """None until every replica is ready."""
    ready = [read_fields(attempt.path / f"services/{step}.ready") or {} for step in service_steps(attempt)]
    return ready[0].get("balancer", ready[0].get("url")) if ready and all(ready) else None

"""`launcher prune`: which shards it stops, and how they learn of it."""

from collections.abc import Sequence
from contextlib import suppress

from launcher.agent.login.pruning import mark_pruned
from launcher.api.results.params import Place
from launcher.config.mistakes import unknown
from launcher.errors import InputError, Notify, clip, quoted
from launcher.model import graph, sweeps
from launcher.model.options import is_same
from launcher.model.ranges import parse_ranges
from launcher.model.states import LIVE, Cause
from launcher.state.tasks import TaskState
from launcher.store.paths import RunFolder
from launcher.store.runs import RunRecord, TaskRecord
from launcher.transport.base import Transport


def choose_shards(
    run: RunRecord, tasks: Sequence[TaskState], name: str, words: Sequence[str], notify: Notify
) -> list[Place]:
    """Those that have not ended, with the followers first."""
    states = {task.record.name: task for task in tasks}
    record = states[name].record if name in states else None
    if record and record.producer:
        raise InputError(
            f"{name} takes the items of {record.producer}; prune a point of that, or cancel {name}"
        )
    if not record or record.shards is None or record.skip:
        raise InputError(f"{name} has no shards; `launcher cancel {run.run_id} {name}` stops it")
    if not run.latest.heeds_pruning:
        raise InputError(f"an earlier release submitted run {run.run_id}, and its jobs cannot be pruned")
    numbers, names = _matching(record, words), [name]
    twins = {each: task.record.twins for each, task in states.items() if not task.record.skip}
    for each in graph.runnable_order(twins):
        names += [each] * any(twin in names for twin in twins[each])
    verdicts = {(each, n): states[each].shards[n].verdict for each in names[::-1] for n in numbers}
    doomed = [place for place, each in verdicts.items() if each.state in LIVE or each.cause is Cause.PRUNED]
    ended = [
        f"{sweeps.shard_name(record.sweep, n)} of {name} has already ended ({verdicts[name, n].state})"
        for n in numbers
        if (name, n) not in doomed
    ]
    if not doomed:
        raise InputError(f"there is nothing to prune: {ended[0]}")
    left = (each for n, each in states[name].shards.items() if (name, n) not in doomed)
    if all(each.verdict.cause is Cause.PRUNED for each in left):
        raise InputError(
            f"no shard of {name} would be left, and later tasks would still run; "
            f"`launcher cancel {run.run_id} {name}` stops it and them"
        )
    for line in ended[:10]:
        notify(f"warning: {line}, and stays so")
    return doomed


def _matching(task: TaskRecord, words: Sequence[str]) -> list[int]:
    """A point must have one of the values of each name. Numbers add to that."""
    shards, axes = parse_ranges(task.shards or ""), sweeps.axes(task.sweep)
    values: dict[str, list[str]] = {}
    numbers: set[int] = set()
    for word in words:
        name, equals, text = word.partition("=")
        if not equals:
            numbers.update(_numbers(word, task))
        elif name not in axes:
            raise InputError(f"{task.name}: {unknown('swept name', name, axes)}")
        else:
            values.setdefault(name, []).extend(_values(name, text, axes[name].values))
    matching = [
        n for n in shards if values and all(axes[name].at(n) in each for name, each in values.items())
    ]
    if not (matching or (numbers and not values)):
        raise InputError(f"no point of {task.name} matches; name one as in lr=0.1, or a shard by its number")
    return sorted({*matching, *numbers})


def _values(name: str, text: str, known: Sequence[str]) -> list[str]:
    found = []
    for wanted in [text] if text in known else text.split(","):
        if not (same := [wanted] if wanted in known else [each for each in known if is_same(each, wanted)]):
            raise InputError(
                f"{name} is never {quoted(wanted)}; it is {clip(', '.join(dict.fromkeys(known)), 200)}"
            )
        found += same
    return found


def _numbers(word: str, task: TaskRecord) -> Sequence[int]:
    with suppress(ValueError):
        ends = [int(each) for each in word.replace("-", ",").split(",")]
        known = set(parse_ranges(task.shards or ""))
        if known.issuperset(ends) and (found := [each for each in parse_ranges(word) if each in known]):
            return found
    raise InputError(f"{quoted(word)} is not NAME=VALUE, nor among the shards of {task.name}, {task.shards}")


def send_markers(folder: RunFolder, job_folder: str, transport: Transport, shards: list[Place]) -> None:
    transport.ask(mark_pruned, job_folder, shards)
    if transport.is_remote:  # or they would count here only after the next copy
        mark_pruned(str(folder.root), shards)

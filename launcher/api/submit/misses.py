"""Why a task with `reuse` has to run, from what the lookup reported."""

from collections.abc import Iterator, Sequence

from launcher.agent.reuse.digests import MISSING
from launcher.agent.reuse.lookup import LastResult, ShardAnswer, TaskAnswer
from launcher.model import sweeps
from launcher.model.work import Work, differences, digest, parse_work

_MOST_SHOWN = 5
_PASSED_OVER = {
    "removed": "its outputs in run {run} were removed",
    "changed": "its outputs in run {run} were changed since",
    "unshared": "its result in run {run} could not be copied",
    "obstacle": "in run {run} it {detail}",
}


def explain_miss(work: Work, shards: Sequence[int], answer: TaskAnswer, running: Sequence[str]) -> str:
    """`running` are the tasks that it needs and that run."""
    last = answer.last
    before = parse_work(last.work) if last else None
    reasons = differences(before, work) if before else []
    if running:
        reasons.append(f"it needs {_some(running)}, which run{'s' * (len(running) == 1)}")
    else:
        explained = bool(reasons)
        known = {digest(point) for point in before.points.values()} if before else set()
        for shard in shards:
            own = list(_shard_reasons(work, shard, answer.shards[shard], before, last))
            if not own and before and not explained and digest(work.points[shard]) not in known:
                own = [" ".join(f"{name}={value}" for name, value in work.points[shard].items()) + " is new"]
            reasons += own
    if not reasons and last and before and before.needs_digest != answer.needs_digest:
        reasons = [f"the outputs that it needs are not those that it read in run {last.run}"]
    if not reasons and last and not before:
        reasons = [f"its last result, of run {last.run}, is gone"]
    said = _some(list(dict.fromkeys(reasons))) or "no earlier run has a successful result of it"
    return said.encode(errors="replace").decode()  # a file's name need not be UTF-8


def _shard_reasons(
    work: Work, shard: int, answer: ShardAnswer, before: Work | None, last: LastResult | None
) -> Iterator[str]:
    if miss := answer.miss:
        yield _PASSED_OVER[miss.kind].format(run=miss.run, detail=miss.detail)
    old = {}
    if before and last:
        point = before.points.get(last.shard, {})
        old = dict(zip((sweeps.fill(path, point) for path in before.inputs), last.inputs, strict=False))
    for path, now in zip(work.inputs, answer.inputs, strict=False):
        filled = sweeps.fill(path, work.points[shard])
        if now == MISSING:
            yield f"{filled} is missing or cannot be read"
        elif old.get(filled, now) != now:
            yield f"{filled.removeprefix('?')} changed"


def _some(items: Sequence[str]) -> str:
    rest = len(items) - _MOST_SHOWN
    return ", ".join(items[:_MOST_SHOWN]) + f" and {rest} more" * (rest > 0)

"""Why a task with `reuse` has to run, from what the lookup reported."""

from collections.abc import Iterator, Sequence

from launcher.agent.reuse.inputs import MISSING, PACKAGES, PATIENCE, TOO_LARGE, split_input
from launcher.agent.reuse.query import LastResult, ShardAnswer, TaskAnswer
from launcher.model.work import RULE, Work, differences, digest, parse_work

_MOST_SHOWN = 5
PASSED_OVER = {
    "removed": "its outputs in run {run} were removed",
    "changed": "its outputs in run {run} were changed since",
    "need changed": "in run {run} the outputs of {detail} were changed after {detail} ended",
    "overwritten": "{detail}, which it wrote in run {run}, has been overwritten since",
    "other versions": "in run {run} it got other versions of its packages",
    "unshared": "its result in run {run} could not be copied",
    "obstacle": "in run {run} it {detail}",
    "unwatched": "in run {run} it may have deleted items of {detail}, which nothing looked for; "
    "to take those that are left, pass --only {detail} --from {run}",
    "superseded": "run {run} began the same work again, and has no result to reuse",
    "unmovable": "in run {run} it saved a path of that run in {detail}, where it cannot be rewritten; "
    "if nothing reads that path, add $SANDBOX_OUTPUT/{detail} to reuse.ignore",
}


def unlisted_input(work: Work, answer: TaskAnswer) -> str | None:
    """An obstacle, if an input is too large. The job would keep its GPUs waiting to learn the same."""
    for shard, told in answer.shards.items():
        if TOO_LARGE in told.inputs:
            path = split_input(work.inputs_of(shard)[told.inputs.index(TOO_LARGE)])[1]
            return (
                f"{path} is too large to list in {PATIENCE} s; "
                "name the part that it reads in reuse.inputs, or add the rest to reuse.ignore"
            )
    return None


def explain_miss(work: Work, shards: Sequence[int], answer: TaskAnswer, running: Sequence[str]) -> str:
    """`running` are the tasks that it needs and that run."""
    last = answer.last
    before = parse_work(last.work) if last else None
    if last and before and before.rule != RULE:
        return (
            f"an earlier release stored its result in run {last.run}, and recorded too little to vouch for it"
        )
    reasons = differences(before, work) if before else []
    if before and not reasons:
        old, new = (dict.fromkeys(split_input(text)[1] for text in each.inputs) for each in (before, work))
        reasons += [f"{path} did not count before" for path in new if path not in old]
        reasons += [f"{path} no longer counts" for path in old if path not in new]
    if running:
        reasons.append(f"it needs {_some(running)}, which run{'s' * (len(running) == 1)}")
    else:
        explained = bool(reasons)
        known = {digest(point) for point in before.points.values()} if before else set()
        for shard in shards:
            own = list(_shard_reasons(work, shard, answer.shards[shard], before, last))
            if not own and before and not explained and digest(work.points[shard]) not in known:
                own = [f"{_point_name(work, shard)} is new"]
            reasons += own
    if not reasons and last and before:
        if (before.needs_digest, before.shard_needs) != (answer.needs_digest, work.shard_needs):
            reasons = [f"the outputs that it needs are not those that it read in run {last.run}"]
        elif moved := [split_input(text)[1] for shard in shards for text in work.point_inputs.get(shard, ())]:
            reasons = [f"{path} may have changed" for path in moved]
    if not reasons and last and not before:
        reasons = [f"its last result, of run {last.run}, is gone"]
    if not reasons and len(shards) < len(work.points):
        names = [_point_name(work, shard) or f"shard {shard}" for shard in shards]
        reasons = [f"{_some(names)} {'have' if names[1:] else 'has'} no successful result yet"]
    said = _some(list(dict.fromkeys(reasons))) or "no earlier run has a successful result of it"
    return said.encode(errors="replace").decode()  # a file's name need not be UTF-8


def _point_name(work: Work, shard: int) -> str:
    return " ".join(f"{name}={value}" for name, value in work.points[shard].items())


def _shard_reasons(
    work: Work, shard: int, answer: ShardAnswer, before: Work | None, last: LastResult | None
) -> Iterator[str]:
    if miss := answer.miss:
        yield PASSED_OVER[miss.kind].format(run=miss.run, detail=miss.detail)
    old = {}
    if before and last and last.shard in before.points:
        old = dict(zip(before.inputs_of(last.shard), last.inputs, strict=False))
    for text, now in zip(work.inputs_of(shard), answer.inputs, strict=False):
        kind, path = split_input(text)
        if now == MISSING:
            yield f"{path} is missing, or a part of it cannot be listed"
        elif old.get(text, now) != now:
            yield f"the packages in {path} changed" if kind == PACKAGES else f"{path} changed"


def _some(items: Sequence[str]) -> str:
    rest = len(items) - _MOST_SHOWN
    return ", ".join(items[:_MOST_SHOWN]) + f" and {rest} more" * (rest > 0)

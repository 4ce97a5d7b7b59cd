"""Why a task with `reuse` has to run, from what the lookup reported."""

from collections.abc import Iterator, Sequence

from launcher.model import sweeps
from launcher.model.work import Work, differences, digest, parse_work
from launcher.transport.base import Answers

_MOST_SHOWN = 5
_PASSED_OVER = {
    "removed": "its outputs in run {run} were removed",
    "changed": "its outputs in run {run} were changed since",
    "unshared": "its result in run {run} could not be copied",
    "python": "the login node has no python3 to check its gates against the result of run {run}",
    "obstacle": "in run {run} it {detail}",
}


def explain_miss(
    task: str, work: Work, shards: Sequence[int], answers: Answers, running: Sequence[str]
) -> str:
    """`running` are the tasks that it needs and that run."""
    before = parse_work(answers.get(f"last work {task}", ""))
    reasons = differences(before, work) if before else []
    if running:
        reasons.append(f"it needs {_some(running)}, which run{'s' * (len(running) == 1)}")
    else:
        explained = bool(reasons)
        known = {digest(point) for point in before.points.values()} if before else set()
        for shard in shards:
            own = list(_shard_reasons(task, shard, work, before, answers))
            if not own and before and not explained and digest(work.points[shard]) not in known:
                own = [" ".join(f"{name}={value}" for name, value in work.points[shard].items()) + " is new"]
            reasons += own
    if not reasons and before and before.needs_digest != answers[f"needs {task}"]:
        reasons = [
            f"the outputs that it needs are not those that it read in run {answers[f'last run {task}']}"
        ]
    if not reasons and not before and (run := answers.get(f"last run {task}")):
        reasons = [f"its last result, of run {run}, is gone"]
    said = _some(list(dict.fromkeys(reasons))) or "no earlier run has a successful result of it"
    return said.encode(errors="replace").decode()  # a file's name need not be UTF-8


def _shard_reasons(task: str, shard: int, work: Work, before: Work | None, answers: Answers) -> Iterator[str]:
    run, kind, detail = [*answers.get(f"miss {task} {shard}", "").split(" ", 2), "", ""][:3]
    if kind in _PASSED_OVER:
        yield _PASSED_OVER[kind].format(run=run, detail=detail)
    number, *digests = answers.get(f"last inputs {task}", "").split() or [""]
    old = {}
    if before and number.isdecimal():
        point = before.points.get(int(number), {})
        old = dict(zip((sweeps.fill(path, point) for path in before.inputs), digests, strict=False))
    for path, now in zip(work.inputs, answers.get(f"inputs {task} {shard}", "").split(), strict=False):
        filled = sweeps.fill(path, work.points[shard])
        if now == "missing":
            yield f"{filled} is missing or cannot be read"
        elif old.get(filled, now) != now:
            yield f"{filled.removeprefix('?')} changed"


def _some(items: Sequence[str]) -> str:
    rest = len(items) - _MOST_SHOWN
    return ", ".join(items[:_MOST_SHOWN]) + f" and {rest} more" * (rest > 0)

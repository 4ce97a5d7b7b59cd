"""What samples and stacks add to `why`: the rank that hung, a long silence, the peak of memory."""

from typing import NamedTuple

from launcher.agent.specs import COMMAND
from launcher.api.debug.causes import Known
from launcher.api.live.stacks import describe, name_ranks, odd_place, saved_groups, was_moving
from launcher.model.units import format_time
from launcher.state.usage import describe_usage, read_use
from launcher.store.attempts import Attempt
from launcher.store.files import format_size


class Hang(NamedTuple):
    """`rank` is None if all ranks are in one place."""

    known: Known
    rank: int | None
    stack: str


def is_long_silence(quiet_seconds: float, running_seconds: float) -> bool:
    """Ten minutes, or half of a short task's time."""
    return quiet_seconds >= min(600, max(10, running_seconds / 2))


def explain_stall(attempt: Attempt, ranks: int) -> Hang | None:
    groups = saved_groups(attempt.path, ranks)
    if not groups:
        return None
    first, place = groups[0], odd_place(groups)
    names = name_ranks(first.ranks)
    is_odd = len(groups) > 1 and len(first.ranks) < len(groups[1].ranks)
    if is_odd:
        cause = f"{names} {'were' if first.ranks[1:] else 'was'} in a different place from the others"
        cause += f", at {place}" if place else ""
    elif len(groups) > 1:
        cause = "the ranks were in different places" + (f"; {names} at {place}" if place else "")
    else:
        cause = f"{'every rank' if ranks > 1 else 'the command'} " + (f"was at {place}" if place else "hung")
    fix = (
        "check the stack to see what it was waiting for. "
        "If it was only slow, raise `stall`, or `stall.first` for a long warm-up"
    )
    if was_moving(attempt.path):
        cause = "it showed no sign of progress, but its stack was moving" + (f", at {place}" if place else "")
        fix = (
            "if it works without printing, as a progress bar often does in a log, set `stall.file` to a file "
            "that it keeps writing, such as `metrics.csv`. Otherwise, look for a loop that never ends"
        )
    else:
        cause = f"it stopped making progress: {cause}"
    stack = "\n".join(f"{name_ranks(each.ranks)}:\n{describe(each)}" for each in groups[: 1 if is_odd else 4])
    rank = first.ranks[0] if is_odd or len(first.ranks) == 1 else None
    return Hang(Known(cause, fix), rank, stack)


def explain_silent_timeout(attempt: Attempt, ending: Known | None = None) -> Known | None:
    """`ending` explains the end of a shared allocation, if the time limit was that allocation's."""
    use = read_use(attempt)
    last = [rank.samples[-1] for rank in use.ranks if rank.step == COMMAND and rank.samples]
    quiet = min((sample.quiet_seconds for sample in last), default=0)
    if not last or not is_long_silence(quiet, max(sample.time for sample in last) - attempt.started):
        return None
    stall = "set `stall`, which ends a task that makes no progress and saves each rank's stack"
    if ending:
        return Known(
            f"{ending.cause}. The task had been quiet for {format_time(quiet)}, so it may have hung",
            f"{ending.fix}. If it did hang, {stall}",
        )
    return Known(
        f"it reached its time limit after being quiet for {format_time(quiet)}, so it may have hung",
        f"{stall}; while a task runs, `launcher stacks` shows them. "
        "If it is silent by design, have it print its progress",
    )


def with_memory_peak(known: Known, attempt: Attempt) -> Known:
    if peak := describe_usage([read_use(attempt)])["peak_memory_mib"]:
        return known._replace(
            cause=f"{known.cause}; the highest peak measured was {format_size(peak * 2**20)}"
        )
    return known

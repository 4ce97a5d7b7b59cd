"""What follows an attempt that failed, and whether the site was at fault."""

import os
import re
from typing import NamedTuple, Optional

from ..records import HOST
from ..specs import COMMAND
from .folder import Attempt

MOST_RESTARTS = 3
# Only messages that certainly mean a site fault. Anything else, such as a missing image, is the user's to
# see.
SITE_SIGNS = (
    "File already exists: .*pyxis_",
    "container name .* is already in use",
    "No space left on device|Input/output error|Stale file handle|Transport endpoint is not connected",
    "Task launch for .* failed on node",
    "Job credential (expired|revoked)",
    "Unable to (create step|confirm allocation) "
    ".*(Socket timed out|Unable to contact|Communication connection)",
    "nvidia-container-cli: .*(driver/library version mismatch|unknown error|driver rpc error)",
    "temporary folder .* cannot be (made|written)",
    "no free port was found",
)
FAILED_NODE = r"failed on node ([^: ]+)|srun: error: ([^: ]+): tasks? [0-9]"  # srun names it first


class SiteFault(NamedTuple):
    line: str
    host: str


class Next(NamedTuple):
    """`kind` is continue, retry, requeue or restart. `restarts` counts those that site faults have caused."""

    kind: str
    restarts: int


def find_site_fault(attempt: Attempt) -> Optional[SiteFault]:
    """A node or runtime that could not start the command is worth a restart."""
    failure = attempt.read("failure")
    step = next((each for each in attempt.task.steps if each.name == failure.get("step", COMMAND)), None)
    if step is None:
        return None
    if failure.get("cause") in ("launch", "service"):
        has_not_run = attempt.ranks_started(step) < step.ranks
    else:  # a failed setup with no rank is the fault of the job folder, and not of a node
        has_not_run = failure.get("cause") == "setup" and "rank" in failure
    if not has_not_run:
        return None
    said = attempt.said(step)
    line = next(
        filter(re.compile("|".join(SITE_SIGNS)).search, [failure["reason"], *said.splitlines()]), None
    )
    if line is None:
        return None
    named = re.search(FAILED_NODE, said)
    return SiteFault(line, failure.get("host") or (named and (named.group(1) or named.group(2))) or HOST)


def plan_next(attempt: Attempt, site_fault: Optional[SiteFault] = None) -> Optional[Next]:
    """Replays this submission's failures, because a requeued job remembers nothing else."""
    task, kind = attempt.task, None
    retries, continuations, restarts = task.retries, task.continuations, 0
    if os.path.exists(attempt.path("disk-full")):
        return None
    for each in attempt.of_this_submission():
        failure = each.read("failure")
        cause = failure.get("cause", "interrupted")
        if cause == "cancel" or failure.get("final"):
            kind = None
        elif site_fault if each.number == attempt.number else each.read("result").get("site_fault"):
            restarts += 1
            kind = "restart" if restarts <= MOST_RESTARTS else None
        elif cause == "interrupted" and task.requeue:
            kind = "requeue"
        elif cause == "time" and continuations:
            kind, continuations = "continue", continuations - 1
        elif retries:
            kind, retries = "retry", retries - 1
        else:
            kind = None
    return Next(kind, restarts) if kind else None

"""The states of runs, tasks and shards, and the causes of failure. Records and JSON hold their values."""

from enum import StrEnum
from typing import NamedTuple


class State(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    SKIPPED = "skipped"


LIVE = (State.PENDING, State.RUNNING)


class Cause(StrEnum):
    # An attempt writes these in its `failure` record.
    EXIT = "exit"
    INSTALL = "install"
    SETUP = "setup"
    LAUNCH = "launch"
    SERVICE = "service"
    GATE = "gate"
    TIME = "time"
    MEMORY = "memory"
    STALL = "stall"
    ITEM = "item"
    CANCEL = "cancel"
    INTERRUPTED = "interrupted"  # Slurm stopped the job, and only Slurm knows why
    # These are seen from outside the attempt.
    DISK = "disk"
    SITE = "site"  # a node or runtime failed before the command began
    NODE = "node"
    PREEMPTED = "preempted"
    PREPARE = "prepare"
    REFUSED = "refused"
    LOST = "lost"
    UNNEEDED = "unneeded"  # it was skipped because a `when: failure` was not met
    UNKNOWN = "unknown"

    @classmethod
    def _missing_(cls, value: object) -> "Cause":
        """A later release may record a cause that this one does not know."""
        return cls.UNKNOWN


class Verdict(NamedTuple):
    """The state of a shard or task. For `pending`, `reason` is what it waits for."""

    state: State
    reason: str | None = None
    exit_code: int | None = None
    cause: Cause | None = None

"""Whether a shard runs, given how the tasks that it needs have ended. The job and `status` both ask here."""

from enum import IntEnum
from typing import Iterable, NamedTuple, Optional, Tuple


class Ending(IntEnum):
    """From best to worst. A task has ended as its worst shard has."""

    SUCCEEDED = 0
    EXCUSED = 1  # it failed, and has `allow_to_fail`
    UNNEEDED = 2  # it was skipped, though nothing failed
    SKIPPED = 3
    CANCELLED = 4
    FAILED = 5

    @property
    def state(self) -> str:
        """As `status` names it."""
        return {Ending.EXCUSED: "failed", Ending.UNNEEDED: "skipped"}.get(self, self.name.lower())


class Outcome(NamedTuple):
    ending: Ending
    reason: Optional[str] = None


def failure(may_fail: bool) -> Ending:
    """Any failure counts, a lost job too: Slurm starts the dependents whatever ended it."""
    return Ending.EXCUSED if may_fail else Ending.FAILED


def ruled_out(when: str, parents: Iterable[Tuple[str, Ending]]) -> Optional[Outcome]:
    """Why the shard is skipped, or None if it runs."""
    if when == "always":
        return None
    unneeded = None
    for name, ending in parents:
        if ending is Ending.UNNEEDED:
            unneeded = unneeded or Outcome(ending, f"needs {name}, which was skipped")
        elif when == "failure" and ending is not Ending.SUCCEEDED:
            return None
        elif ending > Ending.EXCUSED:
            how = "failed" if ending is Ending.FAILED else f"was {ending.state}"
            return Outcome(Ending.SKIPPED, f"needs {name}, which {how}")
    return Outcome(Ending.UNNEEDED, "nothing that it needs failed") if when == "failure" else unneeded


def is_crash(state: str, cause: Optional[str]) -> bool:
    """Of an attempt that is over: whether it may have left half-done work. A gate fails whole work."""
    return state not in ("succeeded", "pruned") and cause not in ("gate", "pruned")

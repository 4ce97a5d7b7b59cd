"""Whether a stored result was built on outputs that are still as their tasks left them.

Tasks may write anywhere in their run's scratch folder. Such a change stays visible, so one look before a
result is taken serves all the tasks of that run, and no job keeps its GPUs waiting to list what it has read.
"""

from collections import defaultdict
from typing import Dict, List, Mapping, Optional, Set, Tuple

from .. import files
from .digests import outputs_were_touched
from .index import Entry

Part = Tuple[str, Optional[int]]  # a task, and one shard or all


class Upstream:
    def __init__(self, needs: Mapping[str, Mapping[str, bool]]) -> None:
        """`needs` is true where a shard needs only its twin."""
        self._needs = needs
        self._sound: Dict[Tuple[str, int], Set[Part]] = defaultdict(set)  # with all that they need
        self._is_changed: Dict[Tuple[str, int, Part], bool] = {}

    def find_changed(self, entry: Entry, submission: int) -> Optional[str]:
        """A task that it needs, directly or not. `submission` is the one that stored the result."""
        if files.exists(f"{entry.attempt}/reused"):
            return None  # it was checked when that run took it
        sound, seen = self._sound[entry.job_folder, submission], set()
        pending: List[Part] = [(entry.task, entry.shard)]
        for task, shard in pending:  # the loop appends what each needs
            for name, is_twin in self._needs[task].items():
                part = (name, shard if is_twin else None)
                if part in sound or part in seen:
                    continue
                key = (entry.job_folder, submission, part)
                if key not in self._is_changed:
                    self._is_changed[key] = _is_changed(*key)
                if self._is_changed[key]:
                    return name
                seen.add(part)
                pending.append(part)
        sound.update(seen)
        return None


def _is_changed(job_folder: str, submission: int, part: Part) -> bool:
    """Outputs that were deleted or replaced no longer show what happened to them."""
    task, shard = part
    name = task if shard is None else f"{task}/{shard}"
    later = (each for each in files.numbers(f"{job_folder}/replaced") if each > submission)
    return (
        any(files.exists(f"{job_folder}/replaced/{each}/{name}") for each in later)
        or not files.exists(f"{job_folder}/scratch/{name}")
        or outputs_were_touched(job_folder, task, shard)
    )

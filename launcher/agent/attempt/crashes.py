"""Whether a result builds on a crash, as the score of half a training does after `allow_to_fail`.

Each attempt records that as it begins. Gates and exports read the record, and `--from` carries it along.
"""

from functools import lru_cache, partial
from typing import Dict, Optional

from .. import files
from ..outcomes import is_crash
from ..records import field, newest_attempt, read_record
from .folder import Attempt

AFTER_CRASH = "after-crash"


def note_crash_before(attempt: Attempt) -> None:
    task, tasks = attempt.task, f"{attempt.task.job_folder}/records/tasks"
    found = [
        _crash_in(tasks, name, attempt.shard) if is_twin else _crash_in_any(tasks, name, task.submission)
        for name, is_twin in task.risky.items()
    ]
    if task.items and attempt.item:  # an item is whole, whatever came after it
        found.append(crash_behind(f"{tasks}/{task.items.producer}", attempt.item.source))
    if any(found):
        attempt.write(AFTER_CRASH, task=min(filter(None, found), key=partial(has_left_nothing, task.scratch)))


def has_left_nothing(scratch: str, task: str) -> bool:
    """As a message that could not be sent. It marks later results, but need not fail a gate."""
    return files.exists(f"{scratch}/{task}") and not files.names(f"{scratch}/{task}")


def crash_behind(records: str, shard: int) -> Optional[str]:
    """The task whose crash this shard builds on. `records` is the folder of the shard's task."""
    own = field(f"{newest_attempt(f'{records}/{shard}')}/{AFTER_CRASH}", "task")
    return own or inherited_crashes(records).get(str(shard))


def crashes_behind(records: str) -> Dict[str, str]:
    """By shard, as fields for the `inherited` record of a run that takes the task's outputs."""
    found = {shard: crash_behind(records, shard) for shard in files.numbers(records)}
    return {f"{AFTER_CRASH}.{shard}": name for shard, name in found.items() if name}


def inherited_crashes(records: str) -> Dict[str, str]:
    fields = read_record(f"{records}/inherited") or {}
    return {key.partition(".")[2]: name for key, name in fields.items() if key.startswith(AFTER_CRASH)}


def _crash_in(tasks: str, name: str, shard: int) -> Optional[str]:
    last = newest_attempt(f"{tasks}/{name}/{shard}")
    state, cause = field(f"{last}/result", "state"), field(f"{last}/failure", "cause")
    if files.exists(f"{last}/started") and is_crash(state, cause):
        return name
    return crash_behind(f"{tasks}/{name}", shard) if state != "pruned" else None


@lru_cache(maxsize=64)
def _crash_in_any(tasks: str, name: str, submission: int) -> Optional[str]:
    """Within a `submission`, the answer is the same for every shard that needs the task."""
    own = (_crash_in(tasks, name, shard) for shard in files.numbers(f"{tasks}/{name}"))
    return next(filter(None, own), None) or next(iter(inherited_crashes(f"{tasks}/{name}").values()), None)

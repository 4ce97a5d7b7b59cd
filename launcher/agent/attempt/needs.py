"""How a shard's dependencies ended, by their records: for `when`, and for the file $SANDBOX_NEEDS."""

import json
from typing import Any, Dict, Optional, Tuple

from .. import files
from ..outcomes import Ending, Outcome, failure, ruled_out
from ..records import field, newest_attempt, read_record
from ..specs import PRUNED, TaskSpec, read_shard, shard_file

SUCCEEDED = Outcome(Ending.SUCCEEDED)
CANCELLED = Outcome(Ending.CANCELLED, "cancelled")


class Needs:
    def __init__(self, task: TaskSpec, shard: int) -> None:
        self._task, self._shard = task, shard
        self._known: Dict[Tuple[str, Optional[int]], Outcome] = {}

    def is_wanted(self) -> bool:
        return not self._task.may_be_unwanted or self._turn(self._task.name, self._shard) is None

    def write(self, folder: str) -> None:
        files.write(f"{folder}/needs.json", self._describe())

    def _describe(self) -> bytes:
        document: Dict[str, Dict[str, Any]] = {}
        for name in self._task.needs[self._task.name].parents:
            ending, reason = self._parent(self._task.name, name, self._shard)
            document[name] = {"state": ending.state, "reason": reason}
            if ending is Ending.UNNEEDED:
                document[name]["unneeded"] = True
        return json.dumps(document).encode() + b"\n"

    def _turn(self, name: str, shard: int) -> Optional[Outcome]:
        need = self._task.needs[name]
        return ruled_out(need.when, ((each, self._parent(name, each, shard).ending) for each in need.parents))

    def _parent(self, child: str, name: str, shard: int) -> Outcome:
        key = (name, shard if name in self._task.needs[child].twins else None)
        if key not in self._known:
            self._known[key] = self._worst_shard(*key) if name in self._task.needs else SUCCEEDED
        return self._known[key]

    def _worst_shard(self, name: str, twin: Optional[int]) -> Outcome:
        shards = self._task.needs[name].shards
        if self._task.needs[name].has_items and shards:
            return self._judge_items(name)
        if twin is not None:
            return self._judge(name, twin) if twin in shards else SUCCEEDED
        outcomes = {shard: self._judge(name, shard) for shard in shards}
        faults = [shard for shard in shards if outcomes[shard] is not SUCCEEDED]
        if not faults:
            return SUCCEEDED
        worst = max(faults, key=lambda shard: outcomes[shard].ending)
        ending, reason = outcomes[worst]
        if shards != [0] and ending.state == "failed":
            is_named = files.exists(shard_file(self._task.files, name, worst))
            which = read_shard(self._task.files, name, worst).name if is_named else f"shard {worst}"
            reason = f"{len(faults)} of its shards did not succeed; {which}: {reason}"
        return Outcome(ending, reason)

    def _judge_items(self, name: str) -> Outcome:
        from ..items.book import Book

        task = self._task
        result = Book(f"{task.job_folder}/records", name, 1).record("result", task.submission)
        if result is None:
            return self._unstarted(name, 0, "its job ended with no result")
        failed = Outcome(failure(task.needs[name].may_fail), result["reason"])
        return SUCCEEDED if result["state"] == "succeeded" else failed

    def _unstarted(self, name: str, shard: int, reason: str) -> Outcome:
        task = self._task
        failed = Outcome(failure(task.needs[name].may_fail), reason)
        return self._turn(name, shard) or (CANCELLED if files.exists(task.cancel_marker(name)) else failed)

    def _judge(self, name: str, shard: int) -> Outcome:
        task = self._task
        last, failed = newest_attempt(task.records_of(name, shard)), failure(task.needs[name].may_fail)
        has_begun = field(f"{last}/started", "submission") == str(task.submission)
        if (not has_begun or field(f"{last}/result", "next")) and task.is_pruned(shard, name):
            return self._turn(name, shard) or SUCCEEDED
        if not has_begun:
            return self._unstarted(name, shard, "its job ended before the task could start")
        state = field(f"{last}/result", "state")
        if state in ("succeeded", PRUNED):
            return SUCCEEDED
        first = read_record(f"{last}/failure") or {}
        if state == "cancelled" or first.get("cause") == "cancel":
            return CANCELLED
        return Outcome(failed, first.get("reason") or "its job ended with no result")

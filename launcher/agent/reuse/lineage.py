"""Digests of everything that a task builds on. Each is made from those of its direct needs, in one pass."""

from typing import Dict, Set

from .digests import digest_text
from .results import Results


class Lineage:
    def __init__(self, own: str) -> None:
        self._own = own  # how the results of this submission begin
        self._whole: Dict[str, str] = {}
        self._by_shard: Dict[str, Dict[int, str]] = {}
        self.twins: Dict[str, Set[str]] = {}  # of each task: itself, and those that share its shard numbers
        self.new: Set[str] = set()  # the digests that involve work which is yet to be done

    def of_needs(self, needs: Dict[str, bool]) -> str:
        """`needs` is true where a shard needs only its twin. Those are left out."""
        return self._digest({name: self._whole[name] for name, is_twin in needs.items() if not is_twin})

    def of_shard(self, needs: Dict[str, bool], shared: str, shard: int) -> str:
        """`shared` is what `of_needs` gave."""
        twins = {name: self._by_shard[name].get(shard, "") for name, is_twin in needs.items() if is_twin}
        return self._digest({"": shared, **twins}) if twins else shared

    def add(self, task: str, needs: Dict[str, bool], results: Results) -> None:
        shared, edits = self.of_needs(needs), results.edits_text()
        by_shard = self._by_shard[task] = {
            shard: self._digest({"result": result, "edits": edits, "": self.of_shard(needs, shared, shard)})
            for shard, result in results.by_shard.items()
        }
        self._whole[task] = self._digest(
            {"": shared, **{str(shard): each for shard, each in by_shard.items()}}
        )
        self.twins[task] = {task}.union(*(self.twins[name] for name, is_twin in needs.items() if is_twin))

    def _digest(self, parts: Dict[str, str]) -> str:
        digest = digest_text(repr(sorted(parts.items())))
        if any(each in self.new or each.startswith(self._own) for each in parts.values()):
            self.new.add(digest)
        return digest

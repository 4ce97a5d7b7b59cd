"""What identifies a task's outputs, for the tasks that build on them."""

from typing import Dict, List, NamedTuple

EDITED = " edited:"


class Results(NamedTuple):
    """The id of each shard's result, and a digest of the outputs for each edit that was found in them."""

    by_shard: Dict[int, str]
    edits: List[str] = []  # noqa: RUF012

    def text(self) -> str:
        """It is stored in run.json, so it must never change."""
        return "".join(f"{shard}={result}," for shard, result in self.by_shard.items()) + self.edits_text()

    def edits_text(self) -> str:
        return "".join(EDITED + digest for digest in self.edits)


def parse_results(text: str) -> Results:
    shards, *edits = text.split(EDITED)
    pairs = (each.partition("=") for each in shards.split(",") if each)
    return Results({int(shard): result for shard, _, result in pairs}, edits)

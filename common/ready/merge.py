"""Merges what shards recorded, and scores it only if it is complete."""

import json
from dataclasses import dataclass, field

from common.ready.fields import expanding, literal_options, one_cpu_process, require
from launcher import SandboxTask, TypedTask


@dataclass
class MergeShards(TypedTask):
    files: str | list[str]
    expected: dict[str, int | list[str]] = field(default_factory=dict)
    expected_file: str | None = None
    identity: list[str] = field(default_factory=list)
    table: str | None = None
    status_field: str = "status"
    success: list[str] = field(default_factory=lambda: ["success"])
    failure: list[str] = field(default_factory=lambda: ["fail"])
    error: list[str] = field(default_factory=lambda: ["error"])
    reason_field: str = "error"
    means: list[str] = field(default_factory=list)

    def build(self) -> SandboxTask:
        self._check()
        paths = literal_options(files=self.files, expected_file=self.expected_file)
        options = literal_options(
            expected=json.dumps(self.expected) if self.expected else None,
            identity=self.identity or list(self.expected),
            table=self.table,
            status_field=self.status_field,
            success=self.success,
            failure=self.failure,
            error=self.error,
            reason_field=self.reason_field,
            mean=self.means,
        )
        return SandboxTask(
            script="common/scripts/merge_shards.py",
            args=[*expanding(paths), options],
            slurm_config=one_cpu_process(),
        )

    def _check(self) -> None:
        require(self.files, "files", "is empty; give a glob such as score/*/items.jsonl")
        require(
            bool(self.expected) != bool(self.expected_file),
            "expected",
            "or expected_file (not both) must say which items to expect; "
            "for example, `expected: {id: 100}` means ids 0 to 99",
        )
        require(
            bool(self.identity) == bool(self.expected_file),
            "identity",
            "names the fields that identify an item of expected_file; give both or neither",
        )
        for name, values in self.expected.items():
            is_usable = values > 0 if isinstance(values, int) else 0 < len(set(values)) == len(values)
            require(is_usable, f"expected.{name}", "must be a count above 0, or a list of distinct values")
        statuses = [*self.success, *self.failure, *self.error]
        require(self.success, "success", "is empty; list the statuses that count as a success")
        require(
            len(set(statuses)) == len(statuses), "success", "shares a status with failure or error; keep one"
        )

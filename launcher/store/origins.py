"""Which run and which version of the project originally produced a result."""

from typing import Any, NamedTuple

from launcher.store.attempts import Attempt
from launcher.store.files import read_fields
from launcher.store.runs import RunRecord

VERSION_FIELDS = ("git_commit", "git_dirty", "code_hash")


class MadeBy(NamedTuple):
    """`result` is RUN.SUBMISSION.SHARD. It stays the same wherever the result is reused."""

    result: str
    git_commit: str | None
    git_dirty: bool | None
    code_hash: str
    is_reused: bool = False

    def describe(self) -> dict[str, Any]:
        reused_from = self.result.partition(".")[0] if self.is_reused else None
        return {"reused_from": reused_from} | {name: getattr(self, name) for name in VERSION_FIELDS}


UNKNOWN = dict.fromkeys(("reused_from", *VERSION_FIELDS))


def version_text(provenance: dict[str, Any], code_hash: str) -> str:
    """The words that follow the result's name in a `made_by` field."""
    return f"{provenance.get('git_commit')} {provenance.get('git_dirty')} {code_hash}"


def parse_made_by(text: str) -> MadeBy | None:
    match text.split():
        case [result, commit, dirty, code_hash]:
            is_dirty = None if dirty == "None" else dirty == "True"
            return MadeBy(result, None if commit == "None" else commit, is_dirty, code_hash, True)
    return None


def made_by(run: RunRecord, task: str, shard: int, attempt: Attempt | None) -> MadeBy | None:
    if attempt is None or not 0 < attempt.submission <= len(run.submissions):
        return None
    submission = run.submissions[attempt.submission - 1]
    if task in submission.reused and (fields := read_fields(attempt.path / "reused")):
        return parse_made_by(fields.get("made_by", ""))
    git = submission.provenance
    result = f"{run.run_id}.{submission.number}.{shard}"
    return MadeBy(result, git.get("git_commit"), git.get("git_dirty"), submission.code_hash)

"""The code and the images that a submission takes from an earlier one."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from launcher.api.submit.staging import Ready
from launcher.store.runs import Image, RunRecord
from launcher.store.snapshot import Snapshot, stored_name


class Pinned(NamedTuple):
    """With `shipped`, the snapshot is taken only by a pipeline that would ship the same files."""

    snapshot: Snapshot | None = None
    provenance: Mapping[str, Any] = {}
    images: Mapping[str, Mapping[str, Image]] = {}  # by runtime
    shipped: object = None
    runs: str | None = None  # the parent of the job folder
    other_images: Mapping[str, Image] = {}  # for any other runtime
    sources: Collection[str] = ()  # the files that the pipeline was read from

    @classmethod
    def of(cls, run: RunRecord) -> "Pinned":
        last, images = run.latest, dict[str, dict[str, Image]]()
        for each in run.submissions:
            images.setdefault(each.runtime or "host", {}).update(each.images)
        name = stored_name(last.provenance.get("project", ""), last.code_hash)
        git = {key: value for key, value in last.provenance.items() if key.startswith("git_")}
        snapshot = Snapshot(run.files.code_archive, last.code_hash, name)
        return cls(snapshot, git, images, sources=run.submissions[0].sources)

    @classmethod
    def like(cls, ready: Ready) -> "Pinned":
        images = {name: each for name, each in ready.target.images.items() if each.digest}
        return cls(ready.snapshot, ready.provenance, {ready.target.runtime or "host": images}, ready.shipped)

    def images_for(self, runtime: str | None) -> dict[str, Image]:
        return dict(self.images.get(runtime or "host", self.other_images))

"""Reads the records of image imports and installs that ran before the tasks. The agent writes them."""

from pathlib import Path

import msgspec
from msgspec import Struct

from launcher.store.files import read_fields
from launcher.store.paths import RunFolder
from launcher.store.runs import RunRecord

INDEX = "preparations.json"


class PreparationRecord(Struct, frozen=True):
    name: str
    subject: str
    tasks: tuple[str, ...]
    images: tuple[str, ...] = ()


def outcome_stem(folder: RunFolder, submission: int, name: str) -> Path:
    """Its files end with .log, and .done or .failure."""
    return folder.records / f"{name}-{submission}"


def read_preparations(run: RunRecord) -> list[PreparationRecord]:
    try:
        data = (run.files.root / INDEX).read_bytes()
        return msgspec.json.decode(data, type=list[PreparationRecord])
    except (OSError, msgspec.DecodeError):
        return []


def read_outcome(run: RunRecord, name: str, ending: str) -> dict[str, str] | None:
    return read_fields(f"{outcome_stem(run.folder, run.latest.number, name)}.{ending}")


def unfinished_logs(run: RunRecord, task: str) -> list[Path]:
    return [
        Path(f"{outcome_stem(run.folder, run.latest.number, each.name)}.log")
        for each in read_preparations(run)
        if task in each.tasks and read_outcome(run, each.name, "done") is None
    ]


def image_digests(run: RunRecord) -> dict[str, str | None]:
    """By image name. If the login node could not reach the registry, the import job recorded the digest."""
    digests = {name: image.digest for name, image in run.latest.images.items()}
    if any(image.import_for and not image.digest for image in run.latest.images.values()):
        for each in read_preparations(run):
            done = read_outcome(run, each.name, "done")
            digests |= dict.fromkeys(each.images if done else (), done["digest"] if done else None)
    return digests

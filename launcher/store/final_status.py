"""The stored status of a run that is over, and its summary, which has no metrics.

A file that is missing or damaged reads as None, and the status is then worked out from the records again.
"""

import contextlib
from datetime import datetime
from pathlib import Path
from typing import Any, TypedDict

import msgspec

from launcher.store.files import write_atomically
from launcher.store.paths import RunFolder

Status = dict[str, Any]


class _Shards(TypedDict):
    succeeded: int


class _Task(TypedDict):
    name: str
    state: str
    shards: _Shards


class _Provenance(TypedDict):
    submitted: datetime
    ended: datetime


class _Outline(TypedDict):
    """The fields that both files must have. msgspec skips the others, such as metrics, cheaply."""

    run_id: str
    job_name: str
    cluster: str
    state: str
    run_dir: str
    scratch_dir: str
    provenance: dict[str, Any]
    tasks: list[_Task]


class _Glance(TypedDict):
    run_id: str
    job_name: str
    cluster: str
    state: str
    run_dir: str
    note: str | None
    overrides: list[str]
    provenance: _Provenance
    tasks: list[_Task]


_DECODER, _PARAMS_DECODER = msgspec.json.Decoder(Status), msgspec.json.Decoder(list[dict[str, Any]])


def summary_of(status: Status) -> Status:
    tasks = [{key: task[key] for key in _Task.__annotations__} for task in status["tasks"]]
    return status | {"tasks": tasks}


def save_status(folder: RunFolder, submission: int, status: Status) -> None:
    _save(folder.submission(submission).final_status, status)
    save_summary(folder, submission, status)


def save_summary(folder: RunFolder, submission: int, status: Status) -> None:
    _save(folder.submission(submission).summary, summary_of(status))


def load_status(folder: RunFolder, submission: int) -> Status | None:
    status = _load(folder.submission(submission).final_status, folder, Status)
    return status and status | {"services": status.get("services", [])}  # an older run has no such field


def has_status(folder: RunFolder, submission: int) -> bool:
    return _load(folder.submission(submission).final_status, folder, _Outline) is not None


def load_summary(folder: RunFolder, submission: int) -> Status | None:
    """The first release stored no summary, so its runs get one when they are first listed."""
    files = folder.submission(submission)
    summary = _load(files.summary, folder, Status)
    if summary is None and (summary := _load(files.final_status, folder, _Outline)):
        _save(files.summary, summary)
    return summary


def glance(root: str, submission: int) -> Status | None:
    """The summary, quickly. None also where `load_summary` has more to do."""
    try:
        summary: Status = _DECODER.decode(_read(f"{root}/submissions/{submission}/summary.json"))
        msgspec.convert(summary, _Glance)
    except (OSError, ValueError, msgspec.DecodeError):
        return None
    return summary if summary["run_dir"] == root else None


def save_params(folder: RunFolder, submission: int, params: list[dict[str, Any]]) -> None:
    """Each distinct set that a result has, for `--where`."""
    _save(folder.submission(submission).params, params)


def load_params(submission_folder: str) -> list[dict[str, Any]] | None:
    try:
        return _PARAMS_DECODER.decode(_read(f"{submission_folder}/params.json"))
    except (OSError, ValueError, msgspec.DecodeError):
        return None


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read()


def _save(path: Path, document: object) -> None:
    with contextlib.suppress(OSError, UnicodeError):  # someone else's run, or a full disk
        write_atomically(path, msgspec.json.encode(document))


def _load(path: Path, folder: RunFolder, shape: type) -> Status | None:
    try:
        status: Status = msgspec.json.decode(path.read_bytes(), type=shape)
        msgspec.convert(status, _Outline)
        msgspec.convert(status["provenance"], _Provenance)
    except (OSError, ValueError, msgspec.DecodeError):
        return None
    if status["run_dir"] != str(folder.root):  # the launcher's home has moved
        if status["scratch_dir"] == str(RunFolder(status["run_dir"]).scratch):
            status["scratch_dir"] = str(folder.scratch)
        status["run_dir"] = str(folder.root)
    return status

"""Reading a run by the path of its job folder, which may be another user's. Nothing here writes."""

import os
import time
from typing import Dict, List, NamedTuple, Optional

from .. import commands, files
from ..records import SILENCE

SHARED_RECORD = "shared.json"
FILES = ("pipeline.json", "labels.json", "preparations.json", "written.json")


class Shared(NamedTuple):
    """`texts` are by their path under submissions/. `record` is empty if the folder has none."""

    path: str
    record: str
    texts: Dict[str, str]
    is_readable: bool


def read_shared(path: str) -> Optional[Shared]:
    """None if there is no such run."""
    path = os.path.realpath(os.path.expanduser(path))
    try:
        numbers = files.numbers(f"{path}/submissions")
        texts = {
            f"{number}/{name}": _text(f"{path}/submissions/{number}/{name}")
            for number in numbers
            for name in FILES
        }
        records = (_text(f"{path}/submissions/{each}/{SHARED_RECORD}") for each in _launched(path, numbers))
        record = _text(f"{path}/run.json") or next(filter(None, records), "")
    except PermissionError:
        return Shared(path, "", {}, False)
    return (
        Shared(path, record, {name: text for name, text in texts.items() if text}, True) if numbers else None
    )


def _text(path: str) -> str:
    if not files.exists(path) or not os.path.isfile(path):
        return ""
    with files.open_afresh(path) as file:
        return file.read().decode(errors="replace")


def _launched(path: str, numbers: List[int]) -> List[int]:
    """Newest first. A resume that was interrupted may have left its folder, and nothing else."""

    def was_launched(number: int) -> bool:
        signs = (f"records/jobs-{number}", f"submissions/{number}/supervisor.pid")
        has_jobs = any(name.endswith(".task.sh") for name in files.names(f"{path}/submissions/{number}"))
        return number == 1 or not has_jobs or any(files.exists(f"{path}/{each}") for each in signs)

    return [number for number in reversed(numbers) if was_launched(number)]


def may_be_live(path: str, submission: int, allocation: Optional[str]) -> bool:
    """True also where that cannot be told. `allocation` is the job that the run shares with others."""
    if not files.exists(f"{path}/records/jobs-{submission}"):
        folder = f"{path}/submissions/{submission}"
        sign = files.status(f"{folder}/supervisor.pid") or files.status(folder)
        return sign is not None and time.time() - sign.st_mtime < SILENCE
    if allocation and files.exists(f"{path}/records/runner-{submission}.ended"):
        return False
    queue = (
        commands.run(["squeue", "--noheader", "--all", "--format=%F %j"]) if commands.has("squeue") else None
    )
    if not queue or not queue.ok:
        return True
    jobs = (line.partition(" ") for line in queue.output.splitlines())
    if any(job == allocation or name.endswith(os.path.basename(path)) for job, _, name in jobs):
        return True
    settings = commands.run(["scontrol", "show", "config"]).output.splitlines()
    return any(line.startswith("PrivateData") and "jobs" in line for line in settings)

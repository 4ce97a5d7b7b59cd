"""What belongs to no task in the scratch folder. A `rerun` takes only what its run began with."""

import os
from typing import List, Tuple

from .. import files


def note_inherited(job_folder: str, names: List[str]) -> None:
    files.make_folder(f"{job_folder}/records")
    files.write(f"{job_folder}/records/inherited", os.fsencode("/".join(names)))


def as_inherited(job_folder: str, present: List[str]) -> Tuple[List[str], List[str]]:
    """Those that are as the run got them, and those that are not. Of an older run, any may be inherited."""
    record = f"{job_folder}/records/inherited"
    noted = files.status(record)
    names = list(filter(None, os.fsdecode(files.read(record)).split("/"))) if noted else present
    began = (noted or os.stat(f"{job_folder}/submissions/1/pipeline.json")).st_mtime_ns

    def is_intact(name: str) -> bool:
        path = f"{job_folder}/scratch/{name}"
        inner = files.walk(path) if os.path.isdir(path) and not os.path.islink(path) else ()
        return all(
            os.lstat(each).st_mtime_ns <= began for each in (path, *(entry.path for _, entry in inner))
        )

    intact = [name for name in names if name in present and is_intact(name)]
    return intact, [name for name in names if name not in intact]

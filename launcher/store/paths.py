"""The paths of all stored files. docs/records.md describes the same layout for users."""

import os
from functools import cached_property
from pathlib import Path

from launcher.agent import files
from launcher.agent.specs import cancel_marker


def launcher_home() -> Path:
    return Path(
        os.path.abspath(os.path.expanduser(os.environ.get("LAUNCHER_HOME") or "~/.local/share/launcher"))
    )


def runs_folder() -> Path:
    return launcher_home() / "runs"


def visits_folder() -> Path:
    """Copies of what describes the runs that were named by their paths."""
    return launcher_home() / "visits"


def code_store(base: Path) -> Path:
    """Snapshots by content, under the launcher's home or a `job_dir`. Runs hold hard links to them."""
    return base / ".code"


def reuse_index(base: Path) -> Path:
    """Where to look for earlier results. It can be deleted at any time."""
    return base / ".reuse"


def cache_folder(base: Path) -> Path:
    return base / "cache"


def requirements_cache(cache: Path) -> Path:
    return cache / "reqs"


def _child(name: str) -> cached_property[Path]:
    """A path inside a folder. It is built on first use, because `launcher ls` may open 1,000 runs."""
    return cached_property(lambda folder: folder.root / name)


class _Folder:
    def __init__(self, root: str | Path) -> None:
        self.root = root if isinstance(root, Path) else Path(root)  # Path() would parse it all again


class RunFolder(_Folder):
    """The layout of a run's folder on this machine, and of its job folder on the target.

    They are one folder unless the cluster has a `job_dir` or a `host`. Then `records` on this
    machine is a link to the job folder's, or a copy of it, so readers never need to know.
    """

    record = _child("run.json")
    pipeline = _child("pipeline.yaml")
    written = _child("written.json")
    fetched = _child("fetched")
    tags = _child("tags")
    lock = _child("lock")
    records = _child("records")
    scratch = _child("scratch")
    secrets = _child("secrets")
    items = _child("items")
    copies = _child("code")
    submissions = _child("submissions")

    def submission(self, number: int) -> "SubmissionFolder":
        return SubmissionFolder(self.submissions / str(number))

    def code_copy(self, task: str, code_hash: str) -> Path:
        return self.copies / f"{task}-{code_hash[:12]}"

    def task_records(self, task: str) -> Path:
        return self.records / "tasks" / task

    def attempt(self, task: str, shard: int, number: int) -> Path:
        return self.task_records(task) / str(shard) / str(number)

    def cancel_marker(self, submission: int, task: str | None = None) -> Path:
        return self.root / cancel_marker(".", submission, task)

    def cancelled_names(self, submission: int) -> set[str]:
        """The tasks that have a cancel marker. The whole run's marker has an empty name."""
        whole, names = self.cancel_marker(submission).name, files.names(self.records)
        return {task for marker, _, task in (name.partition(".") for name in names) if marker == whole}

    def ledger(self, submission: int) -> Path:
        """The file that lists the submission's Slurm job ids."""
        return self.records / f"jobs-{submission}"

    def runner(self, submission: int, group: str | None = None) -> Path:
        """In a shared allocation, the stem of the runner's `.log` and `.ended`."""
        return self.records / (f"runner-{submission}" + (f".{group}" if group else ""))

    def backend_log(self, name: str) -> Path:
        return self.records / f"{name}.log"

    def saved_environment(self, submission: int) -> Path:
        return self.secrets / f"environment-{submission}"

    def secret_file(self, task: str, program: str) -> Path:
        return self.secrets / f"{task}.{program}"


class SubmissionFolder(_Folder):
    """What one `run` or `resume` sent."""

    code_archive = _child("code.tar")
    pipeline_yaml = _child("pipeline.yaml")
    pipeline_json = _child("pipeline.json")
    provenance = _child("provenance.json")
    labels = _child("labels.json")
    submit_orders = _child("submit.json")
    final_status = _child("status.json")
    summary = _child("summary.json")
    params = _child("params.json")
    shared_written = _child("written.json")
    versions = _child("versions.json")
    shared_record = _child("shared.json")
    record_copy = _child("run.json")
    all_code = _child("files")
    last_seen = _child("scheduler.json")
    supervisor_pid = _child("supervisor.pid")

    def is_for_slurm(self) -> bool:
        return any(self.root.glob("submit.*"))  # format 1 also has submit.sh

    def task_file(self, task: str) -> Path:
        return self.root / f"{task}.task.sh"

    def work_file(self, task: str) -> Path:
        return self.root / f"{task}.work.json"

    def code_list(self, task: str) -> Path:
        return self.root / f"{task}.files"

    def batch_script(self, task: str) -> Path:
        return self.root / f"{task}.sbatch"

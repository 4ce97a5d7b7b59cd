"""The paths of all stored files. docs/records.md describes the same layout for users."""

import os
from pathlib import Path


def launcher_home() -> Path:
    return Path(
        os.path.abspath(os.path.expanduser(os.environ.get("LAUNCHER_HOME") or "~/.local/share/launcher"))
    )


def runs_folder() -> Path:
    return launcher_home() / "runs"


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


class _Child:
    """A path inside a folder. It is built on first use, because `launcher ls` may open 1,000 runs."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __set_name__(self, owner: type, attribute: str) -> None:
        self._attribute = attribute

    def __get__(self, folder: "RunFolder | SubmissionFolder", owner: type) -> Path:
        path = vars(folder)[self._attribute] = folder.root / self._name
        return path


class RunFolder:
    """The layout of a run's folder on this machine, and of its job folder on the target.

    They are one folder unless the cluster has a `job_dir` or a `host`. Then `records` on this
    machine is a link to the job folder's, or a copy of it, so readers never need to know.
    """

    record = _Child("run.json")
    pipeline = _Child("pipeline.yaml")
    lock = _Child("lock")
    records = _Child("records")
    scratch = _Child("scratch")
    secrets = _Child("secrets")
    copies = _Child("code")
    submissions = _Child("submissions")

    def __init__(self, root: str | Path) -> None:
        self.root = Path(root)

    def submission(self, number: int) -> "SubmissionFolder":
        return SubmissionFolder(f"{self.submissions}/{number}")

    def code_copy(self, task: str, code_hash: str) -> Path:
        return self.copies / f"{task}-{code_hash[:12]}"

    def task_records(self, task: str) -> Path:
        return self.records / "tasks" / task

    def attempt(self, task: str, shard: int, number: int) -> Path:
        return self.task_records(task) / str(shard) / str(number)

    def cancel_marker(self, submission: int, task: str | None = None) -> Path:
        """Of the whole run, or of one task."""
        return self.records / (f"cancelled-{submission}" + (f".{task}" if task else ""))

    def cancelled_tasks(self, submission: int) -> set[str]:
        prefix = f"cancelled-{submission}."
        names = os.listdir(self.records) if self.records.is_dir() else []
        return {name.removeprefix(prefix) for name in names if name.startswith(prefix)}

    def ledger(self, submission: int) -> Path:
        """The file that lists the submission's Slurm job ids."""
        return self.records / f"jobs-{submission}"

    def runner(self, submission: int) -> Path:
        """In a shared allocation, the stem of the runner's `.log` and `.ended`."""
        return self.records / f"runner-{submission}"

    def backend_log(self, name: str) -> Path:
        return self.records / f"{name}.log"

    def secret_file(self, task: str, program: str) -> Path:
        return self.secrets / f"{task}.{program}"


class SubmissionFolder:
    """What one `run` or `resume` sent."""

    library = _Child("sandbox")
    code_archive = _Child("code.tar")
    pipeline_yaml = _Child("pipeline.yaml")
    pipeline_json = _Child("pipeline.json")
    provenance = _Child("provenance.json")
    submit_script = _Child("submit.sh")
    final_status = _Child("status.json")
    summary = _Child("summary.json")
    record_copy = _Child("run.json")
    last_seen = _Child("scheduler.json")
    supervisor_pid = _Child("supervisor.pid")

    def __init__(self, root: str | Path) -> None:
        self.root = Path(root)

    def task_file(self, task: str) -> Path:
        return self.root / f"{task}.task.sh"

    def work_file(self, task: str) -> Path:
        return self.root / f"{task}.work.json"

    def code_list(self, task: str) -> Path:
        return self.root / f"{task}.files"

    def batch_script(self, task: str) -> Path:
        return self.root / f"{task}.sbatch"

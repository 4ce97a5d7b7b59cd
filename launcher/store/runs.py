"""The record of a run: what was submitted, when and where. Results are in the attempts' records."""

import os
import re
import time
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from launcher.agent.specs import ASIDE
from launcher.errors import InputError
from launcher.model.graph import runnable_order
from launcher.model.pipeline import Cluster, Pipeline, Program
from launcher.store.files import write_atomically
from launcher.store.paths import RunFolder, SubmissionFolder, runs_folder
from launcher.store.tags import TAG

FORMAT = 1


class TaskRecord(Struct, frozen=True):
    """In `needs`, a skipped task is replaced by its own needs. `shards` is None without an array."""

    name: str
    needs: tuple[str, ...] = ()
    skip: bool = False
    allow_to_fail: bool = False
    shards: str | None = None
    ranks: int = 1
    twins: tuple[str, ...] = ()  # those of `needs` in which a shard needs only the one with its number
    when: str = "success"
    sweep: dict[str, tuple[str, ...]] | tuple[dict[str, str], ...] = {}
    producer: str | None = None  # with `for_each`. Then `shards` and `sweep` are the producer's
    items_since: int = 1  # the submission from which its items count

    @property
    def parents(self) -> tuple[str, ...]:
        return (*self.needs, self.producer) if self.producer else self.needs


class ServiceRecord(Struct, frozen=True):
    """A shared service. `ranks` are those of one replica."""

    name: str
    users: tuple[str, ...]
    ranks: int = 1


class Image(Struct, frozen=True):
    """`reference` is the pinned id or file that the runtime gets, so moving the tag does not affect a run.

    If a job must import the image first, `import_for` is the CPU architecture to import it for.
    """

    reference: str
    digest: str | None = None
    import_for: str | None = None


class Inherited(Struct, frozen=True):
    """A task whose outputs came from `--from`. `results` identifies them, and `made_by` is by shard."""

    results: str
    made_by: dict[str, dict[str, Any]]
    sweep: dict[str, tuple[str, ...]] | tuple[dict[str, str], ...] | None = None  # None in older runs
    is_array: bool = False
    pruned: tuple[int, ...] = ()
    params: dict[str, list[tuple[str, str, Any]]] = {}  # by shard; see `Lineage`
    rewrote: dict[str, list[int]] = {}  # project files; see agent/attempt/old_copies.py


class EarlierSettings(Struct, frozen=True, omit_defaults=True):
    """The settings that hold for all that an earlier run left in a shard's output folder."""

    params: list[tuple[str, str, Any]] = []  # see `Lineage`
    global_vars: dict[str, str | None] = {}
    overrides: dict[str, str] = {}


class Submission(Struct, frozen=True, kw_only=True):
    """One `run` or `resume`. `shards` names what it was to run, by task."""

    number: int
    created: float
    shards: dict[str, str]
    code_hash: str
    runtime: str | None = None
    images: dict[str, Image] = {}
    with_secrets: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()  # by --only
    provenance: dict[str, Any] = {}
    sources: dict[str, str] = {}  # the SHA-256 of each pipeline and profile file that was read
    modules: dict[str, str] = {}  # the same for those that built typed tasks
    outside_values: dict[str, str] = {}  # see api/submit/inherited_shell.py
    started_from: str | None = None  # the run of --from or --continue
    source_path: str | None = None  # its path, if it is another user's
    continued: dict[str, str] = {}  # the shards that began with its outputs, by task
    carried: dict[str, dict[str, EarlierSettings]] = {}  # by task and shard; continued here or before --from
    rerun_of: str | None = None
    inherited: dict[str, Inherited] = {}
    inherited_needs: dict[str, tuple[str, ...]] = {}  # for each task, the inherited ones that it may read
    reused: dict[str, str] = {}  # shards, by task
    rerun_because: dict[str, str] = {}
    linked: tuple[str, ...] = ()  # tasks whose outputs share hard links with another run
    afresh: tuple[str, ...] = ()  # tasks that `resume --rerun` starts with an empty output folder
    forced: tuple[str, ...] = ()  # by --rerun, now or in an earlier submission
    may_reuse: bool = True  # False after --no-reuse
    has_jobs: bool = True
    allocation: str = ""  # if its tasks share one: `hold NAME`, `job ID` or `the pack`
    library: str | None = None  # the launcher's own code on the target; None: in the submission's folder
    pack_seconds: int | None = None
    heeds_pruning: bool = False
    pruned: dict[str, str] = {}  # shards that get no job, because they or their twins were pruned before
    overrides: tuple[str, ...] | None = None  # as they were typed; None in older runs
    groups: dict[str, tuple[str, ...]] = {}  # the shared services and users that are in one job, by its name

    def container_of(self, program: Program) -> str | None:
        """The one that it ran in, whoever started that."""
        return None if self.runtime == "host" else program.resources.container


class Visit(Struct, frozen=True):
    """Of a run that was opened by its `path`. `copy` stands in for its folder; see api/visits.py."""

    path: str
    copy: str
    had_own_nodes: bool


class RunRecord(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    run_id: str
    job_name: str
    note: str | None = None
    cluster: Cluster
    job_folder: str
    tasks: tuple[TaskRecord, ...]
    submissions: tuple[Submission, ...]
    visit: Visit | None = None
    services: tuple[ServiceRecord, ...] = ()

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.visit.copy if self.visit else runs_folder() / self.run_id)

    @property
    def files(self) -> SubmissionFolder:
        """Those of its latest submission."""
        return self.folder.submission(self.latest.number)

    @property
    def library(self) -> str:
        """The folder on the target that has the sandbox/ of its latest submission."""
        return self.latest.library or str(RunFolder(self.job_folder).submission(self.latest.number).root)

    @property
    def latest(self) -> Submission:
        return self.submissions[-1]


def create_run_folder() -> RunFolder:
    runs_folder().mkdir(parents=True, exist_ok=True)
    while True:
        folder = RunFolder(
            runs_folder() / f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{os.urandom(3).hex()}"
        )
        try:
            folder.root.mkdir()
        except FileExistsError:
            continue
        return folder


def save_run(run: RunRecord) -> None:
    data = msgspec.json.format(msgspec.json.encode(run)) + b"\n"
    write_atomically(run.files.record_copy, data)  # to repair a damaged one
    write_atomically(run.folder.record, data)


class DamagedRun(InputError):
    """Its run.json cannot be read."""

    def __init__(self, folder: RunFolder, detail: object) -> None:
        self.folder, run_id = folder, folder.root.name
        super().__init__(
            f"{folder.record}: the run's record cannot be read ({detail}); "
            f"`launcher cancel {run_id}` stops the run, and `launcher gc {run_id}` deletes it"
        )


class _Version(Struct):
    format: int


def parse_run(data: bytes, place: object) -> RunRecord:
    """Raises ValueError if it is damaged."""
    try:
        version = msgspec.json.decode(data, type=_Version).format
        if version > FORMAT:
            raise InputError(
                f"{place}: a newer launcher wrote this run (format {version}); upgrade to open it"
            )
        run = msgspec.json.decode(data, type=RunRecord)
    except msgspec.DecodeError as error:
        raise ValueError(error) from None
    if not run.submissions:
        raise ValueError("it has no submission")
    needs = {task.name: task.parents for task in run.tasks}
    if set(runnable_order(needs)) != needs.keys():
        raise ValueError("a needed task is missing, or tasks need each other")
    return run


def shared_record(run: RunRecord) -> bytes:
    """For whoever can read its job folder. How its owner reaches the cluster is left out."""
    return msgspec.json.encode(
        replace(run, cluster=Cluster(name=run.cluster.name, backend=run.cluster.backend))
    )


def load_run(run_id: str) -> RunRecord:
    folder = RunFolder(runs_folder() / run_id)
    try:
        run = parse_run(folder.record.read_bytes(), folder.record)
    except (OSError, ValueError) as error:
        raise DamagedRun(folder, error) from None
    is_apart = run.cluster.host or run.cluster.job_dir
    return run if is_apart else replace(run, job_folder=str(folder.root))  # the home may have moved


def load_pipeline(run: RunRecord, submission: int | None = None) -> Pipeline:
    path = run.folder.submission(submission or run.latest.number).pipeline_json
    try:
        return msgspec.json.decode(path.read_bytes(), type=Pipeline)
    except (OSError, msgspec.DecodeError) as error:
        raise InputError(f"{path}: the run's pipeline cannot be read ({error})") from None


def run_ids() -> list[str]:
    """Oldest first, to the second. A folder with no record is one whose submission never began."""
    root = str(runs_folder())
    names = os.listdir(root) if os.path.isdir(root) else []
    kept = (name for name in names if not name.startswith(ASIDE))  # gc is deleting the others
    return sorted(name for name in kept if _may_exist(f"{root}/{name}/run.json"))


def _may_exist(path: str) -> bool:
    try:
        os.stat(path)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True


def runs_tagged(name: str, ids: list[str]) -> list[str]:
    root = str(runs_folder())
    return [each for each in ids if re.fullmatch(TAG, name) and os.path.exists(f"{root}/{each}/tags/{name}")]


def find_run(name: str) -> RunRecord:
    """`name` is an id, a tag, a unique prefix of an id, its random ending, or `last`."""
    if name and "/" not in name and RunFolder(runs_folder() / name).record.is_file():
        return load_run(name)
    ids = run_ids()
    if not ids:
        raise InputError(f"there is no run in {runs_folder()}; start one with `launcher run FILE`")
    named = ids if name == "last" else runs_tagged(name, ids)
    if named:
        second = named[-1].rpartition("-")[0]
        newest = [load_run(each) for each in named if each.startswith(second)]
        return max(newest, key=lambda run: run.submissions[0].created)
    matches = [each for each in ids if name and (each.startswith(name) or each.endswith(f"-{name}"))]
    if not matches:
        raise InputError(f"no run is called {name!r}; `launcher ls` lists them")
    if len(matches) > 1:
        raise InputError(
            f"{name!r} fits {len(matches)} runs, such as {', '.join(matches[-3:])}; type more of the id"
        )
    return load_run(matches[0])

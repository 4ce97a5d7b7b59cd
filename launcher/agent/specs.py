"""What the agent is told about a task. plan/task_spec.py builds it. Paths are as seen outside the sandbox."""

import os
from functools import lru_cache
from typing import Dict, List, NamedTuple, Optional

from . import files, wire

COMMAND = "command"  # the name of a task's own step
RUN_ID = r"[0-9]{8}-[0-9]{6}-[0-9a-f]{6}"  # a pattern
ASIDE = ".removing-"  # before the name of what `gc` is deleting
WHOLE_RUN = "-"  # in the ledger, in the place of a task
KEPT_IMAGE = "sb_kept_image"  # the variable that names an image which the allocation keeps unpacked
SHARDS_PER_FILE = 256  # so that a shard starts equally fast in a sweep of any size
# Where a container sees the run's folders.
CODE, SCRATCH, ITEMS = "/nemo_run/code", "/scratchspace", "/.sandbox/items"
PRUNED = "pruned"
SHORTEST_SECRET = 6  # a shorter value is not masked, since it would match ordinary text; also in mask.sh
SHORTEST_TOKEN = 12
STALE_METRICS = ".metrics-are-stale"  # in an output folder: an earlier attempt wrote its metrics.json
MAX_METRICS_BYTES = 8 << 20
CODE_LINK = ".code"  # in an attempt's folder, it leads to the shard's working folder
REWROTE = "rewrote.json"  # in an attempt's folder: the size and checksum of each project file that it changed
WENT_ON = "went-on"  # in an attempt's folder: it began with files of the one before
ATTEMPT_TO_SCRATCH = "../../../../../scratch"
# In an attempt's folder: the scratch folder of a task with `reuse`.
CONTAINER_VIEW, HOST_VIEW = ".view", ".scratch"


class GateSpec(NamedTuple):
    """`has_twin` if each shard is compared with the baseline's shard of the same number."""

    file: str
    metric: List[str]
    min: Optional[float]
    max: Optional[float]
    baseline: Optional[str]
    has_twin: bool
    max_drop: Optional[str]
    max_rise: Optional[str]


class StallSpec(NamedTuple):
    after: int
    first: int
    log: Optional[str]
    file: Optional[str]
    gpu_above: Optional[int]


class NeedSpec(NamedTuple):
    """A task's place in the graph. Those of its shards that are not in `shards` have succeeded before."""

    when: str
    may_fail: bool
    parents: List[str]
    twins: List[str]  # the parents from `needs_each`
    shards: List[int]
    has_items: bool = False


class ReportedSpec(NamedTuple):
    """A task as an export sees it. It `is_awaited` if all its shards end before the export starts."""

    shards: List[int]
    to_run: List[int]  # in this submission
    is_awaited: bool


class MountSpec(NamedTuple):
    """`point` is the host's path of its mount point, if that lies in another mount.

    A relative path starts at the attempt's folder.
    """

    source: str
    point: Optional[str]


class StepSpec(NamedTuple):
    """The command, or one replica of a service. `secrets` is the file that has them on Slurm."""

    name: str
    first_node: int
    nodes: int
    ranks: int  # on all its nodes
    is_optional: bool
    secrets: Optional[str]
    credentials: List[str]  # the variables of its ranks that hold one
    secret_values: List[str]  # those of every secret, which may also be a seed or a folder

    def to_mask(self, variables: Dict[str, str]) -> List[str]:
        """In what the step reports. A long value may be a credential under any name."""
        others = (variables.get(name, "") for name in self.secret_values)
        long = (each for each in others if len(each) >= SHORTEST_TOKEN and not each.startswith("/"))
        return [*(variables.get(name, "") for name in self.credentials), *long]


class UseSpec(NamedTuple):
    """A shared service, as its user sees it."""

    name: str
    replicas: int
    is_optional: bool
    needs: List[str]
    ready_path: Optional[str]  # of `ready.http`


class SightSpec(NamedTuple):
    """What a task with `reuse` may read. `upstream` is true where a shard reads only its twin.

    `files` lists the files of the snapshot that it gets, and `all_files` every one, after its size.
    """

    upstream: Dict[str, bool]
    files: Optional[str]
    all_files: Optional[str]
    in_container: bool  # one of its steps
    on_host: bool
    looks_from_host: bool  # its code names the scratch folder, and has no container
    has_strangers: bool  # some task comes neither before nor after it
    may_be_root: bool


class Uncounted(NamedTuple):
    """The parts of a task's inputs that are left out: what the user `ignored`, and the launcher's `own`."""

    ignored: List[str]
    own: List[str]
    runs: str  # the parent of the job folders
    variables: List[str]  # that the user ignored; their values may be paths
    mounts: Dict[str, str]  # the source of each target; a link or a manifest has the container's paths


class ReuseSpec(NamedTuple):
    """For a task whose results are stored."""

    folder: str  # of the index
    history_name: str
    version: str
    uncounted: Uncounted


class WatchedSpec(NamedTuple):
    """The inputs of a user with `reuse`. Its service may have read them long before the user starts."""

    inputs: List[str]
    uncounted: Uncounted


class WorkKey(NamedTuple):
    """What a shard's stored result is found by. reuse/inputs.py has the kinds of input."""

    fingerprint: str
    needs_digest: str
    inputs: List[str]


class ShardSpec(NamedTuple):
    """What differs from shard to shard."""

    name: str  # such as `shard 1 (lr=0.3)`
    gates: List[GateSpec]
    key: Optional[WorkKey]
    named_files: List[str] = []  # noqa: RUF012  # the full paths that its swept values make


class AwaitedSpec(NamedTuple):
    task: str
    shards: List[int]
    may_fail: bool


class ItemsSpec(NamedTuple):
    """A task's `for_each`. Items count from the submission `since` on."""

    task: str
    job_folder: str
    submission: int
    since: int
    producer: str
    producer_is_array: bool
    producer_ranks: int
    sources: List[int]  # the producer's shards
    sources_to_run: List[int]
    pattern: str
    settle: int
    done: Optional[str]
    # While the producer runs, no scheduler waits for the rest of what a shard needs.
    other_needs: List[AwaitedSpec]
    awaited_files: List[str]
    producer_is_continued: bool = False
    is_on_host: bool = False  # one of its steps, so no read-only mount guards the item

    @property
    def scratch(self) -> str:
        return f"{self.job_folder}/scratch"

    @property
    def copies(self) -> str:
        return f"{self.job_folder}/items/{self.task}"

    def output_of(self, source: int) -> str:
        return f"{self.scratch}/{self.producer}" + f"/{source}" * self.producer_is_array

    def is_cancelled(self) -> bool:
        return _is_cancelled(self.job_folder, self.submission, self.task)


class TaskSpec(NamedTuple):
    run_id: str
    submission: int
    name: str
    job_folder: str
    files: str  # the submission's folder
    is_array: bool
    submitted_shards: int  # fewer than it has, after a resume
    retries: int
    continuations: int
    requeue: bool
    time_limit: int  # seconds; 0 is none
    signal_lead: Optional[int]  # None if it has no `signal`
    gpus: int  # on all nodes, with those of its services
    steps: List[StepSpec]  # the command is first
    gates: List[GateSpec]  # before a sweep's values are filled in
    has_shard_files: bool
    stall: Optional[StallSpec]
    needs: Dict[str, NeedSpec]  # the task itself, and those before it whose success is not certain
    reported: Dict[str, ReportedSpec]  # for an export, the tasks of the run
    risky: Dict[str, bool]  # tasks before it that may have crashed, or may build on a crash; True for a twin
    may_be_unwanted: bool  # the scheduler may start it although `when` rules it out
    code: str  # its working folder; for an array, the parent of those of its shards
    file_times: str  # see attempt/file_times.py; the user's id completes the name
    shared_folders: List[str]
    mounts: List[MountSpec]
    named_files: List[str]  # the full paths in its keys, as the target has them
    has_swept_files: bool  # its shards have more
    caches: List[str]  # those in the cache that only its code names; such a folder is no input
    project_paths: List[str]  # the project's data that it names; each may have a wildcard
    # If it names any, some shards of each task that it builds on. An empty list stands for its twin.
    before: Dict[str, List[int]]
    rewritten: Dict[str, Dict[str, List[int]]]  # and the REWROTE of those that came from another run
    starts_afresh: bool
    stale_shards: List[int]  # these do so even if the task does not
    sight: Optional[SightSpec]
    reuse: Optional[ReuseSpec]
    items: Optional[ItemsSpec]
    followers: List[ItemsSpec]  # of the tasks that have a shard for each of its items
    uses: List[UseSpec]
    is_server: bool  # it runs a shared service, and nothing is started for its command
    watched: Dict[str, WatchedSpec]  # for a server, by user

    @property
    def scratch(self) -> str:
        return f"{self.job_folder}/scratch"

    def records_of(self, task: str, shard: int) -> str:
        return shard_records(self.job_folder, task, shard)

    def cancel_marker(self, task: Optional[str] = None) -> str:
        return cancel_marker(self.job_folder, self.submission, task)

    def is_cancelled(self) -> bool:
        return _is_cancelled(self.job_folder, self.submission, self.name)

    def is_pruned(self, shard: int, task: Optional[str] = None) -> bool:
        return bool(task or self.is_array) and files.exists(
            prune_marker(self.job_folder, task or self.name, shard)
        )

    def shard(self, number: int) -> ShardSpec:
        if self.has_shard_files:
            return read_shard(self.files, self.name, number)
        return ShardSpec(f"shard {number}", self.gates, None)


def shard_records(job_folder: str, task: str, shard: int) -> str:
    return f"{job_folder}/records/tasks/{task}/{shard}"


def cancel_marker(job_folder: str, submission: int, task: Optional[str] = None) -> str:
    """Of the whole run, or of one task."""
    return f"{job_folder}/records/cancelled-{submission}" + (f".{task}" if task else "")


def _is_cancelled(job_folder: str, submission: int, task: str) -> bool:
    """The run, or this task alone."""
    whole, own = (cancel_marker(job_folder, submission, each) for each in (None, task))
    return files.exists(whole) or os.path.exists(own)


def prune_marker(job_folder: str, task: str, shard: int) -> str:
    """It holds for every submission of the run."""
    return f"{job_folder}/records/tasks/{task}/{PRUNED}-{shard}"


def shard_file(folder: str, task: str, shard: int) -> str:
    return f"{folder}/{task}.shards-{shard // SHARDS_PER_FILE}.json"


def read_shard(folder: str, task: str, shard: int) -> ShardSpec:
    return _read_shard_file(shard_file(folder, task, shard))[shard]


@lru_cache(maxsize=64)
def _read_shard_file(path: str) -> Dict[int, ShardSpec]:
    return wire.load(Dict[int, ShardSpec], path)


class SlurmTask(NamedTuple):
    """`bash SCRIPT step NAME SRUN_OPTION...` becomes the srun of one step."""

    task: TaskSpec
    script: str
    library: str
    runtimes_to_prune: List[str]


class JobTask(NamedTuple):
    """`binds_gpus` if the user's own options divide a node's GPUs.

    `other_gres` is its --gres without GPUs.
    """

    slurm: SlurmTask
    binds_gpus: bool
    other_gres: str

"""A pipeline with every decision made. This is all that the layers above `config` see of it.

Defaults, profiles, overrides, typed tasks and `<<global_vars.x>>` are already applied. Only
`<<sweep.x>>` is left, because it differs from shard to shard, and `<<secret.NAME>>` stands for each secret.
"""

import re
from collections.abc import Iterable
from typing import Any, Literal

from msgspec import Struct

from launcher.errors import Problem
from launcher.model.labels import Feeds


class EnvReference(Struct, frozen=True):
    """`$NAME`, `${NAME}` or `${NAME:-default}` in an argument, expanded inside the sandbox."""

    name: str
    default: str | None = None
    braced: bool = False

    def __str__(self) -> str:
        if self.default is not None:
            return f"${{{self.name}:-{self.default}}}"
        return f"${{{self.name}}}" if self.braced else f"${self.name}"


Word = tuple[str | EnvReference, ...]
"""One argument: literal text and references, joined with nothing between them."""


def word_text(word: Word) -> str:
    return "".join(map(str, word))


def shell_name(name: str) -> str:
    """The `name` of `SANDBOX_VAR_<name>`."""
    return re.sub(r"[^A-Za-z0-9_]", "_", name)


class EnvValue(Struct, frozen=True):
    """`text` is the value itself for `lit`, and a variable's name for `host` and `runtime`."""

    kind: Literal["lit", "host", "runtime"]
    text: str


class Mount(Struct, frozen=True):
    """`source` is absolute or starts with `~`, unless `base` names what it is relative to.

    `code` is the task's copy of the project. A source under `job_dir`, or under `output`, the task's
    output folder, is made if it is missing.
    """

    source: str
    target: str
    read_only: bool = False
    base: Literal["code", "job_dir", "output"] | None = None


class Array(Struct, frozen=True):
    indices: tuple[int, ...]
    throttle: int | None = None


class Signal(Struct, frozen=True):
    """A warning `seconds` before the time limit. `name` has no `SIG`."""

    name: str
    seconds: int


class Resources(Struct, frozen=True, kw_only=True):
    """The resolved `slurm_config`. `None` means that it was not asked for."""

    container: str | None = None
    container_mounts: tuple[Mount, ...] = ()
    mount_home: bool = False
    docker_user: str | None = None
    nodes: int = 1
    ntasks_per_node: int = 1
    gpus_per_node: int | None = None
    gpu_type: str | None = None
    cpus_per_task: int | None = None
    mem_mib: int | None = None  # 0 is all of the node's
    time_seconds: int | None = None  # 0 is unlimited
    partition: str | None = None  # `cpu_partition` is already applied
    account: str | None = None
    qos: str | None = None
    constraint: str | None = None
    reservation: str | None = None
    exclusive: bool = False
    segment: int | None = None
    array: Array | None = None  # a sweep sets it too
    requeue: bool = False
    signal: Signal | None = None
    mpi: str | None = None
    srun_args: tuple[str, ...] = ()
    additional_parameters: dict[str, str | None] = {}  # long sbatch options, no dashes; None is a flag

    @property
    def gpus(self) -> int | str | None:
        """The request as Slurm and the pipeline file spell it: 2 or `h100:2`."""
        if self.gpu_type and self.gpus_per_node:
            return f"{self.gpu_type}:{self.gpus_per_node}"
        return self.gpus_per_node


class Isolation(Struct, frozen=True):
    """The resolved `sandbox`."""

    network: Literal["host", "none"] = "host"
    read_only: bool = False
    entrypoint: bool = False
    unpack: bool = False


class Lock(Struct, frozen=True):
    """Which part of the lock file in `reqs_file` is installed."""

    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    from_image: tuple[str, ...] = ()
    default_groups: bool = True


class Program(Struct, frozen=True, kw_only=True):
    """What tasks and services have in common. Exactly one of `script` and `inline` is set.

    `cleared` has the keys under `slurm_config` that were emptied on purpose, which a profile must not
    fill when the stored pipeline runs again.
    """

    name: str
    script: str | None = None
    args: tuple[Word, ...] = ()
    inline: str | None = None
    reqs: tuple[str, ...] = ()
    reqs_file: str | None = None
    lock: Lock | None = None
    environment: dict[str, EnvValue] = {}
    resources: Resources = Resources()
    isolation: Isolation = Isolation()
    cleared: tuple[str, ...] = ()


class Readiness(Struct, frozen=True):
    """`target` is the path for `http`, bash for `command`, and empty for `tcp`."""

    kind: Literal["http", "tcp", "command"] = "tcp"
    target: str = ""
    timeout_seconds: int = 1800


class Service(Program, frozen=True, kw_only=True, tag=True):
    """Holds what it inherits from its task: container, mounts, user, isolation and environment.

    A shared one, which is under `pipeline`, inherits nothing, and may have `needs`.
    """

    inherit: bool = True
    own_nodes: bool = False
    ready: Readiness = Readiness()
    replicas: int = 1
    optional: bool = False
    balance: bool = False
    needs: tuple[str, ...] = ()


class Gate(Struct, frozen=True):
    """`metric` is a path of keys into the newest JSON file that matches the glob `file`."""

    metric: tuple[str, ...]
    file: str = "metrics.json"
    min: float | None = None
    max: float | None = None
    baseline: str | None = None  # a task
    max_drop: float | str | None = None  # text is a share, such as `1%`
    max_rise: float | str | None = None


OUTPUT = "$SANDBOX_OUTPUT"


class Reuse(Struct, frozen=True):
    """`code` holds gitignore patterns; None is the whole project. `inputs` are paths on the target.

    `ignore` has paths, names of variables, and patterns under `OUTPUT`.
    """

    code: tuple[str, ...] | None = None
    inputs: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()


class Stall(Struct, frozen=True):
    """Seconds without progress. If none of `log`, `file` and `gpu_above` is set, any output is progress."""

    after: int
    first: int | None = None
    log: str | None = None
    file: str | None = None
    gpu_above: int | None = None


class ForEach(Struct, frozen=True):
    """`task` is the producer, and `files` a glob under its output folder. `settle` is in seconds."""

    task: str
    files: str
    settle: int = 10
    done: str | None = None


class Task(Program, frozen=True, kw_only=True, tag=True):
    """`needs` is explicit, and the pipeline's `allow_to_fail` and `skip` are folded in.

    `needs` also has the tasks of `needs_each` and `for_each`, the baselines of gates, and what its shared
    services need. `services` also has those, and `uses` names them. With `for_each`, the sweep or array is
    that of the producer: each item has the point of the shard that wrote it.
    """

    needs: tuple[str, ...] = ()
    needs_each: tuple[str, ...] = ()
    when: Literal["success", "failure", "always"] = "success"
    max_parallel: int | None = None
    retries: int = 0
    continuations: int = 0
    allow_to_fail: bool = False
    skip: bool = False
    services: tuple[Service, ...] = ()
    uses: tuple[str, ...] = ()
    gates: tuple[Gate, ...] = ()
    stall: Stall | None = None
    sweep: dict[str, tuple[str, ...]] | tuple[dict[str, str], ...] = {}  # a grid or points; see sweeps.py
    reuse: Reuse | None = None
    for_each: ForEach | None = None

    @property
    def has_shards(self) -> bool:
        return self.resources.array is not None or self.for_each is not None

    @property
    def own_services(self) -> tuple[Service, ...]:
        return tuple(each for each in self.services if each.name not in self.uses)

    @property
    def is_server(self) -> bool:
        """It has no command, and only runs a shared service; see plan/servers.py."""
        return bool(self.services) and not (self.script or self.inline)


class Code(Struct, frozen=True, kw_only=True):
    """What is shipped. `include` and `exclude` are gitignore patterns; `exclude` wins."""

    root: str  # absolute
    include: tuple[str, ...] = ()  # shipped although git ignores it
    exclude: tuple[str, ...] = ()
    extra: dict[str, str] = {}  # a path in the snapshot -> the absolute file or folder to put there
    max_bytes: int = 1 << 30


def users_by_service(tasks: Iterable[Task]) -> dict[str, list[Task]]:
    """Of the shared services that have any."""
    users: dict[str, list[Task]] = {}
    for task in tasks:
        for name in () if task.skip else task.uses:
            users.setdefault(name, []).append(task)
    return users


class Pipeline(Struct, frozen=True, kw_only=True):
    """`tasks` are in the file's order, which need not be an order that they can run in."""

    job_name: str
    tasks: tuple[Task, ...]
    code: Code
    services: tuple[Service, ...] = ()  # the shared ones
    global_vars: dict[str, str] = {}
    assets: tuple[str, ...] = ()  # absolute paths inside the sandbox that must exist under a mount
    note: str | None = None
    pack: int = 0  # on Slurm, one job with room for this many of its largest task
    secrets: dict[str, str] = {}  # those that were written out; store/given_secrets.py keeps them apart

    @property
    def running(self) -> list[Task]:
        return [task for task in self.tasks if not task.skip]

    @property
    def needs(self) -> dict[str, tuple[str, ...]]:
        return {task.name: task.needs for task in self.tasks}


class Cluster(Struct, frozen=True, kw_only=True):
    """A profile with `extends` applied. Its `slurm_config` and `environment` are in the tasks."""

    name: str = "local"
    backend: Literal["local", "slurm", "nemo"] = "local"
    host: str | None = None  # None: this machine
    user: str | None = None
    port: int | None = None
    identity: str | None = None
    ssh_options: tuple[str, ...] = ()  # each is `Key=value`, for `ssh -o`
    job_dir: str | None = None
    runtime: str | None = None  # None: detect it
    python: str = "python3"  # on its login and compute nodes
    cpu_partition: str | None = None
    prepare_on: str | None = None
    prepare_account: str | None = None
    prepare_qos: str | None = None
    prepare_time: int | None = None  # seconds
    prepare_cpus: int | None = None
    prepare_mem: int | None = None  # MiB
    slurm_cluster: str | None = None
    gpu_option: Literal["gpus-per-node", "gres", "none"] = "gpus-per-node"
    executor: dict[str, object] | None = None

    @property
    def runs_containers(self) -> bool:
        """If not, a task's `container` has no effect."""
        return self.runtime != "host"

    @property
    def has_own_nodes(self) -> bool:
        """Whether tasks may run on other machines than the one that the launcher inspects."""
        return self.backend != "local"

    @property
    def has_holds(self) -> bool:
        """Whether tasks can share an allocation there, which `pack` needs too."""
        return self.backend == "slurm"

    @property
    def can_share_services(self) -> bool:
        return self.backend != "nemo"

    @property
    def can_add_shards(self) -> bool:
        return self.backend != "nemo"

    @property
    def can_choose_gpu_type(self) -> bool:
        return self.backend == "slurm" and self.gpu_option != "none"


class Origin(Struct, frozen=True):
    """Where a value came from. `layer` is flag, override, task, defaults, profile or factory."""

    layer: str
    place: str
    excerpt: str = ""
    file: str | None = None
    line: int | None = None


class Resolution(Struct, frozen=True, kw_only=True):
    """`origins` is keyed like an override, without `pipeline.`: `tasks.train.slurm_config.nodes`."""

    pipeline: Pipeline
    cluster: Cluster
    origins: dict[str, Origin] = {}
    warnings: tuple[Problem, ...] = ()
    left_out: tuple[str, ...] = ()  # the tasks that --only dropped
    all_tasks: tuple[Task, ...] = ()  # as they were before --only; empty if it dropped none
    hold: str | None = None  # of --in: a hold's name, or a job id
    pack_seconds: int | None = None  # of --time
    feeds: Feeds = Feeds()
    typed: tuple[str, ...] = ()  # its overrides, for people. The words after `--` are one item
    modules: tuple[str, ...] = ()  # the project's files that built its typed tasks
    written: Any = None  # what it was resolved from, or its text; see config/refill.py

    @property
    def every_task(self) -> tuple[Task, ...]:
        """Also those that --only dropped."""
        return self.all_tasks or self.pipeline.tasks

    def problem(self, key: str, message: str) -> Problem:
        """Place a message at `key`, or at the nearest thing around it that has a place."""
        while key and key not in self.origins:
            key = key.rpartition(".")[0]
        origin = self.origins.get(key, Origin("", ""))
        return Problem(message, origin.place, origin.excerpt, origin.file, origin.line)

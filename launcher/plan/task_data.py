"""What the scripts in `sandbox/` are told about a task. A field `x` is the variable `sb_x` there.

False and None are empty, True is 1, and a list is an array.
"""

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct


class TaskData(Struct, kw_only=True):
    """Variables for the whole task. Paths are as seen outside the sandbox."""

    run_id: str
    job_name: str
    submission: int
    task: str
    task_number: int
    is_array: bool
    shards: int
    submitted_shards: int  # fewer after a resume
    first_shard: int
    last_shard: int
    points_per_file: int  # 0 without a sweep
    retries: int
    continuations: int
    requeue: bool
    time_limit: int  # seconds; 0 is none
    signal: str | None
    signal_lead: int
    stall_after: int  # seconds; 0 is never
    stall_first: int
    stall_log: str | None
    stall_file: str | None
    stall_gpu: int | None
    spy_machine: str | None  # the architecture of the py-spy that the launcher has
    job_gpus: int  # on all nodes, with those of its services
    has_gates: bool
    has_needs: bool  # if true, each attempt gets a needs.json
    may_be_unwanted: bool
    wants_gpus: bool
    binds_gpus: bool  # the user's own Slurm options divide a node's GPUs among its ranks
    command_nodes: int
    command_ranks: int
    spans_machines: bool
    service_steps: list[str]  # NAME.REPLICA
    optional_steps: list[str]
    service_names: list[str]
    service_replicas: list[int]
    service_prefixes: list[str]  # such as SANDBOX_SERVICE_LLM
    records: Path
    cancel_marker: Path
    secrets: Path
    secret_names: list[str]  # the task's files in `secrets`
    code_archive: Path
    job_code: Path
    job_scratch: Path
    folders_to_make: list[Path]
    mount_sources: list[str]
    mount_points: list[str]  # for each source: its host path if it is nested in another mount, or empty
    starts_afresh: bool
    # For a task with `reuse`:
    code_list: Path | None = None  # the files of `code_archive` that it gets
    reuse_index: Path | None = None  # None if its result cannot be stored
    history_name: str = ""
    upstream: Sequence[str] = ()  # NAME/ if a shard reads only its twin there
    version: str = ""


class StepData(Struct, kw_only=True):
    """Variables for one step, set by `sb_load_step`. Paths are as seen inside the sandbox."""

    step_number: int
    first_node: int  # an index into the job's nodes
    nodes: int
    ranks_per_node: int
    in_container: bool
    image: str | None
    code: str
    scratch: str
    cache: str
    provenance: Path
    gpus: int
    gpu_offsets: Sequence[int]  # its first GPU on each of its nodes, if it shares them with other steps
    cpus: int  # for each rank; see `Step` for this and the next two fields
    cpu_offsets: Sequence[int]
    cpus_taken: Sequence[int]
    packages: list[str]  # pip's arguments
    reqs_cache: Path | None
    script: str
    inline: str
    masked: list[str]  # the variables whose values are kept out of its log
    from_node: list[str]  # NAME=VARIABLE_OF_THE_NODE
    service: str | None = None
    replica: int = 0
    balanced_replicas: int = 0  # the number of replicas if this step runs the balancer, and otherwise 0
    ready_kind: str = ""
    ready_target: str = ""
    ready_timeout: int = 0

"""What the scripts in `sandbox/` are told about a task. A field `x` is the variable `sb_x` there.

False and None are empty, True is 1, and a list is an array.
"""

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct


class TaskData(Struct, kw_only=True):
    """Variables for the whole task."""

    run_id: str
    job_name: str
    task: str
    task_number: int
    is_array: bool
    is_live: bool  # its working folder is the project itself
    has_items: bool
    shards: int
    first_shard: int
    last_shard: int
    points_per_file: int  # 0 without a sweep
    signal: str | None
    signal_lead: int
    spy_machine: str | None  # the architecture of the py-spy that the launcher has
    has_needs: bool  # if true, each attempt gets a needs.json
    wants_gpus: bool
    slurm_has_gpus: bool  # false where a task uses whatever GPUs its nodes have
    binds_gpus: bool  # the user's own Slurm options divide a node's GPUs among its ranks
    command_nodes: int
    command_ranks: int
    spans_machines: bool
    is_server: bool  # it runs a shared service
    service_steps: list[str]  # NAME.REPLICA
    service_names: list[str]
    service_replicas: list[int]
    service_prefixes: list[str]  # such as SANDBOX_SERVICE_LLM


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
    kernels: str  # the folder for what torch, Triton and vLLM compile in this image
    items: str | None
    provenance: Path
    project: str | None  # with no container: the live project, which the shell's Python may lead to
    homes: list[str]  # in a container: where the host's home folder is mounted
    mounted_home: str | None  # with `mount_home`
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
    has_private_log: bool = False  # it may log a credential that it was not given, and so cannot mask
    balanced_replicas: int = 0  # the number of replicas if this step runs the balancer, and otherwise 0
    ready_kind: str = ""
    ready_target: str = ""
    ready_timeout: int = 0

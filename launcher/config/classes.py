"""Pipelines as people write them in Python. Keyword arguments are the YAML keys.

Nothing is checked here: `resolve` checks these objects just as it checks a file.
None means that a key is left out, and "" removes a value inherited from `defaults` or a profile.
"""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct, field

from launcher.config.syntax.nodes import Node

Text = str | os.PathLike[str]


class SlurmConfig(Struct, kw_only=True, repr_omit_defaults=True):
    """Resources and container, on every backend."""

    container: Text | None = None
    container_mounts: Sequence[str | Mapping[str, Any]] | None = None
    mount_home: bool | None = None
    docker_user: str | None = None
    nodes: int | str | None = None
    ntasks_per_node: int | str | None = None
    gpus_per_node: int | str | None = None
    cpus_per_task: int | str | None = None
    mem: int | str | None = None
    time: int | str | None = None
    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    constraint: str | None = None
    reservation: str | None = None
    exclusive: bool | None = None
    segment: int | str | None = None
    array: str | Sequence[int] | None = None
    requeue: bool | None = None
    signal: str | None = None
    mpi: str | None = None
    srun_args: Sequence[str] | None = None
    additional_parameters: Mapping[str, Any] | None = None
    _factory_: str | None = None
    modelopt_install_path: str | None = None
    local: bool | None = None
    host: str | None = None
    port: int | str | None = None
    user: str | None = None


class SandboxTask(Struct, kw_only=True, repr_omit_defaults=True):
    """A task, or a service. Give exactly one of `script`, `inline` and `_target_`."""

    name: str | None = None  # in a list of tasks
    script: Text | None = None
    args: Sequence[Any] | None = None
    inline: str | None = None
    _target_: str | None = None
    config: Mapping[str, Any] | None = None
    reqs: str | Sequence[str] | None = None
    reqs_file: Text | None = None
    lock: Mapping[str, Any] | None = None
    environment: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = field(default_factory=dict)
    slurm_config: SlurmConfig | Mapping[str, Any] | None = field(default_factory=SlurmConfig)
    sandbox: Mapping[str, Any] | None = None
    needs: str | Sequence[str] | None = None
    needs_each: str | Sequence[str] | None = None
    for_each: Mapping[str, Any] | None = None
    when: str | None = None
    max_parallel: int | str | None = None
    retries: int | str | None = None
    continuations: int | str | None = None
    allow_to_fail: bool | None = None
    skip: bool | None = None
    services: "Mapping[str, SandboxTask | TypedTask | Mapping[str, Any]] | None" = None
    uses: str | Sequence[str] | None = None
    gates: Sequence[Mapping[str, Any]] | None = None
    stall: str | int | Mapping[str, Any] | None = None
    sweep: Mapping[str, Sequence[Any]] | Sequence[Mapping[str, Any]] | None = None
    reuse: bool | Mapping[str, Any] | None = None
    ready: Mapping[str, Any] | None = None  # of a service
    replicas: int | str | None = None  # of a service
    optional: bool | None = None  # of a service
    inherit: bool | None = None  # of a service
    own_nodes: bool | None = None  # of a service
    balance: bool | None = None  # of a service


class TypedTask:
    """Subclass this as a dataclass. `_target_` names the class, and `config` fills its fields."""

    def build(self) -> SandboxTask:
        raise NotImplementedError(f"{type(self).__name__} must define build(), returning a SandboxTask")


AnyTask = SandboxTask | TypedTask | Mapping[str, Any]


class SandboxPipeline:
    """A whole pipeline file. In a loaded one, `tasks` is a dict of `SandboxTask`s by name."""

    def __init__(
        self,
        *,
        job_name: str | None = None,
        include: Sequence[Text] | None = None,
        tasks: Mapping[str, AnyTask] | Sequence[AnyTask] | None = None,
        task_configs: Sequence[Text] | None = None,
        global_vars: Mapping[str, Any] | None = None,
        defaults: SandboxTask | Mapping[str, Any] | None = None,
        code: Mapping[str, Any] | None = None,
        allow_to_fail: bool | None = None,
        skip: bool | None = None,
        test_level: int | None = None,
        note: str | None = None,
        assets: Sequence[str] | None = None,
        pack: int | None = None,
        services: Mapping[str, AnyTask] | None = None,
        **numbered: AnyTask,
    ) -> None:
        self.job_name = job_name
        self.include = include  # relative to the current folder. `load` has merged a file's already
        self.tasks: Any = tasks
        self.task_configs = task_configs
        self.global_vars: Any = {} if global_vars is None else global_vars
        self.defaults = defaults
        self.code = code
        self.allow_to_fail = allow_to_fail
        self.skip = skip
        self.test_level = test_level
        self.note = note
        self.assets = assets
        self.pack = pack
        self.services: Any = services
        self._loaded_from: Node | None = None  # lets messages name the file's lines
        vars(self).update(numbered)  # task_0, task_1, ...; `resolve` reports any other name

    def _keys(self) -> dict[str, Any]:
        return {
            key: value for key, value in vars(self).items() if key != "_loaded_from" and value is not None
        }

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, SandboxPipeline):
            return NotImplemented
        # A task follows the one before it, so their order counts.
        return self._keys() == other._keys() and list(self.tasks or ()) == list(other.tasks or ())

    def __repr__(self) -> str:
        return f"SandboxPipeline({', '.join(f'{key}={value!r}' for key, value in self._keys().items())})"

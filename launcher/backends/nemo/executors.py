"""Facts about nemo-run's executors that need no import, and validation of a profile's `executor`."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from launcher.config.mistakes import unknown
from launcher.errors import InputError, Problem
from launcher.model.pipeline import Cluster
from launcher.model.secrets import names_in


class Kind(NamedTuple):
    """Facts about one executor class."""

    image_field: str | None = "container_image"  # its field for the container
    is_here: bool = False  # it runs on this machine
    uses_docker: bool = False
    has_default_image: bool = False
    extra: str | None = None  # the extra of nemo-run that it needs


# nemo-run picks its scheduler by the exact class, so no subclass of these can run.
EXECUTORS = {
    "LocalExecutor": Kind(None, is_here=True),
    "DockerExecutor": Kind(is_here=True, uses_docker=True),
    "SlurmExecutor": Kind(),
    "SkypilotExecutor": Kind(has_default_image=True, extra="skypilot"),
    "SkypilotJobsExecutor": Kind(has_default_image=True, extra="skypilot"),
    "LeptonExecutor": Kind(),
    "DGXCloudExecutor": Kind(),
    "KubeflowExecutor": Kind("image", extra="kubeflow"),
}
EXTRA_MODULES = {"skypilot": "sky", "kubeflow": "kubernetes"}  # a module that each extra installs

# Executor fields that the launcher sets itself, each with the key that users should set instead.
SAID_BY = {
    "container_image": "slurm_config.container",
    "image": "slurm_config.container",
    "container_mounts": "slurm_config.container_mounts",
    "container_env": "environment",
    "env_vars": "environment",
    "nodes": "slurm_config.nodes",
    "num_nodes": "slurm_config.nodes",
    "ntasks_per_node": "slurm_config.ntasks_per_node",
    "nprocs_per_node": "slurm_config.ntasks_per_node",
    "torchrun_nproc_per_node": "slurm_config.ntasks_per_node",
    "launcher": "slurm_config.ntasks_per_node (every rank has RANK and MASTER_ADDR)",
    "gpus_per_node": "slurm_config.gpus_per_node",
    "num_gpus": "slurm_config.gpus_per_node",
    "cpus_per_task": "slurm_config.cpus_per_task",
    "array": "slurm_config.array",
    "signal": "slurm_config.signal",
    "srun_args": "slurm_config.srun_args",
    "additional_parameters": "slurm_config.additional_parameters",
    "retries": "the task's retries",
    "dependencies": "the task's needs",
    "dependency_type": "the task's needs",
    "packager": "the pipeline's code",
    "job_dir": "the profile's job_dir",
}
SBATCH_FIELDS = (
    *("account", "partition", "qos", "time", "constraint", "exclude", "exclusive", "comment", "network"),
    *("mem", "mem_per_cpu", "mem_per_gpu", "gres", "gpus_per_task", "cpus_per_gpu", "segment"),
)
TUNNELS = {
    "LocalTunnel": ("job_dir",),
    "SSHTunnel": ("host", "user", "port", "identity", "job_dir", "pre_command"),
}
NOT_FOR_A_SHELL = re.compile(r"[^\w@+=./-]")


def class_name(target: object) -> str | None:
    """The X of `nemo_run.X` or of its full path. Nothing is imported, so `_target_` cannot run code."""
    match = re.fullmatch(r"nemo_run\.(?:core\.\w+\.\w+\.)?(\w+)", str(target))
    return match[1] if match else None


def executor_name(cluster: Cluster) -> str:
    target = (cluster.executor or {}).get("_target_")
    name = class_name(target)
    if name not in EXECUTORS:
        known = [f"nemo_run.{each}" for each in EXECUTORS]
        raise InputError(f"cluster {cluster.name}: {unknown('executor._target_', str(target), known)}")
    return name


def executor_fields(cluster: Cluster) -> dict[str, Any]:
    entries = (cluster.executor or {}).items()
    return {key: value for key, value in entries if key != "_target_" and value is not None}


def profile_problems(cluster: Cluster) -> Iterator[Problem]:
    name = executor_name(cluster)
    for key, value in executor_fields(cluster).items():
        for message in _field_problems(name, key, value):
            yield Problem(message, f"cluster {cluster.name}: executor.{key}")


def _field_problems(name: str, key: str, value: Any) -> Iterator[str]:
    if key in SAID_BY:
        yield f"the launcher sets this for each task; remove it, and use {SAID_BY[key]}"
    elif name == "LocalExecutor":
        yield "LocalExecutor takes no fields here; remove it"
    elif name != "SlurmExecutor":
        if key == "tunnel" or _names_a_class(value):
            yield f"{name} takes plain values only, so no tunnel and no nested `_target_`; remove this field"
    elif names_in(repr(value)):
        yield "this holds a credential, which would be written to a batch script; pass it in environment"
    elif key == "tunnel":
        yield from _tunnel_problems(value)
    elif key not in (*SBATCH_FIELDS, "setup_lines"):
        yield unknown("or unsupported field", key, (*SBATCH_FIELDS, "setup_lines", "tunnel"))
    elif isinstance(value, dict | list) or (key != "setup_lines" and not str(value).isprintable()):
        yield "must be a single value on one line"


def _names_a_class(value: object) -> bool:
    if isinstance(value, dict):
        return "_target_" in value or _names_a_class(list(value.values()))
    return isinstance(value, list) and any(map(_names_a_class, value))


def _tunnel_problems(tunnel: object) -> Iterator[str]:
    if not isinstance(tunnel, dict) or (name := class_name(tunnel.get("_target_"))) not in TUNNELS:
        yield "give a mapping whose _target_ is nemo_run.SSHTunnel or nemo_run.LocalTunnel"
        return
    fields = {key: value for key, value in tunnel.items() if key != "_target_" and value is not None}
    for key, value in fields.items():
        if key not in TUNNELS[name]:
            yield unknown(f"or unsupported field of {name}", key, TUNNELS[name])
        elif type(value) is not (int if key == "port" else str):
            yield f"{key} must be {'a number' if key == 'port' else 'text; put it in quotes'}"
        elif key in ("host", "user", "identity") and (complaint := unquotable_login(key, str(value))):
            yield complaint
    if name == "SSHTunnel" and (missing := [key for key in ("host", "user") if not fields.get(key)]):
        yield f"SSHTunnel needs a {' and a '.join(missing)}; add it"


def unquotable_login(key: str, value: str) -> str | None:
    if re.search(r"^-|[^\w@+=./:~-]", value):
        return (
            f"nemo-run would hand the {key} {value!r} to a shell unquoted; use only letters, digits and "
            "@+=./:~_- in it, and no leading -"
        )
    return None


def unquotable_folder(cluster: Cluster, folder: str, setting: str) -> Iterator[Problem]:
    if character := NOT_FOR_A_SHELL.search(folder):
        yield Problem(
            f"nemo-run hands its folders to a shell unquoted, and {folder!r} holds {character[0]!r}; "
            f"set {setting} to a path with only letters, digits and @+=./_-",
            f"cluster {cluster.name}",
        )

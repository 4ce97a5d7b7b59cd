"""Translates a user's nemo-run executor object into an equivalent cluster profile."""

import dataclasses
import os
import re
from collections.abc import Iterator
from typing import Any

from launcher.backends.nemo.executors import SBATCH_FIELDS, TUNNELS
from launcher.backends.nemo.package import import_nemo_run
from launcher.errors import InputError, Problem

SAME_NAME = (
    *("account", "partition", "qos", "time", "nodes", "ntasks_per_node", "gpus_per_node", "cpus_per_task"),
    *("mem", "constraint", "segment", "array", "signal", "srun_args", "container_mounts"),
)
OTHER_SBATCH_OPTIONS = tuple(name for name in SBATCH_FIELDS if name not in (*SAME_NAME, "exclusive"))
NO_EQUIVALENT = {
    "launcher": "remove it and set ntasks_per_node: every rank has RANK, WORLD_SIZE and MASTER_ADDR",
    "torchrun_nproc_per_node": "set ntasks_per_node instead",
    "retries": "set the task's retries instead",
    "dependencies": "set the task's needs instead",
    "heterogeneous": "use one task with services instead",
    "het_group_indices": "use one task with services instead",
    "memory_measure": "run nvidia-smi in the task instead",
}


def translate(executor: Any, backend: str) -> dict[str, Any]:
    """Raises InputError for each field that affects the job but has no equivalent launcher key."""
    problems = dict(_lost_fields(executor, backend))
    profile: dict[str, Any] = {"backend": backend}
    if backend != "local":
        profile |= _place(executor, backend)
    profile["slurm_config"] = _slurm_config(executor)
    profile["environment"] = _environment(executor, problems)
    if problems:
        raise InputError(Problem(problems[name], f"{type(executor).__name__}.{name}") for name in problems)
    return {key: value for key, value in profile.items() if value}


def _lost_fields(executor: Any, backend: str) -> Iterator[tuple[str, str]]:
    run = import_nemo_run()
    for name, fix in NO_EQUIVALENT.items():
        if getattr(executor, name, None):
            yield name, f"the launcher has no such setting; {fix}"
    if executor.packager not in (run.Packager(), run.GitArchivePackager()):
        yield (
            "packager",
            "the launcher ships the project itself; remove the packager, and choose files with the `code` "
            "key",
        )
    if any("$" in mount for mount in getattr(executor, "container_mounts", ())):
        yield "container_mounts", "a variable in a mount is not expanded; write the path out"
    if backend == "slurm":
        for name, owner in (("setup_lines", executor), ("pre_command", executor.tunnel)):
            if getattr(owner, name, None):
                yield name, 'only nemo-run can run these lines; pass backend="nemo", or remove them'


def _place(executor: Any, backend: str) -> dict[str, Any]:
    tunnel = executor.tunnel
    names = {each.name for each in dataclasses.fields(tunnel) if each.init}
    keys: dict[str, Any] = {
        name: value if name == "port" else str(value)
        for name in TUNNELS["SSHTunnel"]
        if name in names and (value := getattr(tunnel, name))
    }
    if backend == "slurm":
        return keys
    fields = {"tunnel": {"_target_": f"nemo_run.{type(tunnel).__name__}", **keys}}
    lines = {"setup_lines": executor.setup_lines} if executor.setup_lines else {}
    return {"executor": {"_target_": "nemo_run.SlurmExecutor", **fields, **lines}}


def _slurm_config(executor: Any) -> dict[str, Any]:
    def given(names: tuple[str, ...]) -> dict[str, Any]:
        values = {name: getattr(executor, name, None) for name in names}
        return {name: value for name, value in values.items() if value not in (None, "", [])}

    config, more = given(SAME_NAME), given(OTHER_SBATCH_OPTIONS)
    exclusive = getattr(executor, "exclusive", None)
    if exclusive:
        (config if exclusive is True else more)["exclusive"] = exclusive
    if image := getattr(executor, "container_image", None):
        config["container"] = image
    more |= getattr(executor, "additional_parameters", None) or {}
    if more:
        config["additional_parameters"] = {name.replace("_", "-"): value for name, value in more.items()}
    return config


def _environment(executor: Any, problems: dict[str, str]) -> dict[str, str]:
    """On Slurm, nemo-run lets a shell read each value, and upper-cases each name."""
    is_slurm = hasattr(executor, "tunnel")
    environment = {name: f"runtime:{name}" for name in getattr(executor, "container_env", None) or ()}
    for name, value in executor.env_vars.items():
        key, text = name.upper() if is_slurm else name, str(value)
        if text == os.environ.get(name):  # probably a token, so it is treated as a secret
            environment[key] = f"host:{name}"
        elif is_slurm and (match := re.fullmatch(r"\$(\w+)|\$\{(\w+)\}", text)):
            environment[key] = f"runtime:{match[1] or match[2]}"
        elif is_slurm and re.search(r"""[$`'"\\]""", text):
            problems[f"env_vars.{name}"] = (
                "the launcher does not expand $, quotes or backslashes in a value; give the expanded text"
            )
        else:
            environment[key] = f"lit:{text}" if re.match("lit:|host:|runtime:", text) else text
    return environment

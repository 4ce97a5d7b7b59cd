"""A resolved pipeline as a pipeline file again, and its tasks as JSON."""

from typing import Any

from launcher.config.fields.keys import SLURM_KEYS, STEP_KEYS
from launcher.config.fields.mounts import format_mount, source_text
from launcher.config.merge.assemble import RENAMED
from launcher.config.syntax.words import quote_text, quote_word
from launcher.config.syntax.yaml_writer import emit
from launcher.model import units
from launcher.model.pipeline import (
    Code,
    EnvValue,
    Gate,
    Mount,
    Pipeline,
    Program,
    Resources,
    Service,
    Task,
    word_text,
)

Data = dict[str, Any]
_FIELDS = {
    key: RENAMED.get(key, key) for key in SLURM_KEYS if RENAMED.get(key, key) in Resources.__struct_fields__
}
# Written even at their defaults, or a profile would replace them when the file is run again.
_SHAPE = ("nodes", "ntasks_per_node", "gpus_per_node")
_SWITCHES = ("container", "mount_home", "exclusive", "requeue")
_SPELLINGS: Data = {
    "container_mounts": lambda mounts: [format_mount(mount) for mount in mounts],
    "mem": lambda mebibytes: units.format_bytes(mebibytes << 20),
    "time": units.format_time,
    "array": units.format_array,
    "signal": lambda signal: f"{signal.name}@{signal.seconds}",
    "srun_args": list,
    "additional_parameters": lambda options: {name: value or True for name, value in options.items()},
}


def to_yaml(pipeline: Pipeline) -> str:
    """A pipeline file that resolves to an equal pipeline. Secrets stay `host:NAME`."""
    return emit(to_data(pipeline))


def to_data(pipeline: Pipeline) -> Data:
    """Its texts are final: nothing in them is to be substituted again."""
    body = {
        "note": pipeline.note,
        "global_vars": pipeline.global_vars,
        "code": _code(pipeline.code),
        "assets": list(pipeline.assets),
        "tasks": {task.name: _task(task) for task in pipeline.tasks},
    }
    return {"job_name": pipeline.job_name, "pipeline": _given(body)}


def describe_task(task: Task) -> Data:
    """Every key, with final values, for `plan --json`."""
    return {
        "name": task.name,
        "needs": list(task.needs),
        **_describe_program(task),
        "retries": task.retries,
        "continuations": task.continuations,
        "allow_to_fail": task.allow_to_fail,
        "skip": task.skip,
        "services": {
            service.name: {
                **_describe_program(service),
                "ready": _ready(service),
                "replicas": service.replicas,
            }
            for service in task.services
        },
        "gates": [_gate(gate) for gate in task.gates],
        "sweep": {name: list(values) for name, values in task.sweep.items()},
    }


def _describe_program(program: Program) -> Data:
    return {
        "script": program.script,
        "args": [word_text(word) for word in program.args],
        "inline": program.inline,
        "reqs": list(program.reqs),
        "reqs_file": program.reqs_file,
        "environment": {
            name: value.text if value.kind == "lit" else f"{value.kind}:{value.text}"
            for name, value in program.environment.items()
        },
        "slurm_config": _slurm_config(program.resources, service=isinstance(program, Service)),
        "sandbox": _sandbox(program),
    }


def _sandbox(program: Program) -> Data:
    return {"network": program.isolation.network, "read_only": program.isolation.read_only}


def _slurm_config(resources: Resources, *, service: bool = False) -> Data:
    values = {
        key: getattr(resources, field) for key, field in _FIELDS.items() if not service or key in STEP_KEYS
    }
    return {
        key: _SPELLINGS[key](value) if key in _SPELLINGS and value is not None else value
        for key, value in values.items()
    }


def _given(data: Data) -> Data:
    return {key: value for key, value in data.items() if value}


def _changed(data: Data, base: Data) -> Data:
    return {key: value for key, value in data.items() if key not in base or base[key] != value}


def _code(code: Code) -> Data:
    size = None if code.max_bytes == Code(root="").max_bytes else units.format_bytes(code.max_bytes)
    lists = {"include": list(code.include), "exclude": list(code.exclude)}
    return _given({"root": code.root, **lists, "extra": code.extra, "max_size": size})


def _env_value(value: EnvValue) -> str:
    is_plain = value.kind == "lit" and not value.text.startswith(("lit:", "host:", "runtime:"))
    return value.text if is_plain else f"{value.kind}:{value.text}"


def _mount(mount: Mount) -> str | Data:
    if ":" in mount.source or ":" in mount.target:
        return _given({"source": source_text(mount), "target": mount.target, "read_only": mount.read_only})
    return format_mount(mount)


def _words(words: tuple[str, ...]) -> list[Any]:
    """A word that would not come back as it is goes in a nested list."""
    return [
        word if quote_text(word) == word and word[0] not in "=@," and word[-1] not in "=@," else [word]
        for word in words
    ]


def _program(program: Program, task: Task | None = None) -> Data:
    """A service leaves out what it inherits from `task`, so that an override of the task reaches it."""
    parent = task or Program(name="")
    inherited = parent.resources
    base = Resources(
        container=inherited.container, mount_home=inherited.mount_home, docker_user=inherited.docker_user
    )
    resources = _slurm_config(program.resources)
    shared = inherited.container_mounts if program.resources.container or not inherited.container else ()
    pinned = {key: resources[key] for key in (_SHAPE if task else _SHAPE + _SWITCHES)}
    slurm_config = pinned | _changed(resources, _slurm_config(base))
    mounts = [_mount(mount) for mount in program.resources.container_mounts if mount not in shared]
    slurm_config |= {"container_mounts": mounts, "srun_args": _words(program.resources.srun_args)}
    if isinstance(program, Task) and program.sweep:
        del slurm_config["array"]
    for key in program.cleared:
        group, _, option = key.partition(".")
        if option:
            slurm_config[group] = slurm_config.get(group, {}) | {option: False}
        elif not (key == "docker_user" and key in parent.cleared):
            slurm_config[key] = None
    environment = {
        name: _env_value(value) for name, value in _changed(program.environment, parent.environment).items()
    }
    return _given(
        {
            "script": program.script,
            "args": [quote_word(word) for word in program.args],
            "inline": program.inline,
            "reqs": _words(program.reqs),
            "reqs_file": program.reqs_file,
            "environment": environment,
            "slurm_config": {key: value for key, value in slurm_config.items() if value != []},
            "sandbox": _changed(_sandbox(program), _sandbox(parent)),
        }
    )


def _task(task: Task) -> Data:
    services = {
        service.name: {**_program(service, task), "ready": _ready(service), "replicas": service.replicas}
        for service in task.services
    }
    rest = {
        "retries": task.retries,
        "continuations": task.continuations,
        "allow_to_fail": task.allow_to_fail,
        "skip": task.skip,
        "services": services,
        "gates": [_gate(gate) for gate in task.gates],
        "sweep": {name: list(values) for name, values in task.sweep.items()},
    }
    return {"needs": list(task.needs), **_program(task), **_given(rest)}


def _ready(service: Service) -> Data:
    ready = service.ready
    return {ready.kind: ready.target if ready.kind != "tcp" else True, "timeout": f"{ready.timeout_seconds}s"}


def _gate(gate: Gate) -> Data:
    metric = gate.metric[0] if len(gate.metric) == 1 and gate.metric[0] else list(gate.metric)
    bounds = {key: bound for key, bound in (("min", gate.min), ("max", gate.max)) if bound is not None}
    return {"metric": metric, "file": gate.file, **bounds}

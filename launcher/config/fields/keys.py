"""Every key of a task: how it is read, and what editors are told about it."""

from collections.abc import Callable
from typing import NamedTuple

from launcher.config.fields import values
from launcher.config.fields.reader import Reader
from launcher.config.syntax.nodes import Node
from launcher.model import units

Read = Callable[[Reader, Node], object]


class Key(NamedTuple):
    """`kind` names the value's shape. A key with no `read` holds entries that merge one by one."""

    kind: str
    help: str
    read: Read | None = None


def _parsed(parse: Callable[[str], object]) -> Read:
    return lambda reader, node: parse(reader.text(node))


def _line(help: str) -> Key:
    return Key("text", help, lambda reader, node: reader.line(node) or None)


def _boolean(help: str) -> Key:
    return Key("boolean", help, Reader.boolean)


def _positive(help: str) -> Key:
    return Key("integer", help, Reader.positive)


def _count(help: str) -> Key:
    return Key("integer", help, Reader.count)


def _read_gpus(reader: Reader, node: Node) -> int:
    text = reader.text(node)
    return 0 if text.lower() == "none" else units.parse_integer(text)


def _read_needs(reader: Reader, node: Node) -> list[tuple[str, Node]]:
    return reader.each("needs", node, lambda item: (reader.text(item), item))


def _read_gates(reader: Reader, node: Node) -> object:
    return tuple(reader.each("gates", node, lambda item: values.read_gate(reader, item)))


STEP_KEYS = {
    "container": _line("The image. Without one, the task runs on the host."),
    "container_mounts": Key("mounts", "Each is src:dst or src:dst:ro. They merge by destination."),
    "mount_home": _boolean("Mount your home folder in the container."),
    "docker_user": _line("Under Docker: root, a name or uid:gid. The default is you."),
    "nodes": _positive("How many nodes."),
    "ntasks_per_node": _positive("How many ranks on each node."),
    "gpus_per_node": Key("integer", "GPUs on each node. Empty or 0 asks for none.", _read_gpus),
    "cpus_per_task": _positive("CPUs for each rank."),
    "mem": Key("text", "Memory on each node, such as 16G. 0 is all of it.", _parsed(units.parse_mebibytes)),
    "mpi": _line("The value of srun's --mpi, such as pmix."),
    "srun_args": Key("words", "More options for srun. They add up across layers."),
    "_factory_": Key(
        "text", "slurm_factory: Model-Optimizer's defaults.", lambda r, n: r.choice(n, ["slurm_factory"])
    ),
    "modelopt_install_path": _line("Where the image has modelopt; the project's copy is mounted there."),
    "local": _boolean("With hf_local=, keep container_mounts."),
}
JOB_KEYS = {
    "time": Key(
        "text", "The time limit: 90 (minutes), 90m, 1:30:00 or 1-00:00:00.", _parsed(units.parse_time)
    ),
    "partition": _line("The Slurm partition."),
    "account": _line("The Slurm account."),
    "qos": _line("The Slurm quality of service."),
    "constraint": _line("Features that the nodes must have."),
    "reservation": _line("The Slurm reservation."),
    "exclusive": _boolean("Share the nodes with no other job."),
    "segment": _positive("Nodes in each block of the network's topology."),
    "array": Key("texts", "Shard numbers: 0-99, 0-99%8 or 1,4,7.", values.read_array),
    "requeue": _boolean("Start again after a preemption."),
    "signal": Key("text", "A warning before the time limit, such as USR1@300.", _parsed(units.parse_signal)),
    "additional_parameters": Key("text_map", "Other long sbatch options. true is a flag."),
    "host": _line("With --yaml: the login node, instead of $SLURM_HOST."),
    "port": Key("integer", "With --yaml: the login node's ssh port.", Reader.port),
    "user": _line("With --yaml: the user on the login node."),
}
SLURM_KEYS = STEP_KEYS | JOB_KEYS

SANDBOX_KEYS = {
    "network": Key("network", "host, or none for no network.", lambda r, n: r.choice(n, ["host", "none"])),
    "read_only": _boolean("Make the container's root read-only."),
}

PROGRAM_KEYS = {
    "script": Key("text", "A file in the project, or an absolute path in the image.", Reader.shard_text),
    "args": Key("args", "The script's arguments. Each item is split by shell quoting.", values.read_args),
    "inline": Key("text", "Lines of bash, run with -e -o pipefail.", Reader.bash),
    "_target_": Key("text", "The dotted name of a TypedTask dataclass.", Reader.text),
    "config": Key(
        "any_map", "The fields of the _target_.", lambda reader, node: node.holding(reader.mapping(node))
    ),
    "reqs": Key("words", "pip requirements, installed on top of the image.", values.read_reqs),
    "reqs_file": Key("text", "A requirements file in the project.", Reader.text),
    "environment": Key("environment", "Values are text, lit:text, host:NAME or runtime:NAME."),
    "slurm_config": Key("slurm_config", "Resources and container, on every backend."),
    "sandbox": Key("sandbox", "Isolation from the network, and a read-only root."),
}
TASK_KEYS = PROGRAM_KEYS | {
    "needs": Key("texts", "Tasks that must succeed first. The default is the task before.", _read_needs),
    "retries": _count("Further attempts after a failure."),
    "continuations": _count("How often the task may be requeued at its warning or time limit."),
    "allow_to_fail": _boolean("A failure stops no other task, and does not fail the run."),
    "skip": _boolean("Do not run this task. It blocks nothing."),
    "services": Key("services", "Servers that run beside the task, in its allocation."),
    "gates": Key("gates", "Bounds that the task's metrics must meet.", _read_gates),
    "sweep": Key("sweep", "Lists of values. One shard runs for each combination."),
}
SERVICE_KEYS = PROGRAM_KEYS | {
    "ready": Key("ready", "How to tell that the service is ready.", values.read_ready),
    "replicas": _positive("How many copies of the service run."),
}

PIPELINE_KEYS = {
    "tasks": Key("tasks", "The tasks: a mapping, or a list with optional names."),
    "task_configs": Key("texts", "Files that hold one task each."),
    "global_vars": Key("text_map", "Values for <<global_vars.name>>."),
    "defaults": Key("task", "Task keys for every task and service."),
    "code": Key("code", "What is shipped."),
    "allow_to_fail": _boolean("Allow every task to fail."),
    "skip": _boolean("Skip every task."),
    "test_level": _count("The pipeline is skipped if this is above --test-level."),
    "note": Key("text", "A remark that is kept with the run.", Reader.text),
    "assets": Key("texts", "Paths under /hf-local that must exist."),
}
CODE_KEYS = {
    "root": Key("text", "The project's folder. The default is the current one."),
    "include": Key("texts", "gitignore patterns of files to ship although git ignores them."),
    "exclude": Key("texts", "gitignore patterns of files not to ship."),
    "extra": Key("text_map", "A path in the snapshot, and the file or folder to put there."),
    "max_size": Key("text", "The most that may be shipped. The default is 1G."),
}

"""Requests that are well formed, but that Slurm or Linux could not honour."""

from collections.abc import Iterator

from launcher.config.syntax.variables import MAX_WORD_BYTES
from launcher.errors import Problem
from launcher.model import sweeps
from launcher.model.pipeline import Pipeline, Program, Resolution, Task
from launcher.plan.jobs import programs_of

MAX_COMMAND_BYTES = (2 << 20) - (64 << 10)  # ARG_MAX with the usual 8 MiB stack, less the node's variables
MAX_SERVICE_NAME = 96  # a file's name has 255 bytes, and may hold it twice, or with its task's name
_POINTER_BYTES = 8


def with_tasks(pipeline: Pipeline) -> Iterator[tuple[str, Program, Task]]:
    tasks = {task.name: task for task in pipeline.tasks}
    return ((key, program, tasks[key.split(".")[1]]) for key, program in programs_of(pipeline))


def gpu_conflicts(resolution: Resolution) -> Iterator[Problem]:
    for key, program, task in with_tasks(resolution.pipeline):
        if program.resources.gpus_per_node and (message := _gpu_conflict(resolution, program, task)):
            yield resolution.problem(f"{key}.slurm_config.gpus_per_node", message)


def gpu_stalls(resolution: Resolution) -> Iterator[Problem]:
    for task in resolution.pipeline.tasks:
        if (
            not task.skip
            and task.stall
            and task.stall.gpu_above is not None
            and not task.resources.gpus_per_node
        ):
            message = "stall.gpu_above is set, but the task has no GPUs; remove it, or set gpus_per_node"
            yield resolution.problem(f"tasks.{task.name}.stall", message)


def _gpu_conflict(resolution: Resolution, program: Program, task: Task) -> str | None:
    cluster, wants, raw = resolution.cluster, program.resources, task.resources.additional_parameters
    count = wants.gpus_per_node
    if wants.gpu_type and (cluster.backend != "slurm" or cluster.gpu_option == "none"):
        fix = f"write `gpus_per_node: {count}`, or pass --gpus {count}"
        return f"cluster {cluster.name} cannot choose a GPU type; {fix}"
    if wants.gpu_type not in (None, task.resources.gpu_type):
        return (
            f"a task and its services share nodes, so they need one GPU type; use {task.resources.gpu_type}"
        )
    if cluster.gpu_option == "none":  # gpus_per_node is not sent to Slurm
        return None
    gres, typed = raw.get("gres") or "", raw.get("gpus-per-node") or ""
    if any(each.removeprefix("gres/").partition(":")[0] == "gpu" for each in gres.split(",")):
        other = f"gres: {gres}"
    elif typed and program is task and (wants.gpu_type or typed.rpartition(":")[2] != str(count)):
        other = f"gpus-per-node: {typed}"
    else:
        return None
    return (
        f"GPUs are asked for twice, by `gpus_per_node: {wants.gpus}` and by `{other}` "
        "in additional_parameters; keep only gpus_per_node, which also takes a type (h100:2). "
        "If the site needs --gres, set `gpu_option: gres` in the profile"
    )


def long_names(resolution: Resolution) -> Iterator[Problem]:
    for key, program, task in with_tasks(resolution.pipeline):
        if program is not task and len(program.name) > MAX_SERVICE_NAME:
            message = f"a service's name is used in file names; shorten it to {MAX_SERVICE_NAME} characters"
            yield resolution.problem(key, message)


def oversized_commands(resolution: Resolution) -> Iterator[Problem]:
    """Counts each sweep variable at its longest value. What `$NAME` holds is known only on the node."""
    shared = [f"SANDBOX_VAR_{name}={value}" for name, value in resolution.pipeline.global_vars.items()]
    shared_bytes = sum(len(word.encode()) + 1 + _POINTER_BYTES for word in shared)
    for key, program, task in with_tasks(resolution.pipeline):
        longest = {name: max(axis.values, key=_bytes) for name, axis in sweeps.axes(task.sweep).items()}
        words = {
            "args": ["".join(part for part in word if isinstance(part, str)) for word in program.args],
            "environment": [f"{name}={value.text}" for name, value in program.environment.items()],
            "sweep": [f"SANDBOX_SWEEP_{name}={value}" for name, value in longest.items()],
        }
        sizes = {
            field: [_bytes(sweeps.fill(word, longest)) + 1 for word in each] for field, each in words.items()
        }
        totals = {field: sum(each) + _POINTER_BYTES * len(each) for field, each in sizes.items()}
        if field := next(
            (field for field, each in sizes.items() if max(each, default=0) > MAX_WORD_BYTES), None
        ):
            message = "over the limit of 128 KiB that Linux sets on one argument or variable; use a file"
            yield resolution.problem(f"{key}.{field}", f"{field}: {message}")
        elif (total := shared_bytes + sum(totals.values())) > MAX_COMMAND_BYTES:
            yield resolution.problem(
                f"{key}.{max(totals, key=totals.__getitem__)}",
                f"the arguments and variables take {total >> 10:,} KiB, but Linux allows only "
                f"{MAX_COMMAND_BYTES >> 10:,} KiB; put them in a file, and pass its name",
            )


def _bytes(text: str) -> int:
    return len(text.encode())

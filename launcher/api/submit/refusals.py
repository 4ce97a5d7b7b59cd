"""What a pipeline asks for and its cluster cannot honour. It shows without asking the target."""

from collections.abc import Iterator

from launcher.agent.specs import SCRATCH
from launcher.backends.base import Backend
from launcher.config.syntax.variables import MAX_WORD_BYTES
from launcher.errors import Problem
from launcher.model import sweeps
from launcher.model.graph import ancestors
from launcher.model.pipeline import Program, Resolution, Task, word_text
from launcher.plan.images import is_placeholder
from launcher.plan.jobs import programs_of, programs_with_tasks, runtime_name
from launcher.plan.links import EXPORTERS
from launcher.runtimes import get_runtime

MAX_COMMAND_BYTES = (2 << 20) - (64 << 10)  # ARG_MAX with the usual 8 MiB stack, less the node's variables
MAX_SERVICE_NAME = 96  # a file's name has 255 bytes, and may hold it twice, or with its task's name
_POINTER_BYTES = 8


def refusals(resolution: Resolution, backend: Backend, container_runtime: str | None) -> Iterator[Problem]:
    yield from backend.refusals(resolution)
    yield from _beyond_limits(resolution)
    yield from _unsupported_items(resolution)
    cluster = backend.cluster
    if not cluster.can_share_services:
        message = "nemo-run's executors cannot share a service; move it to the `services` of each task"
        users = (task for task in resolution.pipeline.tasks if task.uses and not task.skip)
        yield from (resolution.problem(f"tasks.{task.name}.uses", message) for task in users)
    if container_runtime and not isinstance(get_runtime(container_runtime), backend.runtime_kind):
        does, usable = ("submits", "local") if backend.uses_slurm else ("does not submit", "slurm")
        yield Problem(
            f"the {container_runtime} runtime does not work on cluster {cluster.name}, which {does} to "
            f"Slurm; use a {usable} cluster, or another --runtime"
        )
        return
    for key, program in programs_of(resolution.pipeline):
        for field, message in get_runtime(runtime_name(program, container_runtime)).refusals(program):
            yield resolution.problem(f"{key}.{field}", message)
        wants = program.resources
        if (
            wants.mpi not in (None, "none")
            and wants.nodes * wants.ntasks_per_node > 1
            and not backend.uses_slurm
        ):
            yield resolution.problem(
                f"{key}.slurm_config.mpi",
                "only Slurm can join ranks by MPI, so here each would be a world of its own; use a Slurm "
                "cluster or one rank, or set `mpi: none` if the program does not use MPI",
            )
        for gate in program.gates if isinstance(program, Task) else ():
            if gate.file.startswith("/") and not gate.file.startswith(f"{SCRATCH}/"):
                message = f"a gate cannot read {gate.file}; name a file under $SANDBOX_OUTPUT instead"
                yield resolution.problem(f"{key}.gates", message)


def _unsupported_items(resolution: Resolution) -> Iterator[Problem]:
    tasks = {task.name: task for task in resolution.pipeline.tasks}
    for name in (name for name, task in tasks.items() if task.for_each and not task.skip):
        key, before = f"tasks.{name}.for_each", ancestors({each: tasks[each].needs for each in tasks}, name)
        if not resolution.cluster.can_add_shards:
            yield resolution.problem(key, "the nemo backend cannot add shards; use a local or slurm cluster")
        for other in sorted(each for each in before if tasks[each].when == "failure"):
            yield resolution.problem(
                key, f"for_each cannot follow {other}, which has `when: failure`; remove one"
            )
    for export in (each for each in tasks.values() if EXPORTERS in (each.script or "") and not each.skip):
        words = f" {' '.join(map(word_text, export.args)).replace('=', ' ')} "
        for task in resolution.all_tasks or tasks.values():  # also one whose outputs come from --from
            if task.for_each and f" --task {task.name} " in words:
                message = (
                    f"the items of {task.name} cannot be exported; export a task that sums them up instead"
                )
                yield resolution.problem(f"tasks.{export.name}", message)


def _beyond_limits(resolution: Resolution) -> Iterator[Problem]:
    """Requests that are well formed, but that Slurm or Linux could not honour."""
    for key, program, task in programs_with_tasks(resolution.pipeline):
        has_gpus = program.resources.gpus_per_node
        if has_gpus and (message := _gpu_conflict(resolution, program, task)):
            yield resolution.problem(f"{key}.slurm_config.gpus_per_node", message)
        if program is task and task.stall and task.stall.gpu_above is not None and not has_gpus:
            message = "stall.gpu_above is set, but the task has no GPUs; remove it, or set gpus_per_node"
            yield resolution.problem(f"{key}.stall", message)
        if program is not task and len(program.name) > MAX_SERVICE_NAME:
            message = f"a service's name is used in file names; shorten it to {MAX_SERVICE_NAME} characters"
            yield resolution.problem(key, message)
    yield from _oversized_commands(resolution)


def _gpu_conflict(resolution: Resolution, program: Program, task: Task) -> str | None:
    cluster, wants, raw = resolution.cluster, program.resources, task.resources.additional_parameters
    count = wants.gpus_per_node
    if wants.gpu_type and not cluster.can_choose_gpu_type:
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


def _oversized_commands(resolution: Resolution) -> Iterator[Problem]:
    """Counts each sweep variable at its longest value. What `$NAME` holds is known only on the node."""
    shared = [f"SANDBOX_VAR_{name}={value}" for name, value in resolution.pipeline.global_vars.items()]
    shared_bytes = sum(len(word.encode()) + 1 + _POINTER_BYTES for word in shared)
    for key, program, task in programs_with_tasks(resolution.pipeline):
        longest = {name: max(axis.values, key=_bytes) for name, axis in sweeps.axes(task.sweep).items()}
        if not (program.args or program.environment or longest or shared):
            continue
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


def placeholder_images(resolution: Resolution) -> Iterator[Problem]:
    for key, program in programs_of(resolution.pipeline):
        image = program.resources.container
        if image and resolution.cluster.runs_containers and is_placeholder(image):
            message = f"{image!r} is a placeholder, not an image's name; put a real one here, or pass --image"
            yield resolution.problem(f"{key}.slurm_config.container", message)

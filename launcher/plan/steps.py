"""The steps of a job (its command and its services' replicas), and the nodes, GPUs and CPUs of each."""

import math
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from launcher.agent.specs import COMMAND
from launcher.model.pipeline import Resources, Service, Task

# Defaults for a step that requests no CPUs or memory, in a job with services. A model server runs several
# processes for each GPU.
CPUS_PER_GPU, MIB_PER_CPU = 4, 4 << 10
LEAST_MIB_PER_CPU = 256


class NodeSize(NamedTuple):
    """The most that those defaults may make a job ask of a node. `mem` is in MiB, and 0 if it is unknown."""

    cpus: int
    mem: int


class Step(Struct, frozen=True, kw_only=True):
    """The task's command, or one replica of a service.

    It runs on the job's nodes from `first_node` on. The tuples have one entry for each of those nodes: the
    index of its first GPU, that of its first CPU, and the CPUs that all steps there take together. `cpus` is
    for each rank.
    """

    name: str
    program: Task | Service
    replica: int = 0
    first_node: int = 0
    gpu_offsets: tuple[int, ...] = ()
    cpus: int = 0
    cpu_offsets: tuple[int, ...] = ()
    cpus_taken: tuple[int, ...] = ()

    @property
    def is_service(self) -> bool:
        return self.name != COMMAND

    @property
    def secrets_name(self) -> str:
        """Replicas share their secrets."""
        return self.name.partition(".")[0] + (".service" if self.is_service else "")


def place_steps(task: Task, node: NodeSize | None = None) -> tuple[tuple[Step, ...], Resources]:
    """Returns the task's steps, and the allocation that holds them all.

    One-node replicas go round-robin over the job's nodes. Replicas with several nodes do not overlap each
    other. Services with `own_nodes` are laid out one after another, starting at the first node.
    """
    if not task.own_services:
        return (Step(name=COMMAND, program=task),), task.resources
    per_gpu, per_cpu = CPUS_PER_GPU, MIB_PER_CPU
    while True:
        steps, allocation = _place(task, per_gpu, per_cpu)
        if node and per_gpu and (allocation.cpus_per_task or 0) * allocation.ntasks_per_node > node.cpus:
            per_gpu -= 1
        elif node and per_cpu > LEAST_MIB_PER_CPU and (allocation.mem_mib or 0) > node.mem > 0:
            per_cpu -= LEAST_MIB_PER_CPU
        else:
            return steps, allocation


def least_allocation(task: Task) -> Resources:
    """What its job asks for once the defaults have shrunk as far as they can."""
    return _place(task, 0, LEAST_MIB_PER_CPU)[1] if task.own_services else task.resources


def _place(task: Task, cpus_per_gpu: int, mib_per_cpu: int) -> tuple[tuple[Step, ...], Resources]:
    spans = [each.resources.nodes * each.replicas for each in task.own_services if each.resources.nodes > 1]
    starts, apart = {}, 0
    for each in task.own_services:
        if each.own_nodes:
            starts[each.name] = apart
            apart += each.resources.nodes * each.replicas
    nodes = max([task.resources.nodes, apart, *spans])
    gpus, cpus, memory = [0] * nodes, [0] * nodes, [0] * nodes
    steps = []

    def place(name: str, program: Task | Service, replica: int, start: int = 0) -> None:
        wants = program.resources
        first = (start + replica * wants.nodes) % nodes
        taken = range(first, first + wants.nodes)
        per_rank = _cpus_per_rank(wants, cpus_per_gpu)
        steps.append(
            Step(
                name=name,
                program=program,
                replica=replica,
                first_node=first,
                gpu_offsets=tuple(gpus[node] for node in taken),
                cpus=per_rank,
                cpu_offsets=tuple(cpus[node] for node in taken),
            )
        )
        for node in () if program is task and task.is_server else taken:
            gpus[node] += wants.gpus_per_node or 0
            cpus[node] += per_rank * wants.ntasks_per_node
            memory[node] += wants.mem_mib or per_rank * wants.ntasks_per_node * mib_per_cpu

    place(COMMAND, task, 0)
    for service in task.own_services:
        for replica in range(service.replicas):
            place(f"{service.name}.{replica}", service, replica, starts.get(service.name, 0))
    wanted = [step.program.resources for step in steps]
    ranks = max(each.ntasks_per_node for each in wanted)
    names_memory = any(each.mem_mib for each in wanted)  # if not, the site's default applies
    allocation = replace(
        task.resources,
        nodes=nodes,
        ntasks_per_node=ranks,
        gpus_per_node=max(gpus) or None,
        cpus_per_task=None
        if "cpus-per-gpu" in task.resources.additional_parameters
        else math.ceil(max(cpus) / ranks),
        mem_mib=0 if any(each.mem_mib == 0 for each in wanted) else max(memory) if names_memory else None,
    )
    return tuple(
        replace(step, cpus_taken=tuple(cpus[step.first_node :][: len(step.cpu_offsets)])) for step in steps
    ), allocation


def _cpus_per_rank(wants: Resources, cpus_per_gpu: int) -> int:
    return wants.cpus_per_task or max(1, cpus_per_gpu * (wants.gpus_per_node or 0) // wants.ntasks_per_node)

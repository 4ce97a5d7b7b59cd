"""A plan: one job per task, and in each job the steps that run side by side."""

import math
from collections.abc import Mapping
from functools import cached_property
from graphlib import TopologicalSorter
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from launcher.model.graph import ancestors, twin_ancestors
from launcher.model.pipeline import Cluster, Pipeline, Program, Resources, Service, Task
from launcher.model.work import Work, digest
from launcher.store.paths import RunFolder, SubmissionFolder, cache_folder
from launcher.store.runs import Image

COMMAND = "command"
# In a job with services, for a step that names none. A model server has several processes for each GPU.
CPUS_PER_GPU, MIB_PER_CPU = 4, 4 << 10


class Target(Struct, frozen=True, kw_only=True):
    """Facts about where a run goes: asked of it for `run`, assumed for `plan`."""

    home: str
    base: str  # the job_dir, or what stands in for it
    runs: str  # the folder of job folders
    runtime: str | None = None  # for tasks with a container
    max_array_size: int = 1001
    images: dict[str, Image] = {}
    is_one_machine: bool = False  # all nodes share its address, and each step is handed its own GPUs
    has_code: bool = False  # the snapshot is there already
    assumptions: tuple[str, ...] = ()


class Step(Struct, frozen=True, kw_only=True):
    """The task's command, or one replica of a service.

    It runs on the job's nodes from `first_node` on, and on each takes GPUs and CPUs from its offsets on.
    `cpus` is for each rank, and `cpus_taken` counts those of all steps on each of its nodes.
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


class Job(Struct, frozen=True, kw_only=True):
    """`after_success` must succeed first; `after_end` only has to end.

    `twins_succeed` and `twins_end` are the same for a single shard: the one with the same number.
    """

    task: Task
    number: int
    steps: tuple[Step, ...]
    allocation: Resources
    shards: tuple[int, ...]
    after_success: tuple[str, ...]
    after_end: tuple[str, ...]
    twins_succeed: tuple[str, ...] = ()
    twins_end: tuple[str, ...] = ()
    may_be_unwanted: bool = False  # its turn may come although `when` rules it out; attempt/needs.sh decides

    @property
    def throttle(self) -> int | None:
        """The most shards at once."""
        array = self.task.resources.array
        return min(filter(None, (array.throttle, self.task.max_parallel)), default=None) if array else None


class Link(Struct, frozen=True, kw_only=True):
    """A task's place in the graph. `twins` are among its `needs`; `shards` are those of this submission."""

    needs: tuple[str, ...]
    twins: tuple[str, ...]
    when: str
    allow_to_fail: bool
    shards: tuple[int, ...]


class Reusable(Struct, frozen=True, kw_only=True):
    """A task with `reuse`. `upstream` are the tasks whose outputs it may read. `plan` knows no `work`."""

    upstream: tuple[str, ...]
    history_name: str
    work: Work | None = None


class Plan(Struct, frozen=True, kw_only=True, dict=True):
    """`jobs` are in an order that they can be submitted in."""

    run_id: str
    submission: int
    job_name: str
    global_vars: dict[str, str]
    cluster: Cluster
    target: Target
    jobs: tuple[Job, ...]
    code_hash: str
    use_cache: bool = True
    reusable: dict[str, Reusable] = {}
    links: dict[str, Link] = {}
    version: str = ""  # of the project, as a stored result records it
    linked: tuple[str, ...] = ()  # tasks whose outputs have files in common with another run
    afresh: tuple[str, ...] = ()  # tasks that must not find their outputs of before

    @cached_property
    def folder(self) -> RunFolder:
        """The job folder, as the target names it."""
        return RunFolder(f"{self.target.runs}/{self.run_id}")

    @cached_property
    def files(self) -> SubmissionFolder:
        return self.folder.submission(self.submission)

    @cached_property
    def cache(self) -> Path:
        return cache_folder(Path(self.target.base))

    def code_copy(self, task: str) -> Path:
        work = self.reusable[task].work if task in self.reusable else None
        return self.folder.code_copy(task, digest(work.files) if work else self.code_hash)

    def runtime_of(self, program: Program) -> str:
        return runtime_name(program, self.target.runtime)


def lone_job(task: Task, number: int, shards: tuple[int, ...]) -> Job:
    """One that waits for nothing."""
    steps, allocation = place_steps(task)
    return Job(
        task=task,
        number=number,
        steps=steps,
        allocation=allocation,
        shards=shards,
        after_success=(),
        after_end=(),
    )


def runtime_name(program: Program, container_runtime: str | None) -> str:
    return container_runtime if program.resources.container and container_runtime else "host"


def programs_of(pipeline: Pipeline) -> list[tuple[str, Task | Service]]:
    """Every task and service that is to run, with its key in `Resolution.origins`."""
    programs: list[tuple[str, Task | Service]] = []
    for task in pipeline.tasks:
        if not task.skip:
            programs.append((f"tasks.{task.name}", task))
            programs += [(f"tasks.{task.name}.services.{each.name}", each) for each in task.services]
    return programs


def shards_of(task: Task) -> tuple[int, ...]:
    return task.resources.array.indices if task.resources.array else (0,)


def effective_needs(
    pipeline: Pipeline, shards: Mapping[str, tuple[int, ...]] | None = None
) -> dict[str, tuple[str, ...]]:
    """In running order. A task that is skipped, or has no `shards` left, still passes on what it needs."""
    tasks = {task.name: task for task in pipeline.tasks}
    needs: dict[str, tuple[str, ...]] = {}
    for name in TopologicalSorter({name: task.needs for name, task in tasks.items()}).static_order():
        found = [
            each for need in tasks[name].needs for each in (needs[need] if tasks[need].skip else (need,))
        ]
        if shards is not None and tasks[name].when == "success":
            done = [need for need in found if not shards.get(need)]
            found += [each for need in done for each in needs[need] if shards.get(each)]
        needs[name] = tuple(dict.fromkeys(found))
    return needs


def make_links(pipeline: Pipeline, shards: Mapping[str, tuple[int, ...]] | None = None) -> dict[str, Link]:
    """In running order. `shards` picks what to run; whatever it leaves out has succeeded already."""
    tasks = {task.name: task for task in pipeline.tasks}
    links: dict[str, Link] = {}
    for name, needs in effective_needs(pipeline, shards).items():
        task = tasks[name]
        twins, whole = set[str](), set[str]()
        for need in task.needs if task.needs_each else ():
            for each in links[need].needs if tasks[need].skip else (need,):
                is_twin = need in task.needs_each and (each == need or each in links[need].twins)
                (twins if is_twin else whole).add(each)
        links[name] = Link(
            needs=needs,
            twins=tuple(need for need in needs if need in twins and need not in whole),
            when=task.when,
            allow_to_fail=task.allow_to_fail,
            shards=() if task.skip else shards_of(task) if shards is None else shards.get(name, ()),
        )
    return links


def tasks_before(links: Mapping[str, Link], name: str) -> dict[str, bool]:
    """All that it needs, directly or not, and for each whether a shard needs only its twin there."""
    needs = {each: link.needs for each, link in links.items()}
    twins = twin_ancestors(needs, {each: link.twins for each, link in links.items()}, name)
    before = ancestors(needs, name)
    return {each: each in twins for each in links if each in before}


def upstream_tasks(
    pipeline: Pipeline, inherited_needs: Mapping[str, tuple[str, ...]]
) -> dict[str, tuple[str, ...]]:
    """For each task with `reuse`, those whose outputs it may read."""
    needs = {task.name: task.needs for task in pipeline.tasks}
    skipped = {task.name for task in pipeline.tasks if task.skip}
    return {
        task.name: tuple(
            sorted({*ancestors(needs, task.name) - skipped, *inherited_needs.get(task.name, ())})
        )
        for task in pipeline.tasks
        if task.reuse
    }


def history_name(pipeline: Pipeline, task: str) -> str:
    """Under this name the index notes the task's last result, which a miss is explained against."""
    return digest([pipeline.code.root, task])


def make_jobs(pipeline: Pipeline, shards: Mapping[str, tuple[int, ...]] | None = None) -> tuple[Job, ...]:
    """`shards` picks what to run; whatever it leaves out has succeeded already."""
    tasks = {task.name: (number, task) for number, task in enumerate(pipeline.tasks)}
    jobs: dict[str, Job] = {}
    links = make_links(pipeline, shards)
    conditional: set[str] = set()  # those with `when: failure`, and all behind them
    for name, link in links.items():
        if link.when == "failure" or (link.when == "success" and conditional.intersection(link.needs)):
            conditional.add(name)
        if not link.shards:
            continue
        # By (task, whether only the twin counts).
        succeed: dict[tuple[str, bool], None] = {}
        end: dict[tuple[str, bool], None] = {}
        if link.when != "success":
            # All of them, since Slurm drops a job at the first failure, while the rest may still run.
            end = dict.fromkeys(each for each in tasks_before(links, name).items() if each[0] in jobs)
        for parent in (jobs[need] for need in link.needs if need in jobs and link.when == "success"):
            is_twin = parent.task.name in link.twins
            if parent.task.allow_to_fail:
                # It may fail, but it must have had its turn.
                end[parent.task.name, is_twin] = None
                succeed |= dict.fromkeys((each, False) for each in parent.after_success)
                succeed |= dict.fromkeys((each, is_twin) for each in parent.twins_succeed)
            else:
                succeed[parent.task.name, is_twin] = None
        number, task = tasks[name]
        jobs[name] = replace(
            lone_job(task, number, link.shards),
            after_success=tuple(each for each, is_twin in succeed if not is_twin),
            after_end=tuple(each for each, is_twin in end if not is_twin),
            twins_succeed=tuple(each for each, is_twin in succeed if is_twin),
            twins_end=tuple(each for each, is_twin in end if is_twin),
            may_be_unwanted=name in conditional,
        )
    return tuple(jobs.values())


def place_steps(task: Task) -> tuple[tuple[Step, ...], Resources]:
    """One-node replicas take the task's nodes in turn. Larger ones each get nodes of their own.

    Services with `own_nodes` follow one another, from the first node on.
    """
    if not task.services:
        return (Step(name=COMMAND, program=task),), task.resources
    spans = [each.resources.nodes * each.replicas for each in task.services if each.resources.nodes > 1]
    starts, apart = {}, 0
    for each in task.services:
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
        per_rank = _cpus_per_rank(wants)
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
        for node in taken:
            gpus[node] += wants.gpus_per_node or 0
            cpus[node] += per_rank * wants.ntasks_per_node
            memory[node] += wants.mem_mib or per_rank * wants.ntasks_per_node * MIB_PER_CPU

    place(COMMAND, task, 0)
    for service in task.services:
        for replica in range(service.replicas):
            place(f"{service.name}.{replica}", service, replica, starts.get(service.name, 0))
    wanted = [step.program.resources for step in steps]
    ranks = max(each.ntasks_per_node for each in wanted)
    names_memory = any(
        each.mem_mib for each in wanted
    )  # else the site's default decides, as without services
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


def _cpus_per_rank(wants: Resources) -> int:
    return wants.cpus_per_task or max(1, CPUS_PER_GPU * (wants.gpus_per_node or 0) // wants.ntasks_per_node)

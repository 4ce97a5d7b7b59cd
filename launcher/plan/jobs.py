"""The plan of a submission: one job for each task, and the jobs that it waits for."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from launcher.model.pipeline import Cluster, Pipeline, Program, Resources, Service, Task
from launcher.model.work import Work, digest
from launcher.plan.links import Link, make_links, tasks_before
from launcher.plan.steps import Step as Step
from launcher.plan.steps import place_steps
from launcher.store.paths import RunFolder, SubmissionFolder, cache_folder
from launcher.store.runs import Image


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

"""The plan of a submission: one job for each task, and the jobs that it waits for."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from launcher.agent.scheduler import Queued
from launcher.model.pipeline import Cluster, Pipeline, Program, Resources, Service, Task, users_by_service
from launcher.model.work import Work, digest
from launcher.plan.links import Link, tasks_before
from launcher.plan.steps import NodeSize, Step, place_steps
from launcher.store.paths import RunFolder, SubmissionFolder, cache_folder
from launcher.store.runs import Image


class Target(Struct, frozen=True, kw_only=True):
    """Facts about where a run goes. `launcher run` queries them, and `launcher plan` assumes them."""

    home: str
    base: str  # for snapshots, images and caches: the job_dir, its default, or this user's folder in it
    job_dir: str | None = None  # None: it is `base`
    runs: str  # the parent of the runs' job folders
    runtime: str | None = None  # for tasks with a container
    max_array_size: int = 1001
    node_sizes: dict[str, NodeSize] = {}  # by task, for those whose size has a default of ours
    images: dict[str, Image] = {}
    is_one_machine: bool = False  # one machine plays all nodes, and assigns each step its GPUs
    library: str = ""  # the folder with the launcher's own code
    has_library: bool = False
    has_uv: bool = False  # in the library
    has_code: bool = False  # the target already has the code snapshot
    assumptions: tuple[str, ...] = ()
    node_kinds: str = ""  # what sinfo lists, if shared services need a job that is sized for them

    def container_of(self, program: Program) -> str | None:
        """The one that the launcher starts for it. Under `--runtime host` it has none, whatever it names."""
        return None if runtime_name(program, self.runtime) == "host" else program.resources.container


class Job(Struct, frozen=True, kw_only=True):
    """One task's job. The tasks in `after_success` must succeed first; those in `after_end` only have to end.

    `twins_succeed` and `twins_end` are the same for `needs_each`: a shard waits only for its twin, the shard
    of the other task that has the same number.
    """

    task: Task
    number: int
    steps: tuple[Step, ...]
    allocation: Resources
    shards: tuple[int, ...]
    after_success: tuple[str, ...] = ()
    after_end: tuple[str, ...] = ()
    twins_succeed: tuple[str, ...] = ()
    twins_end: tuple[str, ...] = ()
    # The scheduler may start it although `when` rules it out; the attempt loop then skips it.
    may_be_unwanted: bool = False

    @property
    def throttle(self) -> int | None:
        """The most shards at once."""
        array = self.task.resources.array
        if self.task.for_each:
            return self.task.max_parallel
        return min(filter(None, (array.throttle, self.task.max_parallel)), default=None) if array else None


class Group(Struct, frozen=True):
    """Tasks that share one Slurm job with the services that they use; see groups.py."""

    name: str
    users: tuple[str, ...]
    servers: tuple[str, ...]


class Reusable(Struct, frozen=True, kw_only=True):
    """A task with `reuse`. It may read the `inherited` outputs. `launcher plan` leaves `work` empty."""

    inherited: tuple[str, ...]
    history_name: str
    work: Work | None = None


class Source(Struct, frozen=True):
    """Where a task's items come from. They count from the submission `since` on."""

    producer_ranks: int
    since: int = 1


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
    project: str | None = None  # the folder that the snapshot is of
    is_live: bool = False  # for `shell --live`: that folder is the working folder
    use_cache: bool = True
    reusable: dict[str, Reusable] = {}
    links: dict[str, Link] = {}
    risky: dict[str, dict[str, bool]] = {}  # see crashes.py
    groups: tuple[Group, ...] = ()
    pack_seconds: int | None = None  # of --time
    version: str = ""  # the project's commit and code hash, for stored results
    linked: tuple[str, ...] = ()  # tasks whose outputs share hard links with another run
    afresh: tuple[str, ...] = ()  # tasks that must start with an empty output folder
    stale: dict[str, list[int]] = {}  # single shards that must
    rewritten: dict[str, dict[str, dict[str, list[int]]]] = {}  # by reader and writer; see `Inherited`
    paths_in_code: dict[str, set[str]] = {}  # the full paths that each task's files name
    old_work: tuple[str, ...] = ()  # paths in the scratch folder that go to replaced/ before the jobs start
    continued: tuple[str, ...] = ()  # tasks that began with the outputs of another run
    items: dict[str, Source] = {}  # by the task that has `for_each`
    secrets: dict[str, str] = {}  # those of the pipeline that do not come from the shell
    shell_secrets: tuple[str, ...] = ()  # this shell's credentials, which a task may inherit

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

    @cached_property
    def scripts(self) -> Path:
        """The target's copy of sandbox/."""
        return Path(self.target.library, "sandbox")

    @cached_property
    def users(self) -> dict[str, list[Task]]:
        """By shared service."""
        return users_by_service(job.task for job in self.jobs)

    @cached_property
    def groups_by_name(self) -> dict[str, Group]:
        return {group.name: group for group in self.groups}

    def work_of(self, task: str) -> Work | None:
        return self.reusable[task].work if task in self.reusable else None

    def upstream_of(self, task: str) -> dict[str, bool]:
        """Whose outputs a task with `reuse` may read. True where a shard reads only its twin's."""
        before = tasks_before(self.links, task)
        return dict.fromkeys(self.reusable[task].inherited, False) | before

    def code_copy(self, task: Task) -> Path:
        """Its working folder. For an array, this holds one for each shard."""
        work, name = self.work_of(task.name), task.name + "-shards" * task.has_shards
        return self.folder.code_copy(name, digest(work.files) if work else self.code_hash)

    def runtime_of(self, program: Program) -> str:
        return runtime_name(program, self.target.runtime)

    def container_of(self, program: Program) -> str | None:
        return self.target.container_of(program)


def lone_job(task: Task, number: int, shards: tuple[int, ...], node: NodeSize | None = None) -> Job:
    """A job with no dependencies."""
    steps, allocation = place_steps(task, node)
    return Job(task=task, number=number, steps=steps, allocation=allocation, shards=shards)


def runtime_name(program: Program, container_runtime: str | None) -> str:
    return container_runtime if program.resources.container and container_runtime else "host"


def programs_of(pipeline: Pipeline) -> list[tuple[str, Task | Service]]:
    """Every task and service that is to run, with its key in `Resolution.origins`."""
    programs: list[tuple[str, Task | Service]] = []
    seen: set[str] = set()  # a shared service is listed with its first user
    for task in pipeline.tasks:
        if not task.skip:
            programs.append((f"tasks.{task.name}", task))
            fresh = (each for each in task.services if not (each.name in task.uses and each.name in seen))
            programs += [(f"tasks.{task.name}.services.{each.name}", each) for each in fresh]
            seen.update(task.uses)
    return programs


def programs_with_tasks(pipeline: Pipeline) -> Iterator[tuple[str, Program, Task]]:
    tasks = {task.name: task for task in pipeline.tasks}
    return ((key, program, tasks[key.split(".")[1]]) for key, program in programs_of(pipeline))


def has_containers(pipeline: Pipeline) -> bool:
    return any(program.resources.container for _, program in programs_of(pipeline))


def history_name(pipeline: Pipeline, task: str) -> str:
    """The index key for the task's last result, which is compared to explain why it was not reused."""
    return digest([pipeline.code.root, task])


def make_jobs(pipeline: Pipeline, links: dict[str, Link], node_sizes: dict[str, NodeSize]) -> tuple[Job, ...]:
    tasks = {task.name: (number, task) for number, task in enumerate(pipeline.tasks)}
    jobs: dict[str, Job] = {}
    conditional: set[str] = set()  # tasks with `when: failure`, and their dependents
    # A user with `when` may run although what its service needs has failed.
    unconditional = {name for task in pipeline.tasks if task.when != "success" for name in task.uses}
    for name, link in links.items():
        if link.when == "failure" or (link.when == "success" and conditional.intersection(link.needs)):
            conditional.add(name)
        if not link.shards:
            continue
        # By (task, whether only the twin counts).
        succeed: dict[tuple[str, bool], None] = {}
        end: dict[tuple[str, bool], None] = {}
        if link.when != "success":
            # Wait for every ancestor: Slurm cancels a parent at the first failure, while other ancestors may
            # still run.
            end = dict.fromkeys(each for each in tasks_before(links, name).items() if each[0] in jobs)
        for parent in (jobs[need] for need in link.needs if need in jobs and link.when == "success"):
            is_twin = parent.task.name in link.twins
            if parent.task.allow_to_fail:
                # The parent may fail but must have run, so its own dependencies must still succeed.
                end[parent.task.name, is_twin] = None
                succeed |= dict.fromkeys((each, False) for each in parent.after_success)
                succeed |= dict.fromkeys((each, is_twin) for each in parent.twins_succeed)
            else:
                succeed[parent.task.name, is_twin] = None
        if link.producer in jobs:
            end[link.producer, False] = None
        number, task = tasks[name]
        jobs[name] = replace(
            lone_job(task, number, link.shards, node_sizes.get(name)),
            after_success=tuple(each for each, is_twin in succeed if not is_twin),
            after_end=tuple(each for each, is_twin in end if not is_twin),
            twins_succeed=tuple(each for each, is_twin in succeed if is_twin),
            twins_end=tuple(each for each, is_twin in end if is_twin),
            may_be_unwanted=name in conditional or (task.is_server and name in unconditional),
        )
    return tuple(jobs.values())


def scheduled_work(plan: Plan, throttle: int) -> list[Queued]:
    """`throttle` is the most shards at once for a task that sets no limit of its own."""
    return [
        Queued(
            job.task.name,
            (0,) if job.task.for_each else job.shards,  # its closing
            job.after_success,
            job.after_end,
            job.throttle or throttle,
            job.twins_succeed,
            job.twins_end,
            job.task.uses,
        )
        for job in plan.jobs
        if not job.task.is_server
    ]

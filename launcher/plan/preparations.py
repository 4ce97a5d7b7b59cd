"""What has to be fetched before a plan's jobs can start on a cluster: images, and with `prepare_on`, reqs."""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from launcher.model import sweeps
from launcher.model.pipeline import EnvValue, Program, Resources, Task
from launcher.plan.jobs import Job, Plan, lone_job
from launcher.plan.packages import install_identity, pip_arguments

LOGIN = "login"
REFUSED_PREPARATION = "for the job that fetches its image or reqs (prepare_on): "  # begins a complaint


class Preparation(Struct, kw_only=True):
    """Imports `image`, or else runs `install`, for `tasks`. `model` is the first of their jobs.

    Its name contains a `+`, so that it cannot collide with a task's name.
    """

    name: str
    model: Job
    tasks: dict[str, None]
    image: str | None = None
    install: Job | None = None
    after: str | None = None

    @property
    def subject(self) -> str:
        return f"the import of {self.image}" if self.image else "the install of its reqs"


def plan_preparations(plan: Plan) -> list[Preparation]:
    """One preparation for each distinct image or install. An image comes before the installs in it."""
    found: dict[object, Preparation] = {}
    for job in (job for job in plan.jobs if not job.task.is_server):  # its users wait for what it needs
        for program in (job.task, *job.task.services):
            after = None
            name = plan.container_of(program)
            if name and (image := plan.target.images.get(name)) and image.import_for:
                fresh = Preparation(name=f"prepare+{len(found) + 1}", model=job, tasks={}, image=name)
                found.setdefault(image.reference, fresh).tasks[job.task.name] = None
                after = found[image.reference].name
            if plan.cluster.prepare_on and pip_arguments(program):
                key, shards = _install_identity(job, program)
                if key not in found:
                    install = _install_job(len(found) + 1, job, program, shards)
                    found[key] = Preparation(
                        name=install.task.name, model=job, tasks={}, install=install, after=after
                    )
                found[key].tasks[job.task.name] = None
    return list(found.values())


def jobs_waiting_for(plan: Plan, preparations: list[Preparation]) -> Iterator[Job]:
    """The plan's jobs, each of which also needs its preparations.

    A failed preparation cancels its tasks at once, before their own dependencies end. So if a parent has a
    preparation that this task lacks, this task also waits for whatever that parent waits for.
    """
    prepared_by: dict[str, list[str]] = {job.task.name: [] for job in plan.jobs}
    for each in preparations:
        for task in each.tasks:
            prepared_by[task].append(each.name)
    after_end = {job.task.name: job.after_end for job in plan.jobs}
    for job in plan.jobs:
        own, waits, seen = prepared_by[job.task.name], list(job.after_end), set(job.after_end)
        for parent in waits:  # the loop appends to this list
            if any(each not in own for each in prepared_by[parent]):
                waits += [earlier for earlier in after_end[parent] if earlier not in seen]
                seen.update(after_end[parent])
        yield replace(job, after_success=(*job.after_success, *own), after_end=tuple(waits))


def _install_identity(job: Job, program: Program) -> tuple[str, tuple[int, ...]]:
    """The install's key, and one shard for each distinct install in a sweep."""
    identity = install_identity(program)
    axes = [axis for name, axis in sweeps.axes(job.task.sweep).items() if f"<<sweep.{name}>>" in identity]
    points = {tuple(axis.at(shard) for axis in axes): shard for shard in job.shards}
    return f"{identity}{list(points)}", tuple(points.values())


def _install_job(number: int, job: Job, program: Program, shards: tuple[int, ...]) -> Job:
    """One rank in the same sandbox, with nothing to do but install."""
    wants = program.resources
    task = Task(
        name=f"prepare+{number}",
        inline=":",
        reqs=program.reqs,
        reqs_file=program.reqs_file,
        lock=program.lock,
        environment=program.environment | {"SANDBOX_PREPARING": EnvValue("lit", "1")},
        resources=Resources(
            container=wants.container, container_mounts=wants.container_mounts, mount_home=wants.mount_home
        ),
        isolation=program.isolation,
        sweep=job.task.sweep,
    )
    return lone_job(task, -number, shards)

"""Scripts that import images and install reqs before tasks start, in a batch job or on the login node."""

from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec.structs import replace

from launcher.agent import wire
from launcher.agent.prepare import ImageImport, Install, PreparationSpec
from launcher.agent.specs import COMMAND
from launcher.backends.slurm.script import (
    agent_command,
    allocation_options,
    batch_script,
    container_lines,
    describe_slurm_task,
    output_pattern,
    slurm_memory,
    spec_file,
)
from launcher.model.pipeline import Resources
from launcher.plan.images import is_image_file, wanted_image
from launcher.plan.jobs import Job, Plan
from launcher.plan.preparations import LOGIN, Preparation, plan_preparations
from launcher.plan.sandbox import describe_sandbox
from launcher.plan.shell import join, quote
from launcher.plan.task_file import render_task_files
from launcher.runtimes import get_runtime, runtime_as
from launcher.runtimes.base import SlurmRuntime
from launcher.store.preparations import INDEX, PreparationRecord, outcome_stem
from launcher.store.runs import Image

MOST_MINUTES, FEWEST_MINUTES = 120, 30
MOST_CPUS, MOST_MIB = 8, 32 << 10
IMPORT_CPUS, IMPORT_MIB = 4, 16 << 10  # to unpack and compress an image of tens of gigabytes
SITE_OPTIONS = ("comment", "wckey")  # some sites refuse any job that lacks them


def with_assumed_images(plan: Plan) -> Plan:
    """For `launcher plan`, which contacts no registry and so assumes that every image must be imported."""
    kind = get_runtime(plan.target.runtime).image_format
    names = dict.fromkeys(step.program.resources.container for job in plan.jobs for step in job.steps)
    unknown = [name for name in names if name and name not in plan.target.images and not is_image_file(name)]
    if kind is None or not unknown:
        return plan
    import_for = None if plan.cluster.prepare_on == LOGIN else "ARCHITECTURE"
    assumed = {
        name: Image(
            wanted_image(plan.target.base, kind, name, "ARCHITECTURE").file(f"DIGEST_{number}"),
            None,
            import_for,
        )
        for number, name in enumerate(unknown, 1)
    }
    return replace(plan, target=replace(plan.target, images=plan.target.images | assumed))


def render_preparations(plan: Plan) -> dict[Path, str]:
    files, preparations = {}, plan_preparations(plan)
    for each in preparations:
        files[plan.files.batch_script(each.name)] = render_preparation_script(plan, each)
        files[spec_file(plan, each.name)] = wire.dumps(_describe(plan, each)) + "\n"
        if each.install:
            files |= render_task_files(plan, each.install)
    if preparations:
        images = plan.target.images
        records = [
            PreparationRecord(
                each.name,
                each.subject,
                tuple(each.tasks),
                tuple(name for name in images if each.image and images[name] == images[each.image]),
            )
            for each in preparations
        ]
        files[plan.files.root / INDEX] = msgspec.json.encode(records).decode() + "\n"
    return files


def prepare_in_allocation(plan: Plan, secrets: Path) -> Iterator[str]:
    """Bash that runs the preparations for `launcher shell`, inside its allocation.

    `secrets` is the file with the task's secrets.
    """
    where = plan.cluster.prepare_on
    start = (
        "bash" if where == LOGIN else "sbatch --quiet --wait" if where else "srun --nodes=1 --ntasks=1 bash"
    )
    inherited = "" if where in (LOGIN, None) else 'unset "${!SLURM_JOB@}" "${!SLURM_N@}" "${!SLURM_MEM@}"; '
    for each in plan_preparations(plan):
        log = f"{outcome_stem(plan.folder, plan.submission, each.name)}.log"
        yield f"echo {quote(f'launcher: waiting for {each.subject}')} >&2"
        if each.install:
            link = plan.folder.secret_file(each.name, COMMAND)
            yield f"mkdir -p -- {quote(link.parent)} && ln -s -- {join([secrets, link])}"
        script = quote(plan.files.batch_script(each.name))
        yield f"({inherited}{start} {script}) </dev/null || {{ tail -n 20 -- {quote(log)} >&2; exit 3; }}"


def render_preparation_script(plan: Plan, preparation: Preparation) -> str:
    options = {} if plan.cluster.prepare_on == LOGIN else preparation_options(plan, preparation.model)
    start = f"exec {agent_command(plan, 'prepare', spec_file(plan, preparation.name))}"
    if preparation.install:
        return batch_script(
            options, [f"[[ $1 == step ]] || {start}", "", *_install(plan, preparation.install)]
        )
    return batch_script(options, [start])


def preparation_options(plan: Plan, model: Job) -> dict[str, str | None]:
    """sbatch options for a preparation. It gets no GPU.

    From the task it takes the account and queue, and no more CPUs or memory than Slurm must grant the task
    anyway.
    """
    wants, cluster = model.allocation, plan.cluster
    partition = cluster.prepare_on or cluster.cpu_partition or wants.partition
    is_same = partition == wants.partition
    asked = Resources(
        partition=partition,
        account=cluster.prepare_account or wants.account,
        qos=cluster.prepare_qos or (wants.qos if is_same else None),
        reservation=wants.reservation if is_same else None,
        constraint=wants.constraint if is_same else None,
        cpus_per_task=cluster.prepare_cpus or min(wants.cpus_per_task or 0, MOST_CPUS) or None,
        mem_mib=(min(wants.mem_mib or 0, MOST_MIB) or None)
        if cluster.prepare_mem is None
        else cluster.prepare_mem,
        time_seconds=cluster.prepare_time or MOST_MINUTES * 60,
        additional_parameters={
            name: value for name, value in wants.additional_parameters.items() if name in SITE_OPTIONS
        },
    )
    # With --time-min, a partition with a lower time limit shortens the job instead of refusing it.
    minutes = min(FEWEST_MINUTES, -(-(wants.time_seconds or 0) // 60) or FEWEST_MINUTES)
    shortest: dict[str, str | None] = {} if cluster.prepare_time else {"time-min": str(minutes)}
    more = {"no-requeue": None, "output": output_pattern(plan)}
    return allocation_options(asked, cluster.gpu_option) | shortest | more


def option_if_refused(plan: Plan, model: Job) -> str | None:
    """An option to add if Slurm refuses the preparation: some sites require a GPU or a QOS on every job."""
    wants, cluster = model.allocation, plan.cluster
    if not (cluster.prepare_on or cluster.cpu_partition):
        gpus = allocation_options(Resources(gpus_per_node=wants.gpus_per_node), cluster.gpu_option)
        return next((f"--{name}={gpus[name]}" for name in gpus.keys() & {"gres", "gpus-per-node"}), None)
    return f"--qos={wants.qos}" if wants.qos and "qos" not in preparation_options(plan, model) else None


def option_choices(plan: Plan, preparation: Preparation) -> list[list[str]]:
    """Sets of extra sbatch options to try, best first. An import needs resources even for a tiny task."""
    wants, cluster = preparation.model.allocation, plan.cluster
    time, cpus, memory = [], [], []
    if not preparation.install:
        if not cluster.prepare_time and 0 < (wants.time_seconds or 0) < FEWEST_MINUTES * 60:
            time.append(f"--time-min={FEWEST_MINUTES}")
        if not cluster.prepare_cpus and (wants.cpus_per_task or 0) < IMPORT_CPUS:
            cpus.append(f"--cpus-per-task={IMPORT_CPUS}")
        if cluster.prepare_mem is None and (wants.mem_mib or 0) < IMPORT_MIB:
            memory.append(f"--mem={slurm_memory(IMPORT_MIB)}")
    floors = dict.fromkeys(map(tuple, (time + cpus + memory, time + cpus, time, cpus + memory, [])))
    return [[*floor, *more] for floor in floors for more in choices_for_small_job(plan, preparation.model)]


def choices_for_small_job(plan: Plan, model: Job) -> list[list[str]]:
    needed = option_if_refused(plan, model)
    return [[], [needed]] if needed else [[]]


def _describe(plan: Plan, preparation: Preparation) -> PreparationSpec:
    image, install = None, None
    if job := preparation.install:
        install = Install(
            describe_slurm_task(plan, job, plan.files.batch_script(preparation.name)), [*job.shards]
        )
    else:
        kind, name = get_runtime(plan.target.runtime).image_format, preparation.image
        assert name and kind
        known = plan.target.images[name]
        wanted = wanted_image(plan.target.base, kind, name, known.import_for or "")
        image = ImageImport(wanted._replace(digest=known.digest or wanted.digest), known.reference)
    stem = outcome_stem(plan.folder, plan.submission, preparation.name)
    return PreparationSpec(str(stem), str(plan.folder.cancel_marker(plan.submission)), image, install)


def _install(plan: Plan, job: Job) -> Iterator[str]:
    sandbox = describe_sandbox(plan, job, job.steps[0])
    runtime = get_runtime(sandbox.runtime)
    # pyxis works only through srun. There is none here, so enroot, which pyxis wraps, is called directly.
    direct = runtime_as(SlurmRuntime, runtime.image_format.tool if runtime.image_format else runtime.name)
    recipe = direct.srun(sandbox, sandbox.entry_command())
    yield from (*container_lines(plan, job, job.steps[0]), *recipe.setup)
    yield f"exec {join(recipe.command)}"

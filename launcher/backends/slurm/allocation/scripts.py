"""The files of a submission that runs in a shared allocation. Pure: a plan in, text out."""

from collections.abc import Sequence
from pathlib import Path

from launcher.agent import wire
from launcher.agent.allocation.images import Image
from launcher.agent.allocation.runner import Orders
from launcher.agent.drivers.steps import AllocationTask
from launcher.agent.login.orders import Handover, JobOrder, LoginPreparation, SubmitOrders
from launcher.agent.scheduler import Queued
from launcher.agent.specs import WHOLE_RUN
from launcher.backends.slurm.allocation.party import has_own_nodes
from launcher.backends.slurm.allocation.sizes import wish_of
from launcher.backends.slurm.preparation_scripts import option_choices
from launcher.backends.slurm.script import (
    agent_command,
    batch_script,
    describe_slurm_task,
    job_name,
    rank_options,
    shape_options,
    slurm_memory,
    step_lines,
)
from launcher.backends.slurm.submit_orders import submit_orders
from launcher.plan.jobs import Group, Job, Plan, scheduled_work
from launcher.plan.preparations import LOGIN, Preparation, plan_preparations
from launcher.plan.sandbox import describe_sandbox
from launcher.plan.steps import Step
from launcher.runtimes import get_runtime
from launcher.store.preparations import outcome_stem

NO_THROTTLE = 1 << 20  # only free resources limit how many shards run


def start_script(plan: Plan) -> Path:
    return plan.files.root / "runner.sh"


def render_start_script(plan: Plan, options: dict[str, str | None], group: Group | None = None) -> str:
    """With `options`, it is the batch script of a pack or a group."""
    orders = _orders_file(plan, group)
    lines = [
        "trap : TERM",
        f"[[ $1 != died ]] && {agent_command(plan, 'runner', orders)} && exit",
        f"exec {agent_command(plan, 'runner-died', orders)}",
    ]
    return batch_script(options, lines)


def _orders_file(plan: Plan, group: Group | None) -> Path:
    return plan.files.root / (f"{group.name}.runner.json" if group else "runner.json")


def is_requeueable(plan: Plan, group: Group) -> bool:
    users = (job.task for job in plan.jobs if job.task.name in group.users)
    return any(task.resources.requeue or task.retries or task.continuations for task in users)


def _environment_file(plan: Plan) -> str:
    return str(plan.folder.saved_environment(plan.submission))


def order_runner(plan: Plan, handover: Handover | None) -> SubmitOrders:
    """With no `handover`, the runner is a job of its own: a pack."""
    on_login = plan_preparations(plan) if plan.cluster.prepare_on == LOGIN else []
    first = [LoginPreparation(str(plan.files.batch_script(each.name)), []) for each in on_login]
    pack = JobOrder(WHOLE_RUN, 0, job_name(plan, "pack"), str(start_script(plan)), [], None, [])
    orders = submit_orders(plan, first, [] if handover else [pack])
    return orders._replace(environment=_environment_file(plan), handover=handover)


def render_runner_files(plan: Plan, group: Group | None = None) -> dict[Path, str]:
    """The runner of a `group` has only its tasks. Slurm has waited for the rest."""
    preparations = [] if group else plan_preparations(plan)
    jobs = [job for job in plan.jobs if not group or job.task.name in (*group.users, *group.servers)]
    scripts = {job.task.name: plan.files.root / f"{job.task.name}.steps.sh" for job in jobs}
    earlier = plan.groups[: plan.groups.index(group)] if group else ()
    orders = Orders(
        run_id=plan.run_id,
        submission=plan.submission,
        library=plan.target.library,
        stem=str(plan.folder.runner(plan.submission, group.name if group else None)),
        cancel_marker=str(plan.folder.cancel_marker(plan.submission)),
        environment=None if group else _environment_file(plan),
        queue=_queue_of(plan, group) if group else _queue(plan, preparations),
        tasks={job.task.name: _describe(plan, job, scripts[job.task.name]) for job in jobs},
        wishes={job.task.name: wish_of(job) for job in jobs},
        preparations={each.name: _preparation_command(plan, each) for each in preparations},
        servers={
            job.task.name: sum(job.task.name in each.servers for each in earlier)
            for job in jobs
            if job.task.is_server
        },
        is_requeueable=group is not None and is_requeueable(plan, group),
    )
    files = {scripts[job.task.name]: _render_steps(plan, job) for job in jobs}
    return files | {_orders_file(plan, group): wire.dumps(orders) + "\n"}


def _queue_of(plan: Plan, group: Group) -> list[Queued]:
    def inside(names: Sequence[str]) -> list[str]:
        return [name for name in names if name in group.users]

    return [
        task._replace(
            after_success=inside(task.after_success),
            after_end=inside(task.after_end),
            twins_succeed=inside(task.twins_succeed),
            twins_end=inside(task.twins_end),
        )
        for task in scheduled_work(plan, NO_THROTTLE)
        if task.name in group.users
    ]


def _queue(plan: Plan, preparations: list[Preparation]) -> list[Queued]:
    tasks = [
        task._replace(
            after_success=[
                *task.after_success,
                *(each.name for each in preparations if task.name in each.tasks),
            ]
        )
        for task in scheduled_work(plan, NO_THROTTLE)
    ]
    return tasks + [
        Queued(each.name, [0], [each.after] if each.after else [], [], 1) for each in preparations
    ]


def _preparation_command(plan: Plan, preparation: Preparation) -> list[str]:
    script = str(plan.files.batch_script(preparation.name))
    if plan.cluster.prepare_on == LOGIN:  # it ran before the submission
        return ["test", "-e", f"{outcome_stem(plan.folder, plan.submission, preparation.name)}.done"]
    if plan.cluster.prepare_on is None:
        return ["bash", script]
    options = [f"--job-name={job_name(plan, preparation.name)}", *option_choices(plan, preparation)[-1]]
    return ["env", "-u", "SLURM_JOB_ID", "sbatch", "--quiet", "--wait", *options, script]


def _describe(plan: Plan, job: Job, script: Path) -> AllocationTask:
    sandboxes = {step.name: describe_sandbox(plan, job, step) for step in job.steps}
    return AllocationTask(
        slurm=describe_slurm_task(plan, job, script),
        read_only_images={
            step.name: Image(
                each.runtime, each.image, bool(get_runtime(each.runtime).why_unpacked(step.program))
            )
            for step, each in zip(job.steps, sandboxes.values(), strict=True)
            if each.image and each.isolation.read_only
        },
        may_end_early=_may_end_before_removal(plan, job),
        steps_with_memory=[name for name, each in sandboxes.items() if each.resources.mem_mib],
        apart_from=_apart_from(plan, job),
    )


def _apart_from(plan: Plan, job: Job) -> list[str]:
    if not has_own_nodes(job.task):
        return []
    beside = {name for user in plan.users.get(job.task.name, ()) for name in user.uses}
    others = (each.task for each in plan.jobs if each is not job and each.task.name in beside)
    return [each.name for each in others if has_own_nodes(each)]


def _render_steps(plan: Plan, job: Job) -> str:
    # All of the node's GPUs; see JobDriver._reach_every_gpu.
    setup = ["export SLURM_GPUS_PER_SOCKET=1"] if len(job.steps) > 1 and job.allocation.gpus_per_node else []
    return batch_script({}, step_lines(plan, job, lambda step: _placement(job, step), setup))


def _may_end_before_removal(plan: Plan, job: Job) -> bool:
    """Whether its step has nothing left to do after the ranks but remove a container.

    An entrypoint, MPI or an option such as `--container-save` may still work, or fail, at that point.
    """
    task, wants = job.task, job.task.resources
    is_plain = not (task.own_services or task.isolation.entrypoint or wants.mpi or wants.srun_args)
    return is_plain and plan.container_of(task) is not None and not task.isolation.read_only


def _placement(job: Job, step: Step) -> list[str]:
    wants = step.program.resources
    if len(job.steps) == 1:
        return rank_options(wants)
    return [
        *rank_options(wants),
        *shape_options(wants),
        *("--overlap", "--whole", "--cpu-bind=none"),
        *([] if job.allocation.gpus_per_node else ["--gres=none"]),
        *([f"--mem={slurm_memory(wants.mem_mib)}"] if wants.mem_mib else []),
    ]

"""The files of a submission that runs in a shared allocation. Pure: a plan in, text out."""

import json
from pathlib import Path
from typing import Any

from launcher.backends.slurm.preparation_scripts import option_choices
from launcher.backends.slurm.script import (
    NODELIST,
    batch_script,
    choose_nodes,
    driver_lines,
    gates_in_image,
    job_name,
    slurm_memory,
)
from launcher.backends.slurm.shared.sizes import wish_of
from launcher.backends.slurm.submit_script import submit_script
from launcher.plan.jobs import Job, Plan, scheduled_work
from launcher.plan.preparations import LOGIN, Preparation, plan_preparations
from launcher.plan.sandbox import Sandbox
from launcher.plan.shell import Quoted, assignments, quote
from launcher.plan.steps import Step
from launcher.store.preparations import outcome_stem

NO_THROTTLE = 1 << 20  # only free resources limit how many shards run


def start_script(plan: Plan) -> Path:
    return plan.files.root / "runner.sh"


def render_start_script(plan: Plan, options: dict[str, str | None]) -> str:
    """With `options`, it is the batch script of a pack."""
    lines = [
        assignments(runner=plan.folder.runner(plan.submission), submission=plan.submission),
        f"source {quote(plan.files.library / 'hold/start.sh')} || exit",
        'sb_start_runner "$1"',
    ]
    return batch_script(options, lines)


def render_submit_script(plan: Plan, handover: str) -> str:
    on_login = plan_preparations(plan) if plan.cluster.prepare_on == LOGIN else []
    lines = [
        *(f"bash {quote(plan.files.batch_script(each.name))}" for each in on_login),
        f"sb_save_environment {plan.submission}",
        handover,
    ]
    return submit_script(plan, "hold/submit.sh", lines)


def render_runner_files(plan: Plan) -> dict[Path, str]:
    preparations = plan_preparations(plan)
    scripts = {job.task.name: plan.files.root / f"{job.task.name}.steps.sh" for job in plan.jobs}
    orders = {
        "work": _work(plan, preparations),
        "wishes": {job.task.name: wish_of(job)._asdict() for job in plan.jobs},
        "scripts": scripts,
        "preparations": {each.name: _preparation_command(plan, each) for each in preparations},
        "cancel_marker": plan.folder.cancel_marker(plan.submission),
        "environment": plan.folder.secrets / f"environment-{plan.submission}",
    }
    files = {scripts[job.task.name]: _render_steps(plan, job) for job in plan.jobs}
    return files | {plan.files.root / "runner.json": json.dumps(orders, default=str) + "\n"}


def _work(plan: Plan, preparations: list[Preparation]) -> list[dict[str, Any]]:
    work = scheduled_work(plan, NO_THROTTLE)
    for task in work:
        needed = [each.name for each in preparations if task["name"] in each.tasks]
        task["after_success"] = [*task["after_success"], *needed]
    return work + [
        {
            "name": each.name,
            "shards": [0],
            "after_success": [each.after] if each.after else [],
            "after_end": [],
            "throttle": 1,
        }
        for each in preparations
    ]


def _preparation_command(plan: Plan, preparation: Preparation) -> list[str]:
    script = str(plan.files.batch_script(preparation.name))
    if plan.cluster.prepare_on == LOGIN:  # it ran before the submission
        return ["test", "-e", f"{outcome_stem(plan.folder, plan.submission, preparation.name)}.done"]
    if plan.cluster.prepare_on is None:
        return ["bash", script]
    options = [f"--job-name={job_name(plan, preparation.name)}", *option_choices(plan, preparation)[-1]]
    return ["env", "-u", "SLURM_JOB_ID", "sbatch", "--quiet", "--wait", *options, script]


def _render_steps(plan: Plan, job: Job) -> str:
    images: list[tuple[str, str]] = []  # those that tasks can share, each with its runtime

    def place(step: Step, sandbox: Sandbox) -> tuple[list[str], list[str]]:
        setup, options = [], _placement(job, step)
        if len(job.steps) > 1:
            setup.append(choose_nodes(step))
            if job.allocation.gpus_per_node:  # all of the node's; see sb_reach_every_gpu in slurm/job.sh
                setup.append("export SLURM_GPUS_PER_SOCKET=1")
        if sandbox.image and sandbox.isolation.read_only:
            runtime, image = sandbox.runtime, sandbox.image
            if runtime == "pyxis":
                options.append(Quoted('${sb_kept_image:+"--container-name=$sb_kept_image:no_exec"}'))
            if (runtime, image) not in images:
                images.append((runtime, image))
            setup.append(f"export sb_kept_image=${{sb_kept_images[{images.index((runtime, image))}]}}")
        return setup, options

    lines = ["#!/bin/bash", assignments(may_end_before_removal=_may_end_before_removal(plan, job))]
    lines += driver_lines(plan, job, "hold/steps.sh", place)
    lines.append(assignments(read_only_images=[word for pair in images for word in pair]))
    lines += gates_in_image(plan, job, ["--overlap", "--gres=none", "--mem=0"])
    return "\n".join([*lines, "", 'sb_run_shard "$@"', ""])


def _may_end_before_removal(plan: Plan, job: Job) -> bool:
    """For hold/removal.sh: whether its step has nothing left to do after the ranks but remove a container.

    An entrypoint, MPI or an option such as `--container-save` may still work, or fail, at that point.
    """
    task, wants = job.task, job.task.resources
    is_plain = not (task.services or task.isolation.entrypoint or wants.mpi or wants.srun_args)
    return is_plain and plan.container_of(task) is not None and not task.isolation.read_only


def _placement(job: Job, step: Step) -> list[str]:
    wants = step.program.resources
    options = [Quoted('"--job-name=$sb_step_name"'), "--kill-on-bad-exit=1", "--wait=0"]
    options += [f"--mpi={wants.mpi}"] if wants.mpi else []
    if len(job.steps) == 1:
        return [*options, Quoted('"${sb_room[@]}"')]
    return [
        *options,
        NODELIST,
        f"--nodes={wants.nodes}",
        f"--ntasks={wants.nodes * wants.ntasks_per_node}",
        f"--ntasks-per-node={wants.ntasks_per_node}",
        *("--overlap", "--whole", "--cpu-bind=none"),
        *([] if job.allocation.gpus_per_node else ["--gres=none"]),
        f"--mem={slurm_memory(wants.mem_mib)}" if wants.mem_mib else Quoted('"${sb_room[5]}"'),  # the seat's
    ]

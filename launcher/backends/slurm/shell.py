"""An interactive shell in a job's sandbox, under salloc."""

import os
from pathlib import Path

from launcher.backends.slurm.preparation_scripts import prepare_in_allocation
from launcher.backends.slurm.script import allocation_options, command_line_options, job_name, srun_lines
from launcher.plan.jobs import Plan
from launcher.plan.sandbox import describe_sandbox
from launcher.plan.shell import quote


def shell_script(plan: Plan, attempt: Path, placement: list[str]) -> list[str]:
    """The bash that starts the shell from the login node, once the allocation exists."""
    job = plan.jobs[0]
    step, sandbox = job.steps[0], describe_sandbox(plan, job, job.steps[0])
    command = sandbox.entry_command("interactive")
    return [
        f"sb_on_login_node=1; cd -- {quote(attempt)} || exit",
        *prepare_in_allocation(plan, attempt / ".private"),
        *srun_lines(plan, job, step, [*placement, *(["--pty"] if os.isatty(0) else [])], command),
    ]


def salloc_command(plan: Plan, attempt: Path) -> list[str]:
    job, script = plan.jobs[0], shell_script(plan, attempt, ["--nodes=1", "--ntasks=1"])
    wanted = allocation_options(job.allocation, plan.cluster.gpu_option) | {
        "job-name": job_name(plan, job.task.name)
    }
    return ["salloc", *command_line_options(wanted), "bash", "-c", "\n".join(script)]

"""One job of a plan, as the SlurmExecutor and the Script that nemo-run is given."""

from typing import Any

from launcher.backends.nemo.executors import executor_fields
from launcher.backends.nemo.package import import_nemo_run
from launcher.backends.slurm.script import batch_options
from launcher.plan.jobs import Job, Plan
from launcher.plan.shell import join, quote

# nemo-run passes --requeue to sbatch whatever the script says, and fills its output with a shell trace.
SET_BY_THE_JOB = ("requeue", "no-requeue", "output")


def describe_job(
    plan: Plan, job: Job, offset: int, tunnel: Any, more_options: dict[str, str | None]
) -> tuple[Any, Any]:
    """Returns (Script, SlurmExecutor). The Script is a dummy that never runs.

    Our batch script is started from `setup_lines`, the only place outside nemo-run's own srun. Gates,
    services and the time limit need the whole allocation, and must outlive the ranks.
    """
    run = import_nemo_run()
    options = batch_options(plan, job) | more_options
    command = [plan.files.library / "nemo/job.sh", plan.files.batch_script(job.task.name), offset]
    script = run.Script("never-reached")
    lines = [
        "set +vx",
        f'exec >>{quote(plan.folder.records)}/"slurm-$SLURM_JOB_ID.log" 2>&1',
        str(executor_fields(plan.cluster).get("setup_lines", "")),
        f"exec bash {join(command)}",
    ]
    executor = run.SlurmExecutor(
        account=None,
        time=None,
        job_name_prefix="sandbox.",
        tunnel=tunnel,
        packager=run.Packager(),
        # This image is never started. Without one, nemo-run rewrites every "/nemo_run" in our paths.
        container_image="unused",
        poll_estimated_start_time=False,
        # nemo-run quotes for a shell, but sbatch takes a backslash as an escape inside quotes too.
        additional_parameters={
            name.replace("-", "_"): True if value is None else value.replace("\\", "\\\\")
            for name, value in options.items()
            if name not in SET_BY_THE_JOB
        },
        setup_lines="\n".join(["", *lines, ""]),
    )
    return script, executor

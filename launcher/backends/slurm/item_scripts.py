"""The files with which a task's items become jobs; see agent/items/jobs.py. Pure: a plan in, text out."""

from pathlib import Path

from launcher.agent import wire
from launcher.agent.items.jobs import ItemJobs, jobs_file
from launcher.backends.slurm.preparation_scripts import preparation_options
from launcher.backends.slurm.script import agent_command, batch_script, job_name, spec_file
from launcher.plan.items import describe_items
from launcher.plan.jobs import Plan


def closing_name(task: str) -> str:
    return f"{task}+end"


def render_item_files(plan: Plan) -> dict[Path, str]:
    specs = [(job, spec) for job in plan.jobs if (spec := describe_items(plan, job))]
    files = {}
    for job, spec in specs:
        path, end = Path(jobs_file(str(plan.files.root), spec.task)), f".{plan.submission}.{plan.run_id}"
        jobs = ItemJobs(
            items=spec,
            script=str(plan.files.batch_script(spec.task)),
            spec=str(spec_file(plan, spec.task)),
            name_start=job_name(plan, spec.task).removesuffix(f"0{end}"),
            name_end=end,
            throttle=job.throttle,
            environment=str(plan.folder.saved_environment(plan.submission)),
            sharing=[each.task for _, each in specs],
        )
        options = preparation_options(plan, job) | {"requeue": None, "open-mode": "append"}
        for name in ("no-requeue", "cpus-per-task"):
            options.pop(name, None)
        files[path] = wire.dumps(jobs) + "\n"
        files[plan.files.batch_script(closing_name(spec.task))] = batch_script(
            options, [f"exec {agent_command(plan, 'close-items', path)}"]
        )
    return files

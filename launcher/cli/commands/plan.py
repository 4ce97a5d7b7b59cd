"""Showing what `run` would submit."""

from typing import Any

import click

from launcher.api.submit.planning import Preview, preview
from launcher.cli.options import OVERRIDES_HELP, json_option, pipeline_options
from launcher.cli.render.output import one_line, print_table, show, show_json, tell
from launcher.config.resolve import resolve_file
from launcher.model.pipeline import Resolution
from launcher.model.units import format_bytes, format_time
from launcher.plan.jobs import Job, Plan


@click.command(epilog=OVERRIDES_HELP)
@pipeline_options
@click.option("--brief", is_flag=True, help="Show only the table of tasks, without the scripts.")
@click.option("--origins", is_flag=True, help="Show where each value was set, instead of the scripts.")
@json_option
def plan(
    file: str, overrides: tuple[str, ...], brief: bool, origins: bool, as_json: bool, **flags: Any
) -> int:
    """Show what `run` would submit, scripts included.

    It changes nothing, and needs no network and no cluster.
    """
    return show_plan(resolve_file(file, overrides, **flags), as_json=as_json, brief=brief, origins=origins)


def show_plan(
    resolution: Resolution, *, as_json: bool = False, brief: bool = False, origins: bool = False
) -> int:
    planned = preview(resolution)
    if as_json:
        sources = {
            key: {"layer": each.layer, "place": each.place} for key, each in resolution.origins.items()
        }
        show_json(planned.describe() | ({"origins": sources} if origins else {}))
    else:
        _print_tasks(planned)
        if origins:
            show()
            rows = [
                [key, each.layer, each.place, each.excerpt.strip()]
                for key, each in resolution.origins.items()
            ]
            print_table(["KEY", "FROM", "PLACE", "TEXT"], rows)
        elif not brief:
            show("".join(f"\n==> {name} <==\n{text}" for name, text in planned.scripts.items()).rstrip())
    for warning in planned.warnings:
        tell(f"warning: {warning}")
    return 0


def _print_tasks(planned: Preview) -> None:
    pipeline, plan = planned.resolution.pipeline, planned.plan
    jobs = {job.task.name: job for job in plan.jobs}
    show(f"{one_line(pipeline.job_name)} on {plan.cluster.name}")
    if pipeline.note:
        show(one_line(pipeline.note))
    rows = [
        [task.name, ", ".join(task.needs), *_describe(plan, jobs.get(task.name))] for task in pipeline.tasks
    ]
    servers = (job for job in plan.jobs if job.task.is_server)
    rows += [[job.task.name, ", ".join(job.task.needs), *_describe(plan, job)] for job in servers]
    print_table(["TASK", "NEEDS", "RESOURCES", "SANDBOX"], rows)
    for group in plan.groups:
        show(f"job {group.name} holds {', '.join(group.servers)} for {', '.join(group.users)}")
    if plan.target.assumptions:
        show(f"assumed, since `plan` does not contact the target: {'; '.join(plan.target.assumptions)}")


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _describe(plan: Plan, job: Job | None) -> tuple[str, str]:
    if job is None:
        return "skipped", ""
    wants, runtime, items = job.allocation, plan.runtime_of(job.task), job.task.for_each
    parts = [
        f"{_counted(wants.nodes, 'node')} x {_counted(wants.ntasks_per_node, 'rank')}",
        wants.gpus_per_node and f"{wants.gpus} GPU/node",
        wants.cpus_per_task and f"{_counted(wants.cpus_per_task, 'CPU')}/rank",
        wants.mem_mib is not None
        and f"{format_bytes(wants.mem_mib << 20) if wants.mem_mib else 'all'} memory/node",
        f"a shard for each {items.files} of {items.task}"
        if items
        else wants.array and f"{len(job.shards)} shards",
        wants.time_seconds and format_time(wants.time_seconds),
        plan.cluster.has_own_nodes and wants.partition,
        *(f"service {service.name}" for service in job.task.own_services),
        *(f"uses {name}" for name in job.task.uses),
    ]
    sandbox = runtime if runtime == "host" else f"{runtime} {wants.container}"
    return ", ".join(str(part) for part in parts if part), sandbox

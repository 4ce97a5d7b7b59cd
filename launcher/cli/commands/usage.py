"""The resources that runs used, compared with what they requested."""

from typing import Any

import click

from launcher.api.run import open_run
from launcher.cli.options import RUN_HELP, complete_run, json_option
from launcher.cli.render.output import duration, print_table, show, show_json
from launcher.store.files import format_size


def _size(mebibytes: float | None) -> str | None:
    return format_size(mebibytes * 2**20) if mebibytes else None


def _of(used: object, asked: object) -> str:
    return f"{'?' if used is None else used}" + (f" of {asked}" if asked else "")


def _cells(report: dict[str, Any]) -> list[object]:
    used, asked = report["usage"], report["asked"]
    load = "?" if used["gpu_utilization"] is None else f"{used['gpu_utilization']:.0f}%"
    gpus = (
        f"{used['gpu_hours'] or 0:.3g} hours, load {load}, peak {_size(used['peak_gpu_memory_mib']) or '?'}"
    )
    return [
        report["task"],
        report["state"],
        _of(duration(report["longest_seconds"]), asked["time_seconds"] and duration(asked["time_seconds"])),
        "?" if used.get("startup_seconds") is None else f"{used['startup_seconds']:.1f}s",
        _of(report["mean_cpus"], asked["cpus"]),
        _of(_size(used["peak_memory_mib"]), _size(asked["memory_mib"])),
        gpus if asked["gpus"] else "",
    ]


@click.command(epilog=RUN_HELP)
@click.argument("names", nargs=-1, required=True, metavar="RUN...", shell_complete=complete_run)
@json_option
def usage(names: tuple[str, ...], as_json: bool) -> None:
    """Compare the resources that tasks used with those requested, and suggest changes.

    STARTUP is the time before the command began, added up over all shards and attempts.
    MEMORY is the highest peak on any one node. A task that ran for less than a second has no samples.
    """
    runs = [{"run_id": run.run_id, "tasks": run.usage()} for run in map(open_run, names)]
    if as_json:
        show_json(runs)
        return
    for position, run in enumerate(runs):
        show("\n" * bool(position) + f"run {run['run_id']}")
        reports: Any = run["tasks"]
        print_table(
            ["TASK", "STATE", "TIME", "STARTUP", "CPUS", "MEMORY", "GPUS"], list(map(_cells, reports))
        )
        for report in reports:
            for advice in report["advice"]:
                show(f"{report['task']}: {advice}")

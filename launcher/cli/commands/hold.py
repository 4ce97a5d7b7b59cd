"""Allocations that many runs share."""

from typing import Any

import click

from launcher.api import holds
from launcher.cli.options import cluster_option, json_option
from launcher.cli.render.output import show, show_json, show_list, tell
from launcher.model.units import format_time


@click.group()
def hold() -> None:
    """Keep a Slurm allocation, so that runs skip the queue.

    A hold is a Slurm job that waits for work. Start one, then use it with `launcher run FILE --in NAME`.
    """


@hold.command()
@click.argument("name", default="default")
@cluster_option
@click.option("--nodes", metavar="N", help="The number of nodes. Default: 1.")
@click.option("--gpus", metavar="N", help="GPUs on each node.")
@click.option("--cpus", metavar="N", help="CPUs on each node. Default: the profile's, or 4 for each GPU.")
@click.option("--mem", metavar="SIZE", help="Memory on each node, such as 64G.")
@click.option("--time", metavar="TIME", help="The hold's time limit, such as 4h.")
@click.option("--partition", metavar="NAME", help="The Slurm partition.")
@click.option(
    "--idle",
    metavar="TIME",
    default="30m",
    help="Release the hold after it has been idle this long. Default: 30m.",
)
@json_option
def start(name: str, cluster: str | None, as_json: bool, **flags: Any) -> None:
    """Submit a hold, without waiting for it to start.

    NAME is what you pass to --in later. If you leave it out, it is `default`.
    """
    started = holds.start_hold(name, cluster, **flags)
    show_json(started) if as_json else show(name)
    where = f" --cluster {cluster}" if cluster else ""
    tell(f"hold {name} is job {started['job_id']}; use it with `launcher run FILE{where} --in {name}`")


@hold.command()
@cluster_option
@json_option
def ls(cluster: str | None, as_json: bool) -> None:
    """List your holds, their time left and their runs."""
    empty = "you have no hold on this cluster; `launcher hold start` queues one"
    show_list(
        holds.list_holds(cluster), ["NAME", "JOB", "STATE", "NODES", "LEFT", "RUNS"], _row, as_json, empty
    )


def _row(listed: dict[str, Any]) -> list[str]:
    state = listed["state"] + (f" ({listed['reason']})" if listed["reason"] else "")
    left = "unlimited" if listed["seconds_left"] is None else format_time(max(1, listed["seconds_left"]))
    return [listed["name"], listed["job_id"], state, str(listed["nodes"]), left, " ".join(listed["runs"])]


@hold.command()
@click.argument("name", default="default")
@cluster_option
@json_option
def release(name: str, cluster: str | None, as_json: bool) -> None:
    """End a hold, and give its nodes back.

    Tasks that are still running in it are cancelled. `launcher resume` runs them again.
    """
    released = holds.release_hold(name, cluster)
    if as_json:
        show_json(released)
    tell(f"hold {name} is released" + "".join(f"; run {run} ends with it" for run in released["runs"]))

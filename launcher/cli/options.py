"""Arguments that several commands share."""

from collections.abc import Callable
from functools import partial
from typing import Any

import click

from launcher.cli.signals import cancel_on_exit_option
from launcher.errors import InputError, LauncherError

Decorator = Callable[[Any], Any]


def together(*decorators: Decorator) -> Decorator:
    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


class TakesWords(click.Command):
    """Its function gets what follows `--` as `words`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:end])
        ctx.params["words"] = tuple(args[end + 1 :])
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- WORDS...]"]


def complete_run(context: click.Context, parameter: click.Parameter, begun: str) -> list[str]:
    from launcher.store.runs import run_ids

    return [name for name in ["last", *run_ids()[::-1]] if name.startswith(begun)]


def _complete_cluster(context: click.Context, parameter: click.Parameter, begun: str) -> list[str]:
    from launcher.config.profiles import all_clusters

    try:
        return [cluster.name for cluster in all_clusters() if cluster.name.startswith(begun)]
    except LauncherError:
        return []


def _parse_time(flag: str, text: str, bare_unit: int) -> int:
    from launcher.model.units import parse_time

    try:
        return parse_time(text, bare_unit)
    except ValueError as error:
        raise InputError(f"{flag}: {error}") from None


def _parse_age(context: click.Context, parameter: click.Parameter, text: str | None) -> int | None:
    from launcher.model.units import parse_age

    try:
        return None if text is None else parse_age(text)
    except ValueError as error:
        raise InputError(f"--older-than: {error}") from None


def parse_timeout(context: click.Context, parameter: click.Parameter, text: str | None) -> float | None:
    """The seconds of `--timeout`, where a bare number is seconds. None is no limit."""
    if text is None:
        return None
    is_number = text.replace(".", "", 1).isdecimal()
    return float(text) if is_number else _parse_time("--timeout", text, bare_unit=1) or None


RUN_HELP = (
    "RUN is `last` for the newest run, a tag, or an id from `launcher ls`. "
    "The start of an id, or its last six characters, is enough. To read a teammate's run, give its path."
)
OVERRIDES_HELP = (
    "FILE is a pipeline file. KEY=VALUE overrides one of its values, as in train.slurm_config.nodes=4 "
    "for a task's key, or lr=0.1 for a global variable. WORDS are added to the args of its script."
)
json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print the result as JSON. Other output goes to stderr."
)
run_argument = click.argument("name", metavar="RUN", shell_complete=complete_run)
runs_argument = click.argument("names", nargs=-1, metavar="[RUN]...", shell_complete=complete_run)
selection_options = together(
    click.option(
        "--name", multiple=True, metavar="NAME", help="Only runs with this job_name, which may be a glob."
    ),
    click.option("--tag", multiple=True, metavar="TAG", help="Only runs with this tag."),
    click.option(
        "--since", metavar="WHEN", help="Only runs that began since then: an age such as 2d, or a date."
    ),
    click.option(
        "--where",
        multiple=True,
        metavar="KEY=VALUE",
        help="Only where a variable, swept name, override or option had this value. May be repeated.",
    ),
)
tag_option = click.option(
    "--tag", "tags", multiple=True, metavar="TAG", help="Name the run; see `launcher tag`. May be repeated."
)
older_than_option = partial(click.option, "--older-than", "age", metavar="AGE", callback=_parse_age)
file_argument = click.argument("file", type=click.Path(readable=False))
overrides_argument = click.argument("overrides", nargs=-1, metavar="[KEY=VALUE]...")
cluster_option = click.option(
    "--cluster",
    metavar="NAME",
    shell_complete=_complete_cluster,
    help="Where to run: a profile in clusters.yaml, `local`, or `slurm` on a login node.",
)
runtime_option = click.option(
    "--runtime",
    metavar="NAME",
    help="docker, podman, pyxis, enroot, apptainer, or host for no container. Default: detected.",
)

target_options = together(
    cluster_option,
    runtime_option,
    click.option("--image", metavar="IMAGE", help="Use this container image for every task."),
    click.option("--gpus", metavar="N|none", help="Give every task this many GPUs on each node."),
)
in_option = click.option(
    "--in",
    "hold",
    metavar="NAME",
    help="Skip the queue: use an existing allocation, given as a hold's name or a Slurm job id.",
)
allocation_options = together(
    in_option,
    click.option(
        "--pack",
        type=click.IntRange(0),
        metavar="N",
        help="On Slurm, run all tasks in one job, sized to fit the largest task N times. "
        "With 0, each task is its own job.",
    ),
    click.option(
        "--time",
        metavar="TIME",
        help="The time limit of a pack's or a shared service's job. Default: from the tasks' limits.",
    ),
)
pipeline_flags = together(
    target_options,
    allocation_options,
    click.option("--only", multiple=True, metavar="TASK", help="Run only this task. May be repeated."),
    click.option(
        "--test-level",
        type=click.IntRange(0),
        default=0,
        metavar="N",
        help="Skip the pipeline if its test_level is greater than N (default 0).",
    ),
)
pipeline_options = together(file_argument, overrides_argument, pipeline_flags)
submission_options = together(
    click.option("--detach", "-d", is_flag=True, help="Submit the run and print its id, without waiting."),
    cancel_on_exit_option,
    click.option("--no-cache", is_flag=True, help="Reinstall the requirements instead of using the cache."),
    click.option(
        "--no-check",
        is_flag=True,
        help="Do not check mounts, image files, disk space and partition limits before submitting.",
    ),
    json_option,
)
from_option = click.option(
    "--from",
    "source",
    metavar="RUN",
    shell_complete=complete_run,
    help="Take the outputs of the tasks that do not run now from this earlier run (an id, tag or path).",
)
continue_option = click.option(
    "--continue",
    "continued",
    metavar="RUN",
    shell_complete=complete_run,
    help="Start each task with a copy of its outputs of this earlier run, for example to train for longer.",
)
rerun_options = together(
    click.option(
        "--rerun",
        multiple=True,
        metavar="TASK",
        help="Run this task and those that depend on it, even if they already succeeded. May be repeated.",
    ),
    click.option("--no-reuse", is_flag=True, help="Ignore `reuse`: take no results from earlier runs."),
)

"""Model-Optimizer's spelling of the command: `launcher --yaml FILE [KEY=VALUE...] --yes`."""

import sys
from contextlib import nullcontext
from typing import Any

import click

from launcher.errors import InputError

_OWN_OPTIONS = ("--yaml", "--yes", "-y", "--no-confirm", "--dryrun", "--to-yaml")


def is_upstream_spelling(argv: list[str]) -> bool:
    """Whether `argv` (without the program's name) has Model-Optimizer's options and no subcommand."""
    if not argv or not argv[0].startswith("-"):
        return bool(argv) and "=" in argv[0]
    return any(word.partition("=")[0] in _OWN_OPTIONS or word.startswith("pipeline=@") for word in argv)


def main(argv: list[str]) -> int:
    try:
        return int(_command.main(argv, prog_name="launcher", standalone_mode=False))
    except click.UsageError as error:
        raise InputError(f"{error.format_message()} See `launcher --yaml FILE --help`.") from None


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("arguments", nargs=-1, metavar="[KEY=VALUE]...")
@click.option("--yaml", "file", metavar="FILE", help="The pipeline file; or give pipeline=@FILE.")
@click.option("--yes", "-y", "--no-confirm", "confirmed", is_flag=True, help="Submit without asking.")
@click.option("--dryrun", "--dry-run", "dry_run", is_flag=True, help="Show the plan, and submit nothing.")
@click.option("--to-yaml", "out", metavar="OUT", help="Write the resolved pipeline, and submit nothing.")
@click.option("--detach", is_flag=True, help="Submit without waiting. Same as detach=true.")
@click.option(
    "--test-level",
    type=click.IntRange(0),
    default=0,
    help="Skip the pipeline if its test_level is greater than this (default 0).",
)
@click.option("--runtime", help="Use this container runtime.")
@click.option("--image", help="Use this image for every task.")
@click.option("--gpus", metavar="N|none", help="GPUs on each node, for every task.")
@click.option("--only", multiple=True, metavar="TASK", help="Run only this task.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
@click.option("--verbose", "-v", is_flag=True, hidden=True, expose_value=False)  # it always is
def _command(
    arguments: tuple[str, ...],
    file: str | None,
    confirmed: bool,
    dry_run: bool,
    out: str | None,
    detach: bool,
    as_json: bool,
    **flags: Any,
) -> int:
    """Run a pipeline on Slurm at $SLURM_HOST or, with hf_local=DIR, in Docker on this machine.

    Other arguments: job_name=, job_dir=, user=, identity=, detach=true, and pipeline.KEY=VALUE.
    """
    from launcher.api.submit.inputs import naming_what_is_missing
    from launcher.config.merge.pipeline import Options
    from launcher.config.modelopt_arguments import resolve_arguments

    only_shows = dry_run or out is not None
    with nullcontext() if only_shows else naming_what_is_missing():
        launch = resolve_arguments(file, arguments, Options(**flags), dry_run=only_shows)
    if out is not None:
        from launcher.cli.render.files import write_pipeline
        from launcher.config.fields.dump import to_yaml

        write_pipeline(out, to_yaml(launch.resolution.pipeline, launch.resolution.feeds.filled_in))
        if not dry_run:
            return 0
    if dry_run:
        from launcher.cli.commands.plan import show_plan

        return show_plan(launch.resolution, as_json=as_json)
    cluster, pipeline = launch.resolution.cluster, launch.resolution.pipeline
    if not confirmed and not _agrees(f"Run {pipeline.job_name} on {cluster.host or cluster.name}?"):
        click.echo("Nothing was submitted.", err=True)
        return 1
    from launcher.cli.commands.run import run_resolution

    return run_resolution(launch.resolution, detach=detach or launch.detach, as_json=as_json)


def _agrees(question: str) -> bool:
    if not (sys.stdin and sys.stdin.isatty()):
        raise InputError(
            "there is no terminal to ask for confirmation; add --yes to submit, or --dryrun to see the plan"
        )
    return click.confirm(question, err=True)

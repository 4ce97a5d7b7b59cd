"""NeMo Evaluator Launcher's command line."""

import os
from collections.abc import Callable
from typing import Any

import click

from launcher.cli.options import (
    cluster_option,
    in_option,
    json_option,
    runtime_option,
    submission_options,
    together,
)

_configuration_options: Callable[[Any], Any] = together(
    click.option(
        "--config",
        metavar="FILE",
        help="The configuration file. Default: nemo-evaluator-launcher's default.yaml.",
    ),
    click.option(
        "--override",
        "-o",
        "overrides",
        multiple=True,
        metavar="KEY=VALUE",
        help="A Hydra override. May be repeated.",
    ),
    click.option(
        "--tasks", "-t", multiple=True, metavar="NAME", help="Run only this benchmark. May be repeated."
    ),
    click.option(
        "--config-mode",
        "--config_mode",
        type=click.Choice(["hydra", "raw"]),
        default="hydra",
        help="With raw, the file is read as it is, without Hydra. Default: hydra.",
    ),
    click.option(
        "--env-file",
        "--env_file",
        metavar="FILE",
        help="Load environment variables from this file, unless they are already set. Default: ./.env",
    ),
    cluster_option,
    runtime_option,
    click.option("--gpus", metavar="N|none", help="GPUs on each node of each server."),
    in_option,
    click.option(
        "--share-servers",
        is_flag=True,
        help="Start the deployment and each auxiliary server once for all benchmarks.",
    ),
)


@click.group()
def nel() -> None:
    """Run NeMo Evaluator Launcher's configurations unchanged."""


@nel.command()
@_configuration_options
@click.option("--dry-run", "--dry_run", "-n", is_flag=True, help="Show the plan, and submit nothing.")
@click.option(
    "--to-yaml", "out", metavar="OUT", help="Write the equivalent pipeline file, and submit nothing."
)
@click.option(
    "--config-output",
    "--config_output",
    metavar="DIR",
    help="Save the composed configuration in this folder.",
)
@submission_options
def run(
    dry_run: bool,
    out: str | None,
    config_output: str | None,
    detach: bool,
    no_cache: bool,
    no_check: bool,
    as_json: bool,
    **request: Any,
) -> int:
    """Run the evaluations, show their logs and wait for them.

    It takes the files and options of `nemo-evaluator-launcher run`. The result is an ordinary run,
    so `launcher status`, `logs`, `why`, `resume` and `results` work on it.
    """
    from launcher.api import nel as api
    from launcher.api.submit.submission import Choices
    from launcher.cli.commands.plan import show_plan
    from launcher.cli.commands.run import attach
    from launcher.cli.render.files import write_pipeline
    from launcher.cli.render.output import tell

    if out == "-" and (as_json or dry_run):
        raise click.UsageError("`--to-yaml -` prints to stdout, as do --json and --dry-run; name a file")
    if config_output is not None and (dry_run or out is not None):
        raise click.UsageError("--config-output needs a run, and --dry-run and --to-yaml start none; drop it")
    translation = api.read(only_shows=dry_run, **request)
    if out is not None:
        config = os.path.expanduser(request["config"] or "")
        if config and os.path.exists(out) and os.path.samefile(out, config):
            raise click.UsageError(f"--to-yaml would overwrite the configuration, {out}; name another file")
        write_pipeline(out, translation.pipeline_yaml)
    if dry_run or (out is not None and as_json):
        return show_plan(translation.resolution, as_json=as_json)
    for warning in translation.resolution.warnings:
        tell(f"warning: {warning}")
    if out is not None:
        return 0
    choices = Choices(not no_cache, not no_check)
    return attach(lambda own: api.start(translation, own, config_output), choices, detach, as_json)


@nel.command()
@_configuration_options
@click.option("--canary", is_flag=True, help="Also run a small test job for each distinct sandbox.")
@json_option
def check(canary: bool, as_json: bool, **request: Any) -> int:
    """Check a configuration against the real machine or cluster.

    It makes the same checks as `launcher check`.
    """
    from launcher.api import nel as api
    from launcher.api.checks.check import Finding
    from launcher.api.submit.submission import Choices
    from launcher.cli.commands.check import check_resolution

    translation = api.read(**request)
    count = translation.spare_loads
    advice = (
        f"each benchmark starts its own; --share-servers would save {count} model load{'s' * (count > 1)}"
    )
    more = [Finding("servers", "ok", advice)] if count else []
    return check_resolution(translation.resolution, Choices(), canary, as_json, more)

"""`check` tests a pipeline against its target, and `doctor` tests this machine."""

import sys
from collections.abc import Sequence
from typing import Any

import click

from launcher.api.checks.canary import canary_of
from launcher.api.checks.check import Finding, check_pipeline
from launcher.api.checks.doctor import abilities
from launcher.api.run import Run, Status, open_source
from launcher.api.submit.inputs import resolve_for_running
from launcher.api.submit.submission import Choices, submit_resolution
from launcher.cli.commands.run import attach
from launcher.cli.options import (
    OVERRIDES_HELP,
    TakesWords,
    continue_option,
    from_option,
    json_option,
    pipeline_options,
    rerun_options,
)
from launcher.cli.render.output import print_table, show_json, tell
from launcher.errors import TargetError
from launcher.model.pipeline import Resolution


@click.command(cls=TakesWords, epilog=OVERRIDES_HELP)
@pipeline_options
@from_option
@continue_option
@rerun_options
@click.option(
    "--canary",
    is_flag=True,
    help="Also run a small test job for each distinct sandbox, which installs its requirements.",
)
@json_option
def check(
    file: str,
    overrides: tuple[str, ...],
    source: str | None,
    continued: str | None,
    rerun: tuple[str, ...],
    no_reuse: bool,
    canary: bool,
    as_json: bool,
    **flags: Any,
) -> int:
    """Check a pipeline against the real machine or cluster.

    It checks ssh, Slurm, the runtime, images, mounts, disk space and `host:` variables, and says which
    tasks would be reused. Only --canary submits a job.
    """
    resolution = resolve_for_running(file, overrides, **flags)
    choices = Choices(source=open_source(source, continued), rerun=rerun, may_reuse=not no_reuse)
    return check_resolution(resolution, choices, canary, as_json)


def check_resolution(
    resolution: Resolution, choices: Choices, canary: bool, as_json: bool, more: Sequence[Finding] = ()
) -> int:
    findings = [*check_pipeline(resolution, tell, choices.basis(resolution)), *more]
    print_table(
        ["CHECK", "RESULT", "DETAIL"], [each[:3] for each in findings], sys.stderr if as_json else sys.stdout
    )
    code = min((each.exit_code for each in findings if each.exit_code), default=0)
    statuses: list[Status] = []
    if canary and not code:
        small = canary_of(resolution)
        code = attach(
            lambda own: Run(*submit_resolution(small, own)), Choices(), False, as_json, statuses.append
        )
    if as_json:
        checks = [{"check": each.check, "result": each.result, "detail": each.detail} for each in findings]
        errors = [each.problem.describe() for each in findings if each.problem]
        show_json(
            {"ok": code == 0, "checks": checks, "canary": next(iter(statuses), None)}
            | ({"errors": errors} if errors else {})
        )
    return code


@click.command()
@json_option
def doctor(as_json: bool) -> int:
    """Show which tools and runtimes work on this machine."""
    found = list(abilities())
    rows = [[each.name, "ok" if each.works else "no", each.detail] for each in found]
    if as_json:
        show_json([ability._asdict() for ability in found])
    else:
        print_table(["WHAT", "WORKS", "DETAIL"], rows)
    return TargetError.exit_code if any(each.essential and not each.works for each in found) else 0

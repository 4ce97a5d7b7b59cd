"""The commands that start, follow and stop a run. They share its exit code."""

import sys
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from launcher.api.run import Run, Status, open_run, open_source
from launcher.cli.options import (
    OVERRIDES_HELP,
    RUN_HELP,
    TakesWords,
    allocation_options,
    cluster_option,
    continue_option,
    from_option,
    json_option,
    overrides_argument,
    parse_timeout,
    pipeline_flags,
    rerun_options,
    run_argument,
    submission_options,
    tag_option,
)
from launcher.cli.render.follow import LogFeed, follow
from launcher.cli.render.output import show_json, tell, write
from launcher.cli.render.summary import has_succeeded, print_summary
from launcher.errors import INTERRUPTED, TIMED_OUT
from launcher.model.ranges import parse_ranges

if TYPE_CHECKING:
    from launcher.api.submit.submission import Choices, Launched
    from launcher.model.pipeline import Resolution


@click.command(cls=TakesWords, epilog=OVERRIDES_HELP)
@click.argument("file", type=click.Path(readable=False), required=False)
@overrides_argument
@click.option(
    "-c",
    "inline",
    metavar="CMD",
    help="Run this bash command instead of a pipeline file. Without --pack, --time sets its time limit.",
)
@click.option("--reqs", multiple=True, metavar="REQS", help="With -c: pip requirements. May be repeated.")
@click.option(
    "--multirun",
    "-m",
    is_flag=True,
    help="Start a run for each combination of the values that KEY=A,B and WORDS list, as Hydra does.",
)
@tag_option
@pipeline_flags
@from_option
@continue_option
@rerun_options
@submission_options
def run(
    file: str | None,
    overrides: tuple[str, ...],
    inline: str | None,
    reqs: tuple[str, ...],
    multirun: bool,
    tags: tuple[str, ...],
    words: tuple[str, ...],
    source: str | None,
    continued: str | None,
    rerun: tuple[str, ...],
    no_reuse: bool,
    detach: bool,
    no_cache: bool,
    no_check: bool,
    as_json: bool,
    **flags: Any,
) -> int:
    """Run a pipeline, show its logs and wait for it.

    Ctrl-C cancels the run. If this command ends any other way, the run continues.
    """
    from launcher.api.submit.inputs import resolve_for_running
    from launcher.config.resolve import resolve_command

    if inline is not None:
        if file is not None and "=" not in file:
            raise click.UsageError(
                f"unexpected argument {file!r}: -c runs a command instead of a file; quote the whole command"
            )
        resolve, overrides = partial(resolve_command, inline, reqs=reqs), (*filter(None, [file]), *overrides)
    elif file is None:
        raise click.UsageError("Missing argument 'FILE'. Give a pipeline file, or a command with -c.")
    elif reqs:
        raise click.UsageError("--reqs only works with -c; in a pipeline file, set the task's `reqs`")
    else:
        resolve = partial(resolve_for_running, file)
    earlier = {"source": open_source(source, continued), "rerun": rerun, "may_reuse": not no_reuse}
    choices: dict[str, Any] = {"use_cache": not no_cache, "check": not no_check, "tags": tags, **earlier}
    if not multirun:
        return run_resolution(resolve(overrides, words=words, **flags), detach, as_json, **choices)
    from launcher.api.submit.submission import Choices
    from launcher.cli.commands.multirun import run_together
    from launcher.config.multirun import combinations

    resolutions = [resolve(own, words=added, **flags) for own, added in combinations(overrides, words)]
    return run_together(resolutions, Choices(**choices), detach, as_json)


def run_resolution(resolution: "Resolution", detach: bool, as_json: bool, **choices: Any) -> int:
    """`choices` are fields of `Choices`."""
    from launcher.api.submit.submission import Choices, submit_resolution

    for warning in resolution.warnings:
        tell(f"warning: {warning}")
    return attach(lambda own: Run(*submit_resolution(resolution, own)), Choices(**choices), detach, as_json)


@click.command(epilog=RUN_HELP)
@run_argument
@overrides_argument
@click.option(
    "--current-code",
    is_flag=True,
    help="Use the project's current files, not the run's snapshot. The pipeline file is not read again.",
)
@allocation_options
@rerun_options
@submission_options
def resume(
    name: str,
    overrides: tuple[str, ...],
    current_code: bool,
    rerun: tuple[str, ...],
    no_reuse: bool,
    detach: bool,
    no_cache: bool,
    no_check: bool,
    as_json: bool,
    **allocation: Any,
) -> int:
    """Rerun the tasks and shards that did not succeed, under the same run id.

    It uses the pipeline and code that were stored with the run. KEY=VALUE overrides a value first,
    as in train.slurm_config.mem=64G.
    """
    from launcher.api.submit.submission import Choices

    earlier = open_run(name)
    choices = Choices(not no_cache, not no_check, rerun=rerun, may_reuse=not no_reuse)
    start = partial(earlier.resume_with, overrides, current_code=current_code, **allocation)
    return attach(start, choices, detach, as_json)


@click.command("rerun", cls=TakesWords, epilog=RUN_HELP)
@run_argument
@overrides_argument
@cluster_option
@tag_option
@allocation_options
@rerun_options
@submission_options
def repeat(
    name: str,
    overrides: tuple[str, ...],
    tags: tuple[str, ...],
    rerun: tuple[str, ...],
    no_reuse: bool,
    detach: bool,
    no_cache: bool,
    no_check: bool,
    as_json: bool,
    **flags: Any,
) -> int:
    """Start a new run with a run's code, settings, image digests and package versions.

    It works from any folder, and warns of whatever the run's records cannot give back.
    KEY=VALUE overrides a value, and WORDS are added to the script's args.
    """
    from launcher.api.submit.submission import Choices

    choices = Choices(not no_cache, not no_check, rerun=rerun, may_reuse=not no_reuse, tags=tags)
    return attach(partial(open_run(name).rerun_with, overrides, **flags), choices, detach, as_json)


@click.command(epilog=RUN_HELP)
@run_argument
@click.option(
    "--timeout",
    metavar="TIME",
    callback=parse_timeout,
    help="Stop waiting after this long, such as 90 (seconds) or 2h, and exit 124. The run continues.",
)
@json_option
def wait(name: str, timeout: float | None, as_json: bool) -> int:
    """Wait for a run to end.

    The exit code is the same as for `launcher run`. Ctrl-C stops waiting, and does not cancel the run.
    """
    watched = open_run(name)
    if not watched.is_settled and not follow(watched, None, sys.stdout, timeout):
        _report(watched, as_json)
        tell(f"the wait timed out, and the run goes on; `launcher cancel {watched.run_id}` stops it")
        return TIMED_OUT
    return _report(watched, as_json)


@click.command(epilog=RUN_HELP)
@run_argument
@click.argument("task", required=False)
@json_option
def cancel(name: str, task: str | None, as_json: bool) -> int:
    """Stop a run, and wait until all its jobs and processes have ended.

    With TASK, stop only that task. The tasks that need it are skipped, and the others go on.
    """
    from launcher.api.damaged import cancel_run

    if task is not None:
        status = open_run(name).cancel(task)
        assert status
        show_json(status) if as_json else print_summary(status, sys.stdout)
        return 0
    cancelled = cancel_run(name, tell)
    if isinstance(cancelled, Run):
        _report(cancelled, as_json)
    elif as_json:
        show_json({"run_id": cancelled, "state": None})
    return 0


@click.command(epilog=RUN_HELP)
@run_argument
@click.argument("task")
@click.argument("points", nargs=-1, required=True, metavar="NAME=VALUE|SHARD...")
@json_option
def prune(name: str, task: str, points: tuple[str, ...], as_json: bool) -> None:
    """Stop some points of a sweep, such as lr=1.2, or shards by number, such as 3 or 5-7.

    They and their `needs_each` followers are skipped. Nothing fails for it, later tasks still run,
    and `resume` leaves them.
    """
    status = open_run(name).prune(task, *points, notify=tell)
    show_json(status) if as_json else print_summary(status, sys.stdout)


def attach(
    start: Callable[["Choices"], Run],
    choices: "Choices",
    detach: bool,
    as_json: bool,
    emit: Callable[[Status], None] = show_json,
) -> int:
    """Starts a run and follows it to its end. With `as_json`, `emit` gets its status."""
    from launcher.backends.base import Backend

    Backend.may_fork = True
    started, feed = None, None
    stream = sys.stderr if as_json else sys.stdout

    def remember(launched: "Launched") -> None:  # Ctrl-C may come before `start` has returned the run
        nonlocal started
        started = Run(*launched)

    try:
        started = start(choices._replace(notify=tell, on_launch=remember))
        if detach:
            write(stream, f"{started.run_id}\n")
            tell(f"submitted; follow it with `launcher logs -f {started.run_id}`")
            if as_json:
                emit(started.status())
            return 0
        if not started.is_settled:
            tell(f"run {started.run_id} on {started.record.cluster.name}")
            latest = started.record.latest
            reused = {(task, shard) for task, text in latest.reused.items() for shard in parse_ranges(text)}
            feed = LogFeed(
                started, latest.number, lambda log: (log.task, log.shard) not in reused, notes_once=True
            )
            follow(started, feed, stream)
    except KeyboardInterrupt:
        if started is None:
            raise
        tell(f"\ncancelling run {started.run_id}; press Ctrl-C again to exit without waiting")
        started.cancel(wait=False)
        follow(started, feed, stream)
        _report(started, as_json, emit)
        return INTERRUPTED
    return _report(started, as_json, emit)


def _report(ended: Run, as_json: bool, emit: Callable[[Status], None] = show_json) -> int:
    status = ended.status()
    print_summary(status, sys.stderr if as_json else sys.stdout)
    if status["state"] == "failed":
        from launcher.cli.commands.why import print_diagnosis

        tell("")
        print_diagnosis(ended, sys.stderr)
    if as_json:
        emit(status)
    return 0 if has_succeeded(status) else 1

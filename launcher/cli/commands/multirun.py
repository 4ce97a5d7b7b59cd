"""`run -m`: starts several runs, and follows them together."""

import sys
import time
from collections.abc import Sequence
from contextlib import suppress

from launcher.api.run import Run
from launcher.api.submit.submission import Choices, Launched, submit_together
from launcher.backends import get_backend
from launcher.cli.render.output import one_line, show, show_json, tell
from launcher.cli.render.summary import has_succeeded, overrides_text, print_runs
from launcher.errors import INTERRUPTED, LauncherError
from launcher.model.pipeline import Resolution


def run_together(resolutions: Sequence[Resolution], choices: Choices, detach: bool, as_json: bool) -> int:
    runs: list[Run] = []
    told: set[str] = set()
    stream, backend = sys.stderr if as_json else sys.stdout, get_backend(resolutions[0].cluster)

    def tell_once(message: str) -> None:
        if message not in told:
            told.add(message)
            tell(message)

    def remember(launched: Launched) -> None:
        runs.append(Run(launched.record, backend))  # one backend, and so one query of the scheduler
        typed = overrides_text(launched.record.latest.overrides or ())
        tell(f"run {launched.record.run_id} on {launched.record.cluster.name}: {one_line(typed)}")

    for warning in (each for resolution in resolutions for each in resolution.warnings):
        tell_once(f"warning: {warning}")
    is_interrupted = False
    try:
        submit_together(resolutions, choices._replace(notify=tell_once, on_launch=remember))
        if not detach:
            _await_all(runs)
    except KeyboardInterrupt:
        is_interrupted = True
        tell(f"\ncancelling {len(runs)} runs; press Ctrl-C again to exit without waiting")
        for run in runs:
            with suppress(LauncherError):  # the wait says what is left
                run.cancel(wait=False)
        _await_all(runs)
    except LauncherError:
        if runs:
            tell(f"not all of the {len(resolutions)} runs were submitted; those above go on")
        raise
    statuses = [run.status() for run in runs] if as_json or not detach else []
    if detach:
        show("\n".join(run.run_id for run in runs), stream)
    else:
        print_runs(statuses, stream)
    if as_json:
        show_json(statuses)
    return INTERRUPTED if is_interrupted else 0 if detach or all(map(has_succeeded, statuses)) else 1


def _await_all(runs: list[Run]) -> None:
    began, troubles = time.monotonic(), set[str | None]()
    for run in runs:
        run.monitor  # noqa: B018 - it must know the run's jobs before the shared query is made
    while True:
        live = [run for run in runs if any(task.is_live for task in run.with_services(run.tasks()))]
        for run in (each for each in runs if each not in live):
            state = run.wait()["state"]
            tell(f"run {run.run_id}: {state}" + f"; see `launcher why {run.run_id}`" * (state == "failed"))
        for trouble in {run.trouble for run in live} - troubles - {None}:
            tell(f"warning: {trouble}; still trying")
        if not live:
            return
        runs, troubles = live, {run.trouble for run in live}
        time.sleep(min(2, 0.05 + (time.monotonic() - began) / 50))

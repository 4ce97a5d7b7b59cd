"""Lists the runs of this user, for `launcher ls` and `list_runs`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from launcher.agent.files import numbers
from launcher.errors import InputError, LauncherError, Notify
from launcher.model.names import split_names
from launcher.model.states import State
from launcher.store.final_status import Status, load_status, load_summary
from launcher.store.paths import RunFolder, runs_folder
from launcher.store.runs import load_run, run_ids


def list_runs(
    limit: int | None = None, notify: Notify | None = None, *, state: str | Sequence[str] = ()
) -> list[Status]:
    """The status of each run, newest first. A damaged run is left out, with a warning to `notify`."""
    return read_runs(limit, notify or (lambda message: None), state, with_metrics=True)


def read_runs(
    limit: int | None, notify: Notify, state: str | Sequence[str], *, with_metrics: bool
) -> list[Status]:
    """`limit` counts the runs that are in one of the states. Without metrics, each is a `Run.summary`."""
    wanted, known = split_names(state or ()), [each.value for each in State]
    for name in wanted:
        if name not in known:
            from launcher.config.mistakes import unknown

            raise InputError(unknown("state", name, known))
    load, root = load_status if with_metrics else load_summary, runs_folder()
    statuses, unsettled = [], []
    for run_id in run_ids()[::-1][: None if wanted else limit]:
        with _skipping_damage(run_id, notify):
            folder = RunFolder(root / run_id)
            if stored := load(folder, max(numbers(folder.submissions), default=1)):
                statuses.append(stored)
            else:
                unsettled.append(run_id)
    if unsettled:
        statuses += _ask_about(unsettled, notify, with_metrics)
    statuses.sort(key=lambda status: status["provenance"]["submitted"], reverse=True)
    return [status for status in statuses if status["state"] in wanted][:limit] if wanted else statuses


def _ask_about(ids: list[str], notify: Notify, with_metrics: bool) -> Iterator[Status]:
    """Runs on one cluster share a backend, and so one query of its scheduler."""
    from launcher.api.run import Run  # slow to import, and not needed for runs that are over

    runs: list[Run] = []
    for run_id in ids:
        with _skipping_damage(run_id, notify):
            record = load_run(run_id)
            run = Run(
                record, next((each.backend for each in runs if each.record.cluster == record.cluster), None)
            )
            run.monitor  # noqa: B018 - it must know the run's jobs before the shared query is made
            runs.append(run)
    for run in runs:
        with _skipping_damage(run.run_id, notify):
            yield run.status() if with_metrics else run.summary()
    for trouble in {run.trouble for run in runs if run.trouble}:
        notify(f"warning: some states may be out of date: {trouble}")


@contextmanager
def _skipping_damage(run_id: str, notify: Notify) -> Iterator[None]:
    try:
        yield
    except (LauncherError, OSError) as error:
        notify(f"warning: run {run_id} is not listed: {error}")

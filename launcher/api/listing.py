"""Lists the runs of this user, for `launcher ls` and `list_runs`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from launcher.api.run import Run, Status
from launcher.backends import get_backend
from launcher.backends.base import Backend
from launcher.errors import InputError, LauncherError, Notify
from launcher.model.names import split_names
from launcher.model.pipeline import Cluster
from launcher.model.states import State
from launcher.store import final_status
from launcher.store.attempts import numbered_entries
from launcher.store.paths import RunFolder, runs_folder
from launcher.store.runs import load_run, run_ids


def list_runs(
    limit: int | None = None, notify: Notify | None = None, *, state: str | Sequence[str] = ()
) -> list[Status]:
    """The status of each run, newest first. A damaged run is left out, with a warning to `notify`."""
    return _list_in(state, limit, notify or (lambda message: None), with_metrics=True)


def list_summaries(limit: int | None, notify: Notify, state: Sequence[str] = ()) -> list[Status]:
    """Like `list_runs`, but each is a `Run.summary`, so no metric is read."""
    return _list_in(state, limit, notify, with_metrics=False)


def _list_in(
    state: str | Sequence[str], limit: int | None, notify: Notify, *, with_metrics: bool
) -> list[Status]:
    """`limit` counts the runs that are in one of the states."""
    if not state:
        return _list(limit, notify, with_metrics=with_metrics)
    from launcher.config.mistakes import unknown

    wanted = split_names(state)
    known = [each.value for each in State]
    for name in wanted:
        if name not in known:
            raise InputError(unknown("state", name, known))
    return [run for run in _list(None, notify, with_metrics=with_metrics) if run["state"] in wanted][:limit]


def _list(limit: int | None, notify: Notify, *, with_metrics: bool) -> list[Status]:
    load = final_status.load_status if with_metrics else final_status.load_summary
    root = runs_folder()
    backends: list[tuple[Cluster, Backend]] = []  # runs on one cluster share one query of its scheduler
    statuses, unsettled = [], []
    for run_id in run_ids()[::-1][:limit]:
        with _skipping_damage(run_id, notify):
            folder = RunFolder(f"{root}/{run_id}")
            if stored := load(folder, max(numbered_entries(folder.submissions), default=1)):
                statuses.append(stored)
                continue
            record = load_run(run_id)
            if not any(cluster == record.cluster for cluster, _ in backends):
                backends.append((record.cluster, get_backend(record.cluster)))
            run = Run(record, next(backend for cluster, backend in backends if cluster == record.cluster))
            run.monitor  # noqa: B018 - it must know the run's jobs before the shared query is made
            unsettled.append(run)
    for run in unsettled:
        with _skipping_damage(run.run_id, notify):
            statuses.append(run.status() if with_metrics else run.summary())
    for trouble in {run.trouble for run in unsettled if run.trouble}:
        notify(f"warning: some states may be out of date: {trouble}")
    return sorted(statuses, key=lambda status: status["provenance"]["submitted"], reverse=True)


@contextmanager
def _skipping_damage(run_id: str, notify: Notify) -> Iterator[None]:
    try:
        yield
    except (LauncherError, OSError) as error:
        notify(f"warning: run {run_id} is not listed: {error}")

"""Lists the runs of this user, for `launcher ls`, `results` and `list_runs`."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from launcher.api.selection import Selection
from launcher.errors import InputError, LauncherError, Notify
from launcher.model.names import split_names
from launcher.model.states import State
from launcher.store.final_status import Status, glance, load_params, load_status, load_summary, save_summary
from launcher.store.paths import RunFolder, runs_folder
from launcher.store.runs import load_run, run_ids
from launcher.store.tags import read_tags

if TYPE_CHECKING:
    from launcher.api.run import Run


def list_runs(
    limit: int | None = None, notify: Notify | None = None, *, state: str | Sequence[str] = (), **select: Any
) -> list[Status]:
    """The status of each run, newest first. `select` are `name`, `tag`, `since` and `where`.

    A damaged run is left out, with a warning to `notify`.
    """
    return read_runs(limit, notify or (lambda message: None), state, Selection(**select), with_metrics=True)


def read_runs(
    limit: int | None, notify: Notify, state: str | Sequence[str], selection: Selection, *, with_metrics: bool
) -> list[Status]:
    """`limit` counts the runs that are selected. Without metrics, each is a `Run.summary`."""
    wanted, known = split_names(state or ()), [each.value for each in State]
    for name in wanted:
        if name not in known:
            from launcher.config.mistakes import unknown

            raise InputError(unknown("state", name, known))
    root, statuses, unsettled = str(runs_folder()), [], []
    for run_id in run_ids()[::-1][: None if wanted or selection else limit]:
        try:  # a context manager would cost as much as reading the run
            if not selection.tags or selection.takes_tags(read_tags(f"{root}/{run_id}")):
                statuses += _read_stored(f"{root}/{run_id}", selection, with_metrics)
        except _Unsettled:
            unsettled.append(run_id)
        except (LauncherError, OSError) as error:
            notify(f"warning: run {run_id} is not listed: {error}")
    if unsettled:
        statuses += _ask_about(unsettled, notify, selection, with_metrics)
    statuses.sort(key=lambda status: status["provenance"]["submitted"], reverse=True)
    chosen = [status for status in statuses if not wanted or status["state"] in wanted]
    return chosen[:limit] if wanted or selection else chosen


class _Unsettled(Exception):
    """What is stored of the run does not answer the question."""


def _read_stored(root: str, selection: Selection, with_metrics: bool) -> list[Status]:
    """The run, if it is selected. Paths stay text, because there may be thousands."""
    names = os.listdir(f"{root}/submissions") if os.path.isdir(f"{root}/submissions") else []
    number = max((int(name) for name in names if name.isdecimal()), default=1)
    if selection.where:
        if (params := load_params(f"{root}/submissions/{number}")) is None:
            raise _Unsettled
        if not any(map(selection.takes_result, params)):
            return []
    summary = glance(root, number) or _with_note(RunFolder(root), number)
    if not selection.takes_run(summary):
        return []
    if (status := load_status(RunFolder(root), number) if with_metrics else summary) is None:
        raise _Unsettled
    return [status | {"note": summary["note"], "overrides": summary["overrides"], "tags": read_tags(root)}]


def _with_note(folder: RunFolder, submission: int) -> Status:
    """An earlier release stored no note and no overrides there."""
    from launcher.store.labels import note_and_overrides

    if (summary := load_summary(folder, submission)) is None:
        raise _Unsettled
    summary |= note_and_overrides(load_run(folder.root.name))
    save_summary(folder, submission, summary)
    return summary


def _ask_about(ids: list[str], notify: Notify, selection: Selection, with_metrics: bool) -> Iterator[Status]:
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
            if is_selected(run, selection):
                yield run.status() if with_metrics else run.summary()
    for trouble in {run.trouble for run in runs if run.trouble}:
        notify(f"warning: some states may be out of date: {trouble}")


def is_selected(run: "Run", selection: Selection) -> bool:
    if not selection:
        return True
    summary = run.summary()
    if not (selection.takes_tags(summary["tags"]) and selection.takes_run(summary)):
        return False
    return not selection.where or any(map(selection.takes_result, run.distinct_params()))


@contextmanager
def _skipping_damage(run_id: str, notify: Notify) -> Iterator[None]:
    try:
        yield
    except (LauncherError, OSError) as error:
        notify(f"warning: run {run_id} is not listed: {error}")

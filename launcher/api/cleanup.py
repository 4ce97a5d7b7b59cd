"""Clearing up. Nothing that a live run uses is touched, and no run goes unless that was asked for."""

import os
import time
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from launcher.api.run import Run, open_run
from launcher.errors import InputError, TargetError
from launcher.plan.shell import quote
from launcher.runtimes.base import Notify
from launcher.store.paths import (
    RunFolder,
    cache_folder,
    code_store,
    launcher_home,
    requirements_cache,
    runs_folder,
)
from launcher.store.runs import hold_run, is_held, load_run, run_ids
from launcher.transport.base import Transport
from launcher.transport.local import LocalTransport

SETTLING_MINUTES = 10  # what is younger may belong to a submission that is under way

# `remove PATH KIND`. Renamed first, so that what is half removed is never taken for whole.
REMOVE = """count=0
remove() {
  [[ -e $1 || -L $1 ]] || return 0
  local size doomed=${1%/*}/.removing-${1##*/}
  size=$(du -sk -- "$1" 2>/dev/null) count=$((count + 1))
  if [[ ! $dry_run ]]; then
    mv -- "$1" "$doomed" || { answer "kept-$count" "$1"; return 1; }
    rm -rf -- "$doomed" 2>/dev/null || { chmod -R u+rwX -- "$doomed"; rm -rf -- "$doomed"; } ||
      { mv -- "$doomed" "$1"; answer "kept-$count" "$1"; return 1; }
  fi
  answer "removed-$count" "${size%%[!0-9]*} $2 $1"
}"""


class Removal(NamedTuple):
    kind: str
    where: str
    path: str
    size: int


class _Sweeper(NamedTuple):
    dry_run: bool
    notify: Notify

    def run(self, transport: Transport, script: str) -> Iterator[Removal]:
        """Raises TargetError if something could not be removed."""
        answers = transport.ask(f"dry_run={'1' if self.dry_run else ''}\n{REMOVE}\n{script}", timeout=None)
        for key, value in answers.items():
            if key.startswith("removed-"):
                size, kind, path = value.split(" ", 2)
                yield Removal(kind, transport.name, path, int(size or 0) << 10)
        if kept := [value for key, value in answers.items() if key.startswith("kept-")]:
            raise TargetError(f"{kept[0]} on {transport.name} cannot be removed; see who owns its files")


def collect_garbage(
    names: Sequence[str], older_than: float | None, *, dry_run: bool, notify: Notify
) -> Iterator[Removal]:
    """Raises TargetError at the end if a target could not be reached or cleared."""
    named = {open_run(name).run_id for name in names}
    runs, is_all_known = _open_runs(notify)
    if live := [run.run_id for run in runs if run.run_id in named and not run.is_settled]:
        raise InputError(f"run {live[0]} is still live, or cannot be reached; cancel it first")
    sweeper, here = _Sweeper(dry_run, notify), LocalTransport(frozenset())
    troubles = []
    bases: dict[tuple[str | None, str], tuple[Transport, list[Run]]] = {
        (None, str(launcher_home())): (here, [])
    }
    for run in runs:
        parent = os.path.dirname(run.record.job_folder)
        base = (
            str(launcher_home()) if parent == str(runs_folder()) and not run.record.cluster.host else parent
        )
        bases.setdefault((run.record.cluster.host, base), (run.backend.transport, []))[1].append(run)
    in_use = {key for key, (_, users) in bases.items() if not all(run.is_settled for run in users)}
    for run in runs:
        if run.is_settled and (run.run_id in named or (older_than is not None and _age(run) >= older_than)):
            try:
                yield from _remove_run(run, sweeper, here)
            except (InputError, TargetError) as error:
                troubles += error.problems
    yield from sweeper.run(
        here, "\n".join(f"remove {quote(folder)} leftover" for folder in _abandoned_folders())
    )
    is_submitting = any(is_held(RunFolder(folder)) for folder in _unrecorded_folders())
    for key, (transport, users) in bases.items():
        is_idle = is_all_known and not is_submitting and key not in in_use
        try:
            yield from sweeper.run(
                transport, _cache_script(Path(key[1]), [run.run_id for run in users], is_idle)
            )
        except TargetError as error:
            troubles += error.problems
    if troubles:
        raise TargetError(troubles)


def _open_runs(notify: Notify) -> tuple[list[Run], bool]:
    """Asking for a run's state also clears away what one that died has left."""
    runs, ids = [], run_ids()
    for run_id in ids:
        try:
            runs.append(Run(load_run(run_id)))
        except InputError as error:
            notify(f"warning: {error}; it is left alone")
            continue
        runs[-1].status()
    return runs, len(runs) == len(ids)


def _age(run: Run) -> float:
    return time.time() - datetime.fromisoformat(run.status()["provenance"]["ended"]).timestamp()


def _remove_run(run: Run, sweeper: _Sweeper, here: Transport) -> Iterator[Removal]:
    record = run.record
    with hold_run(record.folder, patience=0.5):
        if load_run(run.run_id).latest.number != record.latest.number:
            return  # it has just been resumed
        is_apart = record.cluster.host or Path(record.job_folder) != record.folder.root
        if is_apart:
            yield from sweeper.run(run.backend.transport, f"remove {quote(record.job_folder)} outputs")
        yield from sweeper.run(here, f"remove {quote(record.folder.root)} run")


def _unrecorded_folders() -> list[Path]:
    """Those of a shell or a submission that is under way, or was killed before it began."""
    return [folder for folder in runs_folder().glob("[0-9]*-*-*") if not RunFolder(folder).record.exists()]


def _abandoned_folders() -> list[Path]:
    oldest = time.time() - SETTLING_MINUTES * 60
    return [
        each
        for each in _unrecorded_folders()
        if each.stat().st_mtime < oldest and not is_held(RunFolder(each))
    ]


def _cache_script(base: Path, known_runs: list[str], is_idle: bool) -> str:
    """A run holds a hard link to its snapshot, so one with a single link is nobody's."""
    script = f"""while IFS= read -r -d '' file; do remove "$file" snapshot; done < <(
  find {quote(code_store(base))} -type f -links 1 -mmin +{SETTLING_MINUTES} -print0 2>/dev/null)
"""
    if not is_idle:
        return script
    # Another machine's launcher may have a run going in the same job_dir.
    return f"""{script}known=" "{quote(" ".join(known_runs))}" "
for folder in {quote(base)}/[0-9]*-*-*; do
  [[ $known == *" ${{folder##*/}} "* ]] && continue
  for started in "$folder"/records/tasks/*/*/*/started; do
    [[ -e $started && ! -e ${{started%/*}}/result ]] && exit
  done
done
for entry in {quote(requirements_cache(cache_folder(base)))}/{{*,.draft-*}}; do
  remove "$entry" requirements
done"""

"""What `launcher gc` does. It never removes what a live run uses, and removes a run only when asked to."""

import os
import re
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from launcher.agent.files import text
from launcher.agent.login import gc
from launcher.agent.specs import RUN_ID
from launcher.api.liveness import HERE, Found, inspect_run, last_submission, may_be_live
from launcher.api.run import Run
from launcher.errors import InputError, LauncherError, Notify, Problem, TargetError
from launcher.store.cache_lock import clearing_caches
from launcher.store.final_status import glance
from launcher.store.origins import made_by
from launcher.store.paths import RunFolder, launcher_home, runs_folder, visits_folder
from launcher.store.run_lock import hold_run, is_held
from launcher.store.runs import DamagedRun, find_run, run_ids
from launcher.store.tags import read_tags
from launcher.transport.base import Transport
from launcher.transport.questions import Question

RUNS_AT_ONCE = 100  # each has an open lock


class Removal(NamedTuple):
    kind: str
    where: str
    path: str
    size: int


def collect_garbage(
    names: Sequence[str], older_than: float | None, *, dry_run: bool, notify: Notify
) -> Iterator[Removal]:
    """With `names` and no age, only those runs are deleted. Failures raise one TargetError at the end."""
    named = sorted({_run_id(name) for name in names})
    is_general = older_than is not None or not named
    runs = [inspect_run(run_id, notify) for run_id in (run_ids() if is_general else named)]
    for run in runs:
        if run.run_id in named and may_be_live(run):
            raise InputError(
                f"run {run.run_id} has not ended, or its cluster cannot be reached; "
                f"run `launcher cancel {run.run_id}` first"
            )
    remover = _Remover(dry_run)
    latest_end = -1 if older_than is None else time.time() - older_than
    doomed = [
        run for run in runs if run.run_id in named or (run.ended is not None and run.ended <= latest_end)
    ]
    users = _live_users(runs if is_general else _unfinished()) if doomed else {}
    for run_id in users.keys() & set(named):
        raise InputError(f"run {users[run_id]} names files of run {run_id}; wait until it has ended")
    tagged = set(_behind_tags(runs)) - set(named) if older_than is not None else ()
    kept = dict.fromkeys(tagged, ": a tagged run reused its results, but not what it wrote beside them")
    kept |= {run_id: f", whose files run {user} names" for run_id, user in users.items()}
    for run in (each for each in doomed if each.run_id in kept):
        notify(f"kept run {run.run_id}{kept[run.run_id]}")
    doomed = [run for run in doomed if run.run_id not in kept]
    for start in range(0, len(doomed), RUNS_AT_ONCE):
        yield from remover.remove_runs(doomed[start : start + RUNS_AT_ONCE], named, notify)
    if remover.tagged:
        notify(f"kept {remover.tagged} old run{'s' * (remover.tagged > 1)} with a tag")
    if is_general:
        yield from remover.clear_caches(runs, notify)
    if remover.problems:
        raise TargetError(remover.problems)


def _behind_tags(runs: Sequence[Found]) -> Iterator[str]:
    """The runs whose working folders have files of a result that a tagged run reused."""
    records = {run.run_id: run.record for run in runs if run.record and not run.is_damaged}
    for record in (each for each in records.values() if read_tags(each.folder.root)):
        reused = {name for each in record.submissions for name in each.reused}
        tasks = [task for task in Run(record).tasks() if task.record.name in reused] if reused else []
        made = (
            made_by(record, task.record.name, number, shard.attempt)
            for task in tasks
            for number, shard in task.shards.items()
        )
        for origin in {
            each.result.partition(".")[0] for each in made if each and each.is_reused
        } & records.keys():
            if any(
                task["code_changes"]
                for task in Run(records[origin]).status()["tasks"]
                if task["name"] in reused
            ):
                yield origin


def _unfinished() -> Iterator[Found]:
    for run_id in run_ids():
        folder = RunFolder(runs_folder() / run_id)
        if not glance(str(folder.root), last_submission(folder)):
            yield inspect_run(run_id, lambda _: None)


def _live_users(runs: Iterable[Found]) -> dict[str, str]:
    """By the id of a run in a live one's mounts, arguments or variables: that live run."""
    users: dict[str, str] = {}
    for run in (each for each in runs if each.ended is None and not each.is_damaged):
        settings = text(run.folder.submission(run.submission).pipeline_json)
        users |= dict.fromkeys(re.findall(f"/({RUN_ID})", settings), run.run_id)
    return users


def _run_id(name: str) -> str:
    try:
        return find_run(name).run_id
    except DamagedRun as damage:
        return damage.folder.root.name


class _Remover:
    """Removes with agent/login/gc.py, and collects errors, so that one does not stop the others."""

    def __init__(self, dry_run: bool) -> None:
        self._dry_run = dry_run
        self.problems: list[Problem] = []
        self.tagged = 0

    def remove_runs(self, runs: list[Found], named: Collection[str], notify: Notify) -> Iterator[Removal]:
        """A run's record goes only after its outputs, as nothing else says where those are."""
        held: list[os.stat_result] = []
        with ExitStack() as locks:
            runs = [run for run in runs if self._claim(run, locks, held, is_named=run.run_id in named)]
            by_cluster: dict[str, dict[str, Found]] = {}
            emptied = [run for run in runs if not run.has_separate_job_folder]
            for run in runs:
                if run.record is None:
                    notify(
                        f"warning: if run {run.run_id} has jobs or files on a cluster, remove those by hand"
                    )
                elif run.has_separate_job_folder:
                    by_cluster.setdefault(repr(run.record.cluster), {})[run.record.job_folder] = run
            for left in by_cluster.values():
                transport, outputs, gone = next(iter(left.values())).transport, None, set()
                with self._noting_problems():
                    outputs = transport.ask(gc.set_aside, self._dry_run, "outputs", list(left))
                    for removal in self._delete(transport, outputs):
                        gone.add(removal.path)
                        yield removal
                if outputs is not None:
                    emptied += [run for path, run in left.items() if path in gone or path not in outputs]
            aside = HERE.ask(gc.set_aside, self._dry_run, "run", [str(run.folder.root) for run in emptied])
        with self._noting_problems():
            yield from self._delete(HERE, aside)  # NFS keeps a folder for as long as its lock is open

    def _claim(self, run: Found, locks: ExitStack, held: list[os.stat_result], *, is_named: bool) -> bool:
        with self._noting_problems():
            if not is_named and read_tags(run.folder.root):
                self.tagged += 1
                return False
            if not self._is_locked(run, held):
                held.append(os.fstat(locks.enter_context(hold_run(run.folder, patience=0.5))))
            return last_submission(run.folder) == run.submission  # or it has just been resumed
        return False

    @staticmethod
    def _is_locked(run: Found, held: list[os.stat_result]) -> bool:
        """A tool that replaces equal files by hard links leaves runs with one lock file."""
        with suppress(OSError):
            own = run.folder.lock.stat()
            return own.st_nlink > 1 and any(os.path.samestat(own, each) for each in held)
        return False

    def clear_caches(self, runs: list[Found], notify: Notify) -> Iterator[Removal]:
        set_aside: list[tuple[Transport, gc.Kinds]] = []
        with clearing_caches() as is_free:
            if not is_free:
                notify("the caches are kept, because a run is being submitted or a shell is open")
                return
            for transport, questions in self._cache_questions(runs):
                with self._noting_problems():
                    transport.settle(questions)
                    set_aside += [(transport, each.answer) for each in questions]
        for transport, kinds in set_aside:
            with self._noting_problems():
                yield from self._delete(transport, kinds)

    def _cache_questions(self, runs: list[Found]) -> Iterator[tuple[Transport, list[Question[gc.Kinds]]]]:
        """For the launcher's home, and each job_dir that a run has used."""
        home = (None, launcher_home())
        bases: dict[tuple[str | None, Path], list[Found]] = {home: []}
        for run in runs:
            key: tuple[str | None, Path] = home
            if run.record and run.has_separate_job_folder:
                key = (run.record.cluster.host, Path(run.record.job_folder).parent)
            bases.setdefault(key, []).append(run)
        # A run that was submitted or resumed since gc looked, or has no record, could use any cache.
        seen = {run.run_id: run.submission for run in runs if run.record}
        is_all_seen = all(
            seen.get(each) == last_submission(RunFolder(runs_folder() / each)) for each in run_ids()
        )
        for key, users in bases.items():
            base, dry_run = str(key[1]), self._dry_run
            questions = [
                Question(gc.set_aside_unused, dry_run, base, str(runs_folder()) if key == home else base)
            ]
            if key == home:
                questions.append(
                    Question(
                        gc.set_aside,
                        dry_run,
                        "leftover",
                        [*map(str, (*_abandoned_folders(), *_old_visits()))],
                    )
                )
            if is_all_seen and all(run.ended or not run.folder.root.exists() for run in users):
                questions.append(
                    Question(gc.set_aside_requirements, dry_run, base, [run.run_id for run in users])
                )
            yield HERE if key == home else users[0].transport, questions

    def _delete(self, transport: Transport, kinds: gc.Kinds) -> Iterator[Removal]:
        aside = {path: kind for path, kind in kinds.items() if kind != gc.KEPT}
        sizes = transport.ask_patiently(gc.delete, self._dry_run, aside) if aside else {}
        for path, size in sizes.items():
            if size is not None:
                yield Removal(kinds[path], transport.name, path, size)
        kept = [path for path in kinds if sizes.get(path) is None]
        self.problems += [
            Problem(f"{path} on {transport.name} cannot be removed; check who owns the files in it")
            for path in kept
        ]

    @contextmanager
    def _noting_problems(self) -> Iterator[None]:
        try:
            yield
        except LauncherError as error:
            self.problems += error.problems
        except OSError as error:
            self.problems.append(Problem(str(error)))


def _abandoned_folders() -> list[Path]:
    """The run folders of shells and submissions that were killed before they wrote run.json."""
    oldest = time.time() - gc.SETTLING_SECONDS
    folders = (RunFolder(each) for each in runs_folder().glob("*") if re.fullmatch(RUN_ID, each.name))
    unrecorded = (each for each in folders if os.access(each.root, os.X_OK) and not each.record.exists())
    return [each.root for each in unrecorded if each.root.stat().st_mtime < oldest and not is_held(each)]


def _old_visits() -> list[Path]:
    return [each for each in visits_folder().glob("*") if each.stat().st_mtime < time.time() - 86400]

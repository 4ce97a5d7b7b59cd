"""Copies a run's outputs to a folder, and loses nothing that the user has changed or added there."""

import filecmp
import itertools
import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from launcher.agent.attempt.globs import absent_outputs, matching_outputs
from launcher.agent.specs import SCRATCH
from launcher.api.run import Run
from launcher.config.mistakes import unknown
from launcher.errors import InputError, Notify, TargetError
from launcher.model.names import short_hash, split_names
from launcher.store.files import write_atomically
from launcher.store.paths import RunFolder
from launcher.transport.base import NoSuchFolder
from launcher.transport.rsync import PARTIAL

_SHARED = ""  # the files that are in no task's folder. Any resume may have replaced them


def tasks_to_fetch(runs: Sequence[Run], only: str | Sequence[str]) -> list[str]:
    """The TASK or TASK/GLOB of `--only`. Each must be of a task of one of the runs."""
    known: dict[str, object] = {}
    for run in runs:
        known |= {task.name: task for task in run.record.tasks} | run.record.submissions[0].inherited
    names = [name.rstrip("/") for name in split_names(only)]
    for name in names:
        task, *rest = name.split("/")
        if task not in known:
            raise InputError(f"--only: {unknown('task', task, known)}")
        if ".." in rest:
            raise InputError(f"--only {name}: name files inside the outputs of {task}, without `..`")
    return names


def fetch_outputs(run: Run, folder: Path, notify: Notify, only: Sequence[str] = ()) -> Path:
    """Copies the scratch folder, or `only` some tasks' folders or files, to `folder/RUN_ID`."""
    source, target = RunFolder(run.record.job_folder).scratch, folder / run.run_id
    transport = run.backend.transport
    if not transport.is_remote and target.resolve().is_relative_to(source.resolve().parent):
        raise InputError(f"--fetch {folder} is inside the outputs that it would copy; name another folder")
    tasks = run.tasks()
    attempts = {
        task.record.name + ("" if task.record.shards is None else f"/{number}"): shard.attempt.number
        for task in tasks
        for number, shard in task.shards.items()
        if shard.attempt
    }
    begun = {name.partition("/")[0] for name in attempts} | run.record.submissions[0].inherited.keys()
    attempts = dict.fromkeys(run.record.submissions[0].inherited, 1) | attempts
    attempts[_SHARED] = run.record.latest.number
    record = run.record.folder.fetched / short_hash(os.fsencode(target.resolve()))
    copy = _Copy(target, record, attempts, is_live=any(task.is_live for task in tasks))
    for wanted in only or [""]:
        task, _, pattern = wanted.partition("/")
        if task and task not in begun:
            notify(f"warning: {task} did not run in {run.run_id}, so it has no outputs")
            continue
        parts = _matches(run, task, pattern) if pattern else [task]
        copy.clear(parts, lambda names: transport.ask_patiently(absent_outputs, str(source), names))
        is_complete = False
        try:
            if pattern:
                transport.fetch_paths(source, parts, target, notify)
            else:
                transport.fetch_folder(source / task, target / task, notify)
            links = [name for name in _files(target, parts) if (target / name).is_symlink()]
            _repoint_links(target, links, (Path(SCRATCH), source))
            is_complete = True
        except NoSuchFolder:
            raise TargetError(
                f"the outputs of run {run.run_id} are gone: {transport.name} has no {source / task}"
            ) from None
        finally:
            if kept := copy.settle(parts, is_complete):
                notify(
                    f"warning: {len(kept)} of the files in {target} were edited, or are no longer among the "
                    f"outputs, and are now in {copy.aside}: {', '.join(kept[:3])}"
                )
        if dangling := [name for name in links if not (target / name).exists()]:
            notify(f"warning: these links lead to files that were not fetched: {', '.join(dangling[:3])}")
    for state in (each for each in tasks if not only or each.record.name in only):
        attempts_of = (each.attempt for each in state.shards.values() if each.attempt)
        if left := next((each.code_folder for each in attempts_of if each.code_files), None):
            notify(f"warning: what {state.record.name} wrote in its working folder is not fetched: {left}")
    return target


def _matches(run: Run, task: str, pattern: str) -> list[str]:
    """In a task with shards, the pattern is also tried in each shard's folder."""
    inherited = run.record.submissions[0].inherited
    has_shards = any(each.name == task and each.shards is not None for each in run.record.tasks)
    patterns = [f"{task}/{pattern}"]
    patterns += [f"{task}/[0-9]*/{pattern}"] * (
        has_shards or (task in inherited and inherited[task].is_array)
    )
    scratch = RunFolder(run.record.job_folder).scratch
    if not (found := run.backend.transport.ask_patiently(matching_outputs, str(scratch), patterns)):
        raise NothingMatches(
            f"--only: no file matches {task}/{pattern} in run {run.run_id}; its outputs are in {scratch}"
        )
    return found


class NothingMatches(InputError):
    pass


class _Copy:
    """A fetched folder. `record` has the size, time and attempt of each file that a fetch has put in it.

    A fourth number marks one that was fetched while the run was going.
    """

    def __init__(self, root: Path, record: Path, attempts: dict[str, int], *, is_live: bool) -> None:
        self.root, self._record, self._attempts, self._is_live = root, record, attempts, is_live
        names = (root.with_name(f"{root.name}.kept-{number}") for number in itertools.count(1))
        self.aside = next(each for each in names if not os.path.lexists(each))
        self._fetched: dict[str, list[int]] = {}
        with suppress(OSError, ValueError):
            self._fetched = json.loads(record.read_bytes())
        self._moved: dict[str, list[int]] = {}

    def _attempt(self, name: str) -> int | None:
        parts = name.split("/")
        return self._attempts.get(parts[0]) or self._attempts.get("/".join(parts[:2]))

    def _stamp(self, name: str) -> list[int]:
        status = (self.root / name).lstat()
        return [status.st_size, status.st_mtime_ns, self._attempt(name) or self._attempts[_SHARED]]

    def clear(self, parts: Sequence[str], absent: Callable[[list[str]], list[str]]) -> None:
        """Moves aside all but the untouched files of the latest attempts, unless the run has dropped them."""
        stamps = {name: self._stamp(name) for name in _files(self.root, parts)}
        self._moved = {name: each for name, each in stamps.items() if each != self._fetched.get(name, [])[:3]}
        if early := [name for name in stamps if name not in self._moved and self._fetched[name][3:]]:
            self._moved |= {name: stamps[name] for name in absent(early)}
        for name in self._moved:
            _move(self.root, self.aside, name)

    def settle(self, parts: Sequence[str], is_complete: bool) -> list[str]:
        """Deletes what the fetch has replaced, and puts the user's own files back. Returns the others.

        What the run no longer has may be the only copy.
        """
        before = self._fetched
        arrived = {name: self._stamp(name) + [1] * self._is_live for name in _files(self.root, parts)}
        inside = tuple(f"{part}/" if part else "" for part in parts)
        others = {name: each for name, each in before.items() if not f"{name}/".startswith(inside)}
        self._fetched, kept = others | arrived, []
        for name, stamp in self._moved.items():
            old, new = self.aside / name, self.root / name
            is_untouched = stamp[:2] == before.get(name, [])[:2]
            if name in arrived and ((is_untouched and is_complete) or _is_same(old, new)):
                old.unlink()
                _remove_empty(self.aside, name)
            elif (not is_complete or (before and name not in before)) and _has_room(self.root, name):
                _move(self.aside, self.root, name)
                self._fetched |= {name: before[name]} if name in before else {}
            else:
                kept.append(name)
        with suppress(OSError):
            self.aside.rmdir()
        with suppress(OSError):  # without a record, the next fetch keeps whatever differs
            self._record.parent.mkdir(exist_ok=True)
            write_atomically(self._record, json.dumps(self._fetched).encode())
        return kept


def _files(root: Path, parts: Sequence[str]) -> Iterator[str]:
    return (name for part in parts for name in _files_of(root, part))


def _files_of(root: Path, part: str) -> Iterator[str]:
    """Links count as files, also the one that may stand for the folder of `part`."""
    if part and ((root / part).is_symlink() or (root / part).is_file()):
        yield part
        return
    for folder, subfolders, files in os.walk(root / part):
        subfolders[:] = [name for name in subfolders if name != PARTIAL]
        links = (name for name in subfolders if os.path.islink(f"{folder}/{name}"))
        yield from (os.path.relpath(f"{folder}/{name}", root) for name in (*files, *links))


def _move(source: Path, target: Path, name: str) -> None:
    (target / name).parent.mkdir(parents=True, exist_ok=True)
    (source / name).rename(target / name)
    _remove_empty(source, name)


def _remove_empty(root: Path, name: str) -> None:
    with suppress(OSError):
        for folder in Path(name).parents[:-1]:
            (root / folder).rmdir()


def _has_room(root: Path, name: str) -> bool:
    folders = (root / each for each in Path(name).parents[:-1])
    return not os.path.lexists(root / name) and not any(
        each.is_symlink() or each.is_file() for each in folders
    )


def _is_same(one: Path, other: Path) -> bool:
    if one.is_symlink() or other.is_symlink():
        return one.is_symlink() and other.is_symlink() and one.readlink() == other.readlink()
    return filecmp.cmp(one, other, shallow=False)


def _repoint_links(copy: Path, links: Sequence[str], originals: Sequence[Path]) -> None:
    """Makes absolute links between outputs relative, since their old targets are not in the copy."""
    for link in (copy / name for name in links):
        aim = link.readlink()
        if original := next(filter(aim.is_relative_to, originals), None):
            link.unlink()
            link.symlink_to(os.path.relpath(copy / aim.relative_to(original), link.parent))

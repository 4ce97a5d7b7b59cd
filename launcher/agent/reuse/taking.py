"""Turns a stored result into a finished attempt of this submission, with today's gates."""

import os
import stat
from contextlib import suppress
from typing import Set, Tuple

from .. import files
from ..attempt.gates import check_gates
from ..attempt.setup import move_aside
from ..records import Fields, field, newest_number, read_record, write_record
from ..specs import WENT_ON, shard_records
from . import digests, saved_paths
from .index import Entry, Index
from .lineage import Lineage
from .query import Query, ShardQuery, TaskQuery
from .share import Copier
from .store import copy_time

# Of when and how an attempt ran.
OWN_RECORDS = ("started", "waiting", "placed", "result", "reusable", "gates.json", WENT_ON)


class GiveUp(Exception):
    """Ends the whole lookup."""


class Changed(Exception):
    """The stored outputs are no longer what the attempt left."""


class Taker:
    def __init__(self, query: Query, index: Index, lineage: Lineage, linked: Set[str]) -> None:
        """It adds to `linked` the tasks whose outputs then share files with another run."""
        self._query, self._job = query, query.job_folder
        self._runs, self._run_id = os.path.split(query.job_folder)
        self._index, self._lineage, self._linked = index, lineage, linked

    def take(self, task: TaskQuery, shard: ShardQuery, entry: Entry, outputs: str, stored: Fields) -> bool:
        """Copies first and then verifies the copy, so that a change meanwhile cannot corrupt the result.

        Returns whether the gates pass.
        """
        _verify(outputs, stored, os.stat(f"{entry.attempt}/reusable").st_mtime_ns)
        twins = (self._lineage.twins[name] for name, is_twin in task.needs.items() if is_twin)
        numbered = sorted({task.name}.union(*twins))
        move = saved_paths.Move(entry.job_folder, self._job, numbered, entry.shard, shard.number)
        if self._query.dry_run:  # its job folder is a placeholder, and the real one will have an id as long
            move = move._replace(new_job=f"{self._runs}/{'0' * len(entry.run)}")
        to_rewrite = saved_paths.files_to_rewrite(outputs, move, task.unread)
        if self._query.dry_run:
            return True
        number, folder, name = self._new_attempt(task, shard)
        target, aside = f"{self._job}/scratch/{name}", f"{self._job}/replaced/{self._query.submission}/{name}"
        if target == outputs:
            raise OSError("it is this shard's own folder")
        is_aside, copier = move_aside(target, aside), Copier(may_link=True)  # what an earlier attempt left
        try:
            files.make_folder(os.path.dirname(target))
            copier.copy(os.path.realpath(outputs), target)
            if digests.digest_outputs(target) != stored["outputs"]:
                raise Changed
            if not all(saved_paths.rewrite(f"{target}/{each}", move) for each in to_rewrite):
                raise Changed
            if saved_paths.repoint_links(target, move) or to_rewrite:
                stored.update(outputs=digests.digest_outputs(target), sample=digests.sample_outputs(target))
            _copy_records(entry.attempt, folder, "reused")
            write_record(f"{folder}/reused", made_by=stored["made_by"])
            has_passed = self._judge(task, shard, entry.attempt, f"{folder}/began")
            if has_passed:
                self._record_success(task, shard, number, stored)
        except (OSError, Changed):
            for path in (target, folder):
                files.delete_tree(path)
            if is_aside:
                os.rename(aside, target)
            raise
        if copier.has_linked:
            self._linked.add(task.name)
        return has_passed

    def _records(self, task: TaskQuery, shard: ShardQuery) -> str:
        return shard_records(self._job, task.name, shard.number)

    def _new_attempt(self, task: TaskQuery, shard: ShardQuery) -> Tuple[int, str, str]:
        """Its number, its folder, and the path of its outputs in scratch/."""
        number = newest_number(self._records(task, shard)) + 1
        return number, f"{self._records(task, shard)}/{number}", _output_name(task, shard)

    def _judge(self, task: TaskQuery, shard: ShardQuery, old_attempt: str, began: str) -> bool:
        """Starts the newest attempt, and checks its gates on the outputs that are not older than `began`."""
        number = newest_number(self._records(task, shard))
        folder, host = f"{self._records(task, shard)}/{number}", field(f"{old_attempt}/started", "host")
        write_record(
            f"{folder}/started",
            submission=self._query.submission,
            shard=shard.number,
            attempt=number,
            host=host,
        )
        if not shard.gates:
            return True
        copy_time(began, f"{folder}/started")
        miss = check_gates(shard.gates, self._job, folder, _output_name(task, shard))
        if miss:
            write_record(f"{folder}/failure", cause="gate", reason=miss.reason, phase="gate", exit_code=1)
            write_record(f"{folder}/result", state="failed", next="", exit_code=0)
        return miss is None

    def _record_success(self, task: TaskQuery, shard: ShardQuery, number: int, stored: Fields) -> None:
        folder = f"{self._records(task, shard)}/{number}"
        _write_reusable(folder, dict(stored, submission=str(self._query.submission)))
        write_record(f"{folder}/result", state="succeeded")
        self._add_to_index(task, shard, number, stored["key"])

    def _add_to_index(self, task: TaskQuery, shard: ShardQuery, number: int, key: str) -> None:
        self._index.add(key, (self._run_id, task.name, shard.number, number), task.history_name)

    def judge_again(self, task: TaskQuery, shard: ShardQuery, attempt: int) -> bool:
        """For a resume that changed only gates. The outcome is a new attempt."""
        old = f"{self._records(task, shard)}/{attempt}"
        number, folder, _ = self._new_attempt(task, shard)
        try:
            _copy_records(old, folder, "failure")
            has_passed = self._judge(task, shard, old, f"{old}/started")
            if has_passed:
                write_record(f"{folder}/result", state="succeeded")
        except OSError:
            files.delete_tree(folder)
            raise GiveUp(
                f"the gates of {task.name} could not be checked on its stored outputs; "
                "pass --no-reuse to run the task again"
            ) from None
        stored = read_record(f"{old}/reusable")
        if stored:  # it now counts as this submission's result, and later runs may take it
            with suppress(OSError, KeyError):
                version = stored["made_by"].partition(" ")[2]
                made_by = f"{self._run_id}.{self._query.submission}.{shard.number} {version}"
                _write_reusable(folder, dict(stored, made_by=made_by))
                copy_time(f"{old}/reusable", f"{folder}/reusable")
                if has_passed:
                    self._add_to_index(task, shard, number, stored["key"])
        return has_passed


def _output_name(task: TaskQuery, shard: ShardQuery) -> str:
    return f"{task.name}/{shard.number}" if task.is_array else task.name


def _verify(outputs: str, stored: Fields, stored_at: int) -> None:
    try:
        if digests.digest_outputs(outputs) != stored["outputs"]:
            raise Changed
        # A new ctime may be a mere chmod, or an edit that kept the size and the mtime.
        found = (entry.stat(follow_symlinks=False) for _, entry in files.walk(outputs))
        small = (each for each in found if stat.S_ISREG(each.st_mode) and not digests.is_large(each))
        if (
            any(each.st_ctime_ns > stored_at for each in small)
            and digests.sample_outputs(outputs) != stored["sample"]
        ):
            raise Changed
    except OSError:
        raise Changed from None


def _write_reusable(attempt: str, stored: Fields) -> None:
    write_record(f"{attempt}/reusable", **{key: value for key, value in stored.items() if key != "time"})


def _copy_records(old: str, new: str, *left_out: str) -> None:
    """A reused result becomes an attempt like any other, with the logs and metrics of the one that worked."""
    files.make_folder(new)
    for path, entry in files.walk(old):
        if path.startswith(".") or path in (*OWN_RECORDS, *left_out):
            continue
        if entry.is_dir(follow_symlinks=False):
            files.make_folder(f"{new}/{path}")
        else:
            files.link_or_copy(entry.path, f"{new}/{path}")

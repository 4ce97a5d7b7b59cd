"""Finds the earlier results that a submission can build on, and inherits those of --from.

It runs on the login node, in one round trip. api/submit/reuse.py asks.
"""

import os
from contextlib import suppress
from typing import Collection, Dict, List, Optional, Set

from .. import files
from ..attempt.gates import inherited_record
from ..records import field, read_record, write_record
from . import digests, loose, saved_paths
from .continued import copy_starts
from .index import Entry, Index
from .inputs import InputDigests
from .intrusions import delete_within, find_intrusions
from .lineage import Lineage
from .outside import Overwrites
from .query import Answer, LastResult, Miss, Query, ShardAnswer, ShardQuery, Source, TaskAnswer, TaskQuery
from .results import Results
from .share import Copier, unlink_large_files
from .taking import Changed, GiveUp, Taker
from .upstream import Upstream


def look_up(query: Query) -> Answer:
    lookup, error, unmovable = _Lookup(query), None, None
    try:
        lookup.run()
    except GiveUp as reason:
        error = str(reason)
    except saved_paths.CannotMove as file:
        unmovable = os.path.relpath(str(file), f"{query.job_folder}/scratch")
    return Answer(
        error,
        lookup.gone,
        lookup.results,
        lookup.answers,
        sorted(lookup.linked),
        lookup.started,
        lookup.changed,
        unmovable,
        lookup.edited,
        lookup.old_work,
    )


class _Lookup:
    def __init__(self, query: Query) -> None:
        self._query, self._job = query, query.job_folder
        runs, run_id = os.path.split(query.job_folder)
        self.gone: List[str] = []
        self.results: Dict[str, Results] = {}
        self.answers: Dict[str, TaskAnswer] = {}
        self.linked: Set[str] = set()
        self.started: Dict[str, List[int]] = {}
        self.changed: List[str] = []
        self.edited: List[str] = []
        self.old_work: List[str] = []
        self._will_run: Set[str] = set()
        self._index, self._lineage = Index(query.index_folder, runs), Lineage(f"{run_id}.{query.submission}.")
        self._taker = Taker(query, self._index, self._lineage, self.linked)
        self._inputs = InputDigests()
        self._overwrites = Overwrites()
        self._upstream = Upstream({task.name: task.needs for task in query.tasks})

    def run(self) -> None:
        if self._query.source:
            self._inherit(self._query.source)
        elif not self._query.dry_run:
            self.old_work = self._find_old_work()
        for task in self._query.tasks:
            if task.results is not None:
                self._note_results(task.name, task.results, self._job if task.may_be_edited else None)
            if task.will_run:
                self._will_run.add(task.name)
            if task.shards:
                self.answers[task.name] = self._look_up_task(task)
            self._lineage.add(task.name, task.needs, self.results.get(task.name, Results({})))
        if os.geteuid() == 0 and any(
            each.is_on_host and each.name in self._will_run for each in self._query.tasks
        ):
            self._copy_linked_files()

    def _note_results(self, task: str, results: Results, job_folder: Optional[str]) -> None:
        if job_folder and digests.outputs_were_touched(job_folder, task):
            with suppress(OSError):
                edit = digests.digest_outputs(f"{job_folder}/scratch/{task}")
                results = results._replace(edits=[*results.edits, edit])
        self.results[task] = results

    def _find_old_work(self) -> List[str]:
        emptied = self._query.emptied
        kept = set(files.names(f"{self._job}/records/tasks")).difference(emptied)
        try:
            return [*self._added_by(self._job, emptied, kept), *loose.written_by(self._job, emptied)]
        except OSError as error:
            raise GiveUp(f"what the tasks that run again have written cannot be listed: {error}") from None

    def _added_by(self, job_folder: str, writers: Collection[str], kept: Collection[str]) -> List[str]:
        added, self.edited = find_intrusions(job_folder, writers, sorted(kept), self._query.arrays)
        if self.edited:
            raise GiveUp(f"{self.edited[0]} was edited")
        return added

    def _inherit(self, source: Source) -> None:
        old, new = f"{source.job_folder}/scratch", f"{self._job}/scratch"
        if not files.exists(old):
            self.gone.append("")
            raise GiveUp(f"{old} is gone")
        self.gone += [task for task in source.tasks if not files.exists(f"{old}/{task}")]
        tasks = [task for task in source.tasks if task not in self.gone]
        kept = {*tasks, *source.starts}
        added = self._added_by(source.job_folder, set(source.left_out) - kept, kept)
        for task in tasks:
            self._note_results(task, source.tasks[task], source.job_folder)
        move = saved_paths.Move(source.job_folder, self._job)
        on_host = {task.name for task in self._query.tasks if task.is_on_host}
        # What belongs to no task that succeeded is never linked, because either run may still write to it.
        stale = loose.written_by(source.job_folder, self._query.emptied)
        rest = sorted(set(files.names(old)).difference(source.left_out, stale))
        if source.is_repeated:
            rest, self.changed = loose.as_inherited(source.job_folder, rest)
        for name in () if self._query.dry_run else (*rest, *tasks):
            copier, path = Copier(may_link=source.is_own and name in source.tasks), f"{new}/{name}"
            records = f"{self._job}/records/tasks/{name}"
            try:
                files.make_folder(new)
                copier.copy(os.path.realpath(f"{old}/{name}") if name in tasks else f"{old}/{name}", path)
                delete_within(added, name, path)
                saved_paths.repoint(
                    path, move, everywhere=name in rest and not on_host.isdisjoint(source.starts)
                )
                if name in source.tasks:
                    files.make_folder(records)
                    loose.carry_origin(f"{source.job_folder}/records/tasks/{name}", records)
                    fields = inherited_record(f"{source.job_folder}/records/tasks/{name}")
                    write_record(f"{records}/inherited", **fields)
            except OSError as error:
                raise GiveUp(f"{old}/{name} cannot be copied: {error}") from None
            if copier.has_linked:
                self.linked.add(name)
        try:
            for name in () if self._query.dry_run else stale:
                files.delete_tree(f"{new}/{name}")
            self.started = copy_starts(source, added, self._job, on_host, self._query.dry_run)
            if not self._query.dry_run:
                for name in filter(source.crossing.__contains__, files.names(new)):
                    crossing = saved_paths.Crossing(self._job, source.crossing[name])
                    saved_paths.repoint(f"{new}/{name}", crossing, everywhere=False)
                loose.note_inherited(self._job, rest)
        except OSError as error:
            raise GiveUp(f"{old} cannot be copied: {error}") from None

    def _look_up_task(self, task: TaskQuery) -> TaskAnswer:
        shared, answers = self._lineage.of_needs(task.needs), {}
        last = self._index.last(task.history_name)  # first: a hit replaces it
        for shard in task.shards:
            if shard.to_judge:
                has_passed = self._taker.judge_again(task, shard, shard.to_judge)
                answers[shard.number] = ShardAnswer(has_failed=not has_passed)
            elif shard.fingerprint:
                assert task.uncounted
                needs = self._lineage.of_shard(task.needs, shared, shard.number)
                inputs = self._inputs.of(shard.inputs, task.uncounted)
                answer = ShardAnswer()
                if not task.is_forced and needs not in self._lineage.new:
                    answer = self._look_up_shard(
                        task, shard, digests.make_key(shard.fingerprint, needs, inputs)
                    )
                answers[shard.number] = answer._replace(
                    needs_digest=None if needs == shared else needs, inputs=inputs
                )
                if not answer.made_by:
                    self._will_run.add(task.name)
        if task.results is None:
            made = {
                number: each.made_by.partition(" ")[0]
                for number, each in answers.items()
                if each.made_by
                and (task.may_fail or not each.has_failed)  # or its dependents could be reused
            }
            self.results[task.name] = Results(
                {each.number: made.get(each.number, each.result) for each in task.shards}
            )
        return TaskAnswer(shared, answers, _describe(last) if last and task.name in self._will_run else None)

    def _look_up_shard(self, task: TaskQuery, shard: ShardQuery, key: str) -> ShardAnswer:
        miss = None
        for entry in self._index.entries(key):
            outputs = f"{entry.job_folder}/scratch/{task.name}" + (f"/{entry.shard}" if task.is_array else "")
            stored = read_record(f"{entry.attempt}/reusable") or {}
            later = self._index.superseded_by(key, stored.get("made_by", "-").partition(" ")[0])
            unseen = [
                name for name, each in task.followers.items() if not files.exists(f"{entry.attempt}/{each}")
            ]
            overwritten = self._overwrites.of(entry.job_folder, entry.attempt, task.handed_on)
            if later is not None:
                why = Miss(later, "superseded")
            elif not files.exists(outputs):
                why = Miss(entry.run, "removed")
            elif stored.get("key") != key or field(f"{entry.attempt}/result", "state") != "succeeded":
                continue
            elif stored.get("obstacle"):
                why = Miss(entry.run, "obstacle", stored["obstacle"])
            elif (
                task.pins
                and os.fsdecode(files.read(f"{entry.attempt}/packages.txt")).split() not in task.pins
            ):
                why = Miss(entry.run, "other versions")
            elif overwritten:
                why = Miss(entry.run, "overwritten", overwritten)
            elif unseen:
                why = Miss(entry.run, "unwatched", unseen[0])
            else:
                try:
                    changed = self._upstream.find_changed(entry, int(stored["submission"]))
                    if not changed:
                        has_passed = self._taker.take(task, shard, entry, outputs, stored)
                        left = bool(field(f"{entry.attempt}/result", "code_files"))
                        return ShardAnswer(
                            made_by=stored["made_by"], has_failed=not has_passed, code_files=left
                        )
                    why = Miss(entry.run, "need changed", changed)
                except (Changed, KeyError, ValueError):
                    why = Miss(entry.run, "changed")
                except saved_paths.CannotMove as file:
                    why = Miss(entry.run, "unmovable", str(file))
                except OSError:
                    why = Miss(entry.run, "unshared")
            if miss is None or (miss.kind == "removed" and why.kind not in ("removed", "superseded")):
                miss = why  # that of the newest result that still exists
        return ShardAnswer(miss=miss)

    def _copy_linked_files(self) -> None:
        for task in self.linked:
            try:
                unlink_large_files(f"{self._job}/scratch/{task}")
            except OSError:
                raise GiveUp(f"the outputs of {task} cannot be copied") from None
            for record in filter(os.path.exists, digests.end_records(self._job, task)):
                os.utime(record)  # or that would look like an edit


def _describe(entry: Entry) -> LastResult:
    stored = read_record(f"{entry.attempt}/reusable") or {}
    work = files.read(f"{entry.job_folder}/submissions/{stored.get('submission')}/{entry.task}.work.json")
    return LastResult(entry.run, entry.shard, stored.get("inputs", "").split(), work.decode(errors="replace"))

"""Finds the earlier results that a submission can build on, and puts them in its job folder.

It runs on the login node, in one round trip. api/submit/reuse.py asks.
"""

import os
import re
import stat
from contextlib import suppress
from typing import Dict, Iterator, List, NamedTuple, Optional, Set, Tuple

from .. import files
from ..attempt.gates import check_gates, starts_of_successes
from ..attempt.setup import move_aside
from ..records import Fields, field, read_record, write_record
from ..specs import GateSpec
from . import digests
from .results import Results
from .share import Copier, repoint_links, unlink_large_files
from .store import copy_time

ENTRY = re.compile(r"([0-9][0-9a-f-]*)\+([^/]+)\+([0-9]+)\+([0-9]+)")
OWN_RECORDS = ("started", "result", "reusable", "gates.json")  # of how an attempt ended


class ShardQuery(NamedTuple):
    """It is looked up by its `fingerprint`.

    If it has none, `result` names the result that it has or will get.

    `to_judge` is its attempt that failed only at a gate, which has since been changed.
    """

    number: int
    result: str
    fingerprint: Optional[str]
    inputs: List[str]
    gates: List[GateSpec]
    to_judge: Optional[int]


class TaskQuery(NamedTuple):
    """`results` is set for a task that is not looked up. `upstream` is true where a shard needs its twin."""

    name: str
    results: Optional[Results]
    will_run: bool
    may_be_edited: bool  # if its outputs were edited by hand, its dependents run again
    is_on_host: bool = False
    is_array: bool = False
    may_fail: bool = False
    is_forced: bool = False
    history_name: str = ""
    upstream: Dict[str, bool] = {}  # noqa: RUF012
    shards: List[ShardQuery] = []  # noqa: RUF012


class Source(NamedTuple):
    """The run of --from. `tasks` has the results of those to inherit, and `left_out` is not copied."""

    job_folder: str
    tasks: Dict[str, Results]
    left_out: List[str]


class Query(NamedTuple):
    index_folder: str
    job_folder: str
    submission: int
    dry_run: bool
    source: Optional[Source]
    tasks: List[TaskQuery]  # parents first


class Miss(NamedTuple):
    """Why the newest stored result was passed over: removed, changed, unshared or obstacle."""

    run: str
    kind: str
    detail: str = ""


class ShardAnswer(NamedTuple):
    needs_digest: Optional[str] = None  # its own, with `needs_each`
    inputs: List[str] = []  # noqa: RUF012
    made_by: Optional[str] = None  # if it was reused
    has_failed: bool = False  # a gate fails on the stored outputs
    miss: Optional[Miss] = None


class LastResult(NamedTuple):
    """The task's previous result, so that the launcher can say what changed."""

    run: str
    shard: int
    inputs: List[str]
    work: str


class TaskAnswer(NamedTuple):
    needs_digest: str
    shards: Dict[int, ShardAnswer]
    last: Optional[LastResult]


class Answer(NamedTuple):
    """`gone` has the inherited tasks whose outputs are missing, or "" for the whole scratch folder."""

    error: Optional[str]
    gone: List[str]
    results: Dict[str, Results]
    tasks: Dict[str, TaskAnswer]
    linked: List[str]  # tasks whose outputs have files in common with another run


class _GiveUp(Exception):
    pass


class _Entry(NamedTuple):
    run: str
    task: str
    shard: int
    job_folder: str
    attempt: str


def look_up(query: Query) -> Answer:
    lookup, error = _Lookup(query), None
    try:
        lookup.run()
    except _GiveUp as reason:
        error = str(reason)
    return Answer(error, lookup.gone, lookup.results, lookup.answers, sorted(lookup.linked))


class _Lookup:
    def __init__(self, query: Query) -> None:
        self._query, self._job = query, query.job_folder
        self._runs, self._run_id = os.path.split(query.job_folder)
        self._own = f"{self._run_id}.{query.submission}."  # how this submission's results begin
        self.gone: List[str] = []
        self.results: Dict[str, Results] = {}
        self.answers: Dict[str, TaskAnswer] = {}
        self.linked: Set[str] = set()
        self._will_run: Set[str] = set()
        self._stopped: Set[Tuple[str, int]] = set()  # a gate fails on these shards now
        self._inputs: Dict[str, str] = {}

    def run(self) -> None:
        if self._query.source:
            self._inherit(self._query.source)
        for task in self._query.tasks:
            if task.results is not None:
                self._note_results(task.name, task.results, self._job if task.may_be_edited else None)
            if task.will_run:
                self._will_run.add(task.name)
            if task.shards:
                self.answers[task.name] = self._look_up_task(task)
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

    def _inherit(self, source: Source) -> None:
        old, new = f"{source.job_folder}/scratch", f"{self._job}/scratch"
        if not files.exists(old):
            self.gone.append("")
            raise _GiveUp(f"{old} is gone")
        self.gone += [task for task in source.tasks if not files.exists(f"{old}/{task}")]
        tasks = [task for task in source.tasks if task not in self.gone]
        for task in tasks:
            self._note_results(task, source.tasks[task], source.job_folder)
        # What belongs to no task that succeeded is never linked, because either run may still write to it.
        rest = sorted(set(files.names(old)).difference(source.left_out))
        for name in () if self._query.dry_run else (*rest, *tasks):
            copier = Copier(may_link=name in source.tasks)
            try:
                files.make_folder(new)
                copier.copy(
                    os.path.realpath(f"{old}/{name}") if name in tasks else f"{old}/{name}", f"{new}/{name}"
                )
                repoint_links(f"{new}/{name}", source.job_folder, self._job, name, name)
                if name in source.tasks:
                    files.make_folder(f"{self._job}/records/tasks/{name}")
                    starts = starts_of_successes(f"{source.job_folder}/records/tasks/{name}")
                    write_record(f"{self._job}/records/tasks/{name}/inherited", **starts)
            except OSError as error:
                raise _GiveUp(f"{old}/{name} cannot be copied: {error}") from None
            if copier.has_linked:
                self.linked.add(name)

    def _look_up_task(self, task: TaskQuery) -> TaskAnswer:
        text, is_forced = "", task.is_forced
        twins: Dict[str, Dict[int, str]] = {}
        for need, is_twin in task.upstream.items():
            results = self.results.get(need, Results({}))
            if is_twin:
                twins[need] = results.by_shard
                text += results.edits_text()
            else:
                text += f"{need} {results.text()}\n"
                is_forced |= need in self._will_run
        needs_digest = digests.digest_text(f"{text}\n") if text else "none"
        last = self._read_entry(self._read_index(f"last/{task.history_name}"))  # first: a hit replaces it
        answers = {}
        for shard in task.shards:
            if shard.to_judge:
                answers[shard.number] = ShardAnswer(
                    has_failed=not self._judge_again(task, shard, shard.to_judge)
                )
            elif shard.fingerprint:
                own, are_twins_done = self._digest_twins(shard.number, needs_digest, twins)
                answer = ShardAnswer()
                if are_twins_done and not is_forced:
                    answer = self._look_up_shard(task, shard, shard.fingerprint, own or needs_digest)
                answers[shard.number] = answer._replace(needs_digest=own)
                if not answer.made_by:
                    self._will_run.add(task.name)
        if task.results is None:
            made = {
                number: each.made_by.partition(" ")[0] for number, each in answers.items() if each.made_by
            }
            self.results[task.name] = Results(
                {each.number: made.get(each.number, each.result) for each in task.shards}
            )
        return TaskAnswer(
            needs_digest, answers, _describe(last) if last and task.name in self._will_run else None
        )

    def _digest_twins(
        self, shard: int, shared: str, twins: Dict[str, Dict[int, str]]
    ) -> Tuple[Optional[str], bool]:
        """The shard's own digest of what it needs, and whether each twin has a result to build on."""
        if not twins:
            return None, True
        results = {name: each.get(shard, "") for name, each in twins.items()}
        text = shared + "".join(f" {name}/ {result}" for name, result in results.items())
        are_done = not any(
            each.startswith(self._own) or (name, shard) in self._stopped for name, each in results.items()
        )
        return digests.digest_text(f"{text}\n"), are_done

    def _read_index(self, name: str) -> str:
        return files.read(f"{self._query.index_folder}/{name}").decode(errors="replace").strip()

    def _read_entry(self, name: str) -> Optional[_Entry]:
        found = ENTRY.fullmatch(name)
        if not found:
            return None
        run, task, shard, attempt = found.groups()
        folder = f"{self._runs}/{run}"
        return _Entry(run, task, int(shard), folder, f"{folder}/records/tasks/{task}/{shard}/{attempt}")

    def _entries(self, key: str) -> Iterator[_Entry]:
        newest = self._read_index(f"{key}/newest")
        yield from filter(None, [self._read_entry(newest)])
        others = set(files.names(f"{self._query.index_folder}/{key}")) - {newest}
        yield from filter(None, map(self._read_entry, sorted(others, reverse=True)))

    def _look_up_shard(self, task: TaskQuery, shard: ShardQuery, fingerprint: str, needs: str) -> ShardAnswer:
        for path in set(shard.inputs).difference(self._inputs):
            self._inputs[path] = digests.digest_input(path)
        inputs = [self._inputs[path] for path in shard.inputs]
        key, miss = digests.make_key(fingerprint, needs, inputs), None
        for entry in self._entries(key):
            outputs = f"{entry.job_folder}/scratch/{task.name}" + (f"/{entry.shard}" if task.is_array else "")
            stored = read_record(f"{entry.attempt}/reusable") or {}
            if not os.path.isdir(outputs):
                why = Miss(entry.run, "removed")
            elif stored.get("key") != key or field(f"{entry.attempt}/result", "state") != "succeeded":
                continue
            elif stored.get("obstacle"):
                why = Miss(entry.run, "obstacle", stored["obstacle"])
            else:
                try:
                    has_passed = self._take(
                        task, shard, entry, outputs, dict(stored, inputs=" ".join(inputs))
                    )
                    return ShardAnswer(None, inputs, stored["made_by"], not has_passed)
                except (_Changed, KeyError):
                    why = Miss(entry.run, "changed")
                except OSError:
                    why = Miss(entry.run, "unshared")
            if miss is None or (miss.kind == "removed" and why.kind != "removed"):
                miss = why  # that of the newest result that still exists
        return ShardAnswer(inputs=inputs, miss=miss)

    def _take(self, task: TaskQuery, shard: ShardQuery, entry: _Entry, outputs: str, stored: Fields) -> bool:
        """Copies first and then verifies the copy, so that a change meanwhile cannot corrupt the result.

        Returns whether the gates pass.
        """
        _verify(outputs, stored, os.stat(f"{entry.attempt}/reusable").st_mtime_ns)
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
                raise _Changed
            if repoint_links(
                target, entry.job_folder, self._job, outputs[len(entry.job_folder) + len("/scratch/") :], name
            ):
                stored.update(outputs=digests.digest_outputs(target), sample=digests.sample_outputs(target))
            _copy_records(entry.attempt, folder, "reused")
            write_record(f"{folder}/reused", made_by=stored["made_by"])
            has_passed = self._judge(task, shard, entry.attempt, f"{folder}/began")
            if has_passed:
                self._record_success(task, shard, number, stored)
        except (OSError, _Changed):
            for path in (target, folder):
                files.delete_tree(path)
            if is_aside:
                os.rename(aside, target)
            raise
        if copier.has_linked:
            self.linked.add(task.name)
        return has_passed

    def _records(self, task: TaskQuery, shard: ShardQuery) -> str:
        return f"{self._job}/records/tasks/{task.name}/{shard.number}"

    def _new_attempt(self, task: TaskQuery, shard: ShardQuery) -> Tuple[int, str, str]:
        """Its number, its folder, and the path of its outputs in scratch/."""
        number = max(files.numbers(self._records(task, shard)), default=0) + 1
        return number, f"{self._records(task, shard)}/{number}", _output_name(task, shard)

    def _judge(self, task: TaskQuery, shard: ShardQuery, old_attempt: str, began: str) -> bool:
        """Starts the newest attempt, and checks its gates on the outputs that are not older than `began`."""
        number = files.numbers(self._records(task, shard))[-1]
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
            if not task.may_fail:  # its dependents must not be reused
                self._will_run.add(task.name)
                self._stopped.add((task.name, shard.number))
        return miss is None

    def _record_success(self, task: TaskQuery, shard: ShardQuery, number: int, stored: Fields) -> None:
        folder = f"{self._records(task, shard)}/{number}"
        _write_reusable(folder, dict(stored, submission=str(self._query.submission)))
        write_record(f"{folder}/result", state="succeeded")
        self._index(task, shard, number, stored["key"])

    def _index(self, task: TaskQuery, shard: ShardQuery, number: int, key: str) -> None:
        entry = f"{self._run_id}+{task.name}+{shard.number}+{number}"
        digests.add_to_index(self._query.index_folder, key, entry, task.history_name)

    def _judge_again(self, task: TaskQuery, shard: ShardQuery, attempt: int) -> bool:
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
            raise _GiveUp(
                f"the gates of {task.name} could not be checked on its stored outputs; "
                "pass --no-reuse to run the task again"
            ) from None
        stored = read_record(f"{old}/reusable")
        if stored:  # it now counts as this submission's result, and later runs may take it
            with suppress(OSError, KeyError):
                made_by = f"{self._own}{shard.number} {stored['made_by'].partition(' ')[2]}"
                _write_reusable(folder, dict(stored, made_by=made_by))
                copy_time(f"{old}/reusable", f"{folder}/reusable")
                if has_passed:
                    self._index(task, shard, number, stored["key"])
        return has_passed

    def _copy_linked_files(self) -> None:
        for task in self.linked:
            try:
                unlink_large_files(f"{self._job}/scratch/{task}")
            except OSError:
                raise _GiveUp(f"the outputs of {task} cannot be copied") from None
            for record in filter(os.path.exists, digests.end_records(self._job, task)):
                os.utime(record)  # or that would look like an edit


class _Changed(Exception):
    """The stored outputs are no longer what the attempt left."""


def _output_name(task: TaskQuery, shard: ShardQuery) -> str:
    return f"{task.name}/{shard.number}" if task.is_array else task.name


def _verify(outputs: str, stored: Fields, stored_at: int) -> None:
    try:
        if digests.digest_outputs(outputs) != stored["outputs"]:
            raise _Changed
        # A new ctime may be a mere chmod, or an edit that kept the size and the mtime.
        found = (entry.stat(follow_symlinks=False) for _, entry in files.walk(outputs))
        small = (each for each in found if stat.S_ISREG(each.st_mode) and not digests.is_large(each))
        if (
            any(each.st_ctime_ns > stored_at for each in small)
            and digests.sample_outputs(outputs) != stored["sample"]
        ):
            raise _Changed
    except OSError:
        raise _Changed from None


def _write_reusable(attempt: str, stored: Fields) -> None:
    write_record(
        f"{attempt}/reusable",
        **{key: value for key, value in stored.items() if key not in ("time", "listing")},
    )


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


def _describe(entry: _Entry) -> LastResult:
    stored = read_record(f"{entry.attempt}/reusable") or {}
    work = files.read(f"{entry.job_folder}/submissions/{stored.get('submission')}/{entry.task}.work.json")
    return LastResult(entry.run, entry.shard, stored.get("inputs", "").split(), work.decode(errors="replace"))

"""Decides which shards of a submission need not run, and has their results put in its job folder.

It takes one round trip, in which sandbox/login/reuse.sh does the work.
"""

import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from launcher.api.submit import earlier
from launcher.api.submit.misses import explain_miss
from launcher.api.submit.staging import Ready
from launcher.errors import InputError, TargetError
from launcher.model import sweeps
from launcher.model.pipeline import Task
from launcher.model.work import Work
from launcher.plan.fingerprints import describe_work
from launcher.plan.jobs import history_name, runtime_name
from launcher.plan.links import make_links, shards_of, tasks_before, upstream_tasks
from launcher.plan.task_file import gate_words
from launcher.store.contents import contents_of
from launcher.store.origins import MadeBy, parse_made_by
from launcher.store.paths import reuse_index
from launcher.store.project import matcher
from launcher.store.runs import Inherited, Submission
from launcher.transport.base import Answers
from launcher.transport.calls import SANDBOX, Call

Shards = dict[str, tuple[int, ...]]


class Request(NamedTuple):
    """`done` and `submissions` are those of the run that is being resumed.

    `to_judge` has the attempt of each shard that failed only at a gate, which has since been changed.
    """

    source: earlier.Source | None = None
    rerun: tuple[str, ...] = ()
    may_reuse: bool = True
    done: Mapping[str, Mapping[int, MadeBy]] = {}
    submissions: tuple[Submission, ...] = ()
    afresh: tuple[str, ...] = ()
    to_judge: Mapping[str, Mapping[int, int]] = {}

    def still_to_do(self, task: Task) -> tuple[int, ...]:
        done, to_judge = self.done.get(task.name, {}), self.to_judge.get(task.name, {})
        return tuple(shard for shard in shards_of(task) if shard not in done and shard not in to_judge)


class Decision(NamedTuple):
    to_run: Shards
    reused: dict[str, dict[int, MadeBy]]
    without_job: Shards  # reused shards whose gates fail now, and what is skipped behind them
    rerun_because: dict[str, str]
    work: dict[str, Work]
    inherited: dict[str, Inherited]
    inherited_needs: dict[str, tuple[str, ...]]
    linked: tuple[str, ...]  # tasks whose outputs have files in common with another run
    warnings: list[str]

    def report(self) -> Iterator[tuple[str, str]]:
        """(task, what happens to it and why)."""
        for name in self.work:
            reused, running = self.reused.get(name, {}), len(self.to_run[name])
            runs = sorted({each.describe()["reused_from"] for each in reused.values()})
            origin = (
                f"reused from run {runs[-1]}" + f" and {len(runs) - 1} more" * (len(runs) > 1) if runs else ""
            )
            because = f"because {self.rerun_because.get(name)}"
            if reused and running:
                yield (
                    name,
                    f"{len(reused)} of {len(reused) + running} shards {origin}; the rest runs, {because}",
                )
            elif reused or running:
                yield name, origin or f"runs, {because}"


def decide(ready: Ready, request: Request, job_folder: str, *, dry_run: bool = False) -> Decision:
    """With `dry_run`, nothing is written and no gate is judged."""
    tasks = [task for task in ready.resolution.pipeline.tasks if not task.skip]
    if not request.source and not request.to_judge and not any(task.reuse for task in tasks):
        to_run = {task.name: request.still_to_do(task) for task in tasks}
        return Decision(to_run, {}, {}, {}, {}, {}, {}, (), [])
    return _Lookup(ready, request, job_folder).run(dry_run=dry_run)


def _call(function: str, *arguments: object) -> Call:
    return Call(f"login/reuse.sh:{function}", *arguments)


class _Lookup:
    def __init__(self, ready: Ready, request: Request, job_folder: str) -> None:
        self._ready, self._request, self._job_folder = ready, request, job_folder
        self._wanted = request.still_to_do
        resolution, self._number = ready.resolution, len(request.submissions) + 1
        self._pipeline = pipeline = resolution.pipeline
        tasks = {task.name: task for task in pipeline.tasks}
        self._links = make_links(pipeline)
        self._needs = {name: link.needs for name, link in self._links.items()}
        self._tasks = [tasks[name] for name in self._needs if not tasks[name].skip]
        if request.submissions:
            first = request.submissions[0]
            self._inherited, self._inherited_needs, sources = (
                first.inherited,
                first.inherited_needs,
                first.sources,
            )
        else:
            self._inherited = earlier.inheritance(request.source, resolution) if request.source else {}
            self._inherited_needs = earlier.inherited_needs(resolution, self._inherited)
            sources = {each.file: "" for each in resolution.origins.values() if each.file}
        self._upstream = upstream_tasks(pipeline, self._inherited_needs)
        reusable = [task for task in self._tasks if task.reuse and self._wanted(task)]
        self._contents = contents_of(ready.snapshot) if reusable else {}
        root = os.path.realpath(pipeline.code.root)
        own = {
            os.path.relpath(spell(path), root)
            for path in sources
            for spell in (os.path.abspath, os.path.realpath)
        }
        self._work = {
            task.name: describe_work(task, resolution, ready.target, self._contents, own) for task in reusable
        }

    def run(self, *, dry_run: bool) -> Decision:
        transport, target = self._ready.backend.transport, self._ready.target
        has_gates = bool(self._request.to_judge) or any(
            task.gates for task in self._tasks if task.name in self._work
        )
        begin = _call(
            "sb_begin_reuse",
            *(reuse_index(Path(target.base)), self._job_folder, self._number, dry_run),
            "python3" if transport.is_remote else sys.executable,
            has_gates and (SANDBOX / "attempt/gates.py").read_text(),
        )
        on_host = [
            task.name
            for task in self._tasks
            if any(runtime_name(each, target.runtime) == "host" for each in (task, *task.services))
        ]
        calls = [begin, *self._inherit()]
        for task in self._tasks:
            calls += [*self._look_up(task), *self._judge_again(task)]
        answers = transport.call_all([*calls, _call("sb_end_reuse", *on_host)], timeout=None)
        self._refuse_missing_outputs(answers)
        if "linked" not in answers:
            raise TargetError(
                f"earlier results could not be reused: {answers.get('error', 'the lookup was killed')}"
            )
        return self._decision(answers)

    def _inherit(self) -> Iterator[Call]:
        source = self._request.source
        if source is None:
            for name, each in self._inherited.items():
                yield _call("sb_note_results", name, each.results, False)
                yield _call("sb_note_edits", self._job_folder, name)
            return
        old = source.record.job_folder
        live = [task.record.name for task in source.tasks if task.is_live]
        yield _call("sb_inherit_the_rest", old, *self._inherited, *live, *(task.name for task in self._tasks))
        for name, each in self._inherited.items():
            yield _call("sb_inherit_task", old, name, each.results)

    def _refuse_missing_outputs(self, answers: Answers) -> None:
        if (source := self._request.source) is None:
            return
        tasks = self._ready.resolution.all_tasks or self._pipeline.tasks
        needed = {need for task in tasks if task.name in self._needs for need in task.needs}
        gone = [f"/{name}" for name in self._inherited if name in needed and f"gone {name}" in answers]
        if gone or "gone" in answers:
            path = f"{source.record.job_folder}/scratch{''.join(gone[:1])}"
            raise InputError(
                f"--from: the outputs of run {source.record.run_id} are gone: "
                f"{self._ready.backend.transport.name} has no {path}; name another run"
            )

    def _look_up(self, task: Task) -> Iterator[Call]:
        name, done = task.name, self._request.done.get(task.name, {})
        work, to_judge = self._work.get(name), self._request.to_judge.get(name, {})
        own = f"{os.path.basename(self._job_folder)}.{self._number}"
        if work is None:
            is_needed = any(name in self._upstream[each] for each in self._work)
            results = (
                (each, done[each].result if each in done else f"{own}.{each}") for each in shards_of(task)
            )
            yield _call(
                "sb_note_results", name, is_needed and earlier.results_text(results), bool(self._wanted(task))
            )
            if is_needed and not self._wanted(task) and not to_judge:
                yield _call("sb_note_edits", self._job_folder, name)
            return
        is_array, gates = task.resources.array is not None, list(gate_words(task))
        is_forced, history = bool(self._why_forced(name)), history_name(self._pipeline, name)
        before = tasks_before(self._links, name)
        upstream = [each + "/" * before.get(each, False) for each in self._upstream[name]]
        yield _call("sb_begin_task", name, is_array, task.allow_to_fail, is_forced, history, *upstream)
        words: list[object] = []
        for shard, fingerprint in work.fingerprints().items():
            result = done[shard].result if shard in done else shard in to_judge and f"{own}.{shard}"
            words += [shard, f"={result}" if result else fingerprint]
            words += [sweeps.fill(text, work.points[shard]) for text in (*work.inputs, *gates)]
        yield _call("sb_look_up_shards", len(work.inputs), len(gates), *words)

    def _judge_again(self, task: Task) -> Iterator[Call]:
        for shard, attempt in self._request.to_judge.get(task.name, {}).items():
            gates = (sweeps.fill(word, sweeps.point(task.sweep, shard)) for word in gate_words(task))
            is_array, history = task.resources.array is not None, history_name(self._pipeline, task.name)
            yield _call(
                "sb_judge_again", task.name, is_array, task.allow_to_fail, shard, attempt, history, *gates
            )

    def _why_forced(self, name: str) -> str | None:
        if name in self._request.rerun:
            return "--rerun names it"
        return self._work[name].obstacle if self._request.may_reuse else "--no-reuse was given"

    def _decision(self, answers: Answers) -> Decision:
        to_run: Shards = {}
        without_job: Shards = {}
        reused, reasons = {}, {}
        stopped: dict[str, set[int]] = {}  # shards that keep what needs them from running
        for task in self._tasks:
            name, wanted = task.name, self._wanted(task)
            found = {
                shard: made
                for shard in (wanted if name in self._work else ())
                for outcome in ("reused", "failed")
                if (made := parse_made_by(answers.get(f"{outcome} {name} {shard}", "")))
            }
            to_run[name] = tuple(shard for shard in wanted if shard not in found)
            if found:
                reused[name] = found
            judged = (*found, *self._request.to_judge.get(name, ()))
            failed = {shard for shard in judged if f"failed {name} {shard}" in answers}
            skipped: set[int] = set()
            for need in self._needs[name] if task.when == "success" else ():
                if stopped[need]:
                    skipped |= (
                        stopped[need].intersection(wanted) if need in self._links[name].twins else {*wanted}
                    )
            to_run[name] = tuple(shard for shard in to_run[name] if shard not in skipped)
            stopped[name] = skipped if task.allow_to_fail else skipped | failed
            if failed or skipped:
                without_job[name] = tuple(sorted(failed | skipped))
            if to_run[name] and name in self._work:
                running = [need for need in self._upstream[name] if to_run.get(need)]
                direct = [need for need in running if need in self._needs[name]]
                reasons[name] = self._why_forced(name) or explain_miss(
                    name, self._work[name], to_run[name], answers, direct or running
                )
        return Decision(
            to_run=to_run,
            reused=reused,
            without_job=without_job,
            rerun_because=reasons,
            work={
                name: replace(
                    work,
                    needs_digest=answers[f"needs {name}"],
                    shard_needs=tuple(
                        (shard, own) for shard in work.points if (own := answers.get(f"needs {name} {shard}"))
                    ),
                )
                for name, work in self._work.items()
            },
            inherited={
                name: replace(each, results=answers[f"results {name}"])
                for name, each in self._inherited.items()
                if f"results {name}" in answers
            },
            inherited_needs=self._inherited_needs,
            linked=tuple(answers["linked"].split()),
            warnings=list(self._idle_patterns()),
        )

    def _idle_patterns(self) -> Iterator[str]:
        tasks = {
            pattern: task.name
            for task in self._tasks
            for pattern in (task.reuse.code or () if task.reuse and task.name in self._work else ())
        }
        for pattern, name in tasks.items():
            if not pattern.startswith("!") and not any(map(matcher([pattern]), self._contents)):
                message = f"reuse.code: {pattern} matches no file that is shipped"
                yield self._ready.resolution.problem(f"tasks.{name}.reuse", message).headline

"""Decides which shards of a submission need not run, and has their results put in its job folder.

It takes one round trip, in which agent/reuse/lookup.py does the work.
"""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from launcher.agent.attempt.named_files import names_for
from launcher.agent.items.book import watch_record
from launcher.agent.reuse import query
from launcher.agent.reuse.results import Results, parse_results
from launcher.api.submit.basis import Basis
from launcher.api.submit.earlier import Source
from launcher.api.submit.staging import Ready
from launcher.errors import InputError, TargetError
from launcher.model import sweeps
from launcher.model.graph import ancestors
from launcher.model.pipeline import OUTPUT, Task
from launcher.model.work import Work
from launcher.plan.jobs import history_name
from launcher.plan.links import make_links, shards_of
from launcher.plan.task_spec import describe_gates, uncounted
from launcher.store.origins import MadeBy, parse_made_by
from launcher.store.paths import reuse_index
from launcher.store.runs import Inherited, RunRecord, load_pipeline


class Decision(NamedTuple):
    """By task. `submitted` adds to `to_run` the shards that get no job.

    Those are reused shards whose gates fail now, and what is skipped behind them.
    """

    to_run: dict[str, tuple[int, ...]]
    submitted: dict[str, tuple[int, ...]]
    reused: dict[str, dict[int, MadeBy]]
    rerun_because: dict[str, str]
    work: dict[str, Work]
    inherited: dict[str, Inherited]
    linked: list[str]  # tasks whose outputs have files in common with another run
    warnings: list[str]
    continued: Mapping[str, list[int]] = {}
    old_work: Sequence[str] = ()  # paths in the scratch folder that tasks which start again must not find

    def report(self) -> Iterator[tuple[str, str]]:
        """(task, what happens to it and why)."""
        for name in self.work:
            reused, running = self.reused.get(name, {}), len(self.to_run[name])
            runs = sorted({each.describe()["reused_from"] for each in reused.values()})
            origin = f"reused from run {runs[-1]}" if runs else ""
            origin += f" and {len(runs) - 1} more" * (len(runs) > 1)
            because = f"runs, because {self.rerun_because.get(name)}"
            if reused and running:
                yield name, f"{len(reused)} of {len(reused) + running} shards {origin}; the rest {because}"
            elif reused or running:
                yield name, origin or because


def decide(ready: Ready, basis: Basis, job_folder: str, *, dry_run: bool = False) -> Decision:
    """Copies what it finds to `job_folder`. With `dry_run`, it writes nothing and judges no gate."""
    search = _Search(ready, basis, job_folder)
    if search.work or basis.source or basis.to_judge or basis.emptied:
        return search.read(search.ask(dry_run))
    return Decision(search.wanted, search.wanted, {}, {}, {}, basis.inherited, [], [])


class _Search:
    def __init__(self, ready: Ready, basis: Basis, job_folder: str) -> None:
        self._ready, self._basis, self._job_folder = ready, basis, job_folder
        self._pipeline = ready.resolution.pipeline
        self._links, tasks = make_links(self._pipeline), {task.name: task for task in self._pipeline.tasks}
        self._tasks = {name: tasks[name] for name in self._links if not tasks[name].skip}  # parents first
        self.wanted = {name: basis.still_to_do(task) for name, task in self._tasks.items()}
        self._followers: dict[str, dict[str, str]] = defaultdict(dict)
        for name, task in self._tasks.items():
            if items := task.for_each:
                self._followers[items.task][name] = watch_record(items.files, items.done, items.settle)
        reusable = [task for name, task in self._tasks.items() if task.reuse and self.wanted[name]]
        self.work: dict[str, Work] = {}
        self._warnings: list[str] = []
        if reusable:
            from launcher.api.submit.work import describe_tasks

            self.work, self._warnings = describe_tasks(ready, basis, reusable)

    def _graph(self) -> dict[str, dict[str, bool]]:
        """The direct needs of each task, parents first. True where a shard needs only its twin.

        It has the tasks that --only left out, so that a result has the same key with --from as without.
        """
        all_tasks = self._ready.resolution.all_tasks
        links = make_links(replace(self._pipeline, tasks=all_tasks)) if all_tasks else self._links
        apart = [name for name in self._basis.inherited if name not in links or links[name].is_skipped]
        graph: dict[str, dict[str, bool]] = {name: {} for name in apart}
        for name, link in links.items():
            if not link.is_skipped or name in self._tasks:
                reads = self._basis.inherited_needs.get(name, ())
                graph[name] = {need: need in link.twins for need in link.needs}
                graph[name] |= {need: False for need in apart if need in reads}
        return graph

    def _crossing(self, origin: RunRecord, taken: set[str]) -> dict[str, bool]:
        """Saved paths get the form that the tasks which run now can see, or else their own task's."""
        tasks, running = self._ready.resolution.every_task, {task.name for task in self._pipeline.running}
        on_host = {task.name: not self._ready.target.container_of(task) for task in tasks}
        readers = {on_host[name] for name in running}
        wanted = {
            name: on_host[name] if name in running or len(readers) != 1 else any(readers)
            for name in taken & on_host.keys()
        }
        # What that run took from another may have either form.
        made = (
            each for each in load_pipeline(origin).tasks if each.name not in origin.submissions[0].inherited
        )
        before = {task.name: not origin.latest.container_of(task) for task in made}
        return {name: each for name, each in wanted.items() if each != before.get(name)}

    def ask(self, dry_run: bool) -> query.Answer:
        from launcher.agent.reuse import lookup  # most runs ask nothing

        basis, source, emptied = self._basis, None, set(self._basis.emptied)
        results = {name: parse_results(each.results) for name, each in basis.inherited.items()}
        graph = self._graph()
        needed = ancestors({name: list(needs) for name, needs in graph.items()}, *self.work)
        tasks = [
            self._task_query(self._tasks[name], needs, is_needed=name in needed and name not in self.work)
            if name in self._tasks
            else query.TaskQuery(name, needs, None if basis.source else results.get(name), False, True)
            for name, needs in graph.items()
        ]
        if basis.source:
            origin, used = basis.source, {name for task in self._tasks.values() for name in task.uses}
            source = query.Source(
                job_folder=origin.record.job_folder,
                tasks=results,
                left_out=[
                    *results,
                    *self._tasks,
                    *used,
                    *origin.unfit_as_loose_files(self._ready.resolution),
                ],
                starts=basis.starts,
                arrays=[name for name in basis.starts if self._tasks[name].has_shards],
                is_repeated=origin.is_repeated,
                is_own=not origin.record.visit,
                crossing=self._crossing(origin.record, {*results, *basis.starts}),
            )
            emptied = set() if origin.is_repeated else {*source.left_out} - {*results, *basis.starts}
        emptied.update(each.name for each in self._pipeline.services if emptied)
        index, number = str(reuse_index(Path(self._ready.target.base))), len(basis.submissions) + 1
        names = {task: basis.as_it_ran.own_names(task, emptied) for task in emptied if basis.as_it_ran}
        question = query.Query(index, self._job_folder, number, dry_run, source, tasks, names, self._arrays())
        answer = self._ready.backend.transport.ask_patiently(lookup.look_up, question)
        if basis.source:
            self._refuse_missing_outputs(basis.source, answer)
        if basis.source and answer.unmovable:
            raise InputError(
                f"--continue: {answer.unmovable} has a path of run {basis.source.record.run_id} that cannot "
                "be rewritten, so the task could write there; move that file out of that run's scratch folder"
            )
        if answer.edited:
            raise InputError(self._describe_edits(answer.edited))
        if answer.error:
            raise TargetError(f"earlier results could not be reused: {answer.error}")
        if basis.source and basis.starts and not answer.started:
            raise InputError(
                f"--continue: run {basis.source.record.run_id} has no outputs to start with; name another"
            )
        return answer

    def _arrays(self) -> list[str]:
        """In the run whose files are searched."""
        if source := self._basis.source:
            own = [task.name for task in source.record.tasks if task.shards is not None]
            inherited = source.record.submissions[0].inherited
        else:
            own = [task.name for task in self._pipeline.tasks if task.has_shards]
            inherited = self._basis.inherited
        return [*own, *(name for name, each in inherited.items() if each.is_array)]

    def _describe_edits(self, paths: list[str]) -> str:
        folder = self._basis.source.record.job_folder if self._basis.source else self._job_folder
        owner, more = paths[0].partition("/")[0], f" and {len(paths) - 1} more" * (len(paths) > 1)
        return (
            f"a task that starts again wrote {folder}/scratch/{paths[0]}{more} after {owner} had ended, and "
            f"would build on its own old work; run {owner} too, move that away, or `touch` it to accept it"
        )

    def _refuse_missing_outputs(self, origin: Source, answer: query.Answer) -> None:
        source = origin.record
        tasks = self._ready.resolution.every_task
        needed = {need for task in tasks if task.name in self._links for need in task.needs}
        needed.update(*(self._basis.inherited_needs.values() if origin.is_repeated else ()))
        if answer.changed:
            first = source.submissions[0].started_from
            raise InputError(
                f"rerun: run {source.run_id} has written to {answer.changed[0]} in the scratch folder, "
                f"which it took from run {first}; start a new run with --from {first}"
            )
        gone = [f"/{name}" for name in self._basis.inherited if name in needed and name in answer.gone]
        if gone or "" in answer.gone:
            path = f"{source.job_folder}/scratch{''.join(gone[:1])}"
            raise InputError(
                f"{origin.flag}: the outputs of run {source.run_id} are gone: "
                f"{self._ready.backend.transport.name} has no {path}; name another run"
            )

    def _task_query(self, task: Task, needs: dict[str, bool], *, is_needed: bool) -> query.TaskQuery:
        name, done = task.name, self._basis.done.get(task.name, {})
        work, to_judge = self.work.get(name), self._basis.to_judge.get(name, {})
        own = f"{os.path.basename(self._job_folder)}.{len(self._basis.submissions) + 1}"
        results = {
            shard: done[shard].result if shard in done else f"{own}.{shard}" for shard in shards_of(task)
        }
        fingerprints, ignored = work.fingerprints() if work else {}, task.reuse.ignore if task.reuse else ()
        wanted = set(self.wanted[name])
        shards = [
            query.ShardQuery(
                number=shard,
                result=results[shard],
                fingerprint=fingerprints[shard] if shard in wanted else None,
                inputs=work.inputs_of(shard) if work and not work.obstacle else [],
                gates=describe_gates(task, sweeps.point(task.sweep, shard)) if task.gates else [],
                to_judge=to_judge.get(shard),
            )
            for shard in fingerprints or to_judge
        ]
        return query.TaskQuery(
            name=name,
            needs=needs,
            results=None if work else Results(results if is_needed else {}),
            will_run=work is None and bool(self.wanted[name]),
            may_be_edited=is_needed and not self.wanted[name] and not to_judge,
            is_on_host=not all(map(self._ready.target.container_of, (task, *task.services))),
            is_array=task.has_shards,
            may_fail=task.allow_to_fail,
            is_forced=bool(work and self._why_forced(name, work)),
            history_name=history_name(self._pipeline, name),
            uncounted=uncounted(work, self._ready.target) if work else None,
            unread=[
                each.removeprefix(OUTPUT).strip("/") or "*" for each in ignored if each.startswith(OUTPUT)
            ],
            shards=shards,
            pins=[each["pins"] for each in self._basis.versions.get(name, ())],
            followers=self._followers[name],
            handed_on=sorted(self._handed_on[name]) if work else [],
        )

    @cached_property
    def _handed_on(self) -> dict[str, set[str]]:
        """By task, of each two paths that it and another name, one within the other: the inner one."""
        namers, found = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)
        for name, task in self._tasks.items():
            for path in self._ready.named_paths(task):
                namers[path].add(name)
        for path, tasks in namers.items():
            above = (namers.get(each, ()) for each in names_for(path))
            every = tasks.union(*above)
            for name in every if len(every) > 1 else ():
                found[name].add(path)
        return found

    def _why_forced(self, name: str, work: Work) -> str | None:
        first = self._basis.submissions[:1]
        if self._basis.starts.get(name) or (first and name in first[0].continued):
            return "it continues from earlier outputs"
        if name in self._basis.rerun:
            return "--rerun names it"
        return work.obstacle if self._basis.may_reuse else "--no-reuse was given"

    def read(self, answer: query.Answer) -> Decision:
        from launcher.api.submit.misses import explain_miss, unlisted_input

        to_run, submitted, works = dict(self.wanted), dict(self.wanted), dict(self.work)
        reused: dict[str, dict[int, MadeBy]] = {}
        rerun_because: dict[str, str] = {}
        inherited = {
            name: replace(each, results=answer.results[name].text())
            for name, each in self._basis.inherited.items()
            if name in answer.results
        }
        stopped: dict[str, set[int]] = {}  # shards that keep what needs them from running
        for name, task in self._tasks.items():
            wanted, link = to_run[name], self._links[name]
            shards = answer.tasks[name].shards if name in answer.tasks else {}
            found = {
                shard: made for shard, each in shards.items() if (made := parse_made_by(each.made_by or ""))
            }
            if found:
                reused[name] = found
            failed = {shard for shard, each in shards.items() if each.has_failed}
            skipped: set[int] = set()
            for need in link.needs if task.when == "success" else ():
                if stopped[need]:
                    skipped |= stopped[need].intersection(wanted) if need in link.twins else {*wanted}
            to_run[name] = tuple(shard for shard in wanted if shard not in found and shard not in skipped)
            submitted[name] = tuple(sorted({*to_run[name], *skipped, *failed}))
            stopped[name] = skipped if task.allow_to_fail else skipped | failed
        for name, work in self.work.items():
            told = answer.tasks[name]
            own = tuple(
                (shard, each.needs_digest) for shard, each in told.shards.items() if each.needs_digest
            )
            obstacle = work.obstacle or unlisted_input(work, told)
            now = works[name] = replace(
                work, needs_digest=told.needs_digest, shard_needs=own, obstacle=obstacle
            )
            if to_run[name]:
                running = [need for need in self._links[name].needs if to_run.get(need)]
                rerun_because[name] = self._why_forced(name, now) or explain_miss(
                    now, to_run[name], told, running
                )
        return Decision(
            to_run,
            submitted,
            reused,
            rerun_because,
            works,
            inherited,
            answer.linked,
            [*self._warnings, *self._lacks(answer)],
            answer.started,
            answer.old_work,
        )

    def _lacks(self, answer: query.Answer) -> Iterator[str]:
        """What the earlier run cannot give."""
        basis, source = self._basis, self._basis.source
        for name, told in answer.tasks.items():
            if any(each.code_files for each in told.shards.values()):
                yield f"{name} is reused without what it wrote in its working folder"
        for name, shards in self.wanted.items() if source and basis.starts else ():
            assert source
            task, count = self._tasks[name], len(shards) - len(answer.started.get(name, ()))
            attempts = [
                each.attempt
                for state in source.tasks
                if state.record.name == name
                for each in state.shards.values()
                if each.attempt
            ]
            if attempts and name not in basis.starts:
                continue  # it is meant to start empty
            if count and not task.for_each:
                which = (
                    f"{count} of the {len(shards)} shards of {name} start"
                    if task.has_shards
                    else f"{name} starts"
                )
                yield f"{which} empty: run {source.record.run_id} has no outputs for that"
            if any(each.code_files for each in attempts):
                yield f"{name} does not get what it wrote in its working folder, only its $SANDBOX_OUTPUT"
        for name, each in basis.inherited.items() if source and source.is_repeated else ():
            if name in answer.results and answer.results[name].text() != each.results:
                yield f"the outputs of {name} were changed after run {basis.rerun_of} took them"

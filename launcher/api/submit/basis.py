"""What a submission builds on. `resume`, `rerun`, `--from` and `--continue` each only fill in a `Basis`."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from launcher.api.results.items import item_labels
from launcher.api.submit import earlier
from launcher.api.submit.continuing import Starts, plan_starts
from launcher.api.submit.inherited_checks import check_inherited
from launcher.api.submit.labelling import Earlier, Kept, inherited_labels
from launcher.api.submit.readers import Readers, check_settings, project_readers
from launcher.errors import InputError, Notify
from launcher.model.labels import ADDED
from launcher.model.pipeline import Resolution, Task
from launcher.plan.links import shards_of
from launcher.store.origins import MadeBy
from launcher.store.runs import Inherited, Submission


class Basis(NamedTuple):
    """The fields from `submissions` on are those of a run that is being resumed.

    `to_judge` has the attempt of each shard that failed only at a gate, which has since been changed.
    """

    rerun: tuple[str, ...]
    may_reuse: bool
    inherited: dict[str, Inherited]
    inherited_needs: dict[str, tuple[str, ...]]
    source: earlier.Source | None = None
    pruned: Mapping[str, Collection[int]] = {}
    starts: Starts = {}  # noqa: RUF012
    sources: Mapping[str, str] | None = None  # the pipeline's files, if it is a stored one
    modules: Mapping[str, str] = {}  # and those that built its typed tasks
    rerun_of: str | None = None
    versions: Mapping[str, list[dict[str, Any]]] = {}
    submissions: tuple[Submission, ...] = ()
    done: Mapping[str, Mapping[int, MadeBy]] = {}
    afresh: tuple[str, ...] = ()
    stale: Mapping[str, list[int]] = {}  # shards of other tasks that start empty too
    emptied: tuple[str, ...] = ()  # tasks of which no shard goes on from its files
    to_judge: Mapping[str, Mapping[int, int]] = {}
    kept: Kept = Kept()
    as_it_ran: Readers | None = None  # of the run whose scratch folder it starts with

    def still_to_do(self, task: Task) -> tuple[int, ...]:
        over = {
            shard for each in (self.done, self.to_judge, self.pruned) for shard in each.get(task.name, ())
        }
        return tuple(shard for shard in shards_of(task) if shard not in over)


def basis_of_new_run(
    resolution: Resolution,
    source: earlier.Source | None,
    rerun: Sequence[str],
    may_reuse: bool,
    notify: Notify,
) -> Basis:
    """Raises InputError for a wrong --from or --rerun."""
    if not source:
        _refuse_absent_outputs(resolution)
        _refuse_idle_words(resolution)
    inherited = earlier.inheritance(source, resolution) if source else {}
    rerun = earlier.tasks_to_rerun(resolution.pipeline, rerun)
    reads, readers, kept = earlier.inherited_needs(resolution, inherited), project_readers(resolution), Kept()
    for warning in check_settings(resolution, readers):
        notify(f"warning: {warning}")
    if source:
        for name in source.failed_and_skipped(resolution):
            notify(
                f"warning: {name} did not succeed in run {source.record.run_id}, so its files are left out"
            )
        before = Earlier(source.record)
        kept = inherited_labels(before, resolution, inherited)
        scored = {
            task.record.name: item_labels(source.record, task, before.variables)
            for task in source.tasks
            if task.items and task.record.name in inherited
        }
        kept = kept._replace(inherited={**kept.inherited, **scored})
        for doubt in check_inherited(resolution, readers, inherited, kept, reads, source.record.run_id):
            notify(f"warning: {doubt}")
        from launcher.api.submit.kept_results import refuse_missed_gates

        taken = {name: [*map(int, inherited[name].made_by)] for names in reads.values() for name in names}
        refuse_missed_gates(source, before.pipeline, readers.tasks.values(), taken, "run {} too")
    starts = (
        plan_starts(source, before, resolution, readers, rerun, notify)
        if source and source.is_continued
        else {}
    )
    pruned = earlier.pruned_with(inherited, resolution)
    return Basis(
        rerun,
        may_reuse,
        inherited,
        reads,
        source,
        pruned,
        starts,
        kept=kept,
        as_it_ran=before.readers if source else None,
    )


def _refuse_absent_outputs(resolution: Resolution) -> None:
    """Otherwise the task would fail only after the queue, or after its work."""
    running = {task.name: task for task in resolution.pipeline.running}
    problems = [
        resolution.problem(
            f"tasks.{name}.{key}",
            f"{use} {other}, which does not run; "
            f"run {other} too, or take its outputs from an earlier run with --from RUN",
        )
        for name, task in running.items()
        for key, use, others in (
            ("gates", f"a gate of {name} is compared with", [gate.baseline for gate in task.gates]),
            ("for_each", f"{name} takes the items of", [task.for_each and task.for_each.task]),
        )
        for other in dict.fromkeys(others)
        if other and other not in running
    ]
    if problems:
        raise InputError(problems)


def _refuse_idle_words(resolution: Resolution) -> None:
    takers = [name for name, feed in resolution.feeds.tasks.items() if ADDED in feed.overrides]
    running = {task.name for task in resolution.pipeline.running}
    if any(each.startswith("-- ") for each in resolution.typed) and running and running.isdisjoint(takers):
        raise InputError(
            f"the words after -- go to {takers[0]}, which does not run; run it, or leave them out"
        )

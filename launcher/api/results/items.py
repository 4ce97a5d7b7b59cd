"""The settings that the results of a task with `for_each` got."""

from functools import cache

from msgspec.structs import replace

from launcher.model.labels import PLAIN, ByShard, Label, Labels
from launcher.state.tasks import TaskState
from launcher.store.labels import load_labels
from launcher.store.runs import RunRecord, load_pipeline


def item_labels(run: RunRecord, task: TaskState) -> ByShard:
    """A submission labels only the producer's shards, so a result has the label of the one that made it."""
    today = load_pipeline(run).global_vars

    @cache
    def labels_in(submission: int) -> tuple[ByShard, dict[str, str | None]]:
        then = replace(run, submissions=run.submissions[:submission])
        values = load_pipeline(then).global_vars
        changed = {name: values.get(name) for name in today if values.get(name) != today[name]}
        return (load_labels(then) or Labels()).of(task.record.name), changed

    @cache
    def label(submission: int, source: int) -> Label:
        labels, changed = labels_in(submission)
        found = labels.get(source, PLAIN)
        return replace(found, global_vars=changed | found.global_vars)

    return {
        number: label(
            (attempt and attempt.succeeded and attempt.submission) or run.latest.number, item.source
        )
        for number, (_, attempt) in task.shards.items()
        if (item := task.items.get(number))
    }

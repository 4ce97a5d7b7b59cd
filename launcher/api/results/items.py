"""The settings that the results of a task with `for_each` got."""

from collections.abc import Collection
from functools import cache
from typing import TYPE_CHECKING

from msgspec.structs import replace

from launcher.agent.items.book import Item
from launcher.model.labels import MIXED, PLAIN, ByShard, Label, Labels
from launcher.model.secrets import is_secret
from launcher.state.tasks import TaskState
from launcher.store.labels import load_labels
from launcher.store.runs import EarlierSettings, RunRecord, load_pipeline

if TYPE_CHECKING:
    from launcher.api.submit.labelling import Earlier


def carried_into(run: RunRecord, task: str, shard: int) -> EarlierSettings | None:
    is_afresh = any(task in each.afresh for each in run.submissions)
    return None if is_afresh else run.submissions[0].carried.get(task, {}).get(str(shard))


def carried_item(run: RunRecord, producer: str, item: Item) -> EarlierSettings | None:
    """Its settings, if an earlier run with others may have written it. After --from, that is any item."""
    may_be_older = item.is_carried or producer in run.submissions[0].inherited
    return carried_into(run, producer, item.source) if may_be_older else None


def item_labels(run: RunRecord, task: TaskState, variables: Collection[str] = ()) -> ByShard:
    """By shard. Those of `variables` that went into a result are named, even if they have the run's value.

    A submission labels only the producer's shards. A result has the label of the submission that scored it,
    but the producer's settings of the one that wrote its item.
    """
    name, producer, today = task.record.name, str(task.record.producer), load_pipeline(run).global_vars
    sources = {item.source for item in task.items.values()}

    def as_of(submission: int) -> RunRecord:
        return replace(run, submissions=run.submissions[:submission])

    @cache
    def earlier(submission: int) -> "Earlier":
        from launcher.api.submit.labelling import Earlier

        return Earlier(as_of(submission))

    @cache
    def labels(submission: int, of: str) -> ByShard:
        values = load_pipeline(as_of(submission)).global_vars
        if named := [each for each in values if each in variables or values[each] != today.get(each)]:
            return earlier(submission).labels_of(of, sources, named)
        return (load_labels(as_of(submission)) or Labels()).of(of)

    @cache
    def label(taken: int, scored: int, source: int) -> Label:
        own = labels(scored, name).get(source, PLAIN)
        then, now = (labels(each, producer).get(source, PLAIN) for each in (taken, scored))
        values = {
            key: None if earlier(scored).readers.uses(name, key, surely=True) else value
            for key in then.global_vars | now.global_vars
            if (value := then.global_vars.get(key, today.get(key)))
            != now.global_vars.get(key, today.get(key))
        }
        kept = {
            key: text
            for key, text in own.overrides.items()
            if key in then.overrides or key not in now.overrides
        }
        older = {key: text for key, text in then.overrides.items() if now.overrides.get(key) != text}
        return replace(own, global_vars=own.global_vars | values, overrides=kept | older)

    @cache
    def reached(scored: int) -> ByShard:
        return earlier(scored).labels_of(producer, sources, earlier(scored).variables)

    def item_label(item: Item, scored: int) -> Label:
        if not (carried := carried_item(run, producer, item)):
            return label(item.written_in or item.submission, scored, item.source)
        own, now = label(scored, scored, item.source), reached(scored)[item.source]
        values = {
            key: None
            if earlier(scored).readers.uses(name, key, surely=True)
            else carried.global_vars.get(key)
            for key, value in now.global_vars.items()
            if value != carried.global_vars.get(key) and not is_secret(key, value or "")
        }
        # An override of `defaults` has the name of this task, but reached the producer too.
        newer = [key for key, text in now.overrides.items() if carried.overrides.get(key) != text]
        kept = {key: text for key, text in own.overrides.items() if key not in newer}
        shared = {key: MIXED for key in newer if key not in own.overrides}
        return replace(own, global_vars=own.global_vars | values, overrides=kept | shared | carried.overrides)

    return {
        number: item_label(item, (attempt and attempt.succeeded and attempt.submission) or run.latest.number)
        for number, (_, attempt) in task.shards.items()
        if (item := task.items.get(number))
    }

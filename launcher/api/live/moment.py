"""A run's results at one moment, with what its running shards have written so far."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from launcher.api.live.ranks import live_shards
from launcher.api.results.params import Params, ParamsReader, Place, Values
from launcher.errors import TargetError
from launcher.state.tasks import TaskState
from launcher.store.attempts import parse_metrics, shown_metrics
from launcher.store.given_secrets import secrets_on_demand
from launcher.store.runs import RunRecord
from launcher.transport.base import Transport


class Moment(NamedTuple):
    """`current` has the metrics of running shards. If it `is_final`, the run had its final status."""

    tasks: list[TaskState]
    reader: ParamsReader
    params: dict[Place, Params]
    current: dict[Place, Values]
    is_final: bool


def read_moment(
    run: RunRecord, tasks: list[TaskState], is_final: bool, transport: Callable[[], Transport]
) -> Moment:
    metrics, reported, known = {}, {}, secrets_on_demand(run.folder.root)
    if not is_final and (shards := live_shards(run, tasks)):
        from launcher.api.live.top import ask_for_news

        with suppress(TargetError):  # the states are known without it
            for shard, news in zip(shards, ask_for_news(run, transport(), shards), strict=True):
                place = shard.task.name, shard.number
                metrics[place] = shown_metrics(os.fsencode(news.metrics), known)
                reported[place] = parse_metrics(os.fsencode(news.params))
    reader = ParamsReader(run, tasks, reported)
    return Moment(tasks, reader, reader.read(), metrics, is_final)

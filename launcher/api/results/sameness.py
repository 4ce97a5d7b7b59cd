"""Whether two runs are one experiment: the same commands and files, but for a value such as the seed."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache

from launcher.api.submit.labelling import stored_readers
from launcher.errors import InputError
from launcher.model.graph import ancestors
from launcher.model.pipeline import Resolution, word_text
from launcher.plan.work.counted import counted_settings
from launcher.store.runs import RunRecord, load_pipeline, load_run

FILE, BEFORE = "file ", "continued from "  # how a key may begin
Definition = dict[str, str]


class Experiments:
    def __init__(self, runs: Iterable[RunRecord], averaged: Iterable[str]) -> None:
        self._runs, self._averaged = {run.run_id: run for run in runs}, tuple(averaged)
        self._option = re.compile(rf"(?<!\S)[-+]*({'|'.join(map(re.escape, self._averaged))})[= ]\S+")
        self.definition = cache(self._definition)

    def _definition(self, run_id: str, tasks: frozenset[str]) -> Definition:
        """Of these tasks and all that they build on, also in the runs of --from and --continue."""
        run = self._runs[run_id]
        pipeline, first = load_pipeline(run), run.submissions[0]
        needs = {task.name: task.needs for task in pipeline.tasks}
        wanted = tasks | ancestors(needs, *tasks.intersection(needs))
        wanted |= {each for name in wanted for each in first.inherited_needs.get(name, ())}
        readers = stored_readers(run, Resolution(pipeline=pipeline, cluster=run.cluster))
        found: Definition = {}
        for task in (each for each in pipeline.tasks if each.name in wanted and not each.skip):
            for program in (task, *task.services):
                own = counted_settings(program)
                if words := self._option.sub("", " ".join(map(word_text, program.args))).split():
                    own["args"] = " ".join(sorted(words))
                else:
                    own.pop("args", None)
                found |= {f"{program.name}.{key}": text for key, text in own.items()}
            files = readers.reached_files(task.name).items()
            found |= {f"{FILE}{task.name} {name}": os.fsdecode(data) for name, data in files}
        inherited, continued = wanted.intersection(first.inherited), wanted.intersection(first.continued)
        source = self._source(first.started_from) if inherited or continued else None
        if inherited and source:
            found |= self.definition(source.run_id, inherited)
        if continued:
            before = {"run": str(first.started_from)}
            if source:
                variables = load_pipeline(source).global_vars.items()
                before = self.definition(source.run_id, continued) | dict(variables)
            found |= {BEFORE + key: text for key, text in before.items()}
        return found

    def _source(self, run_id: str | None) -> RunRecord | None:
        with suppress(InputError):  # it may have been deleted
            return self._runs.get(str(run_id)) or self._runs.setdefault(str(run_id), load_run(str(run_id)))
        return None


def differences(one: Definition, other: Definition, swaps: Mapping[str, str]) -> Iterator[str]:
    """The keys that differ by more than `swaps`, which has for values in the one those in the other."""
    for key in dict.fromkeys([*one, *other]):
        if key not in one or key not in other or not _is_alike(one[key], other[key], swaps):
            yield key


def _is_alike(one: str, other: str, swaps: Mapping[str, str]) -> bool:
    if one == other:
        return True
    values = f"({'|'.join(map(re.escape, sorted(swaps, key=len, reverse=True)))})"

    def pattern(line: str) -> str:
        return "".join(
            f"(?:{re.escape(part)}|{re.escape(swaps[part])})" if number % 2 else re.escape(part)
            for number, part in enumerate(re.split(values, line) if swaps else [line])
        )

    lines = one.splitlines(), other.splitlines()
    return len(lines[0]) == len(lines[1]) and all(
        mine == theirs or re.fullmatch(pattern(mine), theirs) for mine, theirs in zip(*lines, strict=True)
    )

"""Whether two runs are one experiment: the same commands and files, but for a value such as the seed."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain
from pathlib import PurePosixPath
from typing import NamedTuple

from msgspec.structs import replace

from launcher.agent import files
from launcher.agent.reuse.inputs import OPTIONAL, split_input
from launcher.api.submit.inherited_shell import values_read
from launcher.api.submit.labelling import Earlier
from launcher.config.merge.feeds import is_under
from launcher.errors import InputError
from launcher.model import sweeps
from launcher.model.graph import ancestors
from launcher.model.labels import Feed
from launcher.model.options import is_numeric, options_in, other_words
from launcher.model.pipeline import Program, Task, word_text
from launcher.model.work import parse_work
from launcher.plan.work.counted import counted_settings
from launcher.plan.work.paths import texts_with_swept_paths
from launcher.plan.work.values import hashed
from launcher.store.attempts import (
    IMPORT,
    Attempt,
    latest_attempt,
    read_commits,
    read_imports,
    read_named_files,
    read_packages,
    read_written_files,
    step_folder,
)
from launcher.store.files import read_fields
from launcher.store.preparations import image_digests
from launcher.store.runs import RunRecord, load_pipeline, load_run
from launcher.store.salt import private_salt

FILE, BEFORE, OUTSIDE = "file ", "continued from ", "/"  # how a key may begin
DELETED = "from_deleted_run"  # the key for inherited results of which nothing else is known


class Part(NamedTuple):
    """`places` counts where a variable that is averaged over was filled into the `text`."""

    text: str
    places: int = 0
    is_hashed: bool = False
    is_swept: bool = False  # a run with other points lacks it
    code_hash: str = ""  # of a file: the version of the project that it is from


Definition = dict[str, Part]


class _Common(NamedTuple):
    """What all rows of some tasks have."""

    parts: Definition
    by_point: list[str]  # the tasks of which a row has only its own point's files
    handed_on: set[str]  # the outside paths that one task writes for another


class Experiments:
    def __init__(self, runs: Iterable[RunRecord], averaged: Sequence[str]) -> None:
        self._runs, self._averaged = {run.run_id: run for run in runs}, averaged
        names = "|".join(re.escape(name.rpartition(".")[2]) for name in averaged)
        self._introduced = re.compile(rf"(?i)({names})\w*\W{{0,4}}$")
        self._common, self._stored = cache(self._find_common), cache(lambda each: Earlier(self._runs[each]))
        self._of_shard, self._until = cache(self._find_of_shard), cache(self._read_until)

    def definition(self, run_id: str, shards: Mapping[str, int | None]) -> Definition:
        """Of these shards and all that they build on, also in the runs of --from and --continue."""
        whole = frozenset(task for task, shard in shards.items() if shard is None)
        common = self._common(run_id, frozenset(shards), whole)
        own = (self._of_shard(run_id, task, shards[task] or 0).items() for task in common.by_point)
        return common.parts | {key: part for each in own for key, part in each if key not in common.handed_on}

    def _find_of_shard(self, run_id: str, name: str, shard: int) -> Definition:
        """The files that its point of the sweep leads to."""
        stored = self._stored(run_id)
        attempt = latest_attempt(self._runs[run_id].folder.task_records(name) / str(shard))
        values = sweeps.point(stored.readers.tasks[name].sweep, shard).values()
        return _swept_files(self._as_for(run_id, attempt), name, values) | _named_files(
            filter(None, [attempt])
        )

    def _as_for(self, run_id: str, attempt: Attempt | None) -> Earlier:
        """With the code that this attempt ran, which `resume --current-code` may have replaced since."""
        submissions = self._runs[run_id].submissions
        if attempt and submissions[attempt.submission - 1].code_hash != submissions[-1].code_hash:
            return self._until(run_id, attempt.submission)
        return self._stored(run_id)

    def _read_until(self, run_id: str, submission: int) -> Earlier:
        run = self._runs[run_id]
        return Earlier(replace(run, submissions=run.submissions[:submission]))

    def _find_common(self, run_id: str, tasks: frozenset[str], whole: frozenset[str]) -> _Common:
        run = self._runs[run_id]
        stored, first = self._stored(run_id), run.submissions[0]
        pipeline, readers, feeds = stored.pipeline, stored.readers, stored.labels.feeds
        needs = pipeline.needs
        wanted = tasks | ancestors(needs, *tasks.intersection(needs))
        wanted |= {each for name in wanted for each in first.inherited_needs.get(name, ())}
        found: Definition = {}
        swept = {task.name for task in pipeline.tasks if texts_with_swept_paths(task)}
        noted = {name: [*_attempts(run, name, None if name in swept else 1)] for name in sorted(wanted)}
        running = [task for task in pipeline.tasks if task.name in wanted and not task.skip]
        whole |= {need for task in running for need in task.needs if need not in task.needs_each}
        by_point = [each.name for each in running if each.sweep and not each.for_each]
        by_point = [name for name in by_point if name in tasks and name not in whole]
        for task in running:
            for program in (task, *task.services):
                own = self._settings(program, task, feeds.of(task.name)) | dict(
                    _surroundings(run, task, program)
                )
                found |= {f"{program.name}.{key}": part for key, part in own.items()}
            shell = values_read(run, readers, task.name)
            found |= {key: Part(digest, is_hashed=True) for key, digest in shell.items()}
            for attempt in _attempts(run, task.name):
                found |= {key: Part(each, is_hashed=True) for key, each in read_imports(attempt).items()}
                found |= dict(_seen_by_reuse(run, task.name, attempt))
            then = self._as_for(run_id, next(_attempts(run, task.name), None))
            found |= _files(then, task.name, then.readers.reached_files(task.name))
            if task.name not in by_point:
                values = (value for axis in sweeps.axes(task.sweep).values() for value in axis.values)
                found |= _swept_files(then, task.name, values)
        found |= _named_files(each for name in noted if name not in by_point for each in noted[name])
        written = {
            PurePosixPath(path) for each in chain(*noted.values()) for path in read_written_files(each)
        }
        handed_on = {
            f"{each}{end}" for path in written for each in (path, *path.parents) for end in ("", "/")
        }
        found = {key: part for key, part in found.items() if key not in handed_on}
        inherited, continued = wanted.intersection(first.inherited), wanted.intersection(first.continued)
        source = self._source(first.started_from) if inherited or continued else None
        if inherited and source:
            found |= self.definition(source.run_id, dict.fromkeys(inherited))
        elif inherited:
            found[DELETED] = Part(str(first.started_from))
        if continued:
            before = {"run": Part(str(first.started_from))}
            if source:
                variables = {name: Part(text) for name, text in load_pipeline(source).global_vars.items()}
                before = self.definition(source.run_id, dict.fromkeys(continued)) | variables
            found |= {BEFORE + key: part for key, part in before.items()}
        return _Common(found, by_point, handed_on)

    def _source(self, run_id: str | None) -> RunRecord | None:
        with suppress(InputError):  # it may have been deleted
            return self._runs.get(str(run_id)) or self._runs.setdefault(str(run_id), load_run(str(run_id)))
        return None

    def _settings(self, program: Program, task: Task, feed: Feed) -> Definition:
        """The order of options is no difference, nor is it whether the averaged one was typed."""
        words = [*map(word_text, program.args)]
        options = sorted(options_in(words), key=lambda each: each.name)
        kept = [f"{each.name}={each.value}" for each in options if each.name not in self._averaged]
        texts = counted_settings(program) | {"args": " ".join([*other_words(words), *kept])}
        prefix = "" if program is task else f"services.{program.name}."
        filled = [key for key, names in feed.filled.items() for name in names if name in self._averaged]

        def places(key: str) -> int:
            count = sum(is_under(each, prefix + key) or is_under(each, prefix + "config") for each in filled)
            return max(0, count - (len(options) - len(kept)) * (key == "args"))

        return {key: Part(text, places(key)) for key, text in texts.items()}

    def differences(self, one: Definition, other: Definition, swaps: Mapping[str, str]) -> list[str]:
        """The keys that differ by more than `swaps`, which has for values in the one those in the other.

        If only one has a path outside or an import, its name differs somewhere else.
        """
        return [
            key
            for key, part in (one | other).items()
            if (key in one and key in other) or not (part.is_swept or key.startswith((OUTSIDE, IMPORT)))
            if key.rstrip("/") not in self._averaged
            if key not in one or key not in other or not self._swaps_to(key, one[key], other[key].text, swaps)
        ]

    def _swaps_to(self, key: str, one: Part, other: str, swaps: Mapping[str, str]) -> bool:
        """Whether `swaps` turn the one text into the other.

        A value may be in a name, as in run-3. Alone, it must follow its name, or be the variable's.
        """
        if one.text == other or not swaps:
            return one.text == other
        if one.is_hashed:
            pairs = (tuple(hashed(value, private_salt()) for value in each) for each in swaps.items())
            return bool(self._introduced.search(key)) and (one.text, other) in pairs
        mine, theirs = (re.split(r"([\w./-]+)", text) for text in (one.text, other))
        values = f"({'|'.join(map(re.escape, sorted(swaps, key=len, reverse=True)))})"
        is_named, count = True, 0  # wherever a value stands alone; of all that are swapped
        for at in (at for at, word in enumerate(mine[: len(theirs)]) if word != theirs[at]):
            word, before = mine[at], f"{key}=" + "".join(mine[max(0, at - 6) : at]).removeprefix("lit:")
            pattern = "".join(
                f"(?:{re.escape(part)}|({re.escape(swaps[part])}))" if number % 2 else re.escape(part)
                for number, part in enumerate(re.split(values, word))
            )
            if not (found := re.fullmatch(pattern, theirs[at])) or (is_numeric(word) and word not in swaps):
                return False
            count += sum(each is not None for each in found.groups())
            is_named &= word not in swaps or bool(self._introduced.search(before))
        return len(mine) == len(theirs) and (is_named or count <= one.places)


def _swept_files(stored: Earlier, task: str, values: Iterable[str]) -> Definition:
    return _files(stored, task, stored.readers.swept_files(task, values), is_swept=True)


def _files(
    stored: Earlier, task: str, contents: Mapping[str, bytes], *, is_swept: bool = False
) -> Definition:
    code_hash = stored.run.latest.code_hash[:7]
    return {
        f"{FILE}{task} {name}": Part(os.fsdecode(data), is_swept=is_swept, code_hash=code_hash)
        for name, data in contents.items()
    }


def _named_files(attempts: Iterable[Attempt]) -> Definition:
    return {
        path: Part(each, is_hashed=True) for at in attempts for path, each in read_named_files(at).items()
    }


def _surroundings(run: RunRecord, task: Task, program: Program) -> Iterator[tuple[str, Part]]:
    """What its keys stood for when it ran: the image, the shell's values and the installed packages."""
    image = run.latest.container_of(program)
    yield "image", Part((image_digests(run).get(image) or image) if image else "none")
    values = {name: digest for each in run.submissions for name, digest in each.outside_values.items()}
    for name, value in program.environment.items():
        if value.kind == "host" and value.text in values:
            yield f"environment.{name}", Part(values[value.text], is_hashed=True)
    is_shared = program is not task and program.name in task.uses
    for attempt in _attempts(run, program.name if is_shared else task.name):
        step = None if program is task else f"{program.name}.0"
        pins, commits = read_packages(attempt, step), read_commits(step_folder(attempt.path, step))
        if commits:
            yield "git_requirements", Part(" ".join(sorted(each[:7] for each in commits.values())))
        yield from ((name, Part(version)) for name, _, version in (pin.partition("==") for pin in pins))


def _seen_by_reuse(run: RunRecord, task: str, attempt: Attempt) -> Iterator[tuple[str, Part]]:
    """Its data, however large."""
    stored = read_fields(attempt.path / "reusable") or {}
    work = stored and parse_work(
        os.fsdecode(files.read(run.folder.submission(attempt.submission).work_file(task)))
    )
    if work and not stored.get("obstacle"):
        for text, digest in zip(work.inputs, stored["inputs"].split(), strict=False):
            kind, path = split_input(text)
            if kind in ("", OPTIONAL) and "<<" not in path:
                yield f"{path}/", Part(digest, is_hashed=True)


def _attempts(run: RunRecord, task: str, most: int | None = 1) -> Iterator[Attempt]:
    """The newest one of each of its first shards."""
    records = run.folder.task_records(task)
    return filter(None, (latest_attempt(records / str(shard)) for shard in files.numbers(records)[:most]))

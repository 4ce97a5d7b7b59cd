"""The parameters of each result: what its task was given or reported, and those of what it builds on."""

import json
import re
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec.structs import replace

from launcher.agent import files
from launcher.agent.outcomes import is_crash
from launcher.agent.specs import SHORTEST_SECRET, WENT_ON
from launcher.api.results.items import carried_into, carried_item, item_labels
from launcher.model import secrets, sweeps
from launcher.model.graph import descendants, runnable_order
from launcher.model.labels import ADDED, PLAIN, Label, Labels
from launcher.model.options import is_same, last_values, options_in, other_words, spellings, text_of
from launcher.model.pipeline import EnvReference, Pipeline, Program, Task, Word, shell_name
from launcher.model.ranges import parse_ranges
from launcher.model.states import LIVE, State
from launcher.plan.private import credentials_of
from launcher.state.tasks import ShardState, TaskState, counting_attempt
from launcher.store.attempts import Attempt, read_attempt, read_imports, read_named_files, read_params
from launcher.store.labels import load_labels
from launcher.store.runs import EarlierSettings, RunRecord, Submission, load_pipeline

if TYPE_CHECKING:
    from launcher.api.submit.readers import Readers

Values = dict[str, Any]
Place = tuple[str, int]  # a task and one of its shards
Lineage = dict[tuple[str, str], Any]
"""By task or service, and name: the options of a result and of the results that it builds on."""

CONTINUED, BEGAN_WITH, AFTER_CRASH, CODE = "continued_from", "began_with", "after_crash", "code_hash"
_DEEPEST_NAME, _MOST_PARTS = 20, 50
_STOPPED = (State.FAILED, State.CANCELLED)
_SWITCHED = re.compile(r"(?i)true|false|yes|no|on|off|[01]")


class Params(NamedTuple):
    """`own` are the names that no variable, swept name or override shows. `reported`: in params.json."""

    values: Values
    own: frozenset[str]
    reported: frozenset[str]


def flattened(values: Values, keys: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, dict) and value and len(keys) < _DEEPEST_NAME:
            yield from flattened(value, (*keys, key))
        else:
            yield ".".join((*keys, key)), value


def plain_overrides(overrides: Mapping[str, str]) -> dict[str, str]:
    """Of words that were added to `args`, only those that are no option: each option is a parameter."""
    found = {key: _other_words(text) if key.endswith(ADDED) else text for key, text in overrides.items()}
    return {key: text for key, text in found.items() if text or not key.endswith(ADDED)}


def _other_words(text: str) -> str:
    try:
        words = shlex.split(text)
    except ValueError:
        return text
    return text if text.startswith("[") else shlex.join(other_words(words))


def shards_to_show(task: TaskState) -> dict[int, ShardState]:
    """A task with no shard yet, or a skipped one, still has a result."""
    return task.shards or {0: ShardState(task.verdict, None)}


class ParamsReader:
    """`current` has the params.json of shards that are running."""

    def __init__(
        self, run: RunRecord, tasks: Sequence[TaskState], current: Mapping[Place, Values] | None = None
    ) -> None:
        self._run, self._current = run, current or {}
        self._tasks = {task.record.name: task for task in tasks}
        self._pipeline, self._agreed = cache(self._load_pipeline), cache(self._agree)
        self._formers, self._varying = cache(self._find_formers), cache(self._find_varying)
        self._is_read, self._has_versions = cache(self._find_reader), cache(self._find_versions)
        self._named, self._exported = cache(self._find_named), cache(self._name_variables)
        self._labels = load_labels(run) or Labels()
        self._labels_of, self._settings = cache(self._task_labels), cache(self._read_settings)
        afresh = {name for each in run.submissions for name in each.afresh}
        continued = run.submissions[0].continued.items()
        self._continued = {name: set(parse_ranges(text)) for name, text in continued if name not in afresh}
        self._reported: set[str] = set()
        self._with_attempt: set[Place] = set()
        self._submissions: dict[Place, int] = {}
        self.lineages: dict[str, dict[int, Lineage]] = {
            name: {int(shard): {(a, b): c for a, b, c in rows} for shard, rows in each.params.items()}
            for name, each in run.submissions[0].inherited.items()
        }
        for name in runnable_order({name: task.record.parents for name, task in self._tasks.items()}):
            if name not in self.lineages:
                shards = shards_to_show(self._tasks[name]).items()
                self.lineages[name] = {number: self._lineage(name, number, each) for number, each in shards}

    def read(self) -> dict[Place, Params]:
        return {
            (name, number): self._params(name, number)
            for name, task in self._tasks.items()
            for number in shards_to_show(task)
        }

    def left_by(self, task: str, shard: int) -> EarlierSettings:
        """What holds for its whole output folder, whichever run or submission wrote a file."""
        if any(each.overrides != () for each in self._run.submissions[1:]):
            return EarlierSettings()
        label, lineage = self.label(task, shard), self.lineages[task].get(shard, {})
        variables = self._variables | {key: self._shown(each) for key, each in label.global_vars.items()}
        own = EarlierSettings([(*key, value) for key, value in lineage.items()], variables, label.overrides)
        older = carried_into(self._run, task, shard) or own
        return EarlierSettings(
            [row for row in own.params if row in older.params],
            dict(each for each in own.global_vars.items() if each in older.global_vars.items()),
            dict(each for each in own.overrides.items() if each in older.overrides.items()),
        )

    def has_mixed_files(self, task: str, shard: int) -> bool:
        """Whether a `resume` changed the run's settings while this output folder was being filled."""
        submissions = self._run.submissions
        first = max((each.number for each in submissions if task in each.afresh), default=1)
        if (last := self._submissions.get((task, shard), 0)) <= first:
            return False
        settings = [self._settings(number) for number in range(first, last + 1)]
        return any(each != settings[0] for each in settings)

    def _read_settings(self, submission: int) -> object:
        labels = load_labels(replace(self._run, submissions=self._run.submissions[:submission])) or Labels()
        overrides = {name: feed.overrides for name, feed in labels.feeds.tasks.items() if feed.overrides}
        return self._pipeline(submission)[0].global_vars, overrides

    def label(self, task: str, shard: int) -> Label:
        return self._labels_of(task).get(shard, PLAIN)

    def point(self, name: str, shard: int) -> sweeps.Point:
        """Without the names whose values did not reach it."""
        unswept = self.label(name, shard).unswept
        return {axis: value for axis, value in self._point(name, shard).items() if axis not in unswept}

    def _point(self, name: str, shard: int) -> sweeps.Point:
        task = self._tasks[name]
        if task.record.shards is None or not task.shards:
            return {}
        sweep = self._pipeline(self._run.latest.number)[1][name].sweep
        return sweeps.point(sweep, task.items[shard].source if task.items else shard)

    def _task_labels(self, name: str) -> dict[int, Label]:
        task = self._tasks.get(name)
        return item_labels(self._run, task) if task and task.items else self._labels.of(name)

    def _load_pipeline(self, submission: int) -> tuple[Pipeline, dict[str, Task]]:
        pipeline = load_pipeline(self._run, submission)
        return pipeline, {task.name: task for task in pipeline.tasks}

    def _lineage(self, name: str, number: int, shard: ShardState) -> Lineage:
        state, attempt = self._tasks[name], counting_attempt(self._run, shard)
        submission = self._submissions[name, number] = (
            attempt and attempt.submission
        ) or self._run.latest.number
        if state.record.skip:
            return {}
        if attempt:
            self._with_attempt.add((name, number))
        found = self._above(state, number, submission) | self._options(name, number, submission)
        if name in self._behind_skipped_crashes:
            found[self._behind_skipped_crashes[name], AFTER_CRASH] = True
        if number in self._continued.get(name, ()):
            found[name, CONTINUED] = self._run.submissions[0].started_from
        values = self._run.submissions[submission - 1].outside_values
        for key in self._varying(name) if attempt else ():
            found[name, f"${key.lstrip('$')}"] = shown_hash(values[key]) if key in values else "(not set)"
        found |= {(name, key): each for key, each in self._named(name).get(number, {}).items()}
        if attempt and self._has_versions(name):
            found[name, CODE] = self._run.submissions[submission - 1].code_hash[:7]
        if attempt and shard.verdict.state in _STOPPED and is_crash(shard.verdict.state, shard.verdict.cause):
            found[name, AFTER_CRASH] = True  # with `allow_to_fail`, half a training is scored too
        if attempt and submission > 1 and (former := self._began_with(name, attempt)):
            found[name, BEGAN_WITH] = former
        has_ended = attempt and attempt.ended and shard.verdict.state not in LIVE
        reported = (
            self._params_file(name, attempt)
            if attempt and has_ended
            else self._current.get((name, number), {})
        )
        for key, value in flattened(reported):
            if (name, key) not in found:
                self._reported.add(key)
            elif isinstance(value, bool) and not _SWITCHED.fullmatch(text_of(found[name, key])):
                found[name, f"after --{key}"] = found[name, key]  # `--amp a.txt` was a switch and a word
            if (name, key) not in found or not is_same(found[name, key], value):  # it knows best what it got
                found[name, key] = value
        return {key: self._shown(value) for key, value in found.items() if not _is_secret(key[1], value)}

    @cached_property
    def _behind_skipped_crashes(self) -> dict[str, str]:
        """A `resume` may skip a task that has failed, and its files stay."""
        tasks = self._pipeline(self._run.latest.number)[1] if self._run.submissions[1:] else {}
        ran = [
            name for name in tasks if tasks[name].skip and files.numbers(self._run.folder.task_records(name))
        ]
        return descendants({name: task.needs for name, task in tasks.items()}, ran) if ran else {}

    def _params_file(self, name: str, last: Attempt) -> Values:
        """An earlier one counts if it went on from those files, with the same settings and code."""
        attempt, submissions = last, self._run.submissions
        while (
            not (found := read_params(attempt))
            and attempt.number > 1
            and files.exists(attempt.path / WENT_ON)
        ):
            before = read_attempt(attempt.path.with_name(str(attempt.number - 1)))
            if not (before and before.submission) or self._formers(before.submission, last.submission).get(
                name
            ):
                break
            if submissions[before.submission - 1].code_hash != submissions[last.submission - 1].code_hash:
                break
            attempt = before
        return found

    def _began_with(self, name: str, last: Attempt) -> str:
        """The other settings that went into its files, before a `resume` changed them."""
        attempt: Attempt | None = last
        submissions = set()
        while attempt and files.exists(attempt.path / WENT_ON):
            attempt = read_attempt(attempt.path.with_name(str(attempt.number - 1)))
            submissions.add(attempt.submission if attempt else 0)
        formers = (self._formers(each, last.submission).get(name) for each in sorted(submissions - {0}))
        return "; ".join(dict.fromkeys(filter(None, formers)))

    def _submissions_of(self, task: str) -> list[Submission]:
        numbers = {each.attempt.submission for each in self._tasks[task].shards.values() if each.attempt}
        return [self._run.submissions[number - 1] for number in numbers]

    def _find_named(self, task: str) -> dict[int, dict[str, str]]:
        """By shard, the files and modules outside the run that changed between two submissions."""
        shards = self._tasks[task].shards.items() if len(self._submissions_of(task)) > 1 else ()
        found = {number: outside_states(each.attempt) for number, each in shards if each.attempt}
        states = Counter(path for path, _ in {pair for each in found.values() for pair in each.items()})
        return {n: {path: each[path] for path in each if states[path] > 1} for n, each in found.items()}

    def _find_versions(self, task: str) -> bool:
        """Whether its shards ran different code."""
        return len({each.code_hash for each in self._submissions_of(task)}) > 1

    def _find_varying(self, task: str) -> list[str]:
        """The shell's values that it reads, and that were not the same for all of its shards."""
        if len(submissions := self._submissions_of(task)) < 2:
            return []
        from launcher.api.submit.inherited_shell import differing_keys, keys_read

        keys = differing_keys(*(each.outside_values for each in submissions))
        return sorted(keys_read(self._run, self._readers, task).intersection(keys)) if keys else []

    def _find_formers(self, old: int, new: int) -> dict[str, str]:
        from launcher.api.submit.changes import former_settings

        return former_settings(self._pipeline(old)[0], self._pipeline(new)[0], self._readers)

    @cached_property
    def _readers(self) -> "Readers":
        from launcher.api.submit.labelling import Earlier  # slow to import, and few runs get here

        return Earlier(self._run).readers

    def _name_variables(self, submission: int) -> dict[str, str]:
        values = self._pipeline(submission)[0].global_vars
        return {f"SANDBOX_VAR_{shell_name(name)}": each for name, each in values.items()}

    def _options(self, name: str, shard: int, submission: int) -> Lineage:
        tasks, point = self._pipeline(submission)[1], self._point(name, shard)
        known = self._exported(submission)
        if point:
            known = known | {f"SANDBOX_SWEEP_{shell_name(name)}": each for name, each in point.items()}
        return {
            (program.name, option): value
            for program in (*tasks[name].services, tasks[name])
            for each in last_values([_filled(word, program, known, point) for word in program.args])
            for option, value in _parts_of(*each)
        }

    def _above(self, task: TaskState, shard: int, submission: int) -> Lineage:
        record, first, parents = task.record, self._run.submissions[0], list[Lineage]()
        for parent in dict.fromkeys((*first.inherited_needs.get(record.name, ()), *record.parents)):
            inherited = first.inherited.get(parent)
            if parent == record.producer and task.items:
                item = task.items[shard]
                twin, taken = item.source, item.written_in or item.submission
                if carried := carried_item(self._run, parent, item):
                    parents.append({(owner, name): value for owner, name, value in carried.params})
                    continue
                if taken < self._submissions.get((parent, twin), 0):  # an earlier attempt wrote the item
                    above = self._above(self._tasks[parent], twin, taken)
                    parents.append(above | self._options(parent, twin, taken))
                    continue
            elif parent in record.twins or (inherited and record.sweep and inherited.sweep == record.sweep):
                twin = shard
            else:
                parents.append(self._agreed(parent, submission))
                continue
            if self._submissions.get((parent, twin), 0) <= submission:
                parents.append(self.lineages[parent].get(twin, {}))
        found = _undisputed(parents)
        found.pop((record.producer or "", AFTER_CRASH), None)  # an item is whole, whatever came after it
        for scorer in (self._tasks[each].record for each in record.needs if self._tasks[each].items):
            agreed = self._agreed(scorer.name, submission)  # its items may be from several attempts
            found = {key: value for key, value in found.items() if key[0] != scorer.producer or key in agreed}
        return found

    def _agree(self, task: str, submission: int) -> Lineage:
        """What its shards have in common, and any crash. Nothing, if one is newer than what needs it."""
        shards = self.lineages[task]
        if not shards or any(self._submissions.get((task, each), 0) > submission for each in shards):
            return {}
        first, *others = shards.values()
        return {key: True for each in shards.values() for key in each if key[1] == AFTER_CRASH} | {
            key: value
            for key, value in first.items()
            if all(key in each and each[key] == value for each in others)
        }

    @cached_property
    def _secrets(self) -> list[str]:
        return credentials_of(self._run)

    def _shown(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._shown(each) for key, each in value.items() if not _is_secret(key, each)}
        if isinstance(value, list):
            is_words = all(isinstance(each, str) for each in value)
            return [*map(self._shown, masked_words(value) if is_words else value)]
        text = text_of(value)
        hidden = secrets.hidden(text, self._secrets) if len(text) >= SHORTEST_SECRET else text
        return value if hidden == text else hidden

    @cached_property
    def _variables(self) -> dict[str, str]:
        values = self._pipeline(self._run.latest.number)[0].global_vars
        return {name: self._shown(value) for name, value in values.items() if not _is_secret(name, value)}

    def _is_overruled(self, name: str, value: Any, task: str, owners: Values) -> bool:
        """Whether an option has this variable's name and another value, and is what the result got."""
        if task in owners:
            return not is_same(value, owners[task])
        is_disputed = name in self._variables and not any(is_same(value, each) for each in owners.values())
        return is_disputed and not self._is_read(name)

    def _find_reader(self, variable: str) -> bool:
        return self._readers.is_read(variable)

    def _params(self, task: str, shard: int) -> Params:
        label, swept = self.label(task, shard), self.point(task, shard)
        variables = (self._variables | label.global_vars).items()
        values: Values = {
            f"global_vars.{name}" if name in swept else name: value
            for name, value in variables
            if value is not None and not _is_secret(name, value)
        }
        values |= swept | plain_overrides(label.overrides)
        shown, by_name = set(values), dict[str, Values]()
        for (owner, name), value in self.lineages[task].get(shard, {}).items():
            if name != AFTER_CRASH or (owner != task and (task, shard) in self._with_attempt):
                by_name.setdefault(name, {})[owner] = value
        for name, owners in by_name.items():
            if name in values and self._is_overruled(name, values[name], task, owners):
                space = "sweep" if name in swept else "global_vars"
                values[f"{space}.{name}"] = values.pop(name)
                shown ^= {name, f"{space}.{name}"}
            first = next(iter(owners.values()))
            if task in owners or (
                name not in values and all(is_same(first, each) for each in owners.values())
            ):
                values.setdefault(name, owners.get(task, first))
            values |= {
                f"{owner}.{name}": value
                for owner, value in owners.items()
                if name not in values
                or not is_same(values[name], value)
                or (len(owners) > 1 and name != AFTER_CRASH)
            }
        shown |= {key for key in values if repeats(key, values)}
        return Params(
            values, frozenset(values.keys() - shown), frozenset(self._reported.intersection(values))
        )


def _parts_of(option: str, value: str) -> Iterable[tuple[str, Any]]:
    """Each key of a small JSON object is a parameter of its own. A large one is data."""
    with suppress(ValueError, RecursionError):
        if value.startswith("{") and (parsed := json.loads(value, parse_float=str, parse_constant=str)):
            parts = list(flattened(parsed, (option,)))
            return parts if len(parts) <= _MOST_PARTS else [(option, value)]
    return [(option, value)]


def _undisputed(parents: Sequence[Lineage]) -> Lineage:
    """With --from, two parents may build on different results of one task."""
    found = {key: value for each in parents for key, value in each.items()}
    disputed = {key for each in parents[:-1] for key, value in each.items() if not is_same(value, found[key])}
    return {key: value for key, value in found.items() if key not in disputed}


def repeats(key: str, params: Mapping[str, Any]) -> bool:
    """Whether it is a TASK.NAME that says no more than NAME. It is there for --where."""
    name = key.partition(".")[2]
    return name in params and is_same(params[name], params[key]) and len(spellings(name, params)) > 1


def shown_hash(digest: str) -> str:
    return f"(hash {digest[:6]})"


def outside_states(attempt: Attempt) -> dict[str, str]:
    return {path: shown_hash(each) for path, each in read_named_files(attempt).items()} | read_imports(
        attempt
    )


def masked_words(words: Sequence[str]) -> list[str]:
    masked = list(words)
    for option in options_in(words):
        if secrets.is_secret(option.name, option.value):
            last = option.places[-1]
            masked[last] = words[last].removesuffix(option.value) + secrets.MASK
    return masked


def _is_secret(name: str, value: Any) -> bool:
    text = text_of(value)
    return secrets.is_secret(name, text) or (text.startswith(secrets.MARK) and text.endswith(">>"))


def _filled(word: Word, program: Program, known: Mapping[str, str], point: sweeps.Point) -> str:
    """A variable that only the node knows stays as it was written."""

    def value(part: EnvReference) -> str:
        if part.name in program.environment:
            own = program.environment[part.name]
            return (own.text or part.default or "") if own.kind == "lit" else str(part)
        return (known[part.name] or part.default or "") if part.name in known else str(part)

    text = "".join(part if isinstance(part, str) else value(part) for part in word)
    return sweeps.fill(text, point) if point else text

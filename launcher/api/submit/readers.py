"""Which tasks read a global variable or a swept name, and the settings that would reach no task."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property

from launcher.config.merge.feeds import changes_work
from launcher.errors import InputError, Problem
from launcher.model import sweeps
from launcher.model.graph import ancestors
from launcher.model.labels import Feeds
from launcher.model.pipeline import Resolution, Task, shell_name
from launcher.plan.work.counted import counted_settings
from launcher.store.contents import variables_read_in
from launcher.store.mentions import Files, Mentions, leaving_out, names_in, on_disk


def own_files(paths: Iterable[str], root: str) -> set[str]:
    """The pipeline's files, as paths in the project."""
    spellings = (os.path.abspath, os.path.realpath)
    return {os.path.relpath(spell(path), os.path.realpath(root)) for path in paths for spell in spellings}


def readers_of(resolution: Resolution, files: Callable[[], Files], sources: Iterable[str] = ()) -> "Readers":
    pipeline = resolution.pipeline

    def without_own() -> Files:
        read = {*sources, *filter(None, (each.file for each in resolution.origins.values()))}
        return leaving_out(files(), own_files(read, pipeline.code.root))

    return Readers(resolution.every_task, resolution.feeds, Mentions(without_own))


def project_readers(resolution: Resolution) -> "Readers":
    """For a new run, whose files are still those of the project."""

    def files() -> Files:
        from launcher.api.submit import snapshots  # slow to import, and most plans never get here

        with suppress(InputError):  # it is reported where the files are shipped
            return on_disk(snapshots.shipped_files(resolution))
        return {}

    return readers_of(resolution, files)


def check_settings(
    resolution: Resolution, readers: "Readers", variables: Iterable[str] | None = None
) -> list[Problem]:
    """Raises InputError for a setting that reaches no task, and returns warnings of those that may not."""
    found = list(_idle_settings(resolution, readers, variables))
    if problems := [problem for is_certain, problem in found if is_certain]:
        raise InputError(problems)
    return [problem for _, problem in found]


def _text(task: Task) -> str:
    programs = map(counted_settings, (task, *task.services))
    settings = (text for each in programs for key, text in each.items() if key != "name")
    return "\n".join([*settings, *(service.ready.target for service in task.services)])


def _paths_in(text: str) -> set[str]:
    return set(map(os.path.normpath, re.findall(r"[\w./-]+", text)))


class Readers:
    """A task `surely` reads a name if its keys have it, or a file that they name.

    It may read one that is in a file that it can reach, or that no task can be shown to reach.
    """

    def __init__(self, tasks: Iterable[Task], feeds: Feeds, mentions: Mentions) -> None:
        self.tasks, self.feeds, self._mentions = {task.name: task for task in tasks}, feeds, mentions
        self._words = cache(lambda task: {*re.findall(rb"[\w.-]+", b" ".join(self._sources(task)))})

    def with_tasks(self, tasks: Iterable[Task]) -> "Readers":
        return Readers((*self.tasks.values(), *tasks), self.feeds, self._mentions)

    def uses(self, task: str, variable: str, *, surely: bool = False) -> bool:
        return self.names(task, variable) or self._reads_variable(task, variable, surely)

    def is_read(self, variable: str) -> bool:
        return any(self.uses(task, variable) for task in self.tasks)

    def names(self, task: str, variable: str) -> bool:
        """Whether it asks for this variable by name, and not for all, as an export does."""
        places = self.feeds.of(task).filled.items()
        return any(
            variable in names for key, names in places if changes_work(key) or key.startswith("sweep")
        ) or self._reads(task, {f"SANDBOX_VAR_{shell_name(variable)}"}, True)

    def named_files(self, task: str) -> dict[str, bytes]:
        """The content of the project's files that its keys name."""
        return self._mentions.contents(_paths_in(self._texts[task]))

    def reached_files(self, task: str) -> dict[str, bytes]:
        """The same, with those that they may import or open."""
        return self._mentions.contents(self._mentions.reached_from(self._texts[task]))

    def swept_files(self, task: str, values: Iterable[str]) -> dict[str, bytes]:
        """Those that only these swept values lead to."""
        reached = self._mentions.reached_from("\n".join([self._texts[task], *values]))
        return self._mentions.contents(reached - self._mentions.reached_from(self._texts[task]))

    def variables_read(self, task: str) -> set[str]:
        """As `$NAME` or `os.environ["NAME"]`, in its keys or the files that it may reach."""
        return set().union(*map(variables_read_in, self._sources(task)))

    def own_names(self, task: str, group: Collection[str]) -> list[str]:
        """What may be a file's name in its code, and is no word in that of a task beside it and the group."""
        if not (own := self.tasks.get(task)):
            return []
        needs = {name: each.needs for name, each in self.tasks.items()}
        before = set() if own.needs_each or own.for_each else ancestors(needs, task)
        rivals = [self._words(name) for name in needs if name not in group and name not in before]
        found = {
            *re.findall(rb"""(?:[/"']|> ?)([\w.-]+)""", b" ".join(self._sources(task)) if rivals else b"")
        }
        return [os.fsdecode(name) for name in found if not any(name in words for words in rivals)]

    def _sources(self, task: str) -> tuple[bytes, ...]:
        return os.fsencode(self._texts[task]), *self.reached_files(task).values()

    def has_lost(self, task: str, variable: str) -> bool:
        """Whether an override stands where the variable did, so that its value says nothing of the result."""
        is_displaced = self.is_displaced(task, "global_vars", variable)
        return is_displaced and not self._reads(task, {f"SANDBOX_VAR_{shell_name(variable)}"}, True)

    def reads_sweep(self, task: str, name: str, *, surely: bool = False) -> bool:
        names = {f"SANDBOX_SWEEP_{shell_name(name)}", "SANDBOX_SWEEP_"}
        return f"<<sweep.{name}>>" in self._texts[task] or self._reads(task, names, surely)

    def reads_shard(self, task: str) -> bool:
        """Its program may choose its settings by the shard's number."""
        return not self.variables_read(task).isdisjoint(("SANDBOX_SHARD", "SLURM_ARRAY_TASK_ID"))

    def is_displaced(self, task: str, space: str, name: str) -> bool:
        return f"{space}.{shell_name(name)}" in self.feeds.of(task).displaced

    def _reads_variable(self, task: str, variable: str, surely: bool) -> bool:
        names = {f"SANDBOX_VAR_{shell_name(variable)}", "SANDBOX_VAR_", "SANDBOX_PROVENANCE"}
        return self._reads(task, names, surely)

    def _reads(self, task: str, names: set[str], surely: bool) -> bool:
        text, programs = self._texts[task], (self.tasks[task], *self.tasks[task].services)
        if names & names_in(os.fsencode(text)):
            return True
        if any(names & names_in(each) for each in self.named_files(task).values()):
            return True
        if surely:
            return False
        if any(os.path.isabs(each.script or "") for each in programs):
            return True  # a script from outside the project may read anything
        files = {file for file, found in self._mentions.by_file.items() if found & names}
        return bool(files) and bool(files & self._reached[task] or files & self._unreached)

    @cached_property
    def _texts(self) -> dict[str, str]:
        return {name: _text(task) for name, task in self.tasks.items()}

    @cached_property
    def _reached(self) -> dict[str, set[str]]:
        return {name: self._mentions.reached_from(text) for name, text in self._texts.items()}

    @cached_property
    def _unreached(self) -> set[str]:
        files = (file for file in self._mentions.by_file if not file.startswith("common/"))
        return set(files).difference(*self._reached.values())


def _idle_settings(
    resolution: Resolution, readers: Readers, variables: Iterable[str] | None = None
) -> Iterator[tuple[bool, Problem]]:
    """The settings that would label results without reaching them, and whether that is certain.

    It is not where only a program from outside the project could read them. `variables` are those that
    were overridden, by default on the command line.
    """
    origins, declared = resolution.origins, resolution.pipeline.global_vars
    swept = {name: sweeps.axes(task.sweep) for name, task in readers.tasks.items() if task.sweep}

    def is_overridden(key: str) -> bool:
        return key in origins and origins[key].layer == "override"

    if variables is None:
        variables = [name for name in declared if is_overridden(f"global_vars.{name}")]
    for name in variables:
        if name in readers.feeds.filled_in or any(
            readers.uses(task, name, surely=surely) for surely in (True, False) for task in readers.tasks
        ):
            continue
        key, message = f"global_vars.{name}", f"no task reads the global variable {name}"
        if task := next((task for task in readers.tasks if readers.has_lost(task, name)), None):
            yield (
                True,
                resolution.problem(key, f"{message}: an override of {task} has taken its place; drop one"),
            )
        elif task := next((task for task, axes in swept.items() if name in axes), None):
            yield (
                True,
                resolution.problem(key, f"{message}; to change the sweep, write {task}.sweep.{name}=[...]"),
            )
        else:
            fix = f"write <<global_vars.{name}>> or $SANDBOX_VAR_{shell_name(name)} where it belongs"
            yield False, resolution.problem(key, f"{message}, as far as the project's files show; {fix}")
    for task, axes in swept.items():
        own = readers.tasks[task]
        for name in () if own.needs_each or own.for_each or own.skip else axes:
            key, is_new = f"tasks.{task}.sweep.{name}", name in readers.feeds.of(task).added_axes
            if readers.reads_sweep(task, name):
                continue
            message = f"{task} never reads <<sweep.{name}>>, so its results would get wrong labels"
            if name in declared and readers.uses(task, name):
                fix = (
                    f"write that in place of the global variable {name}, or give one value with {name}=VALUE"
                )
                yield True, resolution.problem(key, f"{message}; {fix}")
            elif not any(name in swept[t] and readers.reads_sweep(t, name) for t in swept) and (
                is_overridden(key) or not readers.reads_shard(task)
            ):
                fix = "write it in the task, or use slurm_config.array to repeat a task"
                yield is_new, resolution.problem(key, f"{message}; {fix}")

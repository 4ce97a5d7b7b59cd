"""Warnings of what a task finds otherwise than the same command would at the user's prompt.

A program may go on without a word: with no files, with its defaults, or with code that has since been edited.
"""

import glob
import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cache, cached_property, partial
from itertools import chain, islice
from typing import NamedTuple

from launcher.agent.files import is_within, names
from launcher.agent.specs import CODE, SCRATCH
from launcher.api.submit.pinned import Pinned
from launcher.api.submit.readers import own_files
from launcher.model.pipeline import Resolution, Task, word_text
from launcher.plan.links import shards_of
from launcher.plan.sandbox import Bind, outside_path
from launcher.plan.work.path_search import IN_PROJECT, data_paths_in, paths_in_own_folders
from launcher.plan.work.paths import is_contained, own_texts, users_mounts
from launcher.plan.work.values import is_a_setting
from launcher.store.contents import variables_read_in
from launcher.store.mentions import Files, Mentions, in_archive, on_disk
from launcher.store.project import matcher

MOST_SEARCHED, MOST_LISTED, MOST_SHOWN = 40, 300, 3  # of a task's files, a folder's, and a warning's
_CODE = (".py", ".sh", ".yaml", ".yml", ".toml", ".json", ".ini", ".cfg", ".gin")
_WORD = re.compile(r"(?<![\w./*$>}~-])(?:\./)?(\.?\w[\w./*-]*)")
_QUOTED = re.compile(r"""["'](?:\./)?(\.?\w[\w./*-]*)["'{]""")
_KEY_OF_A_DICT = re.compile(r"""(?:[\w)\]]\[|\.(?:get|pop)\()["']\w+["']|["']\w+["'](?: in |:)""")
_OUTPUT_PATH = re.compile(
    r"(?i)(?:(?<![a-z])(?:out|output|save|export|(?:ckpt|checkpoint|result)s?[_-]dir)"
    r"(?![a-z])[\w.-]{0,40}[ =]|(?<!>)> ?)"
    r"""["']?((?:~|\$HOME)?/\w[\w./=-]*+)(["']?[<$])?"""  # the last group: it goes on with a variable
)
_BESIDE = re.compile(r"(?<![\w./$}-])\.\./\w[\w./*-]*")
_NO_INPUT = re.compile(
    r"(out(put)?s?|logs?|runs|results|wandb|mlruns|build|dist|te?mp|cache|v?env|__pycache__|\.(?!env$)\w.*)"
    r"|.*\.(log|egg-info)"
)


def _code_among(files: Files, own: Collection[str]) -> Files:
    """And settings. A large JSON file is data."""

    def read_if_small(name: str) -> bytes:
        return data if len(data := files[name]()) < 1 << 15 else b""

    code = {name: read for name, read in files.items() if name.endswith(_CODE) and name not in own}
    return code | {name: partial(read_if_small, name) for name in code if name.endswith(".json")}


def _outputs(task: Task) -> dict[str, bool]:
    """The full paths that its keys seem to write to, each with whether it is the same for every shard."""
    settings = (f"{name}={each.text}" for name, each in task.environment.items() if each.kind == "lit")
    found = _OUTPUT_PATH.findall(" ".join([task.inline or "", *map(word_text, task.args), *settings]))
    return {path: not rest for path, rest in found if not is_within(path, SCRATCH, CODE, "/tmp", "/dev")}


def shared_outputs(resolutions: Sequence[Resolution]) -> Iterator[str]:
    """Of runs that are submitted together."""
    writers = Counter[tuple[str, str]]()
    for task in (task for each in resolutions for task in each.pipeline.running):
        for path in (path for path, is_fixed in _outputs(task).items() if is_fixed):
            writers[task.name, path] += len(shards_of(task))
    for (name, path), count in writers.items():
        if count > 1:
            yield (
                f"{count} shards or runs of {name} name {path}. If they write there, each can get another's "
                "files; use $SANDBOX_OUTPUT"
            )


class _Said(NamedTuple):
    """By a task's keys, or by one of its files."""

    paths: set[str]  # from the project's folder
    full_paths: set[str]
    variables: set[str]
    names_project: bool


class ProjectSearch:
    """`files` are those that are shipped. With none, the code is that of the `pinned` snapshot."""

    def __init__(self, resolution: Resolution, files: Mapping[str, str], pinned: Pinned) -> None:
        self._cluster, self._code, self._files = resolution.cluster, resolution.pipeline.code, files
        self._root, self._top = self._code.root, set(names(self._code.root))
        self._tasks = resolution.pipeline.running
        targets = (each.target for task in self._tasks for each in task.resources.container_mounts)
        self._top |= {each.removeprefix(f"{CODE}/").partition("/")[0] for each in targets}
        sources = (*pinned.sources, *filter(None, (each.file for each in resolution.origins.values())))
        if files or not pinned.snapshot:
            found = on_disk({name: source for name, source in files.items() if name.endswith(_CODE)})
        else:
            found = in_archive(pinned.snapshot.archive)
        self._mentions = Mentions(lambda: _code_among(found, own_files(sources, self._root)))
        self._in_file = cache(self._read)
        self._first_absent, self._reach = cache(self._find), cache(self._search_from)

    def warnings(self) -> Iterator[str]:
        """Each is given for the first task that it fits."""
        found = {warning: task.name for task in reversed(self._tasks) for warning in self._warnings_of(task)}
        return (f"{name} {warning}" for warning, name in found.items())

    def full_paths(self) -> dict[str, set[str]]:
        """By task, those that its keys and files name, or that a link of the project leads it to."""
        return {
            task.name: {path for each in self._said_by(task) for path in each.full_paths}
            for task in self._tasks
        }

    def _said_by(self, task: Task) -> list[_Said]:
        return self._reach("\n".join(own_texts(task)))

    def _search_from(self, keys: str) -> list[_Said]:
        reached = (each for each in self._mentions.reached_from(keys, MOST_SEARCHED) if each[:7] != "common/")
        return [self._search(keys), *map(self._in_file, reached)]

    def _warnings_of(self, task: Task) -> Iterator[str]:
        said, is_in_container = self._said_by(task), is_contained(task, self._cluster)
        mounts, is_apart = users_mounts(task), is_in_container or bool(self._cluster.host)
        is_mounted = is_in_container and any(os.path.normpath(each.source) == self._root for each in mounts)
        if is_mounted or any(each.names_project for each in said):
            yield (
                f"names the project by its full path, {self._root}, so it can run later edits that the run "
                "does not record; use a relative path or $SANDBOX_CODE"
            )
        paths = {path for each in said for path in each.paths}
        if any(each.kind == "host" for each in task.environment.values()):
            paths.discard(".env")  # it gets its credentials in the right way
        found = (self._first_absent(path, mounts, is_apart) for path in sorted(paths))
        if absent := [*dict.fromkeys(filter(None, found))][:MOST_SHOWN]:
            yield (
                f"may read {', '.join(absent)}, which is not shipped. If it does, name that in code.include, "
                "or by its full path or a mount; to silence this, name it in code.exclude"
            )
        yield from self._unmounted(task) if is_in_container else ()
        read = {name for each in said for name in each.variables} if is_apart else set()
        for name in sorted(read - task.environment.keys()):
            yield (
                f"reads ${name}, but does not get this shell's value in a container or over ssh; "
                f"to pass it, write environment: {{{name}: '${{oc.env:{name}}}'}}"
            )

    def _read(self, name: str) -> _Said:
        text = re.sub(r"#(?<!\S#).*", "", os.fsdecode(self._mentions.contents([name])[name]))
        return self._search(text, _QUOTED if name.endswith((".py", ".json")) else _WORD)

    def _search(self, text: str, word: re.Pattern[str] = _WORD) -> _Said:
        def paths_in(text: str) -> set[str]:
            return {path for path in word.findall(text) if path.partition("/")[0] in self._top}

        named = paths_in(text) and paths_in(_KEY_OF_A_DICT.sub("", text))
        paths = {path for path in named if not _NO_INPUT.fullmatch(path.partition("/")[0])}
        paths |= {*(_BESIDE.findall(text) if "../" in text else ()), *[".env"] * ("dotenv" in text)}
        linked = (
            os.path.realpath(f"{self._root}/{each.partition('*')[0]}") for each in paths if each[0] != "."
        )
        full = re.findall(rf"{re.escape(self._root)}((?:/[\w./-]*)?)(?![\w.-])", text)
        variables = set(filter(is_a_setting, variables_read_in(os.fsencode(text)).intersection(os.environ)))
        values = (os.environ[name] for name in variables if not self._cluster.host)
        return _Said(
            set(map(os.path.normpath, paths)),
            data_paths_in(text)
            | paths_in_own_folders(text)
            | {IN_PROJECT + each for each in map(os.path.normpath, named) if not _NO_INPUT.fullmatch(each)}
            | data_paths_in(
                "\n".join(each for each in values if os.path.isabs(each) and os.path.exists(each))
            )
            | {each for each in linked if not is_within(each, os.path.realpath(self._root))},
            variables,
            any(not each[1:] or (each.endswith(_CODE) and each[1:] in self._files) for each in full),
        )

    def _unmounted(self, task: Task) -> Iterator[str]:
        mounts = [each.target for each in task.resources.container_mounts]
        lasting = (*mounts, "/cache", *["~"] * task.resources.mount_home)
        for path in _outputs(task):
            spelled = re.sub(rf"^(\$HOME|{re.escape(os.path.expanduser('~'))})(?=/)", "~", path)
            if not (is_within(path, *lasting) or is_within(spelled, *lasting)):
                yield (
                    f"names {path}, which is on none of its mounts, so what it writes there is lost with its "
                    "container; use $SANDBOX_OUTPUT, or mount that folder"
                )

    def _find(self, pattern: str, mounts: tuple[Bind, ...], is_apart: bool) -> str | None:
        """The first that is absent, of what it matches here and of what is in that."""
        inner = (
            each
            for match in glob.iglob(pattern, root_dir=self._root)
            for each in chain(
                [match], glob.iglob(f"{glob.escape(match)}/**/*", root_dir=self._root, recursive=True)
            )
        )
        data = (
            each for each in islice(inner, MOST_LISTED) if not any(map(_NO_INPUT.fullmatch, each.split("/")))
        )
        absent = (each for each in data if self._is_absent(each, mounts, is_apart))
        return next((each for each in absent if not (self._code.exclude and self._is_excluded(each))), None)

    @cached_property
    def _is_excluded(self) -> Callable[[str], bool]:
        return matcher(self._code.exclude)

    def _is_absent(self, found: str, mounts: tuple[Bind, ...], is_apart: bool) -> bool:
        if found in self._folders or (found in self._files and not os.path.isdir(self._files[found])):
            return False
        real = os.path.realpath(f"{self._root}/{found}")
        if outside_path(f"{CODE}/{found}", mounts) or is_within(real, *(each.source for each in mounts)):
            return False
        parts = found.split("/")
        if shipped := self._files.keys() & ("/".join(parts[:end]) for end in range(1, len(parts) + 1)):
            leads_out = not is_within(real, os.path.realpath(self._root)) and os.path.isdir(
                self._files[shipped.pop()]
            )
            return leads_out and is_apart
        return "/" in found or os.path.isfile(real) or any(glob.iglob("*", root_dir=real))

    @cached_property
    def _folders(self) -> set[str]:
        inner = set(map(os.path.dirname, self._files))
        return {each[: end.start()] for each in inner for end in re.finditer("/|$", each)}

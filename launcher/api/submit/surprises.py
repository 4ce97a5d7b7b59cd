"""Warnings of what a task finds otherwise than the same command would at the user's prompt.

A program may go on without a word: with no files, with its defaults, or with code that has since been edited.
"""

import glob
import os
import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import chain, islice

from launcher.agent.files import is_within
from launcher.agent.specs import CODE, SCRATCH
from launcher.api.submit.readers import readers_of
from launcher.model.pipeline import Program, Resolution, Task, word_text
from launcher.plan.sandbox import outside_path
from launcher.plan.work.paths import is_contained, own_texts, users_mounts
from launcher.plan.work.values import is_a_setting
from launcher.store.contents import variables_read_in
from launcher.store.mentions import Files, on_disk
from launcher.store.project import matcher

MOST_SEARCHED, MOST_LISTED, MOST_SHOWN = 100, 300, 3  # of a task's files, a folder's, and a warning's
_CODE = (".py", ".sh", ".yaml", ".yml", ".toml")
_WORD = re.compile(r"(?<![\w./*$>}~-])(?:\./)?(\.?\w[\w./*-]*)")
_QUOTED = re.compile(r"""["'](?:\./)?(\.?\w[\w./*-]*)["'{]""")
_KEY_OF_A_DICT = re.compile(r"""(?:[\w)\]]\[|\.(?:get|pop)\()["']\w+["']|["']\w+["'](?: in |:)""")
_OUTPUT_PATH = re.compile(
    r"(?i)(?:(?<![a-z])(?:out|output|save|ckpt|checkpoints?|results?|export)(?![a-z])[\w.-]*[ =]|> ?)"
    r"""["']?((?:~|\$HOME)?/\w[\w./-]*)"""
)
_BESIDE = re.compile(r"(?<![\w./$}-])\.\./\w[\w./*-]*")
_NO_INPUT = re.compile(
    r"(out(put)?s?|logs?|runs|results|wandb|mlruns|build|dist|te?mp|cache|v?env|__pycache__|\.(?!env$)\w.*)"
    r"|.*\.(log|egg-info)"
)


def surprises(resolution: Resolution, files: Mapping[str, str]) -> Iterator[str]:
    """`files` are those that are shipped. Each warning is given for the first task that it fits."""
    search, said = _Search(resolution, files), set()
    for task in (each for each in resolution.pipeline.tasks if not each.skip):
        for warning in search.of(task):
            if warning not in said:
                said.add(warning)
                yield f"{task.name} {warning}"


class _Search:
    def __init__(self, resolution: Resolution, files: Mapping[str, str]) -> None:
        self._cluster, self._code, self._files = resolution.cluster, resolution.pipeline.code, files
        self._root, self._readers = self._code.root, readers_of(resolution, self._code_files)
        self._top = set(os.listdir(self._root))
        self._done: set[str] = set()

    def _code_files(self) -> Files:
        return on_disk({name: source for name, source in self._files.items() if name.endswith(_CODE)})

    def of(self, task: Task) -> Iterator[str]:
        keys = "\n".join(own_texts(task))
        if (kind := f"{keys} {task.resources}") in self._done:
            return
        self._done.add(kind)
        reached = self._readers.reached_files(task.name, MOST_SEARCHED)
        sources = {"": keys} | {
            name: re.sub(r"(?<!\S)#.*", "", os.fsdecode(data))
            for name, data in reached.items()
            if not name.startswith("common/")
        }
        yield from self._live_project(task, "\n".join(sources.values()))
        yield from self._absent_files(task, sources)
        yield from self._unmounted(task) if is_contained(task, self._cluster) else ()
        if self._cluster.host or is_contained(task, self._cluster):
            read = {name for text in sources.values() for name in variables_read_in(os.fsencode(text))}
            for name in sorted(filter(is_a_setting, read.intersection(os.environ) - task.environment.keys())):
                yield (
                    f"reads ${name}, but does not get this shell's value in a container or over ssh; "
                    f"to pass it, write environment: {{{name}: '${{oc.env:{name}}}'}}"
                )

    def _unmounted(self, task: Task) -> Iterator[str]:
        mounts = [each.target for each in task.resources.container_mounts]
        lasting = (*mounts, SCRATCH, CODE, "/cache", "/tmp", "/dev", *["~"] * task.resources.mount_home)
        settings = (f"{name}={each.text}" for name, each in task.environment.items() if each.kind == "lit")
        for path in _OUTPUT_PATH.findall(
            " ".join([task.inline or "", *map(word_text, task.args), *settings])
        ):
            spelled = re.sub(rf"^(\$HOME|{re.escape(os.path.expanduser('~'))})(?=/)", "~", path)
            if not (is_within(path, *lasting) or is_within(spelled, *lasting)):
                yield (
                    f"names {path}, which is on none of its mounts, so what it writes there is lost with its "
                    "container; use $SANDBOX_OUTPUT, or mount that folder"
                )

    def _live_project(self, task: Task, text: str) -> Iterator[str]:
        named = re.findall(rf"(?<![\w./-]){re.escape(self._root)}((?:/[\w./-]*)?)(?![\w.-])", text)
        is_mounted = is_contained(task, self._cluster) and any(
            os.path.normpath(each.source) == self._root for each in users_mounts(task)
        )
        paths = (each.strip("/") for each in named)
        if is_mounted or any(not path or (path.endswith(_CODE) and path in self._files) for path in paths):
            yield (
                f"names the project by its full path, {self._root}, so it can run later edits that the run "
                "does not record; use a relative path or $SANDBOX_CODE"
            )

    def _absent_files(self, task: Task, sources: Mapping[str, str]) -> Iterator[str]:
        named = {
            os.path.normpath(path)
            for name, text in sources.items()
            for path in (_QUOTED if name.endswith(".py") else _WORD).findall(_KEY_OF_A_DICT.sub("", text))
            if path.partition("/")[0] in self._top and not _NO_INPUT.fullmatch(path.partition("/")[0])
        }
        if any(each.kind == "host" for each in task.environment.values()):
            named.discard(".env")  # it gets its credentials in the right way
        elif any("dotenv" in text for text in sources.values()):
            named |= {".env"} & self._top
        named |= {path for text in sources.values() for path in _BESIDE.findall(text)}
        is_excluded = matcher(self._code.exclude) if named and self._code.exclude else lambda _: False
        found = (self._first_absent(path, task) for path in sorted(named))
        if absent := [*dict.fromkeys(each for each in found if each and not is_excluded(each))][:MOST_SHOWN]:
            yield (
                f"may read {', '.join(absent)}, which is not shipped. If it does, name that in code.include, "
                "or by its full path or a mount; to silence this, name it in code.exclude"
            )

    def _first_absent(self, pattern: str, program: Program) -> str | None:
        """Of what it matches here, and of what is in that."""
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
        return next((each for each in data if self._is_absent(each, program)), None)

    def _is_absent(self, found: str, program: Program) -> bool:
        if found in self._folders or (found in self._files and not os.path.isdir(self._files[found])):
            return False
        real, mounts = os.path.realpath(f"{self._root}/{found}"), users_mounts(program)
        if outside_path(f"{CODE}/{found}", mounts) or is_within(real, *(each.source for each in mounts)):
            return False
        parts = found.split("/")
        if shipped := self._files.keys() & ("/".join(parts[:end]) for end in range(1, len(parts) + 1)):
            leads_out = not is_within(real, os.path.realpath(self._root)) and os.path.isdir(
                self._files[shipped.pop()]
            )
            return leads_out and (bool(self._cluster.host) or is_contained(program, self._cluster))
        return "/" in found or os.path.isfile(real) or any(glob.iglob("*", root_dir=real))

    @cached_property
    def _folders(self) -> set[str]:
        inner = set(map(os.path.dirname, self._files))
        return {each[: end.start()] for each in inner for end in re.finditer("/|$", each)}

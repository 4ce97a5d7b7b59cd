"""Which of the project's files a task with `reuse` is given, and what they say."""

import os
import re
from collections.abc import Collection, Iterable
from functools import cache, cached_property
from pathlib import Path

from launcher.model import locks, sweeps
from launcher.model.pipeline import Task
from launcher.plan.work.path_search import data_paths_in
from launcher.sandbox.packages.requirements import decode
from launcher.store.contents import Content, read_content
from launcher.store.mentions import run_by
from launcher.store.project import matcher

_WORD = re.compile(rb"[\w.*-]+")
_BY_STEM = (".py", ".yaml", ".yml", ".toml", ".json", ".gin")  # as in an import, or Hydra's `data=imagenet`
# In Python: an import, a string of one word, or a name with a dot. Other words are its own.
_NAMING_A_FILE = re.compile(
    r"""(?m)^[ \t]*(?:from|import) [^(\n]*(?:\([^)]*)?|["'][\w./=-]+["']"""
    r"""|(?<![\w-])[\w-]+\.(?:sh|py|ya?ml|json)\b"""
)


class Project:
    """A snapshot. `own_files` are the pipeline's definition files in it. Tasks share what is worked out."""

    def __init__(self, archive: Path, contents: dict[str, Content], own_files: Collection[str]) -> None:
        self.contents, self._archive, self._own_files = contents, archive, own_files
        self._chosen: dict[tuple[str, ...] | None, set[str]] = {}
        self._words: dict[str, set[bytes]] = {}
        self.text = cache(self._text)
        self.paths = cache(self._paths)
        self._meant_by = cache(self._files_meant_by)

    def read(self, name: str) -> bytes:
        """Raises OSError. A link is followed."""
        name = os.path.normpath(name)
        files = [each for each in self.with_link_targets({name}) if not self.contents[each].link]
        if len(files) != 1:
            raise FileNotFoundError(name)
        return read_content(self._archive, self.contents[files[0]])

    def _text(self, name: str) -> str:
        """Of the user's own code and settings, without lines of comment."""
        if not self.contents[name].is_code or name.startswith("common/"):
            return ""
        return re.sub(r"(?m)^[ \t]*#.*", "", decode(read_content(self._archive, self.contents[name])))

    def _paths(self, name: str) -> set[str]:
        return data_paths_in(self.text(name))

    def reached_from(self, names: set[str], texts: Iterable[str], given: set[str]) -> set[str]:
        """The `given` files that these may import or open, directly or not."""
        found: set[str] = set()
        fresh = names | self._meant_in("\n".join(texts))
        while fresh := (self.with_link_targets(fresh) & given) - found:
            found |= fresh
            fresh = set().union(*map(self._meant_by, fresh))
        return found

    def _files_meant_by(self, name: str) -> set[str]:
        text = self.text(name)
        return self._meant_in(" ".join(_NAMING_A_FILE.findall(text)) if name.endswith(".py") else text)

    def _meant_in(self, text: str) -> set[str]:
        words = {part for word in set(re.findall(r"[\w.-]+", text)) for part in (word, *word.split("."))}
        return {name for word in words & self._by_name.keys() for name in self._by_name[word]}

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for name in self._shipped:
            folder, base = os.path.split(name)
            stem = os.path.splitext(base)[0] if base.endswith(_BY_STEM) else base
            for word in (
                {os.path.basename(folder)} if stem in ("__init__", "__main__") else {base, stem, run_by(base)}
            ):
                found.setdefault(word, []).append(name)
        return found

    def under(self, path: str) -> set[str]:
        """The file, or what is in the folder."""
        path = os.path.normpath(path)
        return {path, *(name for name in self.contents if path == "." or name.startswith(f"{path}/"))}

    def required(self, task: Task) -> set[str]:
        """What the task's own keys name: scripts, requirements files and mounted folders of the project."""
        found = set()
        for program in (task, *task.services):
            for named in filter(None, (program.script, program.reqs_file)):
                found |= {os.path.normpath(each) for each in sweeps.spellings(named, task.sweep)}
            if folder := locks.lock_folder(program):
                found.add(os.path.normpath(os.path.join(program.reqs_file or "", "../pyproject.toml")))
                found |= self.under(folder)
            for mount in program.resources.container_mounts:
                found |= self.under(mount.source) if mount.base == "code" else set()
        return found

    def chosen(self, task: Task) -> set[str]:
        assert task.reuse
        # The scripts of the ready tasks use each other.
        is_ready = any((each.script or "").startswith("common/scripts/") for each in (task, *task.services))
        code = task.reuse.code
        return self.matching(code) | (self.under("common/scripts") if is_ready else set())

    def matching(self, patterns: tuple[str, ...] | None) -> set[str]:
        if patterns not in self._chosen:
            if patterns is None:
                self._chosen[patterns] = self._shipped.difference(self._own_files)
            else:
                self._chosen[patterns] = set(filter(matcher(patterns), self._shipped)) if patterns else set()
        return self._chosen[patterns]

    @cached_property
    def _shipped(self) -> set[str]:
        """Without the lock files of tasks, each of which gets only its own."""
        return {name for name in self.contents if not name.startswith(locks.FOLDERS)}

    @cached_property
    def _links(self) -> set[str]:
        return {name for name, content in self.contents.items() if content.link}

    def with_link_targets(self, names: set[str]) -> set[str]:
        """Those that exist, and where their links lead in the project."""
        found = names & self.contents.keys()
        pending, seen = list((names - found) | (found & self._links)), set()
        while pending:
            name = link = pending.pop()
            while link and link != "/" and link not in self.contents:  # a parent folder may be a link
                link = os.path.dirname(link)
            if name in seen or link not in self.contents:
                continue
            seen.add(name)
            found.add(link)
            if (aim := self.contents[link].link) and not os.path.isabs(aim) and len(name) < 4096:
                pending += self.under(os.path.join(os.path.dirname(link), aim) + name[len(link) :])
        return found

    def withheld_but_mentioned(self, given: set[str], texts: Iterable[str]) -> set[str]:
        """A task can tell that a withheld file exists. That counts if its keys or code may mean it."""
        withheld = self._shipped.difference(given, self._own_files)
        if not withheld:
            return set()
        words = self._all_words(given, texts)
        folders = {os.fsencode(folder) for name in given for folder in name.split("/")[:-1]}
        return {name for word in words - folders for name in self._by_word.get(word, ()) if name in withheld}

    def is_named_by(self, file: str, given: Iterable[str], texts: Iterable[str]) -> bool:
        return os.fsencode(os.path.basename(file)) in self._all_words(given, texts)

    def _all_words(self, given: Iterable[str], texts: Iterable[str]) -> set[bytes]:
        return _words_in(os.fsencode("\n".join(texts))).union(*map(self._words_of, given))

    def _words_of(self, name: str) -> set[bytes]:
        if name not in self._words:
            content = self.contents[name]
            self._words[name] = _words_in(read_content(self._archive, content)) if content.is_code else set()
        return self._words[name]

    @cached_property
    def _by_word(self) -> dict[bytes, list[str]]:
        """A file is meant by its name, its folder's, its name as a module, or a pattern like *.txt."""
        found: dict[bytes, list[str]] = {}
        for name in self._shipped:
            *folders, base = os.fsencode(name).split(b"/")
            for word in {*folders, base, base.removesuffix(b".py"), b"*" + os.path.splitext(base)[1]} - {
                b"*"
            }:
                found.setdefault(word, []).append(name)
        return found


def _words_in(data: bytes) -> set[bytes]:
    return set(_WORD.findall(data))

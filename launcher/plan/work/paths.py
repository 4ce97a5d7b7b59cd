"""The files and folders outside its run that a task may read: its mounts, and the paths that it names."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path

from launcher.agent.files import is_within
from launcher.agent.reuse.inputs import NO_DATA, OPTIONAL
from launcher.agent.specs import CODE, SCRATCH
from launcher.model import sweeps
from launcher.model.pipeline import Cluster, Program, Task, word_text
from launcher.plan.images import image_file_path, is_image_file
from launcher.plan.jobs import Target
from launcher.plan.sandbox import Bind, expand_home, outside_path
from launcher.store.paths import cache_folder

_HOME = re.compile(r"(?:\$HOME|\$\{HOME\})\"?(?=/)")
_CLOSED_EXPANSION = re.compile(r"""(\$\w+|[})])["']+(?=/)""")  # as in "$OUT"/model
_DEFAULT = re.compile(r"\$\{(?:\w+:?[-=]|oc\.env:\w+, *)(~?/[^{}\n]*)\}(?=/)")  # as in ${DATA:-/data}/x
_PYTHONS_HOME = (
    r"""(?:(?:pathlib\.)?Path\.home\(\)|(?:os\.)?(?:path\.expanduser\(["']~["']\)|"""
    r"""(?:environ(?:\.get)?|getenv)[(\[]["']HOME["'][)\]]))"""
)
_HOME_IN_PYTHON = re.compile(
    _PYTHONS_HOME + r"""(?:\}(?=/)|((?:\)?(?: *[/,+] *|\.joinpath\()(?:"[^"\n]+"|'[^'\n]+'))+))"""
)
_HOME_ALIAS = re.compile(rf"""(?m)\b(\w+) ?= ?(?:(?:Path\()?{_PYTHONS_HOME}\)?|"?\$HOME"?|~) *(?:;|$)""")
_LEADING_PLACEHOLDER = re.compile(r"(?<![\w/.>-])<<sweep\.[^<>\n]*>>")
_START = r"(?:(?<![\w.~$})/*\]@+%-])|(?<=:-)|(?<=\s-\w)|(?<=file://))(?!//)~?/"
_UNQUOTED = re.compile(_START + r"""(?:<<sweep\.[^<>\n]*>>|\\.|[^\s'"`;&|<>()=,:\\])*""")
_WHOLE_WORD = re.compile(_UNQUOTED.pattern.replace("=,:", ""))  # as in /data/date=1/x
_ONE_PATH = re.compile(r"~?/[^\n$*?\[{%]*|~?/\S*")  # an argument or a value, which may have spaces
_QUOTED = re.compile(r"""(["'])(~?/[^"'\n]*)\1""")
_NOT_LITERAL = re.compile(r"[$*?\[{%]")
IN_PROJECT, _IN_CACHE = "$SANDBOX_CODE/", "$SANDBOX_CACHE/"
# How a text may name one of the launcher's folders, and how the paths in it begin here.
_FOLDERS = {
    "SANDBOX_CODE": IN_PROJECT,
    CODE: IN_PROJECT,
    "SANDBOX_SCRATCH": f"{SCRATCH}/",
    "SANDBOX_CACHE": _IN_CACHE,
    "/cache": _IN_CACHE,
    "HF_HOME": f"{_IN_CACHE}huggingface/",
}
# As bash or Python joins a name to it.
_IN_FOLDER = re.compile(
    rf"""(?<![\w.)}}~-])({"|".join(_FOLDERS)})["'\])}}]*(?:/| *[/,+] *f?["']/?)(\w(?:[\w./-]*\w)?)"""
)
_EDIT_IN_PLACE = re.compile(r"\b(sed|perl|yq)\b.* (-\w*i\b|--in-?place)")
_IS_SWEPT = re.compile(f"(?!{SCRATCH}/).*_SWEPT_")
_SCRIPTS = (".py", ".sh")
_MOST_NAMED = 20  # each shard looks at them
_KERNELS = ("/dev/", "/proc/", "/sys/")


def paths_in(text: str) -> set[str]:
    """It errs towards too many, because one that does not exist costs nothing.

    Of a path with a wildcard or a variable in it, this is the folder before that.
    """
    text = _spelled_from_home(text)
    if "/" not in text:
        return set()
    text = text.replace('\\"', '"')  # as in python -c "open(\"/data/a\")"
    text = _CLOSED_EXPANSION.sub(r"\1", _HOME.sub("~", _LEADING_PLACEHOLDER.sub("$V", text)))
    text = _DEFAULT.sub(r"\1", text)
    whole = (each for each in (text, text.partition("=")[2]) if _ONE_PATH.fullmatch(each))
    found = {*whole, *(match[2] for match in _QUOTED.finditer(text))}
    words = (each for pattern in (_UNQUOTED, _WHOLE_WORD) for each in pattern.findall(text))
    found |= {re.sub(r"\\(.)", r"\1", each).rstrip("}]") for each in words}
    literal = {
        os.path.dirname(each[: end.start()]) if (end := _NOT_LITERAL.search(each)) else each for each in found
    }
    paths = {
        os.path.normpath(each).replace("//", "/")
        for each in literal
        if each.strip("/") and len(each) < 4096 and "\0" not in each
    }
    return {path for path in paths - {"/"} if not f"{path}/".startswith(_KERNELS)}


def _spelled_from_home(source: str) -> str:
    """With "~/a/b" for `Path.home() / "a" / "b"`, and for the other ways to say that in Python."""

    def spelled(found: re.Match[str]) -> str:
        parts = re.findall(r"""["']([^"'\n]+)["']""", found[1] or "")
        return f'"~/{"/".join(parts)}"' if parts else " ~"

    if not ("HOME" in source or "home()" in source or "expanduser" in source or "=~" in source):
        return source
    for name in set(_HOME_ALIAS.findall(source)):  # as after `ROOT=$HOME`
        source = re.sub(rf"\$(?:{name}\b|\{{{name}\}})", "$HOME", source)
        source = re.sub(rf"(?<![\w.$/]){name}(?=\)? *[/,+] *[\"']|\}}/|\.joinpath)", "Path.home()", source)
    return _HOME_IN_PYTHON.sub(spelled, source)


def data_paths_in(source: str) -> set[str]:
    """Of a module or a file of settings, which also says where tools are, or where to put its own files."""
    lines = "".join(f"{line}\n" for line in _spelled_from_home(source).splitlines() if "/" in line)
    return {path for path in paths_in(lines) if not NO_DATA.match(f"{path}/")}


def paths_in_own_folders(text: str) -> set[str]:
    """In the launcher's, however the text spells those."""
    has_any = any(each in text for each in _FOLDERS)  # much quicker than the search
    return {_FOLDERS[folder] + rest for folder, rest in _IN_FOLDER.findall(text)} if has_any else set()


def _below(prefix: str, paths: Iterable[str]) -> list[str]:
    return [each.removeprefix(prefix) for each in sorted(paths) if each.startswith(prefix)]


def cache_paths(paths: Iterable[str], target: Target) -> list[str]:
    """Those that are in the cache, as the target has them."""
    return [f"{cache_folder(Path(target.base))}/{name}" for name in _below(_IN_CACHE, paths)]


def project_paths(task: Task, paths: Iterable[str]) -> list[str]:
    """Those that are data of the project. A task that edits a file in place counts on having its own copy."""
    data = [each for each in _below(IN_PROJECT, paths) if not each.endswith(_SCRIPTS)]
    return [] if _EDIT_IN_PLACE.search(task.inline or "") else data[:_MOST_NAMED]


def is_contained(program: Program, cluster: Cluster) -> bool:
    return bool(program.resources.container) and cluster.runs_containers


def path_on_target(named: str, program: Program, cluster: Cluster) -> str | None:
    """Where the program's file is on the target. None if it is in the project, the image or the run."""
    if not os.path.isabs(named) or named.startswith(f"{SCRATCH}/"):
        return None
    return outside_path(named, users_mounts(program)) if is_contained(program, cluster) else named


def users_mounts(program: Program) -> tuple[Bind, ...]:
    mounts = program.resources.container_mounts
    return tuple(Bind(each.source, each.target) for each in mounts if each.base is None)


def mounts_on_target(program: Program, cluster: Cluster, target: Target) -> tuple[Bind, ...] | None:
    """Those that outlast the run. None if it has no container."""
    if not is_contained(program, cluster):
        return None
    wants, home, job_dir = program.resources, target.home, target.job_dir or target.base
    binds = [Bind(home, home)] * wants.mount_home + [
        Bind(
            os.path.normpath(f"{job_dir}/{each.source}" if each.base else expand_home(each.source, home)),
            each.target,
        )
        for each in wants.container_mounts
        if each.base in (None, "job_dir")
    ]
    return tuple(binds)


def own_texts(program: Program) -> list[str]:
    """Its command, and the values of its variables that are written out."""
    values = (each.text for each in program.environment.values() if each.kind == "lit")
    return [program.inline or "", program.script or "", *map(word_text, program.args), *values]


def named_paths(task: Task, cluster: Cluster, target: Target, in_code: Collection[str] = ()) -> list[str]:
    """The paths outside the run that its keys name, and then those `in_code`, as the target has them."""
    found: list[str] = []
    for program in (task, *task.services):
        image = program.resources.container
        if image and cluster.runs_containers and is_image_file(image):
            found.append(expand_home(image_file_path(image, cluster), target.home))
        for text in own_texts(program):
            found += _placed(_data_named_in(text), program, cluster, target)
    return [*dict.fromkeys([*found, *_placed(in_code, task, cluster, target)])][:_MOST_NAMED]


def swept_paths(task: Task, cluster: Cluster, target: Target) -> dict[int, list[str]]:
    """By shard, those that the values of its point make. It is empty for most sweeps."""
    placed = cache(lambda text, at: _placed(_data_named_in(text), programs[at], cluster, target))
    programs, texts = (task, *task.services), texts_with_swept_paths(task)
    points = (
        (shard, sweeps.point(task.sweep, shard)) for shard in range(sweeps.size(task.sweep) * bool(texts))
    )
    return {
        shard: [path for at, text in texts for path in placed(sweeps.fill(text, point), at)][:_MOST_NAMED]
        for shard, point in points
    }


def texts_with_swept_paths(task: Task) -> list[tuple[int, str]]:
    """Each with its program's place: the task's is 0, and its services follow."""
    axes = sweeps.axes(task.sweep).items()
    whole = [
        f"<<sweep.{name}>>" for name, axis in axes if any(each[:1] in "/~" for each in axis.values if each)
    ]
    return [
        (at, text)
        for at, program in enumerate((task, *task.services) if axes else ())
        for text in (*whole, *(each for each in _lines_of(program) if "<<sweep." in each))
        if any(each in text for each in whole)
        or any(map(_IS_SWEPT.match, _data_named_in(sweeps.PLACEHOLDER.sub("_SWEPT_", text))))
    ]


def _lines_of(program: Program) -> list[str]:
    """So that a long script is not searched again for each point."""
    return [line for text in own_texts(program) for line in text.split("\n")]


def _data_named_in(text: str) -> set[str]:
    return data_paths_in(text) | paths_in_own_folders(text) if "/" in text else set()


def _placed(paths: Collection[str], program: Program, cluster: Cluster, target: Target) -> list[str]:
    mounts = mounts_on_target(program, cluster, target) if paths else None
    spelled = (expand_home(each, target.home) for each in sorted(paths) if "<<" not in each)
    full = [each for each in spelled if os.path.isabs(each)]
    if mounts is None:
        return [*(each for each in full if not is_within(each, SCRATCH)), *cache_paths(paths, target)]
    # A mount in the project is reached by a relative path too.
    full += [f"{CODE}/{re.sub(r'/?[^/]*[*].*', '', each)}" for each in _below(IN_PROJECT, paths)]
    return [*filter(None, (outside_path(each, mounts) for each in full)), *cache_paths(paths, target)]


def listed_inputs(task: Task) -> list[str]:
    """One may be named as the container sees it."""
    mounts = users_mounts(task)
    return [
        path if is_within(path, *(each.source for each in mounts)) else outside_path(path, mounts) or path
        for path in (task.reuse.inputs if task.reuse else ())
    ]


class Inputs:
    """Gathers a task's inputs, as paths on the target."""

    def __init__(self, task: Task, cluster: Cluster, target: Target) -> None:
        assert task.reuse
        self._task, self._cluster, self._target = task, cluster, target
        self._listed = [os.path.normpath(expand_home(path, target.home)) for path in listed_inputs(task)]
        self._listed_in_full = {each for path in self._listed for each in sweeps.spellings(path, task.sweep)}
        ignored = [expand_home(path, target.home) for path in task.reuse.ignore if path[0] in "/~"]
        programs = (task, *task.services)
        inside = (self.on_target(path, each) for path in ignored for each in programs)
        self.ignored = sorted({*map(os.path.normpath, ignored), *filter(None, inside)})
        self.required = set(self._listed)
        binds = (bind for each in programs for bind in mounts_on_target(each, cluster, target) or ())
        self._found = {bind.source for bind in binds}

    def on_target(self, path: str, program: Program) -> str | None:
        path = expand_home(path, self._target.home)
        mounts = mounts_on_target(program, self._cluster, self._target)
        return path if mounts is None else outside_path(path, mounts)

    def add(self, paths: Iterable[str]) -> None:
        self._found.update(paths)

    def named_in(self, texts: Iterable[str], programs: Sequence[Program]) -> Iterator[str]:
        return self.seen_by({path for text in texts for path in paths_in(text)}, programs)

    def seen_by(self, paths: Iterable[str], programs: Sequence[Program]) -> Iterator[str]:
        return filter(None, (self.on_target(path, program) for path in paths for program in programs))

    def is_settled(self, path: str) -> bool:
        """Whether the user has said how much of it counts. An input inside it is all that is read of it."""
        return is_within(path, *self.ignored, *self.required) or any(
            is_within(each, path) for each in self._listed_in_full
        )

    def is_covered(self, path: str) -> bool:
        return self.is_settled(path) or is_within(
            path, *(each for each in self._found if not self.is_settled(each))
        )

    def all(self) -> tuple[str, ...]:
        return (*sorted(self.required), *self._optional(self._found))

    def of_point(self, point: sweeps.Point) -> tuple[str, ...]:
        """Those that the values of a sweep's point name."""
        found = self.named_in(point.values(), (self._task, *self._task.services))
        return self._optional(path for path in found if not self.is_covered(path))

    def _optional(self, paths: Iterable[str]) -> tuple[str, ...]:
        kept: dict[str, None] = {}
        for path in sorted(paths):  # a folder comes before what is in it
            above = (path[: each.start()] for each in re.finditer("/|$", path))
            if not self.is_settled(path) and kept.keys().isdisjoint(above):
                kept[path] = None
        return tuple(OPTIONAL + path for path in kept)

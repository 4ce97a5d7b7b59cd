"""The files and folders outside its run that a task may read: its mounts, and the paths that it names."""

import os
import re
from collections.abc import Collection, Iterable
from functools import cache
from pathlib import Path

from launcher.agent.files import is_within
from launcher.agent.specs import CODE, SCRATCH
from launcher.model import sweeps
from launcher.model.pipeline import Cluster, Program, Task, word_text
from launcher.plan.images import image_file_path, is_image_file
from launcher.plan.jobs import Target
from launcher.plan.sandbox import Bind, expand_home, outside_path
from launcher.plan.work.path_search import IN_CACHE, IN_PROJECT, data_paths_in, paths_in_own_folders
from launcher.store.paths import cache_folder

_EDIT_IN_PLACE = re.compile(r"\b(sed|perl|yq)\b.* (-\w*i\b|--in-?place)")
_IS_SWEPT = re.compile(f"(?!{SCRATCH}/).*_SWEPT_")
_SCRIPTS = (".py", ".sh")
_MOST_NAMED = 20  # each shard looks at them


def _below(prefix: str, paths: Iterable[str]) -> list[str]:
    return [each.removeprefix(prefix) for each in sorted(paths) if each.startswith(prefix)]


def cache_paths(paths: Iterable[str], target: Target) -> list[str]:
    """Those that are in the cache, as the target has them."""
    return [f"{cache_folder(Path(target.base))}/{name}" for name in _below(IN_CACHE, paths)]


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

"""Collects what decides whether a result can be reused: settings, files, variables and inputs."""

import json
import os
from collections.abc import Collection, Mapping

from launcher.agent.specs import SCRATCH
from launcher.model import locks, sweeps
from launcher.model.pipeline import Cluster, Program, Resolution, Task, shell_name
from launcher.model.work import Work
from launcher.plan.counted import counted_settings
from launcher.plan.images import image_file_path, is_image_file
from launcher.plan.jobs import Target
from launcher.plan.links import shards_of
from launcher.plan.sandbox import Bind, expand_home, outside_path
from launcher.store.contents import Content, variables_named_in
from launcher.store.project import matcher

Contents = Mapping[str, Content]
_EXECUTOR_FIELDS = ("env_vars", "volumes", "container_image", "container_mounts", "setup_lines")
_SHARD_NUMBER = {"SANDBOX_SHARD", "SLURM_ARRAY_TASK_ID"}
_SHARD_COUNT = {"SANDBOX_SHARDS", "SLURM_ARRAY_TASK_COUNT", "SLURM_ARRAY_TASK_MAX"}


def describe_work(
    task: Task, resolution: Resolution, target: Target, contents: Contents, own_files: Collection[str]
) -> Work:
    """`own_files` are the pipeline's own definition files, as paths in the project."""
    assert task.reuse
    cluster, global_vars = resolution.cluster, resolution.pipeline.global_vars
    settings: dict[str, str] = {}
    inputs, obstacle = list(task.reuse.inputs), None
    if task.when != "success":
        obstacle = f"it has `when: {task.when}`, so its work depends on how the other tasks of this run end"
    for program in (task, *task.services):
        own = counted_settings(program)
        image = program.resources.container if cluster.runs_containers else None
        if image and is_image_file(image):
            inputs.append(image_file_path(image, cluster))
        elif image:
            known = target.images.get(image)
            own["the image"] = (known and known.digest) or image.partition("@")[2]
            if not own["the image"]:
                obstacle = f"the digest of the image {image} is not known here; name it as IMAGE@sha256:..."
        named = filter(None, (program.script, program.reqs_file))
        inputs += filter(None, (path_on_target(each, program, cluster) for each in named))
        prefix = "" if program is task else f"services.{program.name}."
        settings |= {prefix + key: text for key, text in own.items()}
    for field, value in (cluster.executor or {}).items():
        if field in _EXECUTOR_FIELDS:
            settings[f"executor.{field}"] = json.dumps(value, sort_keys=True)

    required = _required_files(task, contents)
    files = _with_link_targets(required | _chosen_files(task, contents, own_files), contents)
    inputs += [f"?{link}" for name in files if (link := contents[name].link) and os.path.isabs(link)]
    probes = (service.ready.target for service in task.services)
    names = variables_named_in(os.fsencode("\n".join([*settings.values(), *probes])))
    for name in files:
        is_bundled = name.startswith("common/") and name not in required
        names.update(each for each in contents[name].names if not is_bundled or "_VAR_" in each)
    # A task that reads $SANDBOX_PROVENANCE can see every variable, so all of them count.
    variables = {
        name: value
        for name, value in global_vars.items()
        if names & {f"SANDBOX_VAR_{shell_name(name)}", "SANDBOX_PROVENANCE"}
    }
    shards, is_plain_array = shards_of(task), task.resources.array is not None and not task.sweep
    if is_plain_array or (task.sweep and names & _SHARD_COUNT):
        settings["shards"] = str(len(shards))
    has_numbers = is_plain_array or (task.sweep and names & _SHARD_NUMBER)
    return Work(
        settings=settings,
        files={name: contents[name].digest for name in files},
        variables=variables,
        inputs=tuple(sorted({expand_home(path, target.home) for path in inputs})),
        shards=tuple(
            (shard, sweeps.point(task.sweep, shard) | ({"shard number": str(shard)} if has_numbers else {}))
            for shard in shards
        ),
        other_variables={name: value for name, value in global_vars.items() if name not in variables},
        obstacle=obstacle,
    )


def path_on_target(named: str, program: Program, cluster: Cluster) -> str | None:
    """Where the program's file is on the target. None if it is in the project, the image or the run."""
    if not os.path.isabs(named) or named.startswith(f"{SCRATCH}/"):
        return None
    is_contained = program.resources.container and cluster.runs_containers
    return outside_path(named, users_mounts(program)) if is_contained else named


def users_mounts(program: Program) -> tuple[Bind, ...]:
    mounts = program.resources.container_mounts
    return tuple(Bind(each.source, each.target) for each in mounts if each.base is None)


def _required_files(task: Task, contents: Contents) -> set[str]:
    """What the task's own keys name: scripts, requirements files and mounted folders of the project."""
    found = set()
    for program in (task, *task.services):
        for named in filter(None, (program.script, program.reqs_file)):
            found |= {os.path.normpath(each) for each in sweeps.spellings(named, task.sweep)}
        if folder := locks.lock_folder(program):
            found.add(os.path.normpath(os.path.join(program.reqs_file or "", "../pyproject.toml")))
            found |= {name for name in contents if name.startswith(f"{folder}/")}
        for mount in program.resources.container_mounts:
            if mount.base == "code":
                source = os.path.normpath(mount.source)
                found |= {name for name in contents if source == "." or f"{name}/".startswith(f"{source}/")}
    return found


def _chosen_files(task: Task, contents: Contents, own_files: Collection[str]) -> set[str]:
    assert task.reuse
    names = [name for name in contents if not name.startswith(locks.FOLDERS)]  # other tasks' lock files
    if task.reuse.code is None:
        return {name for name in names if name not in own_files}
    chosen = set(filter(matcher(task.reuse.code), names)) if task.reuse.code else set()
    # The scripts of the ready tasks use each other.
    if any((program.script or "").startswith("common/scripts/") for program in (task, *task.services)):
        chosen |= {name for name in names if name.startswith("common/scripts/")}
    return chosen


def _with_link_targets(names: set[str], contents: Contents) -> list[str]:
    """Adds the targets of symlinks, recursively. The result is in the archive's order."""
    found, pending = set(), list(names)
    while pending:
        name = link = pending.pop()
        while link and link != "/" and link not in contents:  # a parent folder may be a symlink
            link = os.path.dirname(link)
        if name in found or link not in contents:
            continue
        found |= {name, link}
        if (aim := contents[link].link) and not os.path.isabs(aim) and len(name) < 4096:
            target = os.path.normpath(os.path.join(os.path.dirname(link), aim) + name[len(link) :])
            pending += [target, *(each for each in contents if each.startswith(f"{target}/"))]
    return [name for name in contents if name in found]

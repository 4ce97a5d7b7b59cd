"""The description of one step's sandbox, which every runtime takes as its input."""

import os
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from msgspec import Struct

from launcher.agent.specs import ATTEMPT_TO_SCRATCH, CODE, CODE_LINK, CONTAINER_VIEW, ITEMS, SCRATCH
from launcher.model.pipeline import Isolation, Mount, Program, Resources, Task
from launcher.plan.images import image_file_path, is_image_file
from launcher.plan.jobs import Job, Plan
from launcher.plan.steps import Step
from launcher.store.paths import SubmissionFolder

if TYPE_CHECKING:
    from launcher.agent.attempt.folder import Attempt

CACHE = "/cache"
FILES = "/.sandbox/files"
LIBRARY = "/.sandbox/library"
ATTEMPT = "/.sandbox/attempt"
SHARD = "@sandbox-shard@"  # in a mount of a batch script, which serves all shards


class Bind(Struct, frozen=True):
    """`is_ours` is true for the launcher's own folders, and false for mounts that the user requested."""

    source: str
    target: str
    read_only: bool = False
    is_ours: bool = True


class View(Struct, frozen=True):
    """The run's folders as the step sees them. With no container, a shard's own folder is inside `code`."""

    code: str
    scratch: str
    cache: str
    files: SubmissionFolder
    library: str
    attempt: str
    items: str | None


class Sandbox(Struct, frozen=True, kw_only=True):
    """`image` is None, and `binds` empty, on the host. `binds` has parents before their children."""

    run_id: str
    runtime: str
    python: str = "python3"  # for the agent, on a cluster's nodes
    image: str | None
    binds: tuple[Bind, ...]
    view: View
    resources: Resources
    isolation: Isolation
    entry_arguments: tuple[str, ...]
    hook_variables: dict[str, str] = {}  # set before the container starts, for the runtime's hooks

    def script(self, name: str) -> str:
        return f"{self.view.library}/sandbox/{name}"

    def entry_command(self, *mode: str) -> list[str]:
        """The command that runs one rank. The header of rank/entry.sh lists the modes."""
        return ["bash", self.script("rank/entry.sh"), *self.entry_arguments, *mode]


def mount_source(mount: Mount, plan: Plan, task: str, code: str) -> str:
    """`code` is the shard's working folder."""
    if mount.base:
        bases = {
            "code": Path(code),
            "job_dir": Path(plan.target.job_dir or plan.target.base),
            "output": plan.folder.scratch / task,
        }
        return _joined(bases[mount.base], mount.source)
    return expand_home(mount.source, plan.target.home)


def _joined(folder: str | Path, rest: str | PurePosixPath) -> str:
    """A relative path keeps its `./`, by which pyxis knows it."""
    path = PurePosixPath(folder, rest)
    return str(path) if path.is_absolute() else f"./{path}"


def expand_home(path: str, home: str) -> str:
    return home + path[1:] if path == "~" or path.startswith("~/") else path


def describe_sandbox(plan: Plan, job: Job, step: Step, attempt: "Attempt | None" = None) -> Sandbox:
    """A batch script is written before its `attempt` exists. Its paths then start at the attempt's folder."""
    resources, copy = step.program.resources, str(plan.code_copy(job.task))
    code = attempt.code if attempt else f"./{CODE_LINK}" if job.task.has_shards else copy
    if plan.is_live and plan.project:
        code = copy = plan.project
    folder = attempt.folder if attempt else "."
    items = str(plan.folder.items / job.task.name) if job.task.for_each else None
    outside = View(
        copy, str(plan.folder.scratch), str(plan.cache), plan.files, plan.target.library, folder, items
    )
    image, binds, view = plan.container_of(step.program), {}, outside
    if image:
        if known := plan.target.images.get(image):
            image = known.reference
        elif is_image_file(image):
            image = expand_home(image_file_path(image, plan.cluster), plan.target.home)
        view = View(CODE, SCRATCH, CACHE, SubmissionFolder(FILES), LIBRARY, ATTEMPT, items and ITEMS)
        wanted = [
            Bind(code, CODE, is_ours=not plan.is_live),
            *_scratch_binds(plan, job.task, attempt),
            Bind(outside.cache, CACHE),
            Bind(str(plan.files.root), FILES, read_only=True),
            Bind(outside.library, LIBRARY, read_only=True),
            Bind(outside.attempt, ATTEMPT),
        ]
        if items:
            wanted.append(Bind(items, ITEMS, read_only=True))
        if resources.mount_home:
            wanted.append(Bind(plan.target.home, plan.target.home, is_ours=False))
        wanted += [
            Bind(
                mount_source(mount, plan, job.task.name, code),
                mount.target,
                mount.read_only,
                mount.base is not None,
            )
            for mount in resources.container_mounts
        ]
        binds = {os.path.normpath(bind.target): bind for bind in wanted}
    return Sandbox(
        run_id=plan.run_id,
        runtime=plan.runtime_of(step.program),
        python=plan.cluster.python,
        image=image,
        binds=tuple(binds[target] for target in sorted(binds)),
        view=view,
        resources=resources,
        isolation=step.program.isolation,
        entry_arguments=(str(view.files.task_file(job.task.name)), step.name, view.attempt),
        hook_variables=_hook_variables(step.program),
    )


def _hook_variables(program: Program) -> dict[str, str]:
    """Variables for the runtime's NVIDIA and Mellanox hooks.

    Only literals are passed, because they show in scripts and process lists. The launcher sets
    NVIDIA_VISIBLE_DEVICES itself.
    """
    return {
        name: value.text
        for name, value in program.environment.items()
        if name.startswith(("NVIDIA_", "MELLANOX_")) and name != "NVIDIA_VISIBLE_DEVICES"
        if value.kind == "lit" and "<<sweep." not in value.text
    }


def _scratch_binds(plan: Plan, task: Task, attempt: "Attempt | None") -> list[Bind]:
    """Shared outputs are mounted read-only, because root in a container ignores file permissions."""
    if task.name not in plan.reusable:
        protected = (name for name in plan.linked if name != task.name and name not in plan.afresh)
        inner = (Bind(str(plan.folder.scratch / name), f"{SCRATCH}/{name}", True) for name in protected)
        return [Bind(str(plan.folder.scratch), SCRATCH), *inner]
    # A view replaces the scratch folder; see agent/reuse/withheld.py.
    folder, shard = (attempt.folder, attempt.shard) if attempt else (".", SHARD)
    scratch = plan.folder.scratch if attempt else f"./{ATTEMPT_TO_SCRATCH}"
    binds = [Bind(f"{folder}/{CONTAINER_VIEW}", SCRATCH, read_only=True)]
    for name, is_one_shard in (plan.upstream_of(task.name) | {task.name: bool(task.resources.array)}).items():
        path = f"{name}/{shard}" if is_one_shard else name
        binds.append(Bind(f"{scratch}/{path}", f"{SCRATCH}/{path}", read_only=name != task.name))
    return binds


def outside_path(path: str, binds: tuple[Bind, ...]) -> str | None:
    """The host path of the sandbox's `path`, or None if it is in none of `binds`."""
    inside = PurePosixPath(path)
    for bind in sorted(binds, key=lambda each: len(each.target), reverse=True):
        if inside.is_relative_to(bind.target):
            return _joined(bind.source, inside.relative_to(bind.target))
    return None

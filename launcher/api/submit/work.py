"""Asks the target and the snapshot what plan/work/ needs to know to describe the tasks with `reuse`."""

from functools import cache

from msgspec.structs import replace

from launcher.agent.reuse.host import describe_host, read_text
from launcher.api.submit.basis import Basis
from launcher.api.submit.readers import own_files
from launcher.api.submit.staging import Ready
from launcher.model.pipeline import Task
from launcher.model.work import Work
from launcher.plan.jobs import runtime_name
from launcher.plan.work.describe import Surroundings, describe_work, own_path_variable
from launcher.plan.work.paths import is_contained
from launcher.plan.work.project import Project
from launcher.runtimes import get_runtime
from launcher.store.contents import contents_of
from launcher.store.salt import private_salt

_SETTINGS = (".conf", ".toml", ".json", ".env")


def describe_tasks(ready: Ready, basis: Basis, tasks: list[Task]) -> tuple[dict[str, Work], list[str]]:
    """Also returns warnings."""
    resolution, ask = ready.resolution, ready.backend.transport.ask
    sources = basis.sources or {each.file for each in resolution.origins.values() if each.file}
    own = own_files(sources, resolution.pipeline.code.root)
    project = Project(ready.snapshot.archive, contents_of(ready.snapshot), own)
    programs = (each for task in tasks for each in (task, *task.services))
    paths = {own_path_variable(each) for each in programs if not is_contained(each, resolution.cluster)}
    host = ask(describe_host, sorted(paths)) if paths else None
    around = Surroundings(
        resolution, ready.target, project, host, private_salt(), cache(lambda path: ask(read_text, path))
    )
    work = {
        task.name: replace(describe_work(task, around), may_be_root=_may_be_root(task, ready))
        for task in tasks
    }
    patterns = {each: task.name for task in tasks if task.reuse for each in task.reuse.code or ()}
    warnings = [
        (name, f"reuse.code: {pattern} matches no file that is shipped")
        for pattern, name in patterns.items()
        if not pattern.startswith("!") and not project.matching((pattern,))
    ]
    warnings += [
        (name, f"{name} names {file}, but cannot read it; add it to reuse.code")
        for name, each in work.items()
        for file in each.withheld
        if _may_be_passed_over(file, each, project)
    ]
    return work, [resolution.problem(f"tasks.{name}.reuse", message).headline for name, message in warnings]


def _may_be_passed_over(file: str, work: Work, project: Project) -> bool:
    """Python's configparser, and a shell script with no `-e`, go on if they cannot open a file."""
    if file.endswith(_SETTINGS):
        return project.is_named_by(file, work.files, work.settings.values())
    scripts = (each for each in work.files if each.endswith(".sh") and not each.startswith("common/"))
    return project.is_named_by(file, scripts, ())


def _may_be_root(task: Task, ready: Ready) -> bool:
    """Other than by being submitted by root, which the agent sees for itself."""
    return any(
        each.resources.docker_user or get_runtime(runtime_name(each, ready.target.runtime)).may_make_root()
        for each in (task, *task.services)
    )

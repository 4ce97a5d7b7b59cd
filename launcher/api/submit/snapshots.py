"""The files that a submission ships, and their snapshot."""

import os

from launcher.api.submit import inputs
from launcher.backends.survey import assume_folders
from launcher.errors import InputError
from launcher.model.locks import lock_folder
from launcher.model.pipeline import Pipeline, Resolution
from launcher.plan.jobs import programs_of
from launcher.store.paths import launcher_home
from launcher.store.project import project_files
from launcher.store.snapshot import Snapshot, take_snapshot


def shipped_files(resolution: Resolution) -> dict[str, str]:
    pipeline = resolution.pipeline
    own = [str(launcher_home())]
    if not resolution.cluster.host:
        own.append(assume_folders(resolution.cluster).base)
    files = project_files(pipeline.code, own)
    programs = [each for task in pipeline.tasks for each in (task, *task.services)]
    if any(each.reqs or each.reqs_file for each in programs) and any(
        name.endswith("pyproject.toml") for name in files
    ):
        from launcher.api.locks.git_versions import version_files

        files |= version_files(resolution)
    if any(map(lock_folder, programs)):
        from launcher.api.locks.shipping import lock_files

        files |= lock_files(resolution, files, own)
    return files | inputs.bundled_files(pipeline, files.__contains__)


def check_kept_code(resolution: Resolution, snapshot: Snapshot) -> None:
    """For a resumed run that keeps the code of an earlier submission."""
    if any(lock_folder(program) for _, program in programs_of(resolution.pipeline)):
        from launcher.api.locks.shipping import unread_locks

        if problems := list(unread_locks(resolution, snapshot.archive)):
            raise InputError(problems)


def shell_scripts(pipeline: Pipeline) -> set[str]:
    return {
        path
        for _, field, path in inputs.needed_files(pipeline)
        if field == "script" and not path.endswith(".py")
    }


def snapshot_project(resolution: Resolution, files: dict[str, str]) -> Snapshot:
    pipeline, scripts = resolution.pipeline, shell_scripts(resolution.pipeline)
    # A secret may be written out in any of the files that the pipeline was read from.
    read = {origin.file for origin in resolution.origins.values() if origin.file} if pipeline.secrets else ()
    return take_snapshot(
        pipeline.code.root, files, scripts, pipeline.code.max_bytes, set(map(os.path.realpath, read))
    )

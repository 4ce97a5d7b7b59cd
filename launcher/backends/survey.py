"""The part of `Backend.survey` that all backends share: the target's folders, paths and free space."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from launcher.backends.base import Survey
from launcher.errors import TargetError
from launcher.model.pipeline import Cluster
from launcher.plan.jobs import Target
from launcher.plan.sandbox import expand_home
from launcher.store.paths import code_store, launcher_home, runs_folder

if TYPE_CHECKING:
    from launcher.store.snapshot import Snapshot
    from launcher.transport.base import Transport
    from launcher.transport.questions import Question

REMOTE_JOB_DIR = "~/.local/share/launcher/jobs"


def assume_folders(cluster: Cluster) -> Target:
    home = "~" if cluster.host else os.path.expanduser("~")
    if cluster.host:
        base = runs = cluster.job_dir or REMOTE_JOB_DIR
    elif cluster.job_dir:
        base = runs = os.path.abspath(expand_home(cluster.job_dir, home))
    else:
        base, runs = str(launcher_home()), str(runs_folder())
    return Target(home=home, base=base, runs=runs, library=f"{base}/.launcher-UID/VERSION")


def survey_target(
    cluster: Cluster,
    transport: "Transport",
    paths: list[str],
    snapshot: "Snapshot | None",
    more: "Sequence[Question[Any]]" = (),
) -> Survey:
    """`more` are settled in the same round trip. Without a `snapshot`, no folder is created."""
    from launcher.agent.login.survey import survey_folders
    from launcher.store.library import read_library
    from launcher.transport.questions import Question

    assumed = assume_folders(cluster)
    stored = str(code_store(Path()) / snapshot.name) if snapshot else None
    question = Question(survey_folders, assumed.base, read_library().name, stored, paths)
    transport.settle([question, *more])
    found = question.answer
    if found.unwritable:
        setting = "the cluster's job_dir" if cluster.job_dir or cluster.host else "LAUNCHER_HOME"
        raise TargetError(
            f"{found.base} cannot be written on {transport.name}, because {found.unwritable} is not a "
            f"writable folder; set {setting} to a folder that you can write to"
        )
    target = Target(
        home=found.home,
        base=found.store,
        job_dir=found.base,
        runs=found.base if assumed.runs == assumed.base else assumed.runs,
        library=found.library,
        has_library=found.has_library,
        has_uv=found.has_uv,
        has_code=found.has_code,
    )
    return Survey(target, frozenset(found.missing), found.free_bytes)


def library_questions(target: Target) -> "list[Question[None]]":
    """They put the launcher's own code on a target that lacks it."""
    from launcher.agent.login.library import install_library
    from launcher.store.library import read_library
    from launcher.transport.questions import Question

    return [] if target.has_library else [Question(install_library, target.library, read_library().texts)]

"""The part of `Backend.survey` that all backends share: the target's folders, paths and free space."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from launcher.backends.base import Survey
from launcher.errors import TargetError
from launcher.model.pipeline import Cluster
from launcher.plan.jobs import Target
from launcher.plan.sandbox import expand_home
from launcher.store.paths import code_store, launcher_home, runs_folder
from launcher.transport.calls import Call

if TYPE_CHECKING:
    from launcher.store.snapshot import Snapshot
    from launcher.transport.base import Answers, Transport

REMOTE_JOB_DIR = "~/.local/share/launcher/jobs"


def assume_folders(cluster: Cluster) -> Target:
    if cluster.host:
        base = cluster.job_dir or REMOTE_JOB_DIR
        return Target(home="~", base=base, runs=base)
    home = os.path.expanduser("~")
    if cluster.job_dir:
        base = os.path.abspath(expand_home(cluster.job_dir, home))
        return Target(home=home, base=base, runs=base)
    return Target(home=home, base=str(launcher_home()), runs=str(runs_folder()))


def survey_target(
    cluster: Cluster,
    transport: "Transport",
    paths: list[str],
    snapshot: "Snapshot | None",
    more: Sequence[Call] = (),
) -> tuple[Survey, "Answers"]:
    """`more` are extra calls for the same round trip. Without a `snapshot`, no folder is created."""
    assumed = assume_folders(cluster)
    stored = code_store(Path()) / snapshot.name if snapshot else None
    calls = [
        Call("login/survey.sh:sb_survey_base", assumed.base, stored),
        Call("login/survey.sh:sb_report_missing", *paths),
    ]
    answers = transport.call_all([*calls, *more])
    base = os.path.normpath(answers["base"])
    if "unwritable" in answers:
        raise TargetError(
            f"{base} cannot be written on {transport.name}, "
            f"because {answers['unwritable']} is not a writable folder; "
            + (
                "set the cluster's job_dir to a folder that you can write to"
                if cluster.job_dir or cluster.host
                else "set LAUNCHER_HOME to a folder that you can write to"
            )
        )
    runs = base if assumed.runs == assumed.base else assumed.runs
    target = Target(
        home=answers["home"],
        base=os.path.normpath(answers["store"]),
        job_dir=base,
        runs=runs,
        has_code="has_code" in answers,
    )
    missing = frozenset(path for path in paths if f"missing {path}" in answers)
    return Survey(target, missing, _free_bytes(answers["disk"])), answers


def _free_bytes(df_output: str) -> int | None:
    columns = df_output.partition("\n")[2].split()
    share = next((index for index, column in enumerate(columns) if column.endswith("%")), 0)
    return int(columns[share - 1]) << 10 if share and columns[share - 1].isdecimal() else None

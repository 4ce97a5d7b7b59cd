"""Sandboxed tasks in a user's own nemo-run experiment, and their executor as a cluster profile.

with run.Experiment("tune", executor=executor) as experiment:
    added = add_task(experiment, SandboxTask(inline="python prune.py", reqs="fire"), name="prune")
    experiment.add(run.Script("report.sh"), dependencies=[added.job_id])
    experiment.run()
"""

import atexit
import os
import re
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from launcher.agent.login.queue import remove_secrets
from launcher.agent.login.submit import store_secrets
from launcher.api.submit.planning import make_plan
from launcher.api.submit.staging import Ready, stage_files
from launcher.api.submit.submission import Choices, prepare
from launcher.backends.nemo import foreground
from launcher.backends.nemo.package import import_nemo_run
from launcher.backends.nemo.slurm import describe_job
from launcher.backends.nemo.translation import translate
from launcher.backends.slurm.client import secret_files
from launcher.config.classes import AnyTask, SandboxPipeline
from launcher.config.merge.outline import outline
from launcher.config.merge.pipeline import Options, Resolver
from launcher.config.mistakes import Report
from launcher.config.profiles import Profiles
from launcher.config.syntax.from_python import Converter, pipeline_node
from launcher.config.syntax.nodes import Node, Source
from launcher.errors import InputError, TargetError
from launcher.model.pipeline import Resolution
from launcher.plan.jobs import Plan
from launcher.plan.preparations import LOGIN
from launcher.plan.private import private_values, secret_names
from launcher.plan.shell import quote
from launcher.store.files import write_atomically
from launcher.store.paths import RunFolder

__all__ = ["AddedTask", "add_task", "cluster_profile"]


class AddedTask(NamedTuple):
    """`job_id` is nemo-run's. The folders are on the machine that runs the task."""

    job_id: str
    output_dir: Path
    scratch_dir: Path
    records_dir: Path


def cluster_profile(executor: Any, backend: Literal["slurm", "nemo"] = "slurm") -> dict[str, Any]:
    """An entry for `clusters.yaml`. A `slurm` profile needs no nemo-run; a `nemo` one submits through it."""
    if not isinstance(executor, import_nemo_run().SlurmExecutor):
        raise InputError(f"cluster_profile takes a SlurmExecutor, not a {type(executor).__name__}")
    if backend not in ("slurm", "nemo"):
        raise InputError(f"cluster_profile has no backend {backend!r}; choose slurm or nemo")
    profile = translate(executor, backend)
    _resolve(SandboxPipeline(tasks={"task": {"inline": ":"}}), profile)
    return profile


def add_task(
    experiment: Any,
    task: AnyTask,
    *,
    name: str,
    executor: Any = None,
    dependencies: Sequence[str] = (),
    code: Mapping[str, Any] | None = None,
    tail_logs: bool = False,
) -> AddedTask:
    """Checks the task, ships the project, and adds one job. `experiment.run()` starts it.

    The executor, by default the experiment's, is the task's cluster profile. `code` is a pipeline's.
    """
    run = import_nemo_run()
    executor = executor or experiment.executor
    known = [job.id for job in experiment.jobs]
    if name in known:
        raise InputError(f"the experiment has a job called {name!r} already; choose another name")
    if missing := [each for each in dependencies if each not in known]:
        raise InputError(
            f"task {name} depends on {missing[0]!r}, which is not a job of the experiment; add it first"
        )
    if type(executor) not in (run.LocalExecutor, run.SlurmExecutor):
        raise InputError(
            f"add_task cannot use a {type(executor).__name__}, whose jobs have no shared scratch; use "
            "LocalExecutor or SlurmExecutor, or run a pipeline on a cluster with `backend: nemo`"
        )
    is_slurm = isinstance(executor, run.SlurmExecutor)
    profile = translate(executor, "nemo" if is_slurm else "local")
    base = executor.tunnel.job_dir if is_slurm else None
    profile["job_dir"] = os.path.join(base or run.config.get_nemorun_home(), "sandbox")
    resolution = _resolve(SandboxPipeline(job_name=name, tasks={name: task}, code=code), profile)
    _refuse_pipeline_only_keys(resolution)
    # The login node imports the images, since the experiment has no job to do it.
    importing = replace(resolution, cluster=replace(resolution.cluster, prepare_on=LOGIN))
    ready = prepare(importing, Choices())._replace(resolution=resolution)
    # One job folder for the experiment, so that its tasks share their scratch.
    plan = _stage(ready, re.sub(r"[^\w.-]", "_", experiment._id, flags=re.ASCII), len(known) + 1)
    script, own = _slurm_job(ready, plan, executor) if is_slurm else _local_job(plan, dependencies)
    job_id = experiment.add(script, own, name=name, dependencies=list(dependencies), tail_logs=tail_logs)
    if is_slurm:
        _show_log_to_nemo_run(plan, experiment.jobs[-1].executor)
        if any(secret_names(step.program, plan.global_vars) for step in plan.jobs[0].steps):
            atexit.register(_remove_unused_secrets, ready, plan, experiment.jobs[-1])
    return AddedTask(job_id, plan.folder.scratch / name, plan.folder.scratch, plan.folder.task_records(name))


def _resolve(pipeline: SandboxPipeline, profile: dict[str, Any]) -> Resolution:
    report = Report()
    at = Node("", Source("the executor", layer="profile"))
    given = Converter(report, at, verbatim=True).convert(profile, "")
    found = Profiles(report, {"executor": given}).find("executor")
    root = outline(pipeline_node(pipeline, report), report)
    return Resolver(root, found, Options(), report).resolve()


def _refuse_pipeline_only_keys(resolution: Resolution) -> None:
    task = resolution.pipeline.tasks[0]
    asked = {
        "an array or sweep": task.resources.array,
        "skip": task.skip,
        "reuse": task.reuse,
        "allow_to_fail": task.allow_to_fail,
    }
    for what in (what for what, value in asked.items() if value):
        raise InputError(f"task {task.name}: a job of an experiment cannot have {what}; use launcher.submit")


def _stage(ready: Ready, run_id: str, number: int) -> Plan:
    plan = make_plan(ready.resolution, ready.target)
    plan = replace(plan, run_id=run_id, submission=number, code_hash=ready.snapshot.code_hash)
    with tempfile.TemporaryDirectory() as drafts:
        stage_files(RunFolder(f"{drafts}/{run_id}"), plan, ready, Choices().notify)
    return plan


def _local_job(plan: Plan, dependencies: Sequence[str]) -> tuple[Any, Any]:
    run = import_nemo_run()
    staged = {path.name.removesuffix(".task.sh") for path in plan.folder.submissions.glob("*/*.task.sh")}
    path = plan.files.root / "staged.json"
    data = msgspec.json.encode(foreground.Staged(plan, sorted(staged & set(dependencies))))
    write_atomically(path, data, private=bool(plan.secrets))
    arguments = ["-m", foreground.__name__, str(path).replace("$", "$$")]  # nemo-run reads it as a template
    return run.Script("-P", entrypoint=sys.executable, args=arguments), run.LocalExecutor()


def _slurm_job(ready: Ready, plan: Plan, executor: Any) -> tuple[Any, Any]:
    if secrets := secret_files(plan, private_values(plan)):
        ready.backend.transport.ask(store_secrets, secrets)
    script, own = describe_job(plan, plan.jobs[0], 0, executor.tunnel, {"kill-on-invalid-dep": "yes"})
    own.job_name_prefix = executor.job_name_prefix or own.job_name_prefix
    own.dependency_type = executor.dependency_type
    return script, own


def _show_log_to_nemo_run(plan: Plan, executor: Any) -> None:
    """Rank 0's log, linked to where `experiment.logs` looks."""
    name = plan.jobs[0].task.name
    log = f"{quote(plan.folder.task_records(name))}/0/$((SLURM_RESTART_COUNT + 1))/rank-0.log"
    link = (
        quote(f"{executor.tunnel.job_dir}/{name}/log-{name}_")
        + "${SLURM_JOB_ID}_${SLURM_RESTART_COUNT:-0}.out"
    )
    executor.setup_lines = f"\nln -sfn -- {log} {link}{executor.setup_lines}"


def _remove_unused_secrets(ready: Ready, plan: Plan, job: Any) -> None:
    """A job removes its own, but not if it never starts."""
    if not job.launched or job.state.name in ("FAILED", "CANCELLED"):
        with suppress(TargetError):
            ready.backend.transport.ask(remove_secrets, [str(plan.folder.secret_file(job.id, ""))])

"""SlurmExecutor: nemo-run queues each job, held, and the usual submission links and releases them."""

import json
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from launcher.agent.login.orders import Adoption, SubmitOrders
from launcher.backends.base import Survey
from launcher.backends.nemo.executors import (
    NOT_FOR_A_SHELL,
    SBATCH_FIELDS,
    executor_fields,
    profile_problems,
    unquotable_folder,
    unquotable_login,
)
from launcher.backends.nemo.package import import_nemo_run, require_nemo_run
from launcher.backends.slurm.jobs import JobsBackend
from launcher.backends.slurm.script import allocation_options, batch_options
from launcher.errors import InputError, Problem, TargetError
from launcher.model.pipeline import Pipeline, Resolution, Resources
from launcher.plan.jobs import Job, Plan
from launcher.plan.private import PrivateValues
from launcher.plan.shell import quote
from launcher.python import python_command
from launcher.store.paths import launcher_home
from launcher.store.runs import RunRecord
from launcher.store.snapshot import Snapshot
from launcher.transport.environment import job_environment

QUEUE_OPTIONS = ("account", "partition", "qos", "constraint")  # an import job takes these too
GPU_OPTIONS = {"gres", "gpus-per-task", "cpus-per-gpu", "mem-per-gpu"}
MEMORY_OPTIONS = {"mem", "mem-per-cpu", "mem-per-gpu"}  # sbatch takes only one of them
# nemo-run passes --requeue to sbatch whatever the script says, and fills its output with a shell trace.
SET_BY_THE_JOB = ("requeue", "no-requeue", "output")


def complaint_file(plan: Plan) -> Path:
    """The file that records why nemo-run could not queue a job."""
    return plan.folder.backend_log(f"nemo-refusal-{plan.submission}")


def describe_job(
    plan: Plan, job: Job, offset: int, tunnel: Any, more_options: dict[str, str | None]
) -> tuple[Any, Any]:
    """Returns (Script, SlurmExecutor). The Script is a dummy that never runs.

    Our batch script is started from `setup_lines`, the only place outside nemo-run's own srun. Gates,
    services and the time limit need the whole allocation, and must outlive the ranks.
    """
    run = import_nemo_run()
    options = batch_options(plan, job) | more_options
    lines = [
        "set +vx",
        f'exec >>{quote(plan.folder.records)}/"slurm-$SLURM_JOB_ID.log" 2>&1',
        str(executor_fields(plan.cluster).get("setup_lines", "")),
        "unset TORCHX_MAX_RETRIES SLURM_UNBUFFEREDIO NEMORUN_HOME",
        f"exec bash {quote(plan.files.batch_script(job.task.name))} {offset}",
    ]
    executor = run.SlurmExecutor(
        account=None,
        time=None,
        job_name_prefix="sandbox.",
        tunnel=tunnel,
        packager=run.Packager(),
        # This image is never started. Without one, nemo-run rewrites every "/nemo_run" in our paths.
        container_image="unused",
        poll_estimated_start_time=False,
        # nemo-run quotes for a shell, but sbatch takes a backslash as an escape inside quotes too.
        additional_parameters={
            name.replace("-", "_"): True if value is None else value.replace("\\", "\\\\")
            for name, value in options.items()
            if name not in SET_BY_THE_JOB
        },
        setup_lines="\n".join(["", *lines, ""]),
    )
    return run.Script("never-reached"), executor


class NemoSlurmBackend(JobsBackend):
    def refusals(self, resolution: Resolution) -> Iterator[Problem]:
        yield from profile_problems(self.cluster)
        for key in ("host", "user", "identity"):
            if complaint := unquotable_login(key, getattr(self.cluster, key) or ""):
                yield Problem(complaint, f"cluster {self.cluster.name}")

    def with_defaults(self, wants: Resources) -> Resources:
        """The defaults are the executor's sbatch options."""
        cluster, fields = self.cluster, executor_fields(self.cluster)
        defaults = {
            name.replace("_", "-"): None if fields[name] is True else str(fields[name])
            for name in SBATCH_FIELDS
            if fields.get(name, False) is not False and fields[name] != ""
        }
        taken = set(allocation_options(wants, cluster.gpu_option))
        taken |= MEMORY_OPTIONS if taken & MEMORY_OPTIONS else set()
        if cluster.cpu_partition and wants.partition == cluster.cpu_partition:
            taken |= GPU_OPTIONS
        more = {name: value for name, value in defaults.items() if name not in taken}
        queue: dict[str, Any] = {name: more.pop(name) for name in QUEUE_OPTIONS if name in more}
        return replace(wants, additional_parameters=wants.additional_parameters | more, **queue)

    def survey(self, pipeline: Pipeline, paths: list[str], snapshot: Snapshot | None) -> Survey:
        require_nemo_run()
        survey = super().survey(pipeline, paths, snapshot)
        target, problems = survey.target, list[Problem]()
        if NOT_FOR_A_SHELL.search(target.home):
            problems += unquotable_folder(self.cluster, target.runs, "job_dir")
        if self.cluster.host and NOT_FOR_A_SHELL.search(str(Path.home())):
            problems += unquotable_folder(self.cluster, str(launcher_home()), "LAUNCHER_HOME")
        if problems:
            raise InputError(problems)
        return survey

    def _orders(self, plan: Plan) -> SubmitOrders:
        adoption = Adoption(f".{plan.submission}.{plan.run_id}", str(complaint_file(plan)))
        return super()._orders(plan)._replace(adoption=adoption)

    def submit(self, plan: Plan, run: RunRecord, private: PrivateValues, lock: int) -> None:
        """Submits from a child process: nemo-run has global state, and gives sbatch its whole environment."""
        log = run.folder.backend_log(f"nemo-{plan.submission}")
        with open(log, "ab") as output:
            done = subprocess.run(
                [*python_command("launcher.backends.nemo.slurm_submit"), plan.run_id],
                check=False,
                input=json.dumps(msgspec.to_builtins((plan, run, private, lock))).encode(),
                stdout=subprocess.PIPE,
                stderr=output,
                env=job_environment(self.hidden),
                pass_fds=[lock],
            )
        if done.returncode:
            said = done.stdout.decode(errors="replace")
            if not said:
                self.monitor(run).cancel()
            raise TargetError(said or f"the submission through nemo-run stopped unexpectedly; see {log}")

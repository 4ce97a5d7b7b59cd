"""Runs tasks on Slurm, from a login node or over ssh. Once they are submitted, the launcher may exit."""

import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from launcher.backends.base import Backend, Place, Survey
from launcher.backends.slurm.preparation_scripts import (
    option_if_refused,
    preparation_options,
    render_preparations,
    with_assumed_images,
)
from launcher.backends.slurm.script import command_line_options, render_batch_script
from launcher.backends.slurm.submit_script import array_pieces, render_submit_script
from launcher.errors import Notify, TargetError
from launcher.model.pipeline import Pipeline
from launcher.plan.images import is_image_file
from launcher.plan.jobs import Plan, Target, programs_of
from launcher.plan.preparations import LOGIN, plan_preparations
from launcher.plan.private import PrivateValues, secret_names
from launcher.runtimes import container_runtimes, fittest_first, get_runtime
from launcher.runtimes.base import SlurmRuntime
from launcher.store.runs import Image, RunRecord
from launcher.transport.calls import Call

if TYPE_CHECKING:
    from launcher.backends.slurm.monitor import SlurmMonitor
    from launcher.backends.slurm.queue import Queue
    from launcher.store.snapshot import Snapshot


class SlurmBackend(Backend):
    runtime_kind = SlurmRuntime
    uses_slurm = True
    has_allocation = False  # then a named runtime is not probed: a wrong name costs no wait in the queue

    def assume(self) -> Target:
        from launcher.backends.survey import assume_folders

        runtime = self.cluster.runtime or self._candidates()[0].name
        assumptions = [] if self.cluster.runtime else [f"containers run in {runtime}"]
        if get_runtime(runtime).image_format:
            assumptions.append("no image is in the cache yet")
        target = replace(assume_folders(self.cluster), runtime=runtime)
        return replace(target, assumptions=(*assumptions, f"MaxArraySize is {target.max_array_size}"))

    def _candidates(self) -> list[SlurmRuntime]:
        return container_runtimes(SlurmRuntime, self.cluster.runtime)

    def survey(self, pipeline: Pipeline, paths: list[str], snapshot: "Snapshot | None") -> Survey:
        has_containers = any(program.resources.container for _, program in programs_of(pipeline))
        calls = [Call("login/slurm.sh:sb_survey_slurm", any(task.resources.array for task in pipeline.tasks))]
        detects = has_containers and not (self.cluster.runtime and self.has_allocation)
        for each in fittest_first(self._candidates(), pipeline) if detects else ():
            calls.append(Call("login/slurm.sh:sb_detect_runtime", each.name, each.detection))
        survey, answers = self._ask_target(paths, snapshot, calls)
        if "no_slurm" in answers:
            fix = (
                "set the cluster's `host` to its login node"
                if self.cluster.host is None
                else "check that the cluster's `host` is a Slurm login node"
            )
            raise TargetError(f"there is no sbatch on {self.transport.name}; {fix}, or use --cluster local")
        # A runtime that the profile names is trusted: it may be installed on the compute nodes alone.
        runtime = self.cluster.runtime or answers.get("runtime")
        if has_containers and runtime is None:
            raise TargetError(
                f"a task names a container, and {self.transport.name} has none of "
                f"{', '.join(each.name for each in self._candidates())}; if the compute nodes have one, "
                "name it with --runtime, or pass --runtime host to run the task without a container"
            )
        if detects and "runtime" not in answers and self._candidates()[0].is_needed_to_submit:
            raise TargetError(f"{self.transport.name} has no {runtime}; {self._candidates()[0].install_hint}")
        limits = [int(limit) for limit in answers.get("array_limits", "").split()]
        if 0 in limits:
            raise TargetError(
                "this cluster allows no job arrays (MaxArraySize is 0); replace the task's `array` or "
                "`sweep` with separate tasks"
            )
        size = min(limits, default=survey.target.max_array_size)
        return survey._replace(target=replace(survey.target, runtime=runtime, max_array_size=size))

    def _ask_target(
        self, paths: list[str], snapshot: "Snapshot | None", calls: list[Call]
    ) -> tuple[Survey, dict[str, str]]:
        from launcher.backends.survey import survey_target

        return survey_target(self.cluster, self.transport, paths, snapshot, calls)

    def fetch_images(self, pipeline: Pipeline, target: Target, notify: Notify) -> dict[str, Image]:
        """Resolves each image. One that is returned with `import_for` set is imported later, by a job."""
        if self.cluster.prepare_on == LOGIN and any(
            each.reqs or each.reqs_file for _, each in programs_of(pipeline)
        ):
            notify(
                f"reqs are installed on {self.transport.name} before the jobs are queued, which takes a while"
            )
        kind = get_runtime(target.runtime or "host").image_format
        partitions: dict[str, set[str | None]] = {}
        for task in (task for task in pipeline.tasks if not task.skip):
            for name in (program.resources.container for program in (task, *task.services)):
                if name and not is_image_file(name):
                    partitions.setdefault(name, set()).add(self.with_defaults(task.resources).partition)
        if kind is None or not partitions:
            return {}
        from launcher.images.cache import CacheEntry, architectures_of

        known = architectures_of(self.transport, set().union(*partitions.values()))
        images = {}
        for name, used_in in partitions.items():
            architectures = sorted({known[partition] for partition in used_in})
            if len(architectures) > 1:
                raise TargetError(
                    f"the image {name} is used on {' and '.join(architectures)} nodes in one run; "
                    "name each architecture's image by its own tag or digest"
                )
            entry = CacheEntry(name, self.transport, target.base, kind, architectures[0], notify)
            images[name] = entry.fetch(target.images.get(name), in_job=self.cluster.prepare_on != LOGIN)
        return images

    def render(self, plan: Plan) -> dict[Path, str]:
        plan = with_assumed_images(plan)
        scripts = render_preparations(plan) | {
            plan.files.batch_script(job.task.name): render_batch_script(plan, job) for job in plan.jobs
        }
        submit_script = render_submit_script(plan, self._before_submitting(plan))
        return scripts | super().render(plan) | {plan.files.submit_script: submit_script}

    def _before_submitting(self, plan: Plan) -> list[str]:
        """Lines of bash for the submit script, to run before its first job."""
        return []

    def try_out(self, plan: Plan) -> Iterator[tuple[str, str | None]]:
        from launcher.backends.slurm.queue import tidy_complaint

        calls = []
        for job in plan.jobs:
            indices = next(iter(array_pieces(job, plan.target.max_array_size).values()))
            options = [f"--array={indices}"] if indices else []
            calls.append(
                Call("login/slurm.sh:sb_try_job", job.task.name, render_batch_script(plan, job), *options)
            )
            if self.cluster.prepare_on not in (None, LOGIN):  # last, so that its refusal is the one reported
                options = command_line_options(preparation_options(plan, job))
                calls.append(
                    Call(
                        "login/slurm.sh:sb_try_preparation",
                        job.task.name,
                        option_if_refused(plan, job),
                        *options,
                    )
                )
        answers = self.transport.call_all(calls, timeout=600)
        for job in plan.jobs:
            said = answers.get(job.task.name)
            yield job.task.name, None if said is None else tidy_complaint(said)

    def submit(self, plan: Plan, run: RunRecord, private: PrivateValues, lock: int) -> None:
        from launcher.backends.slurm.queue import parse_ledger, tidy_complaint

        ledger = plan.folder.ledger(plan.submission)
        log = plan.folder.backend_log(f"submit-{plan.submission}")
        calls = [
            Call("login/slurm.sh:sb_open_ledger", ledger),
            *store_secrets(plan, private),
            Call("login/slurm.sh:sb_run_submit_script", plan.files.submit_script, ledger, log),
        ]
        answers = self.transport.call_all(calls, timeout=None)
        text = answers.get("ledger", "") + "\n"
        if self.transport.is_remote:
            run.folder.ledger(plan.submission).write_bytes(os.fsencode(text.lstrip()))
        outcome = parse_ledger(text)
        if outcome.refusal:
            task, message = outcome.refusal
            what = "the pipeline" if task == "-" else f"task {task}"
            if task.startswith("prepare+"):
                what = "the CPU job that fetches images or reqs (see the cluster's prepare_on)"
            raise TargetError(f"Slurm refused {what}, so nothing is queued: {tidy_complaint(message)}")
        if not outcome.is_complete:
            self.monitor(run).cancel()
            raise TargetError(
                f"the run could not be submitted: {answers.get('log') or 'its folder cannot be written'}"
            )

    def _run_shell(self, plan: Plan, attempt: Path) -> int:
        from launcher.backends.slurm.shell import salloc_command

        return self.transport.interactive(salloc_command(plan, attempt))

    def enter(
        self, run: RunRecord, place: Place, script: Path, arguments: list[str], *, terminal: bool
    ) -> list[str]:
        job = [
            f"--jobid={place.attempt.job}",
            f"--nodelist={place.fields['slurm_node']}",
            "--nodes=1",
            "--ntasks=1",
        ]
        options = [
            "--overlap",
            "--whole",
            "--mem=0",
            "--mpi=none",
            "--quiet",
            "--chdir=/",
            "--pty" if terminal else "--unbuffered",
        ]
        # All of the node's GPUs; see sb_reach_every_gpu in slurm/job.sh.
        has_gpus = place.attempt.gpus and self.cluster.gpu_option != "none"
        settings = ["env", "SLURM_GPUS_PER_SOCKET=1"] if has_gpus else []
        return [*settings, "srun", *job, *options, "bash", str(script), *arguments]

    @cached_property
    def _queue(self) -> "Queue":
        from launcher.backends.slurm.queue import Queue

        return Queue(self.transport)

    def monitor(self, run: RunRecord) -> "SlurmMonitor":
        from launcher.backends.slurm.monitor import SlurmMonitor
        from launcher.backends.slurm.shared.monitor import SharedMonitor

        kind = SharedMonitor if run.latest.allocation else SlurmMonitor
        return kind(run, self.transport, self._queue)


def store_secrets(plan: Plan, private: PrivateValues) -> Iterator[Call]:
    files = {
        plan.folder.secret_file(job.task.name, step.secrets_name): step.program
        for job in (*plan.jobs, *(each.install for each in plan_preparations(plan) if each.install))
        for step in job.steps
        if secret_names(step.program, plan.global_vars)
    }
    for path, program in files.items():
        yield Call("login/slurm.sh:sb_store_secrets", path, *private.records_for(program))

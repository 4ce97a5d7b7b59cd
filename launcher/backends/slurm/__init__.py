"""Runs tasks on Slurm, from a login node or over ssh. Once they are submitted, the launcher may exit."""

import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from launcher.agent.login import site
from launcher.agent.login.submit import SubmitOrders, start_submission
from launcher.backends.base import Backend, Place, Survey
from launcher.backends.slurm.preparation_scripts import (
    option_if_refused,
    preparation_options,
    render_preparations,
    with_assumed_images,
)
from launcher.backends.slurm.script import (
    command_line_options,
    render_batch_script,
    render_job_spec,
    spec_file,
)
from launcher.backends.slurm.submit_orders import array_pieces, order_jobs, render_orders
from launcher.errors import Notify, TargetError
from launcher.model.pipeline import Pipeline, Task
from launcher.plan.images import is_image_file
from launcher.plan.jobs import Plan, Target, programs_of
from launcher.plan.preparations import LOGIN, plan_preparations
from launcher.plan.private import PrivateValues, secret_names
from launcher.plan.steps import NodeSize, least_allocation, place_steps
from launcher.runtimes import container_runtimes, fittest_first, get_runtime
from launcher.runtimes.base import SlurmRuntime
from launcher.store.runs import Image, RunRecord
from launcher.transport.base import no_python
from launcher.transport.questions import Question

if TYPE_CHECKING:
    from launcher.agent.attempt.folder import Attempt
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
        sized = [task for task in pipeline.tasks if not task.skip and self._has_default_size(task)]
        has_containers = any(program.resources.container for _, program in programs_of(pipeline))
        detects = has_containers and not (self.cluster.runtime and self.has_allocation)
        detections = {
            each.name: each.detection for each in fittest_first(self._candidates(), pipeline) if detects
        }
        has_arrays = any(task.resources.array for task in pipeline.tasks)
        question = Question(site.survey_slurm, self.cluster.python, has_arrays, detections)
        kinds = [Question(site.node_kinds)] if sized and not self.has_allocation else []
        survey, facts = self._ask_target(paths, snapshot, [question, *kinds]), question.answer
        if not facts.has_slurm:
            fix = (
                "set the cluster's `host` to its login node"
                if self.cluster.host is None
                else "check that the cluster's `host` is a Slurm login node"
            )
            raise TargetError(f"there is no sbatch on {self.transport.name}; {fix}, or use --cluster local")
        if not facts.has_python:
            raise no_python(self.transport.name, self.cluster.python)
        # A runtime that the profile names is trusted: it may be installed on the compute nodes alone.
        runtime = self.cluster.runtime or facts.runtime
        if has_containers and runtime is None:
            raise TargetError(
                f"a task names a container, and {self.transport.name} has none of "
                f"{', '.join(each.name for each in self._candidates())}; if the compute nodes have one, "
                "name it with --runtime, or pass --runtime host to run the task without a container"
            )
        if detects and not facts.runtime and self._candidates()[0].is_needed_to_submit:
            raise TargetError(f"{self.transport.name} has no {runtime}; {self._candidates()[0].install_hint}")
        if 0 in facts.array_limits:
            raise TargetError(
                "this cluster allows no job arrays (MaxArraySize is 0); replace the task's `array` or "
                "`sweep` with separate tasks"
            )
        size = min(facts.array_limits, default=survey.target.max_array_size)
        listing = kinds[0].answer if kinds else ""
        sizes = {task.name: node for task in sized if (node := self._node_size(task, listing))}
        target = replace(survey.target, runtime=runtime, max_array_size=size, node_sizes=sizes)
        return survey._replace(target=target)

    def _has_default_size(self, task: Task) -> bool:
        return bool(task.services) and place_steps(task)[1] != least_allocation(task)

    def _node_size(self, task: Task, listing: str) -> NodeSize | None:
        from launcher.backends.slurm.nodes import nodes_of, smallest_node

        nodes = nodes_of(listing, self.with_defaults(task.resources).partition)
        return smallest_node(nodes, least_allocation(task))

    def _ask_target(self, paths: list[str], snapshot: "Snapshot | None", more: list[Question[Any]]) -> Survey:
        from launcher.backends.survey import survey_target

        return survey_target(self.cluster, self.transport, paths, snapshot, more)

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
        files = render_preparations(plan)
        for job in plan.jobs:
            files[plan.files.batch_script(job.task.name)] = render_batch_script(plan, job)
            files[spec_file(plan, job.task.name)] = render_job_spec(plan, job)
        return files | super().render(plan) | {plan.files.submit_orders: render_orders(self._orders(plan))}

    def _orders(self, plan: Plan) -> SubmitOrders:
        return order_jobs(plan)

    def try_out(self, plan: Plan) -> Iterator[tuple[str, str | None]]:
        from launcher.backends.slurm.queue import tidy_complaint

        trials: list[tuple[str, str, Question[str | None]]] = []  # with the task, and how a refusal begins
        for job in plan.jobs:
            indices = next(iter(array_pieces(job, plan.target.max_array_size).values()))
            trial = site.Trial(render_batch_script(plan, job), [[f"--array={indices}"] if indices else []])
            trials.append((job.task.name, "", Question(site.refusal_of, trial)))
            if self.cluster.prepare_on not in (None, LOGIN):  # last, so that its refusal is the one reported
                options = [*command_line_options(preparation_options(plan, job)), "--wrap=:"]
                trial = site.Trial("", [options, [*options, *filter(None, [option_if_refused(plan, job)])]])
                start = "for the job that fetches its image or reqs (prepare_on): "
                trials.append((job.task.name, start, Question(site.refusal_of, trial)))
        self.transport.settle([question for _, _, question in trials], timeout=600)
        refusals = {
            task: tidy_complaint(start + each.answer)
            for task, start, each in trials
            if each.answer is not None
        }
        return ((job.task.name, refusals.get(job.task.name)) for job in plan.jobs)

    def submit(self, plan: Plan, run: RunRecord, private: PrivateValues, lock: int) -> None:
        from launcher.backends.slurm.queue import parse_ledger, tidy_complaint

        orders, log = str(plan.files.submit_orders), str(plan.folder.backend_log(f"submit-{plan.submission}"))
        ledger, said = self.transport.ask_patiently(
            start_submission, orders, plan.target.library, log, secret_files(plan, private)
        )
        if self.transport.is_remote:
            run.folder.ledger(plan.submission).write_bytes(os.fsencode(ledger))
        outcome = parse_ledger(ledger)
        if outcome.refusal:
            task, message = outcome.refusal
            what = "the pipeline" if task == "-" else f"task {task}"
            if task.startswith("prepare+"):
                what = "the CPU job that fetches images or reqs (see the cluster's prepare_on)"
            raise TargetError(f"Slurm refused {what}, so nothing is queued: {tidy_complaint(message)}")
        if not outcome.is_complete:
            self.monitor(run).cancel()
            raise TargetError(f"the run could not be submitted: {said or 'its folder cannot be written'}")

    def _run_shell(self, plan: Plan, attempt: "Attempt") -> int:
        from launcher.backends.slurm.shell import salloc_command

        return self.transport.interactive(salloc_command(plan, Path(attempt.folder)))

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
        # All of the node's GPUs; see JobDriver._reach_every_gpu.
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


def secret_files(plan: Plan, private: PrivateValues) -> dict[str, str]:
    """The content of each, by its path."""
    return {
        str(plan.folder.secret_file(job.task.name, step.secrets_name)): private.input_for(step.program)
        for job in (*plan.jobs, *(each.install for each in plan_preparations(plan) if each.install))
        for step in job.steps
        if secret_names(step.program, plan.global_vars)
    }

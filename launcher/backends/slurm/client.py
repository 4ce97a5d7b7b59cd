"""What it takes to use a Slurm cluster, whether each task is a job or all of them share an allocation."""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from launcher.agent.login import site
from launcher.agent.login.submit import start_submission
from launcher.agent.specs import WHOLE_RUN
from launcher.backends.base import Backend, Place, Survey
from launcher.errors import Notify, TargetError
from launcher.model.pipeline import Pipeline, Task
from launcher.plan.images import is_image_file
from launcher.plan.jobs import Plan, Target, has_containers, programs_of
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


class SlurmClient(Backend):
    runtime_kind = SlurmRuntime
    uses_slurm = True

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

    def _survey(
        self,
        pipeline: Pipeline,
        paths: list[str],
        snapshot: "Snapshot | None",
        more: Sequence[Question[Any]],
        *,
        must_queue: bool,
    ) -> Survey:
        """Asks `more` too. A named runtime is probed only where a wrong name costs a wait in the queue."""
        from launcher.backends.survey import survey_target

        detects = has_containers(pipeline) and (must_queue or not self.cluster.runtime)
        detections = {
            each.name: each.detection for each in fittest_first(self._candidates(), pipeline) if detects
        }
        has_arrays = any(task.resources.array for task in pipeline.tasks)
        question = Question(site.survey_slurm, self.cluster.python, has_arrays, detections)
        survey = survey_target(self.cluster, self.transport, paths, snapshot, [question, *more])
        facts = question.answer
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
        if has_containers(pipeline) and runtime is None:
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
        return survey._replace(target=replace(survey.target, runtime=runtime, max_array_size=size))

    def _survey_for_queue(
        self, pipeline: Pipeline, paths: list[str], snapshot: "Snapshot | None", sized: list[Task]
    ) -> Survey:
        """For work that gets a new job. It also finds the smallest node on which each of `sized` may land."""
        kinds = Question(site.node_kinds)
        asked = [kinds] if sized or pipeline.services else []
        survey = self._survey(pipeline, paths, snapshot, asked, must_queue=True)
        sizes = {task.name: self._node_size(task, kinds.answer) for task in sized}
        if pipeline.services:
            from launcher.backends.slurm.allocation.party import server_node_sizes

            sizes |= server_node_sizes(pipeline, lambda task: self._node_size(task, kinds.answer))
            survey = survey._replace(target=replace(survey.target, node_kinds=kinds.answer))
        return with_node_sizes(survey, sizes)

    def _node_size(self, task: Task, listing: str) -> NodeSize | None:
        from launcher.backends.slurm.nodes import nodes_of, smallest_node

        nodes = nodes_of(listing, self.with_defaults(task.resources).partition)
        return smallest_node(nodes, least_allocation(task))

    def fetch_images(self, pipeline: Pipeline, target: Target, notify: Notify) -> dict[str, Image]:
        """Resolves each image. One that is returned with `import_for` set is imported later, by a job."""
        if self.cluster.prepare_on == LOGIN and any(
            each.reqs or each.reqs_file for _, each in programs_of(pipeline)
        ):
            notify(
                f"reqs are installed on {self.transport.name} before the jobs are queued, which takes a while"
            )
        kind = get_runtime(target.runtime).image_format
        partitions: dict[str, set[str | None]] = {}
        for task in pipeline.running:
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
            what = "the pipeline" if task == WHOLE_RUN else f"task {task}"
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
        from launcher.backends.slurm.allocation.monitor import AllocationMonitor
        from launcher.backends.slurm.monitor import SlurmMonitor

        kind = AllocationMonitor if run.latest.allocation or run.latest.groups else SlurmMonitor
        return kind(run, self.transport, self._queue)


def has_default_size(task: Task) -> bool:
    return bool(task.own_services) and place_steps(task)[1] != least_allocation(task)


def with_node_sizes(survey: Survey, sizes: dict[str, NodeSize | None]) -> Survey:
    known = {name: size for name, size in sizes.items() if size}
    return survey._replace(target=replace(survey.target, node_sizes=known))


def secret_files(plan: Plan, private: PrivateValues) -> dict[str, str]:
    """The content of each, by its path."""
    return {
        str(plan.folder.secret_file(job.task.name, step.secrets_name)): private.input_for(step.program)
        for job in (*plan.jobs, *(each.install for each in plan_preparations(plan) if each.install))
        for step in job.steps
        if secret_names(step.program, plan.global_vars)
    }

"""Runs tasks on this machine. Each run has a detached supervisor process, which schedules its tasks."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from launcher.backends.base import Backend, Place, Survey
from launcher.errors import Notify, Problem, TargetError
from launcher.model.pipeline import Pipeline, Resolution
from launcher.model.secrets import revealed
from launcher.plan.images import image_file_path, is_image_file
from launcher.plan.jobs import Plan, Target, has_containers, programs_of
from launcher.plan.private import PrivateValues
from launcher.plan.sandbox import Sandbox, describe_sandbox, expand_home
from launcher.runtimes import container_runtimes, fittest_first, runtime_as
from launcher.runtimes.base import LocalNode, LocalRuntime, RunningNode
from launcher.state.monitor import Monitor
from launcher.store.runs import Image, RunRecord
from launcher.transport.environment import job_environment

if TYPE_CHECKING:  # it loads OpenSSL, which `logs` and `status` do not need
    from launcher.agent.attempt.folder import Attempt
    from launcher.store.snapshot import Snapshot


class LocalBackend(Backend):
    runtime_kind = LocalRuntime
    uses_local_gpus = True  # false where the nodes run on other machines

    def refusals(self, resolution: Resolution) -> Iterator[Problem]:
        if self.cluster.host:
            yield Problem(
                f"cluster {self.cluster.name} has a `host`, but the local backend runs only on this "
                "machine; remove `host`, or set `backend: slurm`"
            )

    def assume(self) -> Target:
        from launcher.backends.survey import assume_folders

        runtime = self.cluster.runtime or container_runtimes(LocalRuntime)[0].name
        assumptions = () if self.cluster.runtime else (f"containers run in {runtime}",)
        return self._as_target(replace(assume_folders(self.cluster), assumptions=assumptions), runtime)

    def _as_target(self, folders: Target, runtime: str | None) -> Target:
        is_unused = self.cluster.runs_containers and not self.starts_containers
        return replace(folders, runtime=None if is_unused else runtime, is_one_machine=True)

    def survey(self, pipeline: Pipeline, paths: list[str], snapshot: "Snapshot | None") -> Survey:
        from launcher.backends.local.gpus import check_gpus
        from launcher.backends.survey import survey_target

        survey = survey_target(self.cluster, self.transport, paths, snapshot)
        detects = self.starts_containers and has_containers(pipeline)
        target = self._as_target(
            survey.target, self._detect_runtime(pipeline) if detects else self.cluster.runtime
        )
        uses_host = not all(target.container_of(program) for _, program in programs_of(pipeline))
        if uses_host and (complaint := runtime_as(LocalRuntime, None).why_unavailable()):
            raise TargetError(complaint)
        if self.uses_local_gpus:
            check_gpus(pipeline)
        return survey._replace(target=target)

    def _detect_runtime(self, pipeline: Pipeline) -> str:
        complaints = []
        for runtime in fittest_first(container_runtimes(LocalRuntime, self.cluster.runtime), pipeline):
            complaint = runtime.why_unavailable()
            if complaint is None:
                return runtime.name
            complaints.append(f"\n    {runtime.name}: {complaint}")
        raise TargetError(
            "a task names a container, and no container runtime works on this machine. Fix one of those "
            f"below, or pass --runtime host to run the task without a container:{''.join(complaints)}"
        )

    def fetch_images(self, pipeline: Pipeline, target: Target, notify: Notify) -> dict[str, Image]:
        images, runtime = {}, runtime_as(LocalRuntime, target.runtime)
        for key, program in programs_of(pipeline):
            if not (name := target.container_of(program)):
                continue
            if program.resources.mem_mib and not runtime.can_limit("memory"):
                notify(f"{key}: {runtime.name} cannot enforce `mem` on this machine")
            if program.resources.cpus_per_task and not runtime.can_limit("cpu"):
                notify(f"{key}: {runtime.name} cannot enforce `cpus_per_task` on this machine")
            if name not in images:
                images[name] = self._fetch_image(name, runtime, target, notify)
        return images

    def _fetch_image(self, name: str, runtime: LocalRuntime, target: Target, notify: Notify) -> Image:
        pinned = target.images.get(name)
        if is_image_file(name):
            return pinned or Image(expand_home(image_file_path(name, self.cluster), target.home))
        if runtime.image_format is None:
            return runtime.fetch_image(name, notify, pinned)
        from launcher.images.cache import CacheEntry

        entry = CacheEntry(
            name, self.transport, target.base, runtime.image_format, os.uname().machine, notify
        )
        return entry.fetch(pinned)

    def submit(self, plan: Plan, run: RunRecord, private: PrivateValues, lock: int) -> None:
        from launcher.backends.local.detach import fork_supervisor, spawn_supervisor
        from launcher.backends.local.shard import Orders

        executor = revealed(plan.cluster.executor, private.secrets)  # only the supervisor gets this plan
        plan = replace(plan, cluster=replace(plan.cluster, executor=executor))
        orders = Orders(plan, private, job_environment(self.hidden))
        log = plan.folder.backend_log(f"supervisor-{plan.submission}")
        # Do not fork if this shell has secrets: the child would show them in /proc/PID/environ.
        if self.may_fork and not self.hidden and sys.platform == "linux" and threading.active_count() == 1:
            fork_supervisor(orders, log, lock)
        else:
            spawn_supervisor(orders, log, lock)

    def _run_shell(self, plan: Plan, attempt: "Attempt") -> int:
        from launcher.backends.local.gpus import GpuLease, gpu_numbers, gpus_needed

        job, lease = plan.jobs[0], GpuLease()
        if not lease.acquire(gpus_needed(job.steps)):
            raise TargetError(
                "the GPUs that this task needs are in use by other runs; wait for those to end, or pass "
                "--gpus none"
            )
        with closing(lease):
            node = LocalNode(
                name=f"sandbox-{plan.run_id}-shell",
                number=0,
                gpus=tuple(lease.devices),
                gpu_numbers=gpu_numbers(lease.devices),
                environment=job_environment(self.hidden),
                attempt=Path(attempt.folder),
                log=Path(attempt.launch_log(attempt.command)),
                is_interactive=True,
            )
            sandbox = describe_sandbox(plan, job, job.steps[0], attempt)
            return runtime_as(LocalRuntime, sandbox.runtime).start(sandbox, node).wait()

    def enter(
        self, run: RunRecord, place: Place, script: Path, arguments: list[str], *, terminal: bool
    ) -> list[str]:
        from launcher.backends.local.shard import node_name

        if (machine := run.latest.provenance.get("launched_from")) != os.uname().nodename:
            raise TargetError(
                f"run {run.run_id} is running on {machine}; log in there and repeat this command"
            )
        runtime = runtime_as(LocalRuntime, run.latest.runtime if place.fields["in_container"] else None)
        node = node_name(
            run.run_id, place.task, place.shard, place.attempt.number, place.step, int(place.fields["node"])
        )
        inside = [place.fields["bash"], f"{place.fields['lib']}/watch/{script.name}", *arguments]
        return runtime.enter(node, inside, terminal=terminal) or ["bash", str(script), *arguments]

    def start_node(self, plan: Plan, sandbox: Sandbox, node: LocalNode) -> RunningNode:
        """Called by the supervisor."""
        return runtime_as(LocalRuntime, sandbox.runtime).start(sandbox, node)

    def monitor(self, run: RunRecord) -> Monitor:
        from launcher.backends.local.monitor import LocalMonitor

        return LocalMonitor(run)

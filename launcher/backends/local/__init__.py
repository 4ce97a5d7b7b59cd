"""This machine. One detached supervisor for each run does what Slurm does on a cluster."""

import os
from collections.abc import Iterator

from msgspec.structs import replace

from launcher.backends.base import Backend, Survey
from launcher.errors import Problem, TargetError
from launcher.model.pipeline import Pipeline, Resolution
from launcher.plan.images import image_file_path, is_image_file
from launcher.plan.jobs import Job, Plan, Step, Target, programs_of, runtime_name
from launcher.plan.sandbox import Sandbox, expand_home
from launcher.runtimes import container_runtimes, fittest_first, get_runtime
from launcher.runtimes.base import LocalNode, Notify, RunningNode, Runtime
from launcher.state.monitor import Monitor
from launcher.store.runs import Image, RunRecord
from launcher.store.snapshot import Snapshot


class LocalBackend(Backend):
    def refusals(self, resolution: Resolution) -> Iterator[Problem]:
        if self.cluster.host:
            yield Problem(
                f"cluster {self.cluster.name} has a host, which the local backend cannot use; drop one"
            )

    def assume(self) -> Target:
        from launcher.backends.survey import assume_folders

        runtime = self.cluster.runtime or container_runtimes("local")[0].name
        assumptions = () if self.cluster.runtime else (f"containers run in {runtime}",)
        return replace(assume_folders(self.cluster), runtime=runtime, assumptions=assumptions)

    def survey(self, pipeline: Pipeline, paths: list[str], snapshot: Snapshot | None) -> Survey:
        from launcher.backends.local.gpus import check_gpus
        from launcher.backends.survey import survey_target

        survey, _ = survey_target(self.cluster, self.transport, paths, snapshot)
        has_containers = any(program.resources.container for _, program in programs_of(pipeline))
        runtime = self._detect_runtime(pipeline) if has_containers else self.cluster.runtime
        check_gpus(pipeline)
        return survey._replace(target=replace(survey.target, runtime=runtime))

    def _detect_runtime(self, pipeline: Pipeline) -> str:
        named = self.cluster.runtime
        complaints = []
        for runtime in (
            [get_runtime(named)] if named else fittest_first(container_runtimes("local"), pipeline)
        ):
            complaint = runtime.why_unavailable()
            if complaint is None:
                return runtime.name
            complaints.append(f"\n    {runtime.name}: {complaint}")
        raise TargetError(
            "a task names a container, and no container runtime works on this machine. Mend one, "
            f"or pass --runtime host to run the task with no container:{''.join(complaints)}"
        )

    def fetch_images(self, pipeline: Pipeline, target: Target, notify: Notify) -> dict[str, Image]:
        images = {}
        for key, program in programs_of(pipeline):
            name, runtime = program.resources.container, get_runtime(runtime_name(program, target.runtime))
            if not name or runtime.name == "host":
                continue
            if program.resources.mem_mib and not runtime.limits_memory:
                notify(f"{key}: {runtime.name} cannot enforce `mem` on this machine; docker can")
            if name not in images:
                images[name] = self._fetch_image(name, runtime, target, notify)
        return images

    def _fetch_image(self, name: str, runtime: Runtime, target: Target, notify: Notify) -> Image:
        pinned = target.images.get(name)
        if is_image_file(name):
            return pinned or Image(expand_home(image_file_path(name, self.cluster), target.home))
        if runtime.image_format is None:
            fetched = runtime.fetch_image(pinned.reference if pinned else name, notify)
            return pinned or fetched
        from launcher.images.cache import ImageCache

        cache = ImageCache(self.transport, target.base, runtime.image_format, os.uname().machine, notify)
        return cache.fetch(name, pinned)

    def submit(self, plan: Plan, run: RunRecord, secrets: dict[str, str], lock: int) -> None:
        from launcher.backends.local.detach import start_supervisor

        start_supervisor(plan, run, secrets, self.hidden, lock)

    def start_node(self, plan: Plan, job: Job, step: Step, sandbox: Sandbox, node: LocalNode) -> RunningNode:
        """Called by the supervisor."""
        return get_runtime(plan.runtime_of(step.program)).start(sandbox, node)

    def monitor(self, run: RunRecord) -> Monitor:
        from launcher.backends.local.monitor import LocalMonitor

        return LocalMonitor(run)

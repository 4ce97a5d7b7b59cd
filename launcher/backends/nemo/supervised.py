"""Every executor but Slurm's: the local supervisor has nemo-run launch each node of each attempt."""

import dataclasses
import os
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from launcher.backends.base import Place, Survey
from launcher.backends.local import LocalBackend
from launcher.backends.nemo.executors import (
    EXECUTORS,
    EXTRA_MODULES,
    SAID_BY,
    executor_fields,
    executor_name,
    profile_problems,
    unquotable_folder,
)
from launcher.backends.nemo.package import describe_error, import_nemo_run
from launcher.config.mistakes import unknown
from launcher.errors import InputError, Notify, Problem, TargetError
from launcher.model.pipeline import Cluster, Pipeline, Program, Resolution, Resources, Task
from launcher.plan.images import is_image_file
from launcher.plan.jobs import Plan, Target, programs_of
from launcher.plan.sandbox import Sandbox
from launcher.runtimes import runtime_as
from launcher.runtimes.base import LocalNode, RunningNode
from launcher.runtimes.docker import DockerRuntime
from launcher.store.runs import Image, RunRecord
from launcher.store.snapshot import Snapshot


def _docker() -> DockerRuntime:
    return runtime_as(DockerRuntime, "docker")


class SupervisedBackend(LocalBackend):
    starts_containers = False  # the executor does

    def __init__(self, cluster: Cluster, hidden: frozenset[str]) -> None:
        super().__init__(cluster, hidden)
        self._name = executor_name(cluster)
        self._kind = EXECUTORS[self._name]
        self.uses_local_gpus = self._kind.is_here

    def refusals(self, resolution: Resolution) -> Iterator[Problem]:
        yield from profile_problems(self.cluster)
        is_contained = self._kind.image_field is not None
        if self.cluster.runtime and (is_contained or self.cluster.runs_containers):
            yield Problem(
                f"{self._name} cannot use the {self.cluster.runtime} runtime; remove --runtime or the "
                "profile's `runtime`, or use --cluster local",
                f"cluster {self.cluster.name}",
            )
        if is_contained:
            setting = "job_dir" if self.cluster.job_dir else "LAUNCHER_HOME"
            yield from unquotable_folder(self.cluster, self.assume().runs, setting)
        for key, program in programs_of(resolution.pipeline):
            for field, message in self._beyond_it(program):
                yield resolution.problem(f"{key}.{field}", f"{self._name} {message}")

    def _beyond_it(self, program: Program) -> Iterator[tuple[str, str]]:
        wants, container = program.resources, "slurm_config.container"
        if self._kind.image_field is None:
            if wants.container and self.cluster.runs_containers:
                yield container, "starts no container; use DockerExecutor, or pass --runtime host"
            return
        if not wants.container and not self._kind.has_default_image:
            yield container, "needs a container; set slurm_config.container, or pass --image"
        if is_image_file(wants.container or ""):
            yield (
                container,
                f"cannot run the file {wants.container}; name a registry image instead, for example with "
                "--image",
            )
        if program.isolation.entrypoint:
            yield (
                "sandbox.entrypoint",
                "cannot run the image's entrypoint; call the entrypoint in the task's command instead",
            )
        if wants.nodes > 1:
            yield (
                "slurm_config.nodes",
                "cannot start several nodes together here; set `nodes: 1`, or use a Slurm cluster",
            )
        if isinstance(program, Task) and program.services:
            yield "services", "cannot run a service beside its task; start it in the task, or use Slurm"
        for name in ("container_mounts", "mount_home", "cpus_per_task", "mem_mib", "docker_user"):
            if getattr(wants, name) and (name != "docker_user" or self._kind.is_here):
                key = name.removesuffix("_mib")
                yield (
                    f"slurm_config.{key}",
                    f"cannot be given {key}; remove it, and set the matching field under the profile's "
                    "`executor`",
                )

    def assume(self) -> Target:
        shared = f"{self._name}'s jobs mount job_dir at the same path as this machine"
        return replace(super().assume(), assumptions=() if self._kind.is_here else (shared,))

    def survey(self, pipeline: Pipeline, paths: list[str], snapshot: Snapshot | None) -> Survey:
        if not self._kind.is_here and not self.cluster.job_dir:
            raise TargetError(
                f"cluster {self.cluster.name}: {self._name} has no shared scratch, which a run needs for its "
                "code, logs and results; set job_dir to a folder that this machine and the jobs both mount "
                "at that path"
            )
        if (extra := self._kind.extra) and find_spec(EXTRA_MODULES[extra]) is None:
            raise TargetError(
                f"{self._name} needs nemo-run's optional `{extra}` packages; install them with: pip install "
                f"'nemo-run[{extra}]'"
            )
        self._check_fields()
        if self._kind.uses_docker and (complaint := _docker().why_unavailable()):
            raise TargetError(f"DockerExecutor cannot run here: {complaint}")
        return super().survey(pipeline, paths, snapshot)

    def _check_fields(self) -> None:
        """Checks field names against the class, because creating an executor may contact its cloud."""
        fields = [each for each in dataclasses.fields(getattr(import_nemo_run(), self._name)) if each.init]
        known = [each.name for each in fields if each.name not in (*SAID_BY, "experiment_id")]
        given, place = executor_fields(self.cluster), f"cluster {self.cluster.name}: executor"
        problems = [Problem(unknown("field", name, known), place) for name in given if name not in known]
        problems += [
            Problem(f"{self._name} needs {each.name}; add it", place)
            for each in fields
            if each.name in known and each.name not in given and each.default is each.default_factory
        ]
        if problems:
            raise InputError(problems)

    def fetch_images(self, pipeline: Pipeline, target: Target, notify: Notify) -> dict[str, Image]:
        """Resolves tags to image ids. Given a tag, DockerExecutor would pull it again for every attempt."""
        names = {program.resources.container for _, program in programs_of(pipeline)}
        return {
            name: self._fetch_image(name, _docker(), target, notify)
            for name in sorted(filter(None, names))
            if self._kind.uses_docker
        }

    def render(self, plan: Plan) -> dict[Path, str]:
        # Pinned requirements are cached by image, and a rank does not know the executor's.
        use_cache = plan.use_cache and self._kind.image_field is None
        return super().render(replace(plan, use_cache=use_cache))

    def shell(self, plan: Plan) -> int:
        if self._kind.image_field:
            raise InputError(f"{self._name} cannot open an interactive shell; use --cluster local")
        return super().shell(plan)

    def enter(
        self, run: RunRecord, place: Place, script: Path, arguments: list[str], *, terminal: bool
    ) -> list[str]:
        if self._kind.image_field:
            raise InputError(
                f"the launcher cannot enter a job of {self._name}; `top`, `stacks` and `logs` work there"
            )
        return super().enter(run, place, script, arguments, terminal=terminal)

    def start_node(self, plan: Plan, sandbox: Sandbox, node: LocalNode) -> RunningNode:
        from launcher.backends.nemo.node import NemoNode, enter_nemo_run

        run = enter_nemo_run(plan, node.environment)
        try:
            executor = getattr(run, self._name)(**self._fields_for(plan, sandbox.resources, node))
            executor.packager = run.Packager()  # the project is in the job folder already
            return NemoNode(plan, executor, self._kind, sandbox, node)
        except Exception as error:
            raise TargetError(f"{self._name} could not start the task: {describe_error(error)}") from None

    def _fields_for(self, plan: Plan, wants: Resources, node: LocalNode) -> dict[str, Any]:
        fields = executor_fields(self.cluster)
        if self._kind.image_field:
            pinned = plan.target.images.get(wants.container or "")
            fields[self._kind.image_field] = pinned.reference if pinned else wants.container
        if wants.gpus_per_node and not self._kind.is_here:
            fields["gpus_per_node"] = wants.gpus_per_node
        if self._name == "SkypilotExecutor" and "cluster_name" not in fields:
            fields.setdefault("autodown", True)  # each attempt brings up a cluster of its own
        if self._kind.uses_docker:
            folders = (plan.folder.root, plan.cache, plan.target.library)
            fields["volumes"] = [*fields.get("volumes", ()), *(f"{each}:{each}" for each in folders)]
            options: dict[str, Any] = {"user": f"{os.getuid()}:{os.getgid()}", "init": True, "entrypoint": ""}
            if node.gpus:
                options["device_requests"] = [{"DeviceIDs": list(node.gpus), "Capabilities": [["gpu"]]}]
                if _docker().engine.shows_every_gpu:
                    fields["env_vars"] = fields.get("env_vars", {}) | node.gpu_variables
            fields["additional_kwargs"] = options | fields.get("additional_kwargs", {})
            fields = {"network": "host", "shm_size": "8g"} | fields
        return fields

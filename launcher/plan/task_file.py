"""A task's files: everything that the scripts in `sandbox/` need to know, as quoted bash data."""

import os
import re
import sys
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec.structs import asdict, replace

from launcher.agent.specs import SHARDS_PER_FILE
from launcher.model import sweeps
from launcher.model.pipeline import Program, Service, shell_name
from launcher.plan.jobs import Job, Plan
from launcher.plan.links import shards_of
from launcher.plan.packages import pip_arguments
from launcher.plan.private import masked_variables, may_be_sent_credentials, secret_names
from launcher.plan.sandbox import Sandbox, describe_sandbox
from launcher.plan.shell import argument_lines, assignment, assignments, quote, quote_with_sweep
from launcher.plan.task_data import StepData, TaskData
from launcher.plan.task_spec import has_needs, render_shard_files
from launcher.store.paths import requirements_cache

GPU_BINDING = re.compile("(gpu|tres)-bind|(gpus|tres)-per-task|ntasks-per-gpu")


def render_task_files(plan: Plan, job: Job) -> dict[Path, str]:
    """Each list is set by one command, because thousands of commands in a row overflow bash's stack."""
    sweep = list(sweeps.axes(job.task.sweep))
    work = plan.work_of(job.task.name)
    given = work.variables if work else plan.global_vars
    variables = {f"SANDBOX_VAR_{shell_name(name)}": value for name, value in given.items()}
    variables |= {f"SANDBOX_SWEEP_{shell_name(name)}": f"<<sweep.{name}>>" for name in sweep}
    exports = (f"{name}={quote_with_sweep(value, sweep)}" for name, value in variables.items())
    sandboxes = [describe_sandbox(plan, job, step) for step in job.steps]
    lines = [
        "# Data for the scripts in sandbox/, written by sandbox-launcher.",
        *_variables(_task_data(plan, job)),
        *_function("sb_export_pipeline_variables", _export(exports)),
        "sb_load_step() {",
        "  case $1 in",
    ]
    for number, step in enumerate(job.steps):
        body = [
            *_variables(_step_data(plan, job, number, sandboxes[number], sweep)),
            *_function(
                "sb_export_task_values",
                [*_require_secrets(plan, step.program), *_export(_task_values(step.program, sweep))],
            ),
            *_function("sb_expand_arguments", argument_lines(step.program.args, sweep)),
        ]
        lines += [f"  {quote(step.name)})", *(f"    {line}" for line in body), "    ;;"]
    text = "\n".join([*lines, "  esac", "}", ""])
    files = {plan.files.task_file(job.task.name): text}
    if sweep:
        files |= _point_files(plan, job)
    return files | render_shard_files(plan, job)


def _variables(data: TaskData | StepData) -> list[str]:
    return [assignment(name, value) for name, value in asdict(data).items()]


def _function(name: str, body: list[str]) -> list[str]:
    return [f"{name}() {{", *(f"  {line}" for line in body), "}"] if body else [f"{name}() {{ :; }}"]


def _export(settings: Iterable[str]) -> list[str]:
    words = " ".join(settings)
    return [f"export {words}"] if words else []


def binds_gpus(job: Job) -> bool:
    """Whether the user's own Slurm options divide a node's GPUs among its ranks."""
    wanted = (step.program.resources for step in job.steps)
    return any(
        GPU_BINDING.search(word) for each in wanted for word in (*each.srun_args, *each.additional_parameters)
    )


def _task_data(plan: Plan, job: Job) -> TaskData:
    task, wants, shards = job.task, job.task.resources, shards_of(job.task)
    return TaskData(
        run_id=plan.run_id,
        job_name=plan.job_name,
        task=task.name,
        task_number=job.number,
        is_array=task.has_shards,
        is_live=plan.is_live,
        has_items=task.for_each is not None,
        shards=len(shards),
        first_shard=min(shards),
        last_shard=max(shards),
        points_per_file=SHARDS_PER_FILE if task.sweep else 0,
        signal=wants.signal.name if wants.signal else None,
        signal_lead=wants.signal.seconds if wants.signal else 0,
        spy_machine=os.uname().machine if sys.platform == "linux" else None,
        has_needs=has_needs(plan, task.name),
        wants_gpus=bool(job.allocation.gpus_per_node),
        slurm_has_gpus=plan.cluster.gpu_option != "none",
        binds_gpus=binds_gpus(job),
        command_nodes=wants.nodes,
        command_ranks=wants.nodes * wants.ntasks_per_node,
        spans_machines=job.allocation.nodes > 1 and not plan.target.is_one_machine,
        is_server=task.is_server,
        service_steps=[
            f"{service.name}.{replica}"
            for service in task.services
            if not (service.optional and service.name in task.uses)
            for replica in range(service.replicas)
        ],
        service_names=[service.name for service in task.services],
        service_replicas=[service.replicas for service in task.services],
        service_prefixes=[f"SANDBOX_SERVICE_{shell_name(service.name).upper()}" for service in task.services],
    )


def _homes(plan: Plan, sandbox: Sandbox) -> list[str]:
    home = Path(plan.target.home)
    binds = (bind for bind in sandbox.binds if home.is_relative_to(bind.source))
    return [str(bind.target / home.relative_to(bind.source)) for bind in binds]


def _kernels_folder(sandbox: Sandbox) -> str:
    """Another image has other compilers and libraries, which these caches do not all notice."""
    image = f"{zlib.crc32(os.fsencode(sandbox.image)):08x}" if sandbox.image else "host"
    return f"{sandbox.view.cache}/kernels/{image}"


def _step_data(plan: Plan, job: Job, number: int, sandbox: Sandbox, sweep: list[str]) -> StepData:
    step = job.steps[number]
    program, wants, view = step.program, sandbox.resources, sandbox.view
    data = StepData(
        step_number=number,
        first_node=step.first_node,
        nodes=wants.nodes,
        ranks_per_node=wants.ntasks_per_node,
        in_container=sandbox.image is not None,
        image=sandbox.image,
        code=view.code,
        scratch=view.scratch,
        cache=view.cache,
        kernels=_kernels_folder(sandbox),
        items=view.items,
        project=None if sandbox.image or plan.is_live else plan.project,
        homes=_homes(plan, sandbox),
        mounted_home=plan.target.home if wants.mount_home else None,
        provenance=view.files.provenance,
        gpus=wants.gpus_per_node or 0,
        gpu_offsets=() if plan.target.is_one_machine else step.gpu_offsets,
        cpus=step.cpus,
        cpu_offsets=() if plan.target.is_one_machine else step.cpu_offsets,
        cpus_taken=step.cpus_taken,
        packages=[quote_with_sweep(word, sweep) for word in pip_arguments(program)],
        reqs_cache=requirements_cache(Path(view.cache)) if plan.use_cache else None,
        script=quote_with_sweep(program.script or "", sweep),
        inline=quote_with_sweep(program.inline or "", sweep),
        masked=masked_variables(plan, program),
        from_node=[
            f"{name}={each.text}" for name, each in program.environment.items() if each.kind == "runtime"
        ],
    )
    if not isinstance(program, Service):
        return data
    return replace(
        data,
        # You could not read a private file of another user.
        has_private_log=not wants.docker_user and may_be_sent_credentials(plan, job.task, program),
        service=program.name,
        replica=step.replica,
        balanced_replicas=program.replicas
        if program.balance and program.replicas > 1 and not step.replica
        else 0,
        ready_kind=program.ready.kind,
        ready_target=quote_with_sweep(program.ready.target, sweep),
        ready_timeout=program.ready.timeout_seconds,
    )


def _require_secrets(plan: Plan, program: Program) -> list[str]:
    words = [
        f'"${{sb_secret_{name}?did not reach the sandbox}}"'
        for name in secret_names(program, plan.global_vars)
    ]
    return [f": {' '.join(words)}"] if words else []


def _task_values(program: Program, sweep: list[str]) -> Iterator[str]:
    for name, value in program.environment.items():
        if value.kind == "lit":
            yield f"{name}={quote_with_sweep(value.text, sweep)}"
        elif value.kind == "host":
            yield f'{name}="${{sb_secret_{value.text}}}"'


def _point_files(plan: Plan, job: Job) -> dict[Path, str]:
    """Files that set each shard's values. They are split, so that a shard reads only a small one."""
    axes, cases = sweeps.axes(job.task.sweep), defaultdict[int, str](str)
    for shard in job.shards:
        values = assignments(sweep=[axis.at(shard) for axis in axes.values()])
        cases[shard // SHARDS_PER_FILE] += f"{shard}) {values} ;;\n"
    return {
        plan.files.root / f"{job.task.name}.points-{number}.sh": f"case $sb_point in\n{branches}esac\n"
        for number, branches in cases.items()
    }

"""A task's file: everything that the scripts in `sandbox/` need to know, as quoted bash data."""

import json
import math
from collections.abc import Iterator
from pathlib import Path

from launcher.config.syntax.variables import shell_name
from launcher.model.pipeline import Program, Service, Task
from launcher.plan.jobs import Job, Plan, Step, shards_of
from launcher.plan.sandbox import describe_sandbox, nested_mount_point
from launcher.plan.shell import assignments, quote, quote_with_sweep, word_assignment
from launcher.store.paths import SubmissionFolder, requirements_cache


def render_task_file(plan: Plan, job: Job) -> str:
    lines = [
        "# Data for the scripts in sandbox/, written by sandbox-launcher.",
        *_task_data(plan, job),
        *_function("sb_select_sweep_point", _sweep_point(job.task)),
        *_function("sb_export_pipeline_variables", _pipeline_variables(plan, job.task)),
        *_function("sb_load_gates", _gates(job.task)),
        "sb_load_step() {",
        "  case $1 in",
    ]
    for number, step in enumerate(job.steps):
        lines += [
            f"  {quote(step.name)})",
            *(f"    {line}" for line in _step_data(plan, job, step, number)),
            "    ;;",
        ]
    return "\n".join([*lines, "  esac", "}", ""])


def secret_names(program: Program) -> list[str]:
    return sorted({value.text for value in program.environment.values() if value.kind == "host"})


def node_variable_names(program: Program) -> list[str]:
    return sorted({value.text for value in program.environment.values() if value.kind == "runtime"})


def private_input(secrets: dict[str, str], node_values: dict[str, str]) -> str:
    """What entry.sh reads from standard input."""
    records = [f"sb_secret_{name}={value}" for name, value in secrets.items()]
    records += [f"sb_node_value_{name}={value}" for name, value in node_values.items()]
    return "".join(f"{record}\0" for record in [*records, ""])


def _function(name: str, body: Iterator[str]) -> list[str]:
    lines = [f"  {line}" for line in body]
    return [f"{name}() {{", *lines, "}"] if lines else [f"{name}() {{ :; }}"]


def _task_data(plan: Plan, job: Job) -> Iterator[str]:
    task, wants, folder = job.task, job.task.resources, plan.folder
    shards = shards_of(task)
    yield assignments(job_name=plan.job_name)
    yield assignments(run_id=plan.run_id, submission=plan.submission, task=task.name, task_number=job.number)
    yield assignments(
        is_array=wants.array is not None, shards=len(shards), first_shard=min(shards), last_shard=max(shards)
    )
    yield assignments(
        retries=task.retries,
        continuations=task.continuations,
        requeue=wants.requeue,
        time_limit=wants.time_seconds or 0,
        signal=wants.signal and wants.signal.name,
        signal_lead=wants.signal and wants.signal.seconds,
    )
    yield assignments(
        wants_gpus=bool(job.allocation.gpus_per_node),
        command_ranks=wants.nodes * wants.ntasks_per_node,
        spans_machines=plan.cluster.backend != "local" and job.allocation.nodes > 1,
    )
    yield assignments(
        service_steps=[step.name for step in job.steps if step.is_service],
        service_names=[service.name for service in task.services],
        service_replicas=[service.replicas for service in task.services],
        service_prefixes=[f"SANDBOX_SERVICE_{shell_name(service.name).upper()}" for service in task.services],
    )
    yield assignments(records=folder.task_records(task.name))
    yield assignments(cancel_marker=folder.cancel_marker(plan.submission))
    yield assignments(secrets=folder.secrets)
    with_secrets = sorted({step.secrets_name for step in job.steps if secret_names(step.program)})
    yield assignments(secret_names=with_secrets, submitted_shards=len(job.shards))
    yield assignments(code_archive=plan.files.code_archive)
    yield assignments(job_code=folder.code_copy(task.name, plan.code_hash))
    yield assignments(job_scratch=folder.scratch)
    yield from _mount_data(plan, job)


def _mount_data(plan: Plan, job: Job) -> Iterator[str]:
    to_make = {plan.cache}
    mounts: dict[tuple[str, str], None] = {}
    for step in job.steps:
        binds = describe_sandbox(plan, job, step).binds
        asked = step.program.resources.container_mounts
        to_make |= {Path(plan.target.base) / mount.source for mount in asked if mount.base == "job_dir"}
        for bind in binds:
            point = nested_mount_point(bind, binds)
            if point or not bind.is_ours:
                mounts[bind.source, point or ""] = None
    yield assignments(folders_to_make=sorted(to_make))
    yield assignments(
        mount_sources=[source for source, _ in mounts], mount_points=[point for _, point in mounts]
    )


def _sweep_point(task: Task) -> Iterator[str]:
    sizes = [len(values) for values in task.sweep.values()]
    for index, values in enumerate(task.sweep.values()):
        yield assignments(choices=values)
        stride = math.prod(sizes[index + 1 :])
        yield f"sb_sweep[{index}]=${{sb_choices[sb_shard / {stride} % {sizes[index]}]}}"


def _pipeline_variables(plan: Plan, task: Task) -> Iterator[str]:
    for name, value in plan.global_vars.items():
        yield f"export SANDBOX_VAR_{shell_name(name)}={quote_with_sweep(value, list(task.sweep))}"
    for index, name in enumerate(task.sweep):
        yield f'export SANDBOX_SWEEP_{shell_name(name)}="${{sb_sweep[{index}]}}"'


def _gates(task: Task) -> Iterator[str]:
    yield "sb_gates=()"
    for gate in task.gates:
        bounds = ["" if bound is None else repr(bound) for bound in (gate.min, gate.max)]
        words = [gate.file, json.dumps(gate.metric), *bounds]
        yield f"sb_gates+=({' '.join(quote_with_sweep(word, list(task.sweep)) for word in words)})"


def _step_data(plan: Plan, job: Job, step: Step, number: int) -> Iterator[str]:
    program, wants, sweep = step.program, step.program.resources, list(job.task.sweep)
    sandbox = describe_sandbox(plan, job, step)
    view = sandbox.view
    yield assignments(step_number=number, nodes=wants.nodes, ranks_per_node=wants.ntasks_per_node)
    yield assignments(in_container=sandbox.image is not None, image=sandbox.image)
    yield assignments(code=view.code, scratch=view.scratch, cache=view.cache)
    yield assignments(provenance=SubmissionFolder(view.files).provenance)
    yield assignments(reqs_cache=plan.use_cache and requirements_cache(Path(view.cache)))
    # The local supervisor hands each step its own GPUs, so there is nothing to pick from.
    offsets = () if plan.cluster.backend == "local" else step.gpu_offsets
    yield assignments(gpus=wants.gpus_per_node or 0, gpu_offsets=offsets)
    if isinstance(program, Service):
        ready = program.ready
        yield assignments(service=program.name, replica=step.replica)
        yield assignments(ready_kind=ready.kind, ready_timeout=ready.timeout_seconds)
        yield f"sb_ready_target={quote_with_sweep(ready.target, sweep)}"
    else:
        yield assignments(service=None)
    yield f"sb_reqs=({' '.join(quote_with_sweep(word, sweep) for word in program.reqs)})"
    for name in ("reqs_file", "script", "inline"):
        yield f"sb_{name}={quote_with_sweep(getattr(program, name) or '', sweep)}"
    yield from _function("sb_export_task_environment", _environment(program, sweep))
    arguments = (f'{word_assignment(word, sweep)}; sb_arguments+=("$sb_word")' for word in program.args)
    yield from _function("sb_expand_arguments", arguments)


def _environment(program: Program, sweep: list[str]) -> Iterator[str]:
    for name in node_variable_names(program):
        yield f"sb_capture_node_value {quote(name)}"
    for name, value in program.environment.items():
        if value.kind == "lit":
            yield f"export {name}={quote_with_sweep(value.text, sweep)}"
        elif value.kind == "host":
            yield f'export {name}="${{sb_secret_{value.text}?did not reach the sandbox}}"'
        else:
            yield f"sb_export_node_value {name} {quote(value.text)}"

"""A task's files: everything that the scripts in `sandbox/` need to know, as quoted bash data."""

import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec.structs import asdict, replace

from launcher.model import sweeps
from launcher.model.pipeline import Program, Service, Stall, Task, shell_name
from launcher.model.work import Work
from launcher.plan.jobs import Job, Plan
from launcher.plan.links import shards_of, tasks_before
from launcher.plan.packages import pip_arguments
from launcher.plan.private import masked_variables, secret_names
from launcher.plan.sandbox import Sandbox, describe_sandbox, mount_source, outside_path
from launcher.plan.shell import argument_lines, assignment, assignments, quote, quote_with_sweep
from launcher.plan.steps import Step
from launcher.plan.task_data import StepData, TaskData
from launcher.store.paths import requirements_cache, reuse_index

POINTS_PER_FILE = 256
GPU_BINDING = re.compile("(gpu|tres)-bind|(gpus|tres)-per-task|ntasks-per-gpu")


def render_task_files(plan: Plan, job: Job) -> dict[Path, str]:
    """Each list is set by one command, because thousands of commands in a row overflow bash's stack."""
    sweep = list(sweeps.axes(job.task.sweep))
    work = plan.reusable[job.task.name].work if job.task.name in plan.reusable else None
    given = work.variables if work else plan.global_vars
    variables = {f"SANDBOX_VAR_{shell_name(name)}": value for name, value in given.items()}
    variables |= {f"SANDBOX_SWEEP_{shell_name(name)}": f"<<sweep.{name}>>" for name in sweep}
    exports = (f"{name}={quote_with_sweep(value, sweep)}" for name, value in variables.items())
    gates = [quote_with_sweep(word, sweep) for word in gate_words(job.task)]
    sandboxes = [describe_sandbox(plan, job, step) for step in job.steps]
    lines = [
        "# Data for the scripts in sandbox/, written by sandbox-launcher.",
        *_variables(_with_reuse(plan, _task_data(plan, job, sandboxes))),
        *_function("sb_export_pipeline_variables", _export(exports)),
        *_function("sb_load_gates", [assignments(gates=gates)]),
        *_function("sb_load_need", _need_lines(plan, job)),
        "sb_load_step() {",
        "  case $1 in",
    ]
    for number, step in enumerate(job.steps):
        body = [
            *_variables(_step_data(plan, step, number, sandboxes[number], sweep)),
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
    return files | _work_files(plan, job, work) if work else files


def _variables(data: TaskData | StepData) -> list[str]:
    return [assignment(name, value) for name, value in asdict(data).items()]


def _function(name: str, body: list[str]) -> list[str]:
    return [f"{name}() {{", *(f"  {line}" for line in body), "}"] if body else [f"{name}() {{ :; }}"]


def _export(settings: Iterable[str]) -> list[str]:
    words = " ".join(settings)
    return [f"export {words}"] if words else []


def _need_lines(plan: Plan, job: Job) -> list[str]:
    """For attempt/needs.sh. A task that is not listed has succeeded, or this job would not have started."""
    name, links = job.task.name, plan.links
    if not _has_needs(plan, job):
        return []
    if links[name].when != "success" or job.may_be_unwanted:
        uncertain = list(tasks_before(links, name))
    else:
        uncertain = [need for need in links[name].needs if links[need].allow_to_fail]
    lines = ["case $1 in"]
    for each in (name, *uncertain):
        link = links[each]
        values = assignments(
            need_when=link.when,
            need_may_fail=link.allow_to_fail,
            need_parents=[need + "/" * (need in link.twins) for need in link.needs],
            need_shards="" if each == name else f" {' '.join(map(str, link.shards))} ",
        )
        lines.append(f"'{each}') {values} ;;")  # quoted, in case a task is named esac
    return [*lines, f"*) {assignments(need_shards=None)} ;;", "esac"]


def _has_needs(plan: Plan, job: Job) -> bool:
    link = plan.links.get(job.task.name)
    return link is not None and (bool(link.needs) or link.when != "success")


def _task_data(plan: Plan, job: Job, sandboxes: list[Sandbox]) -> TaskData:
    task, wants, folder, shards = job.task, job.task.resources, plan.folder, shards_of(job.task)
    stall = task.stall or Stall(after=0)
    to_make = {plan.cache}
    mounts: dict[tuple[str, str], None] = {}
    for sandbox in sandboxes:
        binds, asked = sandbox.binds, sandbox.resources.container_mounts
        to_make |= {
            Path(mount_source(each, plan, task.name)) for each in asked if each.base in ("job_dir", "output")
        }
        for bind in binds:
            point = outside_path(bind.target, tuple(other for other in binds if other is not bind))
            if point or not bind.is_ours:
                mounts[bind.source, point or ""] = None
    return TaskData(
        run_id=plan.run_id,
        job_name=plan.job_name,
        submission=plan.submission,
        task=task.name,
        task_number=job.number,
        is_array=wants.array is not None,
        shards=len(shards),
        submitted_shards=len(job.shards),
        first_shard=min(shards),
        last_shard=max(shards),
        points_per_file=POINTS_PER_FILE if task.sweep else 0,
        retries=task.retries,
        continuations=task.continuations,
        requeue=wants.requeue,
        time_limit=wants.time_seconds or 0,
        signal=wants.signal.name if wants.signal else None,
        signal_lead=wants.signal.seconds if wants.signal else 0,
        stall_after=stall.after,
        stall_first=stall.first or stall.after,
        stall_log=stall.log,
        stall_file=stall.file,
        stall_gpu=stall.gpu_above,
        spy_machine=os.uname().machine if sys.platform == "linux" else None,
        job_gpus=(job.allocation.gpus_per_node or 0) * job.allocation.nodes,
        has_gates=bool(task.gates),
        has_needs=_has_needs(plan, job),
        may_be_unwanted=job.may_be_unwanted,
        wants_gpus=bool(job.allocation.gpus_per_node),
        binds_gpus=any(
            GPU_BINDING.search(word)
            for each in sandboxes
            for word in (*each.resources.srun_args, *each.resources.additional_parameters)
        ),
        command_nodes=wants.nodes,
        command_ranks=wants.nodes * wants.ntasks_per_node,
        spans_machines=job.allocation.nodes > 1 and not plan.target.is_one_machine,
        service_steps=[step.name for step in job.steps if step.is_service],
        optional_steps=[
            step.name for step in job.steps if isinstance(step.program, Service) and step.program.optional
        ],
        service_names=[service.name for service in task.services],
        service_replicas=[service.replicas for service in task.services],
        service_prefixes=[f"SANDBOX_SERVICE_{shell_name(service.name).upper()}" for service in task.services],
        records=folder.task_records(task.name),
        cancel_marker=folder.cancel_marker(plan.submission),
        secrets=folder.secrets,
        secret_names=sorted(
            {step.secrets_name for step in job.steps if secret_names(step.program, plan.global_vars)}
        ),
        code_archive=plan.files.code_archive,
        job_code=plan.code_copy(task.name),
        job_scratch=folder.scratch,
        folders_to_make=sorted(to_make),
        mount_sources=[source for source, _ in mounts],
        mount_points=[point for _, point in mounts],
        starts_afresh=task.name in plan.afresh,
    )


def _with_reuse(plan: Plan, data: TaskData) -> TaskData:
    reusable = plan.reusable.get(data.task)
    if reusable is None or reusable.work is None:
        return data
    before = tasks_before(plan.links, data.task)
    return replace(
        data,
        # A task that was allowed to fail may have no folder to mount.
        folders_to_make=[*data.folders_to_make, *(plan.folder.scratch / name for name in reusable.upstream)],
        code_list=plan.files.code_list(data.task),
        reuse_index=None if reusable.work.obstacle else reuse_index(Path(plan.target.base)),
        history_name=reusable.history_name,
        upstream=[name + "/" * before.get(name, False) for name in reusable.upstream],
        version=plan.version,
    )


def _step_data(plan: Plan, step: Step, number: int, sandbox: Sandbox, sweep: list[str]) -> StepData:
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


def gate_words(task: Task) -> Iterator[str]:
    """The arguments of attempt/gates.py."""
    for gate in task.gates:
        import json

        yield from (gate.file, json.dumps(gate.metric))
        yield from ("" if bound is None else repr(bound) for bound in (gate.min, gate.max))
        yield (gate.baseline or "") + "/" * (gate.baseline in task.needs_each)
        yield from ("" if margin is None else str(margin) for margin in (gate.max_drop, gate.max_rise))


def _point_files(plan: Plan, job: Job) -> dict[Path, str]:
    """For sandbox/lib/sweep.sh."""
    axes = sweeps.axes(job.task.sweep)
    lines = {shard: assignments(sweep=[axis.at(shard) for axis in axes.values()]) for shard in job.shards}
    return _shard_files(plan, f"{job.task.name}.points", lines, assignments(sweep_names=list(axes)) + "\n")


def _work_files(plan: Plan, job: Job, work: Work) -> dict[Path, str]:
    """For sandbox/attempt/reuse.sh."""
    fingerprints, name, own_needs = work.fingerprints(), job.task.name, dict(work.shard_needs)
    lines = {}
    for shard in job.shards:
        inputs = [sweeps.fill(path, work.points[shard]) for path in work.inputs]
        needs_digest = own_needs.get(shard, work.needs_digest)
        lines[shard] = assignments(fingerprint=fingerprints[shard], needs_digest=needs_digest, inputs=inputs)
    code_list = "".join(f"{file}\0" for file in work.files)
    return _shard_files(plan, f"{name}.work", lines) | {plan.files.code_list(name): code_list}


def _shard_files(plan: Plan, stem: str, lines: dict[int, str], head: str = "") -> dict[Path, str]:
    """Files that run one line for each shard. They are split, so that a shard reads only a small one."""
    cases: dict[int, list[str]] = defaultdict(list)
    for shard, line in lines.items():
        cases[shard // POINTS_PER_FILE].append(f"{shard}) {line} ;;\n")
    return {
        plan.files.root / f"{stem}-{number}.sh": f"{head}case $sb_shard in\n{''.join(branches)}esac\n"
        for number, branches in cases.items()
    }

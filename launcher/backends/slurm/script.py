"""Batch scripts. Pure: a plan in, text out."""

import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from launcher.agent import wire
from launcher.agent.commands import agent
from launcher.agent.specs import JobTask, SlurmTask
from launcher.model.pipeline import Resources
from launcher.model.units import slurm_time
from launcher.plan.jobs import Job, Plan
from launcher.plan.private import node_variable_names
from launcher.plan.sandbox import SHARD, describe_sandbox
from launcher.plan.shell import Quoted, assignments, join, quote
from launcher.plan.steps import Step
from launcher.plan.task_file import binds_gpus
from launcher.plan.task_spec import describe_task
from launcher.runtimes import get_runtime, runtime_as
from launcher.runtimes.base import SlurmRuntime

AGENT_OPTIONS = Quoted('"${@:3}"')  # those that the agent adds for this attempt


def slurm_memory(mib: int) -> str:
    return "0" if mib == 0 else f"{mib}M" if mib % 1024 else f"{mib // 1024}G"


def allocation_options(wants: Resources, gpu_option: str) -> dict[str, str | None]:
    """sbatch options for what the task requested; the site's defaults decide the rest. None is a flag."""
    gpus = wants.gpus
    asked = {
        "nodes": wants.nodes,
        "ntasks-per-node": wants.ntasks_per_node,
        "gpus-per-node": gpus if gpu_option == "gpus-per-node" else None,
        "gres": f"gpu:{gpus}" if gpus and gpu_option == "gres" else None,
        "cpus-per-task": wants.cpus_per_task,
        "mem": None if wants.mem_mib is None else slurm_memory(wants.mem_mib),
        "time": None if wants.time_seconds is None else slurm_time(wants.time_seconds),
        "partition": wants.partition,
        "account": wants.account,
        "qos": wants.qos,
        "constraint": wants.constraint,
        "reservation": wants.reservation,
        "segment": wants.segment,
    }
    options: dict[str, str | None] = {name: str(value) for name, value in asked.items() if value is not None}
    if wants.exclusive:
        options["exclusive"] = None
    more = dict(wants.additional_parameters)
    if options.get("gres") and more.get("gres"):
        more["gres"] = f"{options['gres']},{more['gres']}"
    return options | more


def job_name(plan: Plan, name: str, offset: int = 0) -> str:
    """The name is unique, so that the job can be found even if sbatch never returned its id."""
    label = re.sub(r"[^A-Za-z0-9_-]+", "-", plan.job_name).strip("-")[:40] or "run"
    return f"{label}.{name}.{offset}.{plan.submission}.{plan.run_id}"


def batch_script(options: dict[str, str | None], lines: Iterable[str]) -> str:
    return "\n".join(["#!/bin/bash", *(_directive(*option) for option in options.items()), "", *lines, ""])


def _directive(name: str, value: str | None) -> str:
    """One #SBATCH line. sbatch has its own quoting: double quotes, and a backslash to escape."""
    if value is not None and not re.fullmatch(r"[\w@%+=:,./-]+", value, re.ASCII):
        value = '"' + re.sub(r'["\\]', r"\\\g<0>", value) + '"'
    return f"#SBATCH --{name}" + ("" if value is None else f"={value}")


def command_line_options(options: dict[str, str | None]) -> list[str]:
    return [f"--{name}" if value is None else f"--{name}={value}" for name, value in options.items()]


def output_pattern(plan: Plan) -> str:
    folder = str(plan.folder.records)
    # --output cannot express a path with a backslash or newline. The steps' own logs do not need it.
    return "/dev/null" if re.search(r"[\\\n\r]", folder) else f"{folder.replace('%', '%%')}/slurm-%j.log"


def batch_options(plan: Plan, job: Job) -> dict[str, str | None]:
    return allocation_options(job.allocation, plan.cluster.gpu_option) | {
        "requeue": None,  # for a launch that fails; see JobDriver.forbid_requeue
        "output": output_pattern(plan),
        "open-mode": "append",
    }


def agent_command(plan: Plan, command: str, *arguments: object) -> str:
    """Bash that runs a command of agent/main.py."""
    return join([*agent(plan.target.library, command, python=plan.cluster.python), *arguments])


def spec_file(plan: Plan, name: str) -> Path:
    return plan.files.root / f"{name}.job.json"


def render_batch_script(plan: Plan, job: Job) -> str:
    # An array above MaxArraySize is split. Each piece counts from 0, and gets its first shard as $1.
    shard = Quoted("$((SLURM_ARRAY_TASK_ID + ${1:-0}))") if job.task.resources.array else 0
    shard = Quoted('"$1"') if job.task.for_each else shard
    # Steps that overlap divide the job's CPUs among themselves; see rank/cpus.sh.
    setup = ["unset SLURM_CPUS_PER_TASK SRUN_CPUS_PER_TASK SLURM_TRES_PER_TASK"] * (len(job.steps) > 1)
    lines = [
        f"[[ $1 == step ]] || exec {agent_command(plan, 'job', spec_file(plan, job.task.name), shard)}",
        "",
        *step_lines(plan, job, lambda step: _placement(job, step), setup),
    ]
    return batch_script(batch_options(plan, job), lines)


def render_job_spec(plan: Plan, job: Job) -> str:
    gres = (job.allocation.additional_parameters.get("gres") or "").split(",")
    other_gres = ",".join(each for each in gres if each.partition(":")[0] != "gpu")
    slurm = describe_slurm_task(plan, job, plan.files.batch_script(job.task.name))
    return wire.dumps(JobTask(slurm, binds_gpus(job), other_gres)) + "\n"


def describe_slurm_task(plan: Plan, job: Job, script: Path) -> SlurmTask:
    runtimes = dict.fromkeys(plan.runtime_of(step.program) for step in job.steps)
    to_prune = [name for name in runtimes if get_runtime(name).image_format]
    return SlurmTask(describe_task(plan, job), str(script), plan.target.library, to_prune)


def step_lines(plan: Plan, job: Job, place: Callable[[Step], list[str]], setup: list[str]) -> Iterator[str]:
    """`place` gives a step's srun options."""
    yield "# The agent runs this for each step of an attempt, with: step NAME SRUN_OPTION..."
    yield from (*setup, "case $2 in")
    for step in job.steps:
        sandbox = describe_sandbox(plan, job, step)
        yield f"{quote(step.name)})"
        srun = srun_lines(plan, job, step, [*place(step), AGENT_OPTIONS], sandbox.entry_command())
        yield from (f"  {line}" for line in (*srun, ";;"))
    yield "esac"


def shape_options(wants: Resources) -> list[str]:
    nodes, ranks = wants.nodes, wants.ntasks_per_node
    return [f"--nodes={nodes}", f"--ntasks={nodes * ranks}", f"--ntasks-per-node={ranks}"]


def rank_options(wants: Resources) -> list[str]:
    """For every step. Without --wait, a site's WaitTime would kill the ranks that outlast the first."""
    return ["--kill-on-bad-exit=1", "--wait=0", *([f"--mpi={wants.mpi}"] if wants.mpi else [])]


def _placement(job: Job, step: Step) -> list[str]:
    wants = step.program.resources
    options = [*shape_options(wants), *rank_options(wants)]
    # A single step needs --overlap too. If the controller restarts while granting a step, srun asks again,
    # and without --overlap it would wait forever for the nodes that its first request holds.
    if len(job.steps) > 1 or not any(word.startswith("--exclusive") for word in wants.srun_args):
        options.append("--overlap")
    if len(job.steps) > 1:
        options += ["--whole", "--cpu-bind=none"]  # see rank/cpus.sh
    elif wants.cpus_per_task:  # srun does not inherit it
        options.append(f"--cpus-per-task={wants.cpus_per_task}")
    # --mem=0 means all of the job's memory. Without --mem, Slurm 24.11 refuses a step while another step
    # holds the memory.
    if not any(re.match("--mem(=|$|-per)", word) for word in wants.srun_args):
        options.append(f"--mem={slurm_memory((len(job.steps) > 1 and wants.mem_mib) or 0)}")
    return options


def container_lines(plan: Plan, job: Job, step: Step) -> Iterator[str]:
    """Bash that leaves only the variables that may reach the step's container, if it has one."""
    if plan.container_of(step.program):
        yield f"source {quote(plan.scripts / 'containers/variables.sh')} || exit"
        yield assignments(
            wants_gpus=bool(job.allocation.gpus_per_node), node_variables=node_variable_names(step.program)
        )
        yield "sb_keep_only_runtime_variables"


def srun_lines(plan: Plan, job: Job, step: Step, placement: list[str], command: list[str]) -> Iterator[str]:
    sandbox = describe_sandbox(plan, job, step)
    recipe = runtime_as(SlurmRuntime, sandbox.runtime).srun(sandbox, command)
    yield from container_lines(plan, job, step)
    user_options = [quote(word) for word in sandbox.resources.srun_args]

    def srun(options: Iterable[str], words: list[str]) -> Iterator[str]:
        yield f"exec srun --export=ALL {join(placement)} \\"
        yield from (f"  {option} \\" for option in (*map(_quote_with_shard, options), *user_options))
        yield f"  {' '.join(map(_quote_with_shard, words))}"

    if recipe.mounting:
        yield f"if sb_why_unpacked=$({agent_command(plan, 'can-mount', sandbox.runtime)}); then"
        yield from (f"  {line}" for line in srun((), recipe.mounting))
        yield from ("fi", "export sb_why_unpacked")
    yield from (*recipe.setup, *srun(recipe.options, recipe.command))


def _quote_with_shard(word: str) -> str:
    """The agent sets sb_shard."""
    return '"$sb_shard"'.join(map(quote, word.split(SHARD))) if SHARD in word else quote(word)

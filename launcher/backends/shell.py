"""An interactive shell in a job's sandbox. It starts as an attempt does, on this machine or under salloc."""

import os
import signal
from pathlib import Path

from launcher.backends.base import Backend
from launcher.errors import InputError, TargetError
from launcher.plan.jobs import Plan
from launcher.plan.sandbox import describe_sandbox
from launcher.plan.shell import join, quote
from launcher.plan.task_file import node_variable_names, private_input
from launcher.runtimes import get_runtime
from launcher.runtimes.base import LocalNode
from launcher.transport.environment import job_environment


def open_shell(backend: Backend, plan: Plan, secrets: dict[str, str]) -> int:
    starters = {"local": _local_shell, "slurm": _slurm_shell}
    if plan.cluster.backend not in starters:
        raise InputError(f"the {plan.cluster.backend} backend has no terminal to offer; use --cluster local")
    job = plan.jobs[0]
    names = node_variable_names(job.task) if plan.cluster.backend == "local" else []
    private = private_input(secrets, {name: os.environ[name] for name in names if name in os.environ})
    answers = backend.transport.ask(
        f"""source {quote(plan.files.task_file(job.task.name))}
source {quote(plan.files.library / "attempt/attempt.sh")}
sb_shard={job.shards[0]}
sb_begin_attempt shell 0 ||
  {{ sb_read_field "$sb_attempt_dir/failure" reason; answer error "$sb_value"; exit; }}
umask 077; printf '%s\\0' {join(private.split(chr(0))[:-1])} >"$sb_attempt_dir/.private" && answer ready 1"""
    )
    if "ready" not in answers:
        raise TargetError(
            f"the sandbox cannot be set up: {answers.get('error', 'its folder cannot be written')}"
        )
    handler = signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C belongs to the shell
    try:
        return starters[plan.cluster.backend](
            backend, plan, plan.folder.attempt(job.task.name, job.shards[0], 1)
        )
    finally:
        signal.signal(signal.SIGINT, handler)


def _local_shell(backend: Backend, plan: Plan, attempt: Path) -> int:
    from launcher.backends.local.gpus import GpuLease, gpus_needed

    job, lease = plan.jobs[0], GpuLease()
    if not lease.acquire(gpus_needed(job.steps)):
        raise TargetError("other runs have the GPUs that this task needs; wait for them, or pass --gpus none")
    node = LocalNode(
        name=f"sandbox-{plan.run_id}-shell",
        number=0,
        gpus=tuple(lease.devices),
        environment=job_environment(backend.hidden),
        attempt=attempt,
        log=attempt / "launch.log",
        is_interactive=True,
    )
    try:
        sandbox = describe_sandbox(plan, job, job.steps[0], str(attempt))
        return get_runtime(plan.runtime_of(job.task)).start(sandbox, node).wait()
    finally:
        lease.release()


def _slurm_shell(backend: Backend, plan: Plan, attempt: Path) -> int:
    from launcher.backends.slurm.preparation_scripts import prepare_in_allocation
    from launcher.backends.slurm.script import allocation_options, job_name, srun_lines

    job = plan.jobs[0]
    step, sandbox = job.steps[0], describe_sandbox(plan, job, job.steps[0])
    command = ["bash", sandbox.script("rank/entry.sh"), *sandbox.entry_arguments, "interactive"]
    script = [
        f"source {quote(plan.files.task_file(job.task.name))}",
        f"source {quote(plan.files.library / 'slurm/job.sh')}",
        f"sb_on_login_node=1; cd -- {quote(attempt)} || exit",
        *prepare_in_allocation(plan, attempt / ".private"),
        *srun_lines(
            plan, step, sandbox, ["--nodes=1", "--ntasks=1", *(["--pty"] if os.isatty(0) else [])], command
        ),
    ]
    wanted = allocation_options(job.allocation, plan.cluster.gpu_option) | {"job-name": job_name(plan, job)}
    options = [f"--{name}" if value is None else f"--{name}={value}" for name, value in wanted.items()]
    return backend.transport.interactive(["salloc", *options, "bash", "-c", "\n".join(script)])

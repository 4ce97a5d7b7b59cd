"""Small versions of a pipeline's sandboxes: for a canary, and for a shell."""

from msgspec.structs import replace

from launcher.agent.login.shell import keep_what_was_written
from launcher.api.submit.staging import Ready
from launcher.api.submit.submission import Choices, prepare, remove_unsubmitted, stage
from launcher.errors import InputError, Notify
from launcher.model.pipeline import Array, Program, Resolution, Task
from launcher.plan.jobs import Plan
from launcher.plan.sandbox import ATTEMPT
from launcher.plan.shell import quote
from launcher.plan.task_spec import describe_task
from launcher.store.cache_lock import using_caches
from launcher.store.run_lock import hold_run
from launcher.store.runs import create_run_folder

CANARY_SECONDS = 20 * 60
WORKS = "echo the sandbox works"
TELL_HOW = (
    "sed -n -e 's/^image=/the image is /p' -e 's/^why_unpacked=/the image is unpacked, because /p' "
    f"{ATTEMPT}/startup 2>/dev/null || true"  # a nemo-run executor has no such folder
)


def alone(program: Program, task: Task, name: str, inline: str) -> Task:
    """One rank in `program`'s sandbox, at the first point of its task's sweep."""
    queue = {
        key: getattr(task.resources, key)
        for key in ("partition", "account", "qos", "constraint", "reservation")
    }
    resources = replace(
        program.resources,
        **queue,
        nodes=1,
        ntasks_per_node=1,
        segment=None,
        array=Array((0,)) if task.sweep else None,
        signal=None,
        requeue=False,
        mpi=None,
    )
    sandbox = Task(**{field: getattr(program, field) for field in Program.__struct_fields__})
    return replace(
        sandbox,
        name=name,
        inline=inline,
        script=None,
        args=(),
        cleared=(),
        resources=resources,
        sweep=task.sweep,
    )


def canary_of(resolution: Resolution) -> Resolution:
    """Each distinct sandbox once. It installs its requirements, and looks for the scripts of its image."""
    canaries: dict[str, tuple[Task, dict[str, None]]] = {}
    for task in resolution.pipeline.tasks:
        for program in () if task.skip else (task, *task.services):
            name = task.name if program is task else f"{task.name}--{program.name}"
            small = alone(program, task, name, "")
            wants = small.resources
            resources = replace(
                wants,
                gpus_per_node=1 if wants.gpus_per_node else None,
                cpus_per_task=None,
                mem_mib=None,
                exclusive=False,
                time_seconds=min(task.resources.time_seconds or CANARY_SECONDS, CANARY_SECONDS),
            )
            sandbox = repr(replace(small, name="", resources=replace(resources, time_seconds=None)))
            checks = canaries.setdefault(sandbox, (replace(small, resources=resources), {}))[1]
            checks |= dict.fromkeys(_script_checks(program))
    tasks = (
        replace(task, inline="\n".join([*checks, *[TELL_HOW] * bool(task.resources.container), WORKS]))
        for task, checks in canaries.values()
    )
    pipeline = replace(
        resolution.pipeline,
        job_name=f"{resolution.pipeline.job_name} (canary)",
        tasks=tuple(tasks),
        services=(),
    )
    return replace(resolution, pipeline=pipeline, typed=())


def _script_checks(program: Program) -> list[str]:
    script = program.script or ""
    checks = ["python --version"] if script.endswith(".py") else []
    # A script in the scratch folder is written by an earlier task, so it does not exist yet.
    if script.startswith("/") and not script.startswith("/scratchspace/") and "<<sweep." not in script:
        checks.append(f"ls -L -- {quote(script)}")
    return checks


@using_caches()
def open_shell(resolution: Resolution, name: str, choices: Choices) -> int:
    """The shell's exit code. It has a run folder like any task's, which is deleted at the end."""
    tasks = {task.name: task for task in resolution.pipeline.tasks}
    if name not in tasks:
        raise InputError(f"the pipeline has no task {name!r}; its tasks are {', '.join(list(tasks)[:20])}")
    own = tasks[name]  # its command is only put in the history
    task = replace(alone(own, own, name, ":"), inline=own.inline, script=own.script, args=own.args)
    if choices.is_live:
        _check_live(resolution, task)
    skipped = (replace(other, skip=True, needs=()) for other in tasks.values() if other.name != name)
    pipeline = replace(resolution.pipeline, tasks=(task, *skipped))
    resolution = replace(resolution, pipeline=pipeline, all_tasks=resolution.pipeline.tasks)
    basis = choices.basis(resolution)
    ready = prepare(resolution, choices)
    folder = create_run_folder()
    with hold_run(folder):
        try:
            plan, _ = stage(ready, folder, choices, basis)
        except BaseException:
            remove_unsubmitted(ready, folder)
            raise
        try:
            return ready.backend.shell(plan)
        finally:
            _keep_written_files(ready, plan, choices.notify)  # if that fails, nothing is deleted
            remove_unsubmitted(ready, folder)


def _check_live(resolution: Resolution, task: Task) -> None:
    if host := resolution.cluster.host:
        raise InputError(
            f"--live: the project is on this machine, and the shell is on {host}; run the launcher there"
        )
    if task.resources.container and any(each.base == "code" for each in task.resources.container_mounts):
        raise InputError(
            f"--live: {task.name} mounts a part of its copy of the project; give that mount's full path"
        )


def _keep_written_files(ready: Ready, plan: Plan, notify: Notify) -> None:
    job, transport, kept = plan.jobs[0], ready.backend.transport, f"{plan.target.base}/shells/{plan.run_id}"
    if transport.ask_patiently(keep_what_was_written, describe_task(plan, job), job.shards[0], kept):
        where = f"{transport.name}:{kept}" if transport.is_remote else kept
        notify(f"the files that you edited or wrote in the shell are kept in {where}")

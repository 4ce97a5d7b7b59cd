"""`launcher shell`: one rank of a task's sandbox, with bash in place of its command."""

from msgspec.structs import replace

from launcher.agent.login.shell import keep_what_was_written
from launcher.api.checks.canary import alone
from launcher.api.submit.staging import Ready
from launcher.api.submit.submission import Choices, prepare, remove_unsubmitted, stage
from launcher.errors import InputError, Notify
from launcher.model.pipeline import Resolution, Task
from launcher.plan.jobs import Plan
from launcher.plan.task_spec import describe_task
from launcher.store.cache_lock import using_caches
from launcher.store.run_lock import hold_run
from launcher.store.runs import create_run_folder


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

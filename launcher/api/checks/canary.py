"""The canary of `check --canary`: a small version of each of a pipeline's sandboxes."""

from msgspec.structs import replace

from launcher.model.pipeline import Array, Program, Resolution, Task
from launcher.plan.sandbox import ATTEMPT
from launcher.plan.shell import quote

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

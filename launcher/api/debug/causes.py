"""Common failures: how to recognise each in a log, and how to fix it."""

import re
from typing import NamedTuple

from launcher.backends.slurm.allocation import GROUP, PACK
from launcher.model.states import Cause
from launcher.store.runs import RunRecord


class Known(NamedTuple):
    cause: str
    fix: str
    line: str | None = None


class _Sign(NamedTuple):
    pattern: str
    cause: str
    fix: str
    phases: tuple[str, ...] = ()  # empty: any


MORE_MEMORY = "ask for more memory: `launcher resume {resume}.slurm_config.mem=SIZE`, with a size such as 64G"
ENTRYPOINT = (
    "If the image activates its environment in its entrypoint, as conda and micromamba images do, "
    "set `sandbox.entrypoint: true`"
)
REQUEUE = "run it again with `launcher resume {run}`; with `requeue: true`, Slurm does that by itself"

# Causes that the judge has established, which need no search of the logs.
CERTAIN = {
    Cause.MEMORY: Known("it ran out of memory", MORE_MEMORY),
    Cause.TIME: Known(
        "it reached its time limit",
        "ask for more time with `launcher resume {resume}.slurm_config.time=TIME` (such as 8h), "
        "or have it checkpoint and continue with `signal` and `continuations`",
    ),
    Cause.NODE: Known("a node failed while the task ran on it", REQUEUE),
    Cause.SITE: Known(
        "a node or its container runtime failed before the command began",
        "run it again with `launcher resume {run}`. "
        "If it fails again, show the reason to whoever runs that machine",
    ),
    Cause.PREEMPTED: Known("it was preempted", REQUEUE),
    Cause.GATE: Known(
        "a gate did not pass",
        "improve the result, or change the gate: `launcher resume {resume}.gates.N.KEY=VALUE` "
        "(N counts its own from 0; a default one is defaults.gates.N) "
        "checks the existing outputs again, without rerunning the task",
    ),
    Cause.ITEM: Known(
        "its items could not all be handed to a shard, whole and unchanged",
        "check `for_each`, and that the task only reads $SANDBOX_ITEM; then `launcher resume {run}`, "
        "which also takes a new `for_each.files`",
    ),
    Cause.LOST: Known(
        "the process or job that supervised the task ended before it recorded a result",
        "run the task again with `launcher resume {run}`",
    ),
}

# The first that matches wins, so the particular come before the general.
SIGNS = (
    _Sign(
        "Slurm found no room for it in the allocation",
        "no node of the allocation has all that the task asks for",
        "change what it asks for, or start a hold that has it and run `launcher resume {run} --in NAME`",
        ("launch",),
    ),
    _Sign(
        r"MinGRES|(?i:(requires?|must (request|specify)|at least|no|without)\b.{0,30}\bgpus?\b)",
        "the partition only accepts jobs that request a GPU",
        "set `cpu_partition` in the cluster's profile, or give the task `gpus_per_node`",
        ("submit",),
    ),
    _Sign(
        r"(?i)invalid (account|partition|qos)",
        "Slurm does not know the account, partition or QOS",
        "correct it in slurm_config or the profile; `sinfo` and `sacctmgr show assoc` list them",
        ("submit",),
    ),
    _Sign(
        r"(?i)node configuration is not available|can not be satisfied|count specification invalid"
        r"|invalid generic resource|exceeds|more processors requested",
        "the partition cannot fit the job",
        "ask for fewer nodes, GPUs, CPUs or less memory, or for another partition; see `launcher check`",
        ("submit",),
    ),
    _Sign(
        r"mount source .* does not exist|bind source path does not exist|failed to mount",
        "a mount's source is missing on the node",
        "create it there, or correct `container_mounts`; `launcher check --canary` tries it on a node",
    ),
    _Sign(
        r"No space left on device|Disk quota exceeded",
        "a disk is full",
        "free some space, for example with `launcher gc`",
    ),
    _Sign(
        r"File already exists: \S*pyxis_",
        "an earlier start of this job left its container on the node, because Slurm cut its clean-up short",
        "`launcher resume {run}` submits a new job, whose container has a new name",
        ("launch", "service"),
    ),
    _Sign(
        r"\.sbatch: .*exec: \S*python\S*: not found|slurm_script: .*python\S*: (not found|No such file)",
        "the compute node has no Python for the launcher",
        "set `python` in the cluster's profile to a Python of 3.6 or newer that all nodes have",
        ("launch",),
    ),
    _Sign(
        r"failed to import docker image|pull access denied|manifest unknown|No such image",
        "the image could not be pulled",
        "check its name and tag, and the registry credentials of the runtime",
        ("launch", "service", "prepare"),
    ),
    _Sign(
        r"failed to create container filesystem",
        "the image could not be unpacked on the node",
        "check that the image file is complete and readable there, and that enroot's data folder has room",
        ("launch", "service", "prepare"),
    ),
    _Sign(
        r"""exec:? "?bash\b.*(not found|No such file)|execve\(\): bash""",
        "the image has no bash",
        "use an image that has it",
    ),
    _Sign(
        r"could not select device driver",
        "Docker cannot use the GPUs",
        "install NVIDIA's container toolkit, or pass --gpus none",
    ),
    _Sign(
        r"unresolvable CDI devices",
        "Podman does not know the GPUs",
        "install NVIDIA's container toolkit and run "
        "`sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`, or pass --gpus none",
    ),
    _Sign(
        r"The user requested \(constraint\)",
        "the requirements conflict with a pip constraints file, such as the one that NGC images set",
        "ask for the version that the constraint allows. If it comes from PIP_CONSTRAINT, `environment: "
        '{{PIP_CONSTRAINT: ""}}` turns it off, but pip may then replace the image\'s own builds',
        ("install",),
    ),
    _Sign(
        r"ResolutionImpossible|conflicting dependencies",
        "the requirements conflict with each other",
        "loosen one of the pins in `reqs` that pip names",
        ("install",),
    ),
    _Sign(
        r"NewConnectionError|ConnectTimeout|Temporary failure in name resolution|ProxyError",
        "pip cannot reach its index from the node",
        "set a proxy or PIP_INDEX_URL in `environment`, or `prepare_on` in the cluster's profile",
        ("install",),
    ),
    _Sign(
        r"No matching distribution found",
        "pip found no such package or version for this Python",
        "check its name and version in `reqs`",
        ("install",),
    ),
    _Sign(
        r"reqs need (python|pip)",
        "the image cannot install requirements",
        f"use an image with Python and pip. {ENTRYPOINT}",
        ("install",),
    ),
    _Sign(
        r"CUDA out of memory|CUDA error: out of memory|torch\.(cuda\.)?OutOfMemoryError",
        "it ran out of GPU memory",
        "use a smaller batch, or spread the model over more GPUs",
    ),
    _Sign(r"\bMemoryError\b|Cannot allocate memory|std::bad_alloc", "it ran out of memory", MORE_MEMORY),
    _Sign(
        r"(?i)permission denied.*cache|cache.*permission denied",
        "a cache is not writable for the task's user",
        "chown the folder back to yourself, keep the cache under $SANDBOX_CACHE, or set `docker_user`",
    ),
    _Sign(
        r"\bBdbQuit\b|^\(Pdb\) ?$",
        "it stopped at a breakpoint, and a task has no terminal",
        "remove the breakpoint, or open the task's sandbox with `launcher shell FILE TASK`, "
        "and run the command there",
    ),
    _Sign(
        r"Read-only file system",
        "it tried to write to a read-only path",
        "write under $SANDBOX_OUTPUT, or drop `:ro` or `read_only`",
    ),
    _Sign(
        r"ModuleNotFoundError|ImportError: No module named",
        "a Python package is missing",
        f"add it to the task's `reqs`. {ENTRYPOINT}",
    ),
    _Sign(
        r"command not found|exec: python: not found",
        "a program is missing from the sandbox",
        f"add its package to `reqs`, or use an image that has it. {ENTRYPOINT}",
    ),
    _Sign(
        r"was not ready within .*(Name or service not known|failure in name resolution)",
        "a service's node cannot look up the address that its readiness check uses",
        "check the name in `ready`; if it is the node's, ask an administrator to set its NodeAddr",
    ),
    _Sign(
        r"was not ready within",
        "a service never passed its readiness check",
        "have it listen on $SANDBOX_PORT, check `ready`, or raise `ready.timeout`",
    ),
    _Sign(r"signal KILL", "something killed it, most often the kernel for lack of memory", MORE_MEMORY),
)


def full_disk(run: RunRecord) -> Known:
    place = f"{run.job_folder} on {run.cluster.host}" if run.cluster.host else run.job_folder
    return Known(
        f"the disk that holds {place} is full, or your quota there is used up",
        f"free some space there; once there is room, `launcher resume {run.run_id}` runs the task again",
    )


def allocation_ended(run: RunRecord, reason: str) -> Known | None:
    """For a task that a hold or pack took with it. The task's own `time` and `requeue` would not help."""
    name, resume = run.latest.allocation or GROUP * bool(run.latest.groups), f"launcher resume {run.run_id}"
    if not name or not reason.startswith((f"{name} ", "time limit of its allocation", "its allocation ")):
        return None
    if name not in (PACK, GROUP):
        fix = f"start another hold and run `{resume} --in NAME`, or leave out --in to wait in the queue"
    elif "time limit" in reason:
        fix = f"give {name} more time with `{resume} --time TIME` (such as 8h)"
    else:
        fix = f"queue a new {'pack' if name == PACK else 'job'} with `{resume}`"
    return Known(f"{name} ended before the task did", fix)


def likely_cause(cause: str, phase: str, evidence: list[str], resume: str) -> Known | None:
    """`evidence` has the most telling lines first. `resume` is the run's id and the task's key."""
    found = CERTAIN.get(Cause(cause)) or next(
        (
            Known(sign.cause, sign.fix, line)
            for sign in SIGNS
            if not sign.phases or phase in sign.phases
            for line in filter(re.compile(sign.pattern).search, evidence)
        ),
        None,
    )
    return found and found._replace(fix=found.fix.format(resume=resume, run=resume.partition(" ")[0]))

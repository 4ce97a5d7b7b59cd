"""The failures that users meet again and again, how each shows, and what mends it."""

import re
from typing import NamedTuple


class Known(NamedTuple):
    cause: str
    fix: str
    line: str | None = None


class _Sign(NamedTuple):
    pattern: str
    cause: str
    fix: str
    phases: tuple[str, ...] = ()  # empty: any


MORE_MEMORY = "ask for more: `launcher resume {resume}.slurm_config.mem=64G`"

# What the launcher or the scheduler itself has established.
CERTAIN = {
    "memory": Known("it ran out of memory", MORE_MEMORY),
    "time": Known(
        "it reached its time limit",
        "ask for more with `launcher resume {resume}.slurm_config.time=8:00:00`, "
        "or have it checkpoint with `signal` and `continuations`",
    ),
    "node": Known(
        "a node failed under it", "`launcher resume` it; with `requeue: true` Slurm does that itself"
    ),
    "preempted": Known(
        "it was preempted", "`launcher resume` it; with `requeue: true` Slurm does that itself"
    ),
    "gate": Known("a gate did not pass", "mend the result, or the gate's file, metric or bound"),
    "lost": Known("what ran it went away before it could say how it ended", "`launcher resume` it"),
}

# The first that matches wins, so the particular come before the general.
SIGNS = (
    _Sign(
        r"MinGRES|(?i:(requires?|must (request|specify)|at least|no|without)\b.{0,30}\bgpus?\b)",
        "the partition takes no job without a GPU",
        "set `cpu_partition` in the cluster's profile, or give the task `gpus_per_node`",
        ("submit",),
    ),
    _Sign(
        r"(?i)invalid (account|partition|qos)",
        "Slurm does not know a name",
        "mend it in slurm_config or the profile; `sinfo` and `sacctmgr show assoc` list them",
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
        "make it there, or mend `container_mounts`; `launcher check --canary` tries it on a node",
    ),
    _Sign(
        r"failed to import docker image|pull access denied|manifest unknown"
        r"|failed to create container filesystem|No such image",
        "the image could not be pulled or unpacked",
        "check its name and tag, and the registry credentials of the runtime",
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
        r"No space left on device|Disk quota exceeded",
        "a disk is full",
        "make room, for instance with `launcher gc`",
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
        "use an image with Python and pip",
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
        r"Read-only file system",
        "it wrote to a read-only place",
        "write under $SANDBOX_OUTPUT, or drop `:ro` or `read_only`",
    ),
    _Sign(
        r"ModuleNotFoundError|ImportError: No module named",
        "a Python package is missing",
        "add it to the task's `reqs`",
    ),
    _Sign(
        r"command not found|exec: python: not found",
        "a program is missing from the sandbox",
        "add its package to `reqs`, or use an image that has it",
    ),
    _Sign(
        r"was not ready within",
        "a service never passed its readiness check",
        "have it listen on $SANDBOX_PORT, check `ready`, or raise `ready.timeout`",
    ),
    _Sign(r"signal KILL", "something killed it, most often the kernel for lack of memory", MORE_MEMORY),
)


def likely_cause(cause: str, phase: str, evidence: list[str], resume: str) -> Known | None:
    """`evidence` has the most telling lines first. `resume` is the run's id and the task's key."""
    found = CERTAIN.get(cause) or next(
        (
            Known(sign.cause, sign.fix, line)
            for sign in SIGNS
            if not sign.phases or phase in sign.phases
            for line in filter(re.compile(sign.pattern).search, evidence)
        ),
        None,
    )
    return found and found._replace(fix=found.fix.format(resume=resume))

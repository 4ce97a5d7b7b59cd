"""Sorts raw sbatch and srun options: passed through, translated into a key, or refused."""

import re

from launcher.errors import Mistake, clip, quoted

_LOGS = "the launcher keeps a log for each rank; read it with `launcher logs`"
_OWN = "the launcher controls it; remove it"
_RANKS = "use slurm_config.nodes and ntasks_per_node"
_CONTROLLED = {
    "output": _LOGS,
    "error": _LOGS,
    "open-mode": _LOGS,
    "input": "a task has no standard input; redirect it in inline",
    "chdir": "a task starts in its copy of the project; use `cd` in inline",
    "container-workdir": "a task starts in its copy of the project; use `cd` in inline",
    "dependency": "use the task's needs",
    "array": "use slurm_config.array",
    "wrap": "use inline",
    "multi-prog": "use inline, and branch on $SANDBOX_RANK",
    "export": "use the task's environment",
    "export-file": "use the task's environment",
    "get-user-env": "use the task's environment",
    "job-name": "use job_name",
    "nodes": _RANKS,
    "ntasks": _RANKS,
    "ntasks-per-node": _RANKS,
    "tasks-per-node": _RANKS,
    "ntasks-per-gpu": _RANKS,
    "clusters": "set slurm_cluster in the cluster's profile",
    "container-image": "use slurm_config.container",
    "container-mounts": "use slurm_config.container_mounts",
    "container-entrypoint": "use sandbox.entrypoint",
    "container-readonly": "use sandbox.read_only",
    **dict.fromkeys(("hold", "parsable", "wait", "test-only", "kill-on-invalid-dep", "quiet"), _OWN),
    **dict.fromkeys(("help", "usage", "version", "jobid", "pty", "container-name"), _OWN),
}
_SAME_AS_KEY = ("time", "partition", "account", "qos", "constraint", "reservation", "segment", "signal")
_SBATCH_KEYS = (*_SAME_AS_KEY, "mem", "cpus-per-task", "gpus-per-node", "exclusive", "requeue", "no-requeue")
_SRUN_CONTROLLED = {
    **{name: advice for name, advice in _CONTROLLED.items() if name not in ("quiet", "wait")},
    **{name: f"use slurm_config.{name}" for name in _SAME_AS_KEY if name != "constraint"},
}
_SRUN_SHORT = {
    "o": "output", "e": "error", "i": "input", "D": "chdir", "d": "dependency", "J": "job-name",
    "N": "nodes", "n": "ntasks", "H": "hold", "M": "clusters", "t": "time", "p": "partition",
    "A": "account", "q": "qos", "h": "help", "V": "version",
}  # fmt: skip
# These exist only under pyxis, so they become keys that every runtime understands.
_SRUN_FLAGS = {
    "--no-container-mount-home": ("slurm_config.mount_home", False),
    "--container-mount-home": ("slurm_config.mount_home", True),
    "--container-writable": ("sandbox.read_only", False),
}
# The long options of sbatch that have no key, and that the launcher leaves to the user.
_FREE = frozenset(
    "acctg-freq batch bb bbf begin cluster-constraint comment contiguous core-spec cores-per-socket cpu-freq "  # noqa: SIM905
    "cpus-per-gpu deadline delay-boot distribution exclude extra extra-node-info gid gpu-bind gpu-freq "
    "gpus-per-socket gpus-per-task gres gres-flags hint ignore-pbs licenses mail-type mail-user mcs-label "
    "mem-bind mem-per-cpu mem-per-gpu mincpus network nice no-kill nodefile nodelist ntasks-per-core "
    "ntasks-per-socket overcommit oversubscribe prefer priority profile propagate reboot sockets-per-node "
    "spread-job switches thread-spec threads-per-core time-min tmp tres-bind tres-per-task uid use-min-nodes "
    "wait-all-nodes wckey".split()
)


def advice_for_key(key: str) -> str | None:
    """What to do about an sbatch option that is written as a key of `slurm_config`."""
    name = key.lstrip("-").replace("_", "-")
    if name in _FREE:
        return f"{key} is an sbatch option; write it as `additional_parameters: {{{name}: ...}}`"
    return f"{key} cannot be set here: {_CONTROLLED[name]}" if name in _CONTROLLED else None


def _refuse_controlled(name: str, controlled: dict[str, str]) -> None:
    # Slurm takes any unambiguous abbreviation of a long option.
    full = name if name in controlled else next((each for each in controlled if each.startswith(name)), None)
    if full:
        raise Mistake(f"--{full} cannot be passed through: {controlled[full]}")


def sbatch_name(key: str) -> str:
    name = key.lstrip("-").replace("_", "-")
    if not re.fullmatch(r"[a-z][a-z0-9-]{1,100}", name):
        raise Mistake(f"{quoted(key)} is not a long sbatch option; write it like `mail-type: END`")
    _refuse_controlled(name, _CONTROLLED)
    return name


def key_for_sbatch(name: str, value: str) -> str | None:
    """The key of `slurm_config` that says the same as this option, if there is one."""
    if name == "exclusive" and value in ("user", "mcs", "topo"):
        return None
    if name == "gpus-per-node" and ":" in value:  # with a GPU type, it goes to sbatch as it is
        return None
    if name in _SBATCH_KEYS:
        return name.removeprefix("no-").replace("-", "_")
    if name != "gpus":
        _refuse_controlled(name, {key: f"write {key} in full" for key in _SBATCH_KEYS})
    return None


def sort_srun_words(words: list[str]) -> tuple[tuple[str, ...], dict[str, object]]:
    """The words that go to srun, and the settings that the others stand for."""
    kept: list[str] = []
    meant: dict[str, object] = {}
    remaining = iter(words)
    takes_value = False
    for word in remaining:
        name, equals, value = word.partition("=")
        if word in _SRUN_FLAGS:
            key, flag = _SRUN_FLAGS[word]
            meant[key] = flag
        elif name == "--mpi":
            meant["slurm_config.mpi"] = value = value if equals else next(remaining, "")
            if not value or value.startswith("-"):
                raise Mistake("--mpi needs a value; write `mpi: pmix` in slurm_config")
        else:
            if re.match(r"--[^-=]", word):
                _refuse_controlled(name[2:], _SRUN_CONTROLLED)
            elif word[:1] == "-" and word[1:2] in _SRUN_SHORT:
                _refuse_controlled(_SRUN_SHORT[word[1]], _SRUN_CONTROLLED)
            elif word == "--" or not (takes_value or re.match(r"-[A-Za-z]", word)):
                raise Mistake(f"srun would run '{clip(word)}' as the command; write options as --name=value")
            kept.append(word)
            takes_value = word.startswith("-") and not equals
            continue
        takes_value = False
    return tuple(kept), meant

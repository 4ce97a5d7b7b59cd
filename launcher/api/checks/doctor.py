"""What works on this machine."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from typing import NamedTuple

from launcher.agent.login.site import can_run_agent
from launcher.backends.local.gpus import visible_gpus
from launcher.config.profiles import all_clusters
from launcher.errors import LauncherError
from launcher.runtimes import container_runtimes, runtime_as
from launcher.runtimes.base import LocalRuntime, SlurmRuntime
from launcher.store.paths import launcher_home


class Ability(NamedTuple):
    """Nothing can run without what is `essential`."""

    name: str
    works: bool
    detail: str
    essential: bool = False


def _program(name: str, arguments: list[str], needed_for: str, *, essential: bool = False) -> Ability:
    if not shutil.which(arguments[0]):
        return Ability(name, False, f"there is no {arguments[0]} on PATH; needed for {needed_for}", essential)
    try:
        done = subprocess.run(
            arguments, capture_output=True, text=True, errors="replace", timeout=20, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return Ability(name, False, str(error), essential)
    said = (done.stdout or done.stderr).strip().partition("\n")[0]
    return Ability(name, done.returncode == 0, said, essential)


def abilities() -> Iterator[Ability]:
    home = launcher_home()
    nearest = next(folder for folder in (home, *home.parents) if os.path.exists(folder))
    is_writable = nearest.is_dir() and os.access(nearest, os.W_OK)
    yield Ability(
        "home", is_writable, f"{home}{'' if is_writable else ' cannot be written; set LAUNCHER_HOME'}", True
    )
    complaint = runtime_as(LocalRuntime, "host").why_unavailable()
    yield Ability("host", complaint is None, complaint or "runs tasks with no container", True)
    yield _program(
        "python", [shutil.which("python") or "python3", "--version"], "reqs and .py scripts on the host"
    )
    for runtime in container_runtimes(LocalRuntime):
        complaint = runtime.why_unavailable()
        yield Ability(runtime.name, complaint is None, complaint or "runs containers on this machine")
        for limitation in () if complaint else runtime.limitations():
            yield Ability(f"{runtime.name} limit", False, limitation)
    yield Ability(
        "gpus", bool(visible_gpus()), f"GPUs that nvidia-smi lists: {len(visible_gpus()) or 'none'}"
    )
    slurm = _program("slurm", ["scontrol", "ping"], "--cluster slurm, but not for a cluster over ssh")
    yield slurm
    if slurm.works:
        works = can_run_agent("python3")
        advice = "python3 is missing or older than 3.6; set `python` in the cluster's profile"
        yield Ability("slurm + python", works, "found" if works else advice)
    for each in container_runtimes(SlurmRuntime) if slurm.works else ():
        found = (
            subprocess.run(["bash", "-c", each.detection], capture_output=True, check=False).returncode == 0
        )
        yield Ability(f"slurm + {each.name}", found, "found" if found else "not found on this machine")
    yield _program("ssh", ["ssh", "-V"], "clusters that are reached over ssh")
    yield _program("rsync", ["rsync", "--version"], "clusters that are reached over ssh")
    yield _program("git", ["git", "--version"], "recording each run's git commit")
    try:
        yield Ability("clusters", True, ", ".join(cluster.name for cluster in all_clusters()))
    except LauncherError as error:
        yield Ability("clusters", False, error.problems[0].headline)

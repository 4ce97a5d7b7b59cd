"""Lists this machine's GPUs, and leases each to one task at a time, across all runs."""

import os
import subprocess
from contextlib import ExitStack, suppress
from functools import cache

from launcher.errors import TargetError
from launcher.model.pipeline import Pipeline
from launcher.plan.steps import Step, place_steps
from launcher.store.paths import launcher_home


@cache
def visible_gpus() -> tuple[str, ...]:
    """The GPUs' UUIDs.

    Indices would be ambiguous, because CUDA and nvidia-smi may number them differently.
    """
    try:
        listing = subprocess.run(
            ["nvidia-smi", "--query-gpu=index,uuid", "--format=csv,noheader"],
            capture_output=True,
            text=True,
            timeout=60,
            check=True,
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return ()
    uuids = {
        index.strip(): uuid.strip()
        for index, _, uuid in (line.partition(",") for line in listing.splitlines())
    }
    allowed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if allowed is None:
        return tuple(uuids.values())
    entries = (entry.strip() for entry in allowed.split(","))
    return tuple(
        uuids.get(entry, entry) for entry in entries if entry in uuids or entry.startswith(("GPU-", "MIG-"))
    )


def gpus_needed(steps: tuple[Step, ...]) -> int:
    return sum((step.program.resources.gpus_per_node or 0) * step.program.resources.nodes for step in steps)


def check_gpus(pipeline: Pipeline) -> None:
    for task in pipeline.tasks:
        needed = 0 if task.skip else gpus_needed(place_steps(task)[0])
        if needed and needed > len(visible_gpus()):
            raise TargetError(
                f"task {task.name} needs {needed} GPU{'s' * (needed > 1)}, and this machine offers "
                f"{len(visible_gpus()) or 'none'}; ask for fewer with --gpus N or --gpus none, or run it "
                "elsewhere with --cluster NAME"
            )


class GpuLease:
    """One file lock for each GPU. The kernel releases the locks if the supervisor dies."""

    def __init__(self) -> None:
        self.devices: list[str] = []
        self._locks = ExitStack()

    def acquire(self, count: int) -> bool:
        """Takes `count` GPUs if that many are free, and otherwise takes none. It never waits."""
        for device in visible_gpus() if count else ():
            from filelock import FileLock, Timeout

            path = launcher_home() / "gpu-locks" / device.replace("/", "-")
            with suppress(Timeout):
                self._locks.enter_context(FileLock(path, timeout=0, thread_local=False))
                self.devices.append(device)
            if len(self.devices) == count:
                return True
        self.close()
        return count == 0

    def close(self) -> None:
        self._locks.close()
        self.devices = []

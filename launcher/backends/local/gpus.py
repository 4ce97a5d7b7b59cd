"""Lists this machine's GPUs, and leases each to one task at a time, across all runs."""

import os
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import cache

from msgspec.structs import replace

from launcher.errors import TargetError
from launcher.model.pipeline import Pipeline
from launcher.plan.steps import Step, place_steps
from launcher.store.paths import launcher_home


@cache
def _uuids() -> dict[str, str]:
    """By nvidia-smi's index, which follows the PCI bus."""
    try:
        listing = subprocess.run(
            ["nvidia-smi", "--query-gpu=index,uuid", "--format=csv,noheader"],
            capture_output=True,
            text=True,
            timeout=60,
            check=True,
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return {}
    return {
        index.strip(): uuid.strip()
        for index, _, uuid in (line.partition(",") for line in listing.splitlines())
    }


@cache
def visible_gpus() -> tuple[str, ...]:
    """The UUIDs of the GPUs that the launcher may use. Leases and container engines go by these."""
    uuids, allowed = _uuids(), os.environ.get("CUDA_VISIBLE_DEVICES")
    if allowed is None or not uuids:
        return tuple(uuids.values())
    entries = [entry.strip() for entry in allowed.split(",")]
    return tuple(  # a UUID may be cut short
        uuids.get(entry) or next((each for each in uuids.values() if each.startswith(entry)), entry)
        for entry in entries
        if entry in uuids or entry.startswith(("GPU-", "MIG-"))
    )


def gpu_numbers(uuids: Sequence[str]) -> tuple[str, ...]:
    """For CUDA_VISIBLE_DEVICES, in which vLLM accepts only numbers. A MIG device has none."""
    numbers = {uuid: index for index, uuid in _uuids().items()} if uuids else {}
    return tuple(numbers[each] for each in uuids) if numbers.keys() >= set(uuids) else tuple(uuids)


def gpus_needed(steps: tuple[Step, ...]) -> int:
    return sum((step.program.resources.gpus_per_node or 0) * step.program.resources.nodes for step in steps)


def check_gpus(pipeline: Pipeline) -> None:
    for task in pipeline.tasks:  # with its shared services, which run at the same time
        needed = 0 if task.skip else gpus_needed(place_steps(replace(task, uses=()))[0])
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

"""The allocation, as the shards that run in it see it."""

import os
import re
import sys
import threading
import time
from typing import Callable, Dict, List, Optional, Sequence

from .. import commands, files, slurm

RUNNER_DIED = (
    "the run's runner died (the process that starts its tasks in the allocation); "
    "continue with `launcher resume`"
)
OWN_STEPS = re.compile(r"launcher-(runner|probe|image(\..*)?)")  # they reserve nothing
MOST_FUTILE_TRIES = 4


class Allocation:
    def __init__(
        self, environment: Dict[str, str], nodes: int, seconds_left: Optional[int], library: str
    ) -> None:
        """`environment` is that of its steps."""
        self.environment, self.nodes, self.library = environment, nodes, library
        self.job = environment["SLURM_JOB_ID"]
        self.ends = None if seconds_left is None else time.monotonic() + seconds_left
        self.ending_since: Optional[float] = None
        self.hold = os.environ.get("sb_hold")  # noqa: SIM112 - its folder; the keeper sets these three
        self.images, self.image_steps = os.environ["sb_images"], os.environ["sb_image_steps"]  # noqa: SIM112
        self._parent = os.getppid()
        self.is_requeueable, self.restarts = False, 0  # only the job of a group is
        self.awaits_requeue = False  # a shard's next attempt has to be in the job's next turn
        self.seats: Dict[str, List[str]] = {}  # the nodes of each shared service that has `own_nodes`
        self.seating = threading.Lock()

    @property
    def is_ending(self) -> bool:
        return self.ending_since is not None

    def note_end(self, *_: object) -> None:
        self.ending_since = self.ending_since or time.monotonic()

    def is_orphaned(self) -> bool:
        """The script that started the runner was killed, so whoever started that reports the run as over."""
        return os.getppid() != self._parent

    def srun_on_every_node(self, name: str) -> List[str]:
        return srun_on_every_node(self.nodes, name)

    def mark_removal(self, job_folder: str) -> List[str]:
        """Files that `hold release`, and a command on the run, wait for. Empty if they cannot be made."""
        name = f"removing-{int.from_bytes(os.urandom(4), 'big')}"
        markers = [f"{self.hold}/{name}", f"{job_folder}/records/.{name}"]
        try:
            for marker in markers:
                files.touch(marker)
        except OSError:
            files.remove(markers[0])
            return []
        return markers


def forget_removals(records: str) -> None:
    """Those of a runner that has died, which nobody need wait for."""
    for name in files.names(records):
        if name.startswith(".removing-"):
            files.remove(f"{os.environ.get('sb_hold')}/{name[1:]}")  # noqa: SIM112
            files.remove(f"{records}/{name}")


def srun_on_every_node(nodes: int, name: str) -> List[str]:
    size = [f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1"]
    beside = ["--overlap", "--whole", "--cpu-bind=none", "--mem=0", "--gres=none"]
    return [
        "srun",
        "--export=ALL",
        f"--job-name={name}",
        *size,
        *beside,
        "--mpi=none",
        "--wait=0",
        "--chdir=/",
    ]


def is_refusal_of_room(line: str) -> bool:
    """Slurm 24.11 refuses a step, and does not make it wait, if a node lacks CPUs and memory or GPUs too."""
    return bool(re.search("Unable to create step.*(Memory required|generic resource)", line))


def has_room(options: Sequence[str]) -> bool:
    probe = ["srun", "--immediate", "--job-name=launcher-probe", "--mpi=none", "--chdir=/", *options, "true"]
    return commands.run(probe).ok


def await_room(
    job: str, options: Sequence[str], pause: Callable[[float], bool], futile: int = 0
) -> Optional[int]:
    """None if `pause` says stop, or after several tries while no other step could be the cause.

    Otherwise there is room, and it returns how many such tries there have been.
    """
    while futile < MOST_FUTILE_TRIES:
        futile += 1
        if has_room(options):
            return futile
        steps = slurm.steps_of(job)
        if steps is None or not all(map(OWN_STEPS.fullmatch, steps.values())):
            futile = 0
        if not pause(2):
            break
    return None


def await_room_for_shell(name: str, options: Sequence[str]) -> int:
    """If waiting cannot help, the shell's own srun says why."""

    def pause(seconds: float) -> bool:
        time.sleep(seconds)
        return True

    try:
        if not has_room(options):
            print(f"launcher: waiting for room in {name}", file=sys.stderr)
            await_room(os.environ["SLURM_JOB_ID"], options, pause)
    except KeyboardInterrupt:
        return 130
    return 0

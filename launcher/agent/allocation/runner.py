"""Runs one submission inside an allocation: the scheduler, with the allocation as its pool.

Slurm places each shard's steps. Free resources are tracked only to avoid starting sruns that would just wait.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from functools import partial
from typing import Callable, Dict, List, NamedTuple, Optional, Set

from .. import commands, files, slurm
from ..attempt.folder import Attempt
from ..attempt.loop import KILL_PATIENCE, STOP_GRACE
from ..attempt.setup import next_attempt
from ..attempt.workdir import spares_by_task
from ..drivers.base import Tie
from ..drivers.srun import release_secrets
from ..drivers.steps import AllocationTask, run_shard
from ..items.jobs import submitting
from ..items.pool import schedule
from ..records import HOST, read_record, write_record
from ..scheduler import Pool, Queued
from ..servers import Servers
from . import images
from .beside import Party, fitted
from .room import Size, Wish, ask_for_share, job_fields, room_of, seconds_left, share
from .site import RUNNER_DIED, Allocation, forget_removals

MOST_AT_ONCE = 512  # each is a thread and an srun on this node
ALLOCATION_IS_ENDING = 3  # the runner's exit code
# What Slurm sets for a batch script. A step would inherit the whole job's size, and its GPUs.
OF_THE_JOB = (
    "SLURM",
    "SRUN_",
    "SBATCH_",
    "CUDA_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
)


class Orders(NamedTuple):
    """`stem` has the runner's `.log`, `.began` and `.ended`. `environment` is that of `launcher run`.

    The job of a group has inherited that, and has no such file.
    """

    run_id: str
    submission: int
    library: str
    stem: str
    cancel_marker: str
    environment: Optional[str]
    queue: List[Queued]
    tasks: Dict[str, AllocationTask]
    wishes: Dict[str, Wish]
    preparations: Dict[str, List[str]]  # their commands
    servers: Dict[str, int]  # the shard of each shared service
    is_requeueable: bool


def run_submission(orders: Orders) -> int:
    _set_up(orders)
    restarts = _restarts(orders)
    if restarts:
        files.remove(f"{orders.stem}.ended")
    if files.exists(orders.cancel_marker):
        return _record_end(orders, 0)
    os.setpgid(0, 0)  # so that `after_death` finds its sruns
    write_record(f"{orders.stem}.began", host=HOST, group=os.getpid())
    environment = _launching_environment(orders.environment)
    if "sb_umask" in environment:
        os.umask(int(environment.pop("sb_umask"), 8))
    os.environ.clear()
    os.environ.update(environment)
    job = _show_job(environment["SLURM_JOB_ID"])
    allocation = Allocation(
        environment, room_of(job).total.nodes, seconds_left(job_fields(job)), orders.library
    )
    allocation.is_requeueable, allocation.restarts = orders.is_requeueable, restarts
    signal.signal(signal.SIGTERM, allocation.note_end)
    pool = Runner(orders, allocation, job)
    items = [each.slurm.task.items for each in orders.tasks.values() if each.slurm.task.items]
    try:
        schedule(orders.queue, pool, MOST_AT_ONCE, items)
    finally:
        pool.close()
    return _record_end(
        orders, ALLOCATION_IS_ENDING if allocation.is_ending else int(allocation.is_orphaned())
    )


def _restarts(orders: Orders) -> int:
    return int(os.environ.get("SLURM_RESTART_COUNT") or 0) if orders.environment is None else 0


def after_death(orders: Orders) -> int:
    """Ends whatever a killed runner left. Only then is the run over, so that `resume` finds nothing alive."""
    signal.signal(signal.SIGTERM, lambda *_: None)
    ended = read_record(f"{orders.stem}.ended")
    if ended and ended.get("restarts") == str(_restarts(orders)):
        return int(ended["exit_code"])
    _set_up(orders)
    began = read_record(f"{orders.stem}.began")
    if began:
        attempts = _open_attempts(orders)
        for attempt in attempts:  # first, so that no rank that is still starting runs its command
            attempt.fail("lost", RUNNER_DIED, "allocation")
        _stop_steps(orders, int(began["group"]) if began["host"] == HOST else None)
        for attempt in attempts:
            if not attempt.read("result"):
                attempt.write("result", state="failed", next="", exit_code=143)
        forget_removals(os.path.dirname(orders.stem))
    return _record_end(orders, 1)


def _set_up(orders: Orders) -> None:
    with files.open_to_append(f"{orders.stem}.log") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    # A hold sets these, and keeps unpacked images for all its runs. Otherwise they go when the runner ends.
    os.environ.setdefault("sb_images", _own_images(orders))
    os.environ.setdefault("sb_image_steps", f"launcher-image.{orders.submission}.{orders.run_id}")


def _own_images(orders: Orders) -> str:
    folder, name = os.path.split(orders.stem)
    return f"{folder}/.images-{name.partition('-')[2]}"


def _record_end(orders: Orders, status: int) -> int:
    job = os.environ["SLURM_JOB_ID"]
    is_timeout = status == ALLOCATION_IS_ENDING and _is_past_time_limit(job)
    images.release(job, _own_images(orders), os.environ["sb_image_steps"])  # noqa: SIM112
    said = files.last_line(f"{orders.stem}.log")
    state, restarts = "TIMEOUT" * is_timeout, _restarts(orders)
    write_record(f"{orders.stem}.ended", exit_code=status, job_state=state, said=said, restarts=restarts)
    return status


def _is_past_time_limit(job: str) -> bool:
    """A job then refuses new steps, and a pack exits before Slurm has marked it as timed out."""
    os.environ["SLURM_TIME_FORMAT"] = "%s"
    state, _, end = (slurm.job_column(job, "%T %e") or "").partition(" ")
    return state == "RUNNING" and end.isdecimal() and int(end) <= time.time()


def _show_job(job: str) -> str:
    for pause in (0, 1, 5, 30):
        time.sleep(pause)
        reply = slurm.show_job(job)
        if reply.ok:
            return reply.output
        print(reply.said, file=sys.stderr)
    sys.exit("`scontrol show job` keeps failing, so the allocation's size is unknown")


def _launching_environment(path: Optional[str]) -> Dict[str, str]:
    """It omits Slurm's size variables, which srun would inherit."""
    if path is None:
        kept = ("SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_RESTART_COUNT")
        environment = {
            name: value
            for name, value in os.environ.items()
            if name in kept or not name.startswith(OF_THE_JOB)
        }
    else:
        environment = slurm.saved_environment(path)
        os.remove(path)
    # The site may have set SLURM_CONF and TMPDIR for this node.
    for name in ("SLURM_JOB_ID", "SLURM_CONF", "TMPDIR", "sb_hold", "sb_images", "sb_image_steps"):
        if name in os.environ:
            environment[name] = os.environ[name]
    return environment


def _open_attempts(orders: Orders) -> List[Attempt]:
    found = []
    for task in (each.slurm.task for each in orders.tasks.values()):
        own = orders.servers.get(task.name)  # its other shards belong to other groups
        every = os.path.dirname(task.records_of(task.name, 0))
        for shard in files.numbers(every) if own is None else [own]:
            attempts = next_attempt(task, shard).of_this_submission()
            found += [each for each in attempts if not each.read("result")]
    return found


def _stop_steps(orders: Orders, group: Optional[int]) -> None:
    def steps() -> Optional[List[str]]:
        known = slurm.steps_of(os.environ["SLURM_JOB_ID"])
        names = {step: name for step, name in (known or {}).items() if not name.startswith("launcher-")}
        return None if known is None else [step for step in names if names[step].endswith(orders.run_id)]

    def signal_group(number: int) -> bool:
        with suppress(OSError):
            if group:
                os.killpg(group, number)
                return True
        return False

    for number, seconds in ((slurm.ORDER_SIGNALS["stop"], STOP_GRACE), (signal.SIGKILL, KILL_PATIENCE)):
        own = steps()
        if own:
            slurm.send(number, own)
        if number == signal.SIGKILL:
            signal_group(signal.SIGTERM)  # the sruns that still wait for room
        files.wait_for(lambda: steps() == [], seconds, 0.5)
    if not files.wait_for(lambda: not signal_group(0), STOP_GRACE):
        signal_group(signal.SIGKILL)


class Runner(Pool):
    def __init__(self, orders: Orders, allocation: Allocation, job: str) -> None:
        """`job` is what `scontrol --details show job` says of the allocation."""
        self._orders, self._allocation, room = orders, allocation, room_of(job)
        self._size = room.total
        self._uses = {each.name: each.uses for each in orders.queue if each.uses}
        apart = [name for name, each in orders.tasks.items() if each.apart_from]
        wishes = fitted(orders.wishes, Party(self._uses, apart), room)
        self._sizes = {task: share(wish, room) for task, wish in wishes.items()}
        self._shares = {task: ask_for_share(wish, room) for task, wish in wishes.items()}
        self._servers = Servers()
        tasks = {name: each.slurm.task for name, each in orders.tasks.items()}
        self._spares = spares_by_task(
            {name: task.submitted_shards for name, task in tasks.items()},
            {name for name, task in tasks.items() if task.sight and task.sight.files},
        )
        self._taken: List[Size] = []
        self._lock = threading.Lock()

    def is_open(self) -> bool:
        allocation = self._allocation
        if allocation.ends is not None and time.monotonic() >= allocation.ends - slurm.REQUEUE_MARGIN:
            self._requeue_if_awaited()
        is_over = allocation.is_ending or allocation.awaits_requeue or allocation.is_orphaned()
        return not (is_over or files.exists(self._orders.cancel_marker))

    def _requeue_if_awaited(self) -> None:
        """Not a job that Slurm has stopped: that is Slurm's decision, and our request could undo a cancel."""
        allocation = self._allocation
        if allocation.awaits_requeue and not (
            allocation.is_ending or files.exists(self._orders.cancel_marker)
        ):
            allocation.note_end()
            print(commands.run(["scontrol", "requeue", allocation.job]).said, file=sys.stderr, flush=True)

    def reserve(self, task: str) -> Optional[Callable[[int], bool]]:
        if task in self._orders.preparations:
            return partial(self._prepare, self._orders.preparations[task])
        servers, size = self._servers.lacking(self._uses.get(task, ())), self._size
        if servers is None:
            return None
        wanted = [self._sizes[name] for name in (task, *servers)]
        with self._lock:
            total = Size(*map(sum, zip(*wanted, *self._taken)))
            is_full = total.cpus > size.cpus or total.gpus > size.gpus or total.mem > size.mem > 0
            if is_full and len(self._taken) > len(self._uses.get(task, ())) - len(servers):
                return None
            self._taken += wanted
        for name in servers:
            self._servers.add(
                self._orders.tasks[name].slurm.task,
                partial(self._serve, name),
                partial(self._free, name),
            )
        return partial(self._run_shard, task, self._servers.tie_for(self._orders.tasks[task].slurm.task))

    def keep_only(self, used: Set[str], awaited: Set[str]) -> None:
        self._servers.keep_only(used, awaited)

    def close(self) -> None:
        self._servers.close()
        self._requeue_if_awaited()
        if not (self._allocation.is_requeueable and self._allocation.is_ending):
            for name, shard in self._orders.servers.items():
                release_secrets(self._orders.tasks[name].slurm.task, shard)
        for spares in self._spares.values():
            spares.delete()

    def _run_shard(self, task: str, tie: Optional[Tie], shard: int) -> bool:
        own = self._orders.tasks[task]
        apart = [each.task for each in own.slurm.task.followers if each.task not in self._orders.tasks]
        try:
            with submitting(own.slurm.task.files, apart, shard):  # outside a group, they are jobs
                return run_shard(own, shard, self._allocation, self._shares[task], self._spares[task], tie)
        finally:
            self._free(task)

    def _serve(self, name: str, tie: Tie) -> None:
        options = {tuple(self._shares[user].options) for user, used in self._uses.items() if name in used}
        wanted = self._shares[name]._replace(users_options=sorted(options))
        run_shard(self._orders.tasks[name], self._orders.servers[name], self._allocation, wanted, None, tie)

    def _free(self, task: str) -> None:
        with self._lock:
            self._taken.remove(self._sizes[task])

    def _prepare(self, command: List[str], shard: int) -> bool:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
        while self.is_open():
            with suppress(subprocess.TimeoutExpired):
                return process.wait(0.5) == 0
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGTERM)
        return False

"""Running a command in a rank's live sandbox."""

import os
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from launcher.agent import files
from launcher.agent.commands import exit_code
from launcher.agent.specs import COMMAND
from launcher.api.live.ranks import LiveShard
from launcher.backends.base import Backend, Place
from launcher.errors import InputError, TargetError
from launcher.store.attempts import service_steps, step_folder
from launcher.store.files import read_fields
from launcher.store.runs import RunRecord

PATIENCE = 5  # seconds; a rank records where it is about a second after its command began


class NotBegun(TargetError):
    """The rank has not begun its command, and may yet do so."""


class Door(NamedTuple):
    """The way into one rank's sandbox."""

    run: RunRecord
    backend: Backend
    place: Place

    def command_line(self, visit: str, words: Sequence[str], *, terminal: bool = False) -> list[str]:
        """`visit` is an id for what it starts, and `words` go to sandbox/watch/enter.sh."""
        fields = self.place.fields
        arguments = [fields["pid"], fields["mark"], fields["bash"], fields["lib"], visit, *words]
        script = Path(self.run.library, "sandbox/watch/enter.sh")
        command = self.backend.enter(self.run, self.place, script, arguments, terminal=terminal)
        return self.backend.transport.command_line(command, terminal=terminal)

    def run_command(self, command: Sequence[str]) -> int:
        """On this process's own standard streams. Without a command, it is bash."""
        visit, terminal = os.urandom(6).hex(), os.isatty(0) and os.isatty(1)
        words = ["run", *(command or [self.place.fields["bash"], "--norc"])]
        environment = self.backend.transport.environment
        with subprocess.Popen(self.command_line(visit, words, terminal=terminal), env=environment) as process:
            try:
                status = process.wait()
            except BaseException:  # over ssh or through Docker, no signal reaches the command
                stop = self.command_line(visit, ["stop"])
                subprocess.run(
                    stop, env=environment, stdin=subprocess.DEVNULL, capture_output=True, check=False
                )
                process.kill()
                raise
        return exit_code(status)


def choose_shard(run: RunRecord, task: str, shards: list[LiveShard], number: int | None) -> LiveShard:
    """By default the first that is running."""
    chosen = next((shard for shard in shards if number in (None, shard.number)), None)
    if chosen is None:
        what = f"task {task}" if number is None else f"shard {number} of task {task}"
        raise NotBegun(f"{what} is not running; `launcher status {run.run_id}` shows its state")
    return chosen


def service_step(shard: LiveShard, name: str) -> str:
    """`name` is NAME, for its first replica, or NAME.REPLICA."""
    steps = service_steps(shard.attempt)
    step = name if "." in name else f"{name}.0"
    if step not in steps:
        known = f"it has {', '.join(steps[:20])}" if steps else "it has none"
        raise InputError(f"task {shard.task.name} has no service {name!r}; {known}")
    return step


def find_place(shard: LiveShard, step: str, rank: int, refresh: Callable[[], object]) -> Place:
    if step == COMMAND and rank >= shard.task.ranks:
        raise InputError(f"task {shard.task.name} has no rank {rank}; its last is {shard.task.ranks - 1}")
    folder, deadline = step_folder(shard.attempt.path, step), time.monotonic() + PATIENCE
    what = f"rank {rank} of {'task ' + shard.task.name if step == 'command' else 'service ' + step}"
    while not files.exists(folder / f"rank-{rank}.exit"):
        if fields := read_fields(folder / f"rank-{rank}.where"):
            return Place(shard.task.name, shard.number, shard.attempt, step, fields)
        if time.monotonic() > deadline:
            raise NotBegun(
                f"{what} has not started its command; it may be installing, or waiting for a service"
            )
        time.sleep(0.2)
        refresh()
    raise TargetError(f"{what} has ended")

"""An attempt's folder, in which the agent and the ranks leave their records."""

import os
import re
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Dict, List, NamedTuple, Optional, Set

from .. import files
from ..records import Fields, describe_exit, read_record, record_bytes, write_record
from ..specs import COMMAND, StepSpec, TaskSpec

RANK_EXIT, RANK_LOG = re.compile(r"rank-\d+\.exit"), re.compile(r"rank-\d+\.log")


class StepEnd(NamedTuple):
    step: StepSpec
    status: int


class ScratchView(ABC):
    """What an attempt sees in place of the scratch folder."""

    obstacle: Optional[str] = None  # why the attempt's result cannot be reused

    @abstractmethod
    def close(self) -> None:
        """Moves what the task wrote in it to the scratch folder. Raises OSError."""


class Guard(ABC):
    """Fails an attempt whose result cannot count, whatever its command says."""

    @abstractmethod
    def tick(self) -> None:
        """While the command runs. It is called often."""

    @abstractmethod
    def check(self) -> None:
        """After the command has succeeded."""


class ItemCare(Guard):
    """What an attempt of a task with `for_each` does for its item."""

    source: int  # the producer's shard, whose point of the sweep it has
    folder: str  # holds the item until the shard has succeeded

    @abstractmethod
    def is_dropped(self) -> bool: ...

    @abstractmethod
    def hand_over(self) -> bool:
        """Tells the ranks its name. False if the attempt has failed."""

    @abstractmethod
    def release(self) -> None:
        """After a success, frees the room of an item that the producer has deleted."""


class Attempt:
    def __init__(self, task: TaskSpec, shard: int, number: int) -> None:
        self.task, self.shard, self.number = task, shard, number
        self.command = task.steps[0]
        self.folder = f"{task.records_of(task.name, shard)}/{number}"
        self.output_name = f"{task.name}/{shard}" if task.is_array else task.name
        self.output = f"{task.scratch}/{self.output_name}"
        self.code = f"{task.code}/{shard}" if task.is_array else task.code
        self.views: Optional[ScratchView] = None  # while a task with `reuse` runs
        self.item: Optional[ItemCare] = None
        self.guards: List[Guard] = []
        self.sent_to_services: Set[str] = set()  # the credentials that its services' clients have
        self.served_inputs: List[Dict[str, str]] = []  # their digests when each shared service started
        self.servers: List[Attempt] = []  # of those services

    def sibling(self, number: int) -> "Attempt":
        return Attempt(self.task, self.shard, number)

    def of_this_submission(self) -> "List[Attempt]":
        """The shard's attempts since the last `run` or `resume`, up to this one."""
        attempts = map(self.sibling, range(1, self.number + 1))
        return [
            each for each in attempts if each.read("started").get("submission") == str(self.task.submission)
        ]

    def path(self, name: str) -> str:
        return f"{self.folder}/{name}"

    def step_folder(self, step: StepSpec) -> str:
        return self.folder if step.name == COMMAND else self.path(f"services/{step.name}")

    def launch_log(self, step: StepSpec) -> str:
        return f"{self.step_folder(step)}/launch.log"

    def said(self, step: StepSpec) -> str:
        """What srun or the runtime printed."""
        return files.text(self.launch_log(step), 1 << 20)

    def tell(self, message: str) -> None:
        with suppress(OSError):
            files.append(self.launch_log(self.command), f"launcher: {message}\n")

    def read(self, record: str) -> Fields:
        return read_record(self.path(record)) or {}

    def write(self, record: str, **fields: object) -> bool:
        try:
            write_record(self.path(record), **fields)
        except OSError:
            self.note_full_disk()
            return False
        return True

    def note_full_disk(self) -> None:
        with suppress(OSError):
            files.touch(self.path("disk-full"))  # an empty file needs no block

    def fail(self, cause: str, reason: str, phase: str = "command", **fields: object) -> None:
        """Only the first failure is kept: the later ones are its effects."""
        try:
            record = record_bytes(cause=cause, reason=reason, phase=phase, **fields)
            files.publish(self.path("failure"), record, replace=False)
        except OSError:
            self.note_full_disk()

    def fail_for(self, end: StepEnd) -> None:
        """For a step whose ranks recorded no failure of their own."""
        if end.status == 137:  # after a KILL, the rank's janitor records a more specific failure
            files.wait_for(self.has_failed, 0.5, 0.05)
        how, code, step = describe_exit(end.status), end.status or 1, end.step.name
        if step == COMMAND:
            self.fail(
                "launch", f"the sandbox ended with {how} before its command did", "launch", exit_code=code
            )
        else:
            reason = f"service {step.rpartition('.')[0]} died: {how}"
            self.fail("service", reason, "service", step=step, exit_code=code)

    def has_failed(self) -> bool:
        return files.exists(self.path("failure")) or os.path.exists(self.path("disk-full"))

    def _named(self, step: StepSpec, pattern: "re.Pattern[str]") -> List[str]:
        return list(filter(pattern.fullmatch, files.names(self.step_folder(step))))

    def ranks_started(self, step: StepSpec) -> int:
        """A rank opens its log first, and no command begins until all ranks have started."""
        return len(self._named(step, RANK_LOG))

    def ranks_ended(self, step: StepSpec) -> int:
        return len(self._named(step, RANK_EXIT))

    def command_has_ended(self) -> bool:
        return self.ranks_ended(self.command) >= self.command.ranks

    def rank_exits(self) -> List[Fields]:
        """Of the command. A record that is half written is empty."""
        return [self.read(name) for name in self._named(self.command, RANK_EXIT)]

    def a_rank_was_stopped(self) -> bool:
        return any(each.get("stopped") for each in self.rank_exits())

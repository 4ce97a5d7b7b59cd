"""The interface for running commands and copying files on a target: this machine, or one over ssh."""

import os
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from launcher.errors import Notify, TargetError
from launcher.transport.questions import P, Question, T


class Unreachable(TargetError):
    """The command may or may not have run."""


class NoSuchFolder(TargetError):
    """The folder to copy does not exist."""


def is_sparse(status: os.stat_result) -> bool:
    return status.st_blocks * 512 < status.st_size - (1 << 16)


def no_python(host: str, python: str) -> TargetError:
    return TargetError(
        f"{host} has no {python} of version 3.6 or newer; set `python` in the cluster's profile to one that "
        "its login and compute nodes have"
    )


class Transport(ABC):
    name: str
    is_remote = False
    environment: dict[str, str]

    def ask(self, function: Callable[P, T], /, *arguments: P.args, **keywords: P.kwargs) -> T:
        """Runs a function of `launcher.agent` on the target, and returns its result."""
        question = Question(function, *arguments, **keywords)
        self.settle([question])
        return question.answer

    def ask_patiently(self, function: Callable[P, T], /, *arguments: P.args, **keywords: P.kwargs) -> T:
        """With no time limit."""
        question = Question(function, *arguments, **keywords)
        self.settle([question], timeout=None)
        return question.answer

    def settle(self, questions: Sequence[Question[Any]], timeout: float | None = 120) -> None:
        """Answers them in order, in one round trip."""
        try:
            if questions:
                self._settle(questions, timeout)
        except subprocess.TimeoutExpired:
            raise Unreachable(f"{self.name} did not answer within {timeout:g} s") from None
        except OSError as error:
            raise TargetError(f"on {self.name}: {error}") from None

    @abstractmethod
    def _settle(self, questions: Sequence[Question[Any]], timeout: float | None) -> None: ...

    @abstractmethod
    def send_folder(self, base: Path, relative: Path, target_base: str, leave_out: str) -> None:
        """Copies `base/relative` to `target_base/relative`, except for the file named `leave_out`."""

    @abstractmethod
    def send_file(self, source: Path, target: Path, notify: Notify) -> None:
        """Copies one file atomically. The target's folder must exist."""

    @abstractmethod
    def fetch_folder(self, source: Path, target: Path, notify: Notify) -> None:
        """Copies the content of `source` over what `target` holds."""

    @abstractmethod
    def fetch_paths(self, source: Path, names: Sequence[str], target: Path, notify: Notify) -> None:
        """The same for some files and folders under `source`."""

    def mirror_records(  # noqa: B027
        self,
        source: Path,
        target: Path,
        notify: Notify | None,
        *,
        with_logs: bool,
        skip_private: bool = False,
    ) -> None:
        """Copies only the new bytes of a remote run's records. The ranks' logs come only `with_logs`."""

    @abstractmethod
    def command_line(self, command: list[str], *, terminal: bool) -> list[str]:
        """The local command line that runs `command` on the target. Start it with `environment`."""

    def interactive(self, command: list[str]) -> int:
        """Runs `command` on the target with this terminal, and returns its exit code."""
        return subprocess.call(self.command_line(command, terminal=os.isatty(0)), env=self.environment)

"""The interface for running commands and copying files on a target: this machine, or one over ssh."""

import os
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

from launcher.errors import Notify, TargetError
from launcher.transport.calls import Call, script_for

Answers = dict[str, str]

# `answer` wraps each value in markers, which separate it from login banners and stray output.
PRELUDE = r"""answer() { printf '\0launcher-answer\0%s\0%s\0' "$1" "$2"; }"""
END = "end-of-answers"


class Unreachable(TargetError):
    """The command may or may not have run."""


class NoSuchFolder(TargetError):
    """The folder to copy does not exist."""


def is_sparse(status: os.stat_result) -> bool:
    return status.st_blocks * 512 < status.st_size - (1 << 16)


class Transport(ABC):
    name: str
    is_remote = False
    environment: dict[str, str]

    def call(self, function: str, *arguments: object, timeout: float | None = 120) -> Answers:
        """Runs one bash function on the target, such as `call("lib/delete.sh:sb_delete_tree", path)`.

        Returns what the function reported with `answer KEY VALUE`. See `Call` for the arguments.
        """
        return self.call_all([Call(function, *arguments)], timeout)

    def call_all(self, calls: Sequence[Call], timeout: float | None = 120) -> Answers:
        """Runs several functions in one shell and one round trip. An `exit` skips the rest.

        The script travels on standard input, so it may hold secrets. It is one compound command,
        which bash reads to the end before running any of it.
        """
        script = script_for(calls)
        whole = f"{{\n{PRELUDE}\n{self.prelude()}\n(\n:\n{script}\n)\nanswer {END} 1\n}} </dev/null\n"
        if len(whole) > 4000:  # bash reads a pipe with one system call for each byte, which `cat` avoids
            whole = f'eval "$(cat)"\n{whole}'
        try:
            done = self._run_bash(os.fsencode(whole), timeout)
        except subprocess.TimeoutExpired:
            raise Unreachable(f"{self.name} did not answer within {timeout:g} s") from None
        except OSError as error:
            raise TargetError(f"{error.filename} cannot be started ({error.strerror}); install it") from None
        pieces = os.fsdecode(done.stdout).split("\0launcher-answer\0")[1:]
        answers = {fields[0]: fields[1] for piece in pieces if len(fields := piece.split("\0")) > 2}
        if answers.pop(END, None) is None:
            raise Unreachable(self._explain(done.stderr.decode(errors="replace").strip()))
        return answers

    def prelude(self) -> str:
        return ""

    def _explain(self, complaint: str) -> str:
        return f"a command on {self.name} stopped unexpectedly: {complaint}"

    @abstractmethod
    def _run_bash(self, script: bytes, timeout: float | None) -> "subprocess.CompletedProcess[bytes]": ...

    @abstractmethod
    def send_folder(self, base: Path, relative: Path, target_base: str, leave_out: str) -> None:
        """Copies `base/relative` to `target_base/relative`, except for the file named `leave_out`."""

    @abstractmethod
    def send_file(self, source: Path, target: Path, notify: Notify) -> None:
        """Copies one file atomically. The target's folder must exist."""

    @abstractmethod
    def fetch_folder(self, source: Path, target: Path, notify: Notify) -> None:
        """Copies the content of `source` over what `target` holds."""

    def mirror(self, source: Path, target: Path, notify: Notify | None, leave_out: list[str]) -> None:  # noqa: B027
        """Copies only the new bytes of a remote folder whose files are never rewritten."""

    @abstractmethod
    def command_line(self, command: list[str], *, terminal: bool) -> list[str]:
        """The local command line that runs `command` on the target. Start it with `environment`."""

    def interactive(self, command: list[str]) -> int:
        """Runs `command` on the target with this terminal, and returns its exit code."""
        return subprocess.call(self.command_line(command, terminal=os.isatty(0)), env=self.environment)

"""A local node that is a child process."""

import contextlib
import os
import signal
import subprocess

from launcher.agent.commands import exit_code
from launcher.runtimes.base import LocalNode


class ProcessNode:
    def __init__(self, command: list[str], node: LocalNode) -> None:
        environment = node.environment | node.gpu_variables
        if node.is_interactive:
            self._process = subprocess.Popen(command, cwd=node.attempt, env=environment)
            return
        with open(node.log, "ab") as log:
            self._process = subprocess.Popen(
                command,
                cwd=node.attempt,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def send(self, data: bytes) -> None:
        assert self._process.stdin
        with contextlib.suppress(OSError, ValueError):
            self._process.stdin.write(data)
            self._process.stdin.flush()

    def wait(self) -> int:
        status = self._process.wait()
        if self._process.stdin:
            with contextlib.suppress(OSError):
                self._process.stdin.close()
        return exit_code(status)

    def kill(self) -> None:
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)

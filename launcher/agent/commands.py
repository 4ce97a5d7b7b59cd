"""Running other programs. In the launcher's own process, `LocalTransport` sets `context` for each call."""

import os
import subprocess
import sys
import threading
import time
from typing import Callable, Dict, List, NamedTuple, Optional, Sequence


class _Context(threading.local):
    environment: Optional[Dict[str, str]] = None
    deadline: Optional[float] = None  # on the monotonic clock


context = _Context()


class Reply(NamedTuple):
    status: int
    output: str
    errors: str

    @property
    def ok(self) -> bool:
        return self.status == 0

    @property
    def said(self) -> str:
        return (self.errors + self.output).strip()


def environment() -> Dict[str, str]:
    return dict(os.environ if context.environment is None else context.environment)


def run(command: Sequence[str], text: str = "", env: Optional[Dict[str, str]] = None) -> Reply:
    """`text` is its input. It has a session of its own, so that Ctrl-C cuts no submission in half."""
    try:
        done = subprocess.run(
            command,
            input=os.fsencode(text),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=context.environment if env is None else env,
            timeout=None if context.deadline is None else max(0.0, context.deadline - time.monotonic()),
            start_new_session=True,
        )
    except OSError as error:
        return Reply(127, "", f"{command[0]} cannot be started: {error.strerror}")
    return Reply(exit_code(done.returncode), os.fsdecode(done.stdout), os.fsdecode(done.stderr))


def agent(library: str, *arguments: str, python: str = sys.executable) -> List[str]:
    """The command line for a command of main.py."""
    return [python, "-I", "-S", library, *arguments]


def exit_code(returncode: int) -> int:
    """As a shell reports it."""
    return 128 - returncode if returncode < 0 else returncode


def find(program: str) -> Optional[str]:
    paths = (os.path.join(folder, program) for folder in os.get_exec_path(context.environment))
    return next((path for path in paths if os.access(path, os.X_OK) and os.path.isfile(path)), None)


def has(program: str) -> bool:
    return find(program) is not None


def apptainer() -> str:
    """The program, under its older name where a site has only that."""
    return "singularity" if not has("apptainer") and has("singularity") else "apptainer"


def at_once(functions: Sequence[Callable[[], None]]) -> None:
    """Each in a thread. Raises the first error once all have ended."""
    errors: List[BaseException] = []

    def call(function: Callable[[], None]) -> None:
        try:
            function()
        except Exception as error:
            errors.append(error)

    threads = [threading.Thread(target=call, args=(function,)) for function in functions]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    if errors:
        raise errors[0]


def umask() -> int:
    mask = os.umask(0o077)
    os.umask(mask)
    return mask

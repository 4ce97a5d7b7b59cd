"""Copying with rsync over ssh: it reports progress, and continues after a dropped connection."""

import contextlib
import re
import shlex
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from launcher.errors import Notify, TargetError
from launcher.transport.base import NoSuchFolder, Unreachable, is_sparse

# An unfinished file waits here for the next try, so it never has its final name while it is incomplete.
PARTIAL = ".launcher-partial"
KEEP_PARTIAL = f"--partial-dir={PARTIAL}"
SOME_FAILED, FILES_VANISHED, CONNECTION_LOST = 23, 24, (10, 12, 30, 35, 255)  # rsync's exit codes
RETRY_PAUSES = (0, 1, 2, 4, 8, 15, 30)  # seconds
COMMAND = (
    *("rsync", "--recursive", "--links", "--times", "--protect-args", "--info=progress2"),
    "--blocking-io",  # the `cat` in rsync_shell.sh fails on a non-blocking output that is full
    # rsync splits this by rules of its own, so the words travel in variables. -p skips BASH_ENV.
    """--rsh=bash --norc -p -c 'source "$LAUNCHER_RSYNC_SHELL"'""",
)


class _Outcome(NamedTuple):
    exit_code: int
    complaint: str
    has_begun: bool


class Rsync:
    """In an upload's arguments, a path on `host` is written `cluster:PATH`."""

    def __init__(self, host: str, ssh: list[str], environment: dict[str, str]) -> None:
        self._host = host
        self._environment = environment | {
            "LAUNCHER_SSH": shlex.join(ssh),
            "LAUNCHER_RSYNC_SHELL": str(Path(__file__).with_name("rsync_shell.sh")),
        }

    def upload(self, arguments: list[str], folder: Path, notify: Notify | None = None) -> None:
        self._retry(lambda: self._run(arguments, folder, notify), notify)

    def download(
        self,
        source: Path,
        target: Path,
        options: list[str],
        notify: Notify | None,
        *,
        skip_private: bool = False,
    ) -> None:
        """Copies the content of the folder `source` into `target`."""
        target.mkdir(parents=True, exist_ok=True)
        report = (lambda news: notify(f"downloading from {self._host}: {news}")) if notify else None

        def attempt() -> _Outcome:
            for partial in list(target.glob(f"**/{PARTIAL}/*")) if KEEP_PARTIAL in options else ():
                if is_sparse(partial.stat()):  # appending would fill its holes
                    continue
                final = partial.parents[1] / partial.name
                outcome = self._complete(source / final.relative_to(target), partial, final, report)
                if outcome.exit_code in CONNECTION_LOST:
                    return outcome
            outcome = self._run([*options, f"{_literal(source)}/", "./"], target, report)
            faults = re.findall(r"(?m)^rsync: .*", outcome.complaint)
            only_private = faults and all(re.search(r"send_files failed.*\(13\)$", each) for each in faults)
            is_whole = skip_private and outcome.exit_code == SOME_FAILED and only_private
            return outcome._replace(exit_code=0) if is_whole else outcome

        self._retry(attempt, report)

    def _complete(self, source: Path, partial: Path, final: Path, notify: Notify | None) -> _Outcome:
        """Left to itself, rsync would search the file for known blocks, which is several times slower."""
        size = partial.stat().st_size
        outcome = self._run(
            ["--append-verify", _literal(source), f"./{partial.name}"], partial.parent, notify
        )
        if outcome.exit_code == 0 and partial.stat().st_size > size:
            partial.replace(final)
            with contextlib.suppress(OSError):  # it may hold another file
                partial.parent.rmdir()
        return outcome

    def _retry(self, attempt: Callable[[], _Outcome], notify: Notify | None) -> None:
        """Only a copy that had begun is retried, so a host that is down is reported at once."""
        outcome = attempt()
        for pause in RETRY_PAUSES if outcome.has_begun else ():
            if outcome.exit_code not in CONNECTION_LOST:
                break
            if notify:
                notify("the connection was lost; trying again")
            time.sleep(pause)
            outcome = attempt()
        if outcome.exit_code not in (0, FILES_VANISHED):
            raise self._error(outcome)

    def _error(self, outcome: _Outcome) -> TargetError:
        if re.search("protect-args|--info", outcome.complaint):
            return TargetError("a remote cluster needs rsync 3.1 or newer; on a Mac, `brew install rsync`")
        lines = outcome.complaint.splitlines() or [f"exit code {outcome.exit_code}"]
        # A login may print a banner to standard error too.
        cause = next((line for line in lines if line.startswith(("rsync: ", "ssh: "))), lines[0])
        message = f"rsync with {self._host} failed: {cause}"
        if re.search(r"change_dir .*\(2\)$", cause):
            return NoSuchFolder(message)
        return Unreachable(message) if outcome.exit_code in CONNECTION_LOST else TargetError(message)

    def _run(self, arguments: list[str], folder: Path, notify: Notify | None) -> _Outcome:
        import tempfile

        # Into a file: ssh's master connection would hold a pipe open for ever.
        with tempfile.TemporaryFile() as complaints:
            try:
                process = subprocess.Popen(
                    [*COMMAND, *arguments],
                    cwd=folder,
                    env=self._environment,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=complaints,
                    text=True,
                    errors="replace",
                )
            except FileNotFoundError:
                raise TargetError("a remote cluster needs rsync on this machine; install it") from None
            has_begun, last_told = False, time.monotonic()
            with process:
                for line in process.stdout or ():
                    if progress := re.search(r"(\d+%)\s+(\S+/s)", line):
                        has_begun = True
                        if notify and time.monotonic() - last_told > 2:
                            last_told = time.monotonic()
                            notify(f"{progress[1]} at {progress[2]}")
            complaints.seek(0)
            return _Outcome(process.returncode, complaints.read().decode(errors="replace").strip(), has_begun)


def _literal(source: Path) -> str:
    """The far side expands wildcards in a source, even with --protect-args."""
    text = str(source)
    return "cluster:" + (re.sub(r"[][*?\\]", r"\\\g<0>", text) if re.search(r"[*?[]", text) else text)

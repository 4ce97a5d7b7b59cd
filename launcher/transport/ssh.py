"""A cluster over the system's ssh and rsync, so that jump hosts, keys and MFA work as they do by hand."""

import hashlib
import os
import re
import shlex
import subprocess
import tempfile
import time
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from launcher.errors import TargetError
from launcher.model.pipeline import Cluster
from launcher.runtimes.base import Notify
from launcher.transport.base import Transport, Unreachable
from launcher.transport.environment import CLIENT_SETTINGS, INHERITED, job_environment

DEFAULTS = {"ControlPersist": "10m", "ServerAliveInterval": "15", "ConnectTimeout": "30"}
NOT_SET = (None, "no", "none", "false", "0")
RSYNC_FILES_VANISHED, RSYNC_BROKEN_LINK = 24, (10, 12, 30, 35, 255)

# Many clusters put Slurm on PATH in a login profile, which ssh does not read for a command.
REMOTE_PRELUDE = f"""
hash sbatch 2>/dev/null || {{ source /etc/profile; source ~/.bash_profile; }} >/dev/null 2>&1
for name in $(compgen -e); do
  case $name in {" | ".join(CLIENT_SETTINGS)}) ;; {" | ".join(INHERITED)}) export -n "$name" ;; esac
done"""


class SshTransport(Transport):
    is_remote = True

    def __init__(self, cluster: Cluster, hidden: frozenset[str]) -> None:
        assert cluster.host
        self._cluster, self._host = cluster, cluster.host
        self._environment = job_environment(hidden)

    @property
    def name(self) -> str:
        return self._host

    def prelude(self) -> str:
        return REMOTE_PRELUDE

    @cached_property
    def _ssh(self) -> list[str]:
        """The user's own settings win, and above all their master connection, which may have passed MFA."""
        cluster = self._cluster
        command = ["ssh"]
        for flag, value in (("-l", cluster.user), ("-p", cluster.port), ("-i", cluster.identity)):
            command += [flag, os.path.expanduser(str(value))] if value else []
        for option in cluster.ssh_options:
            command += ["-o", option]
        shown = subprocess.run(
            [*command, "-G", "--", self._host], capture_output=True, text=True, check=False
        )
        if shown.returncode:
            raise TargetError(
                f"ssh does not accept the settings of cluster {cluster.name}: {shown.stderr.strip()}"
            )
        settings = {
            key: value for key, _, value in (line.partition(" ") for line in shown.stdout.splitlines())
        }
        ours = {key: value for key, value in DEFAULTS.items() if settings.get(key.lower()) in NOT_SET}
        if settings.get("controlpath") in NOT_SET:
            ours["ControlPath"] = str(
                _socket_folder() / hashlib.sha256(shown.stdout.encode()).hexdigest()[:16]
            )
        # A forwarding or a command that the user's config sets up for log-ins would break ours.
        ours |= {"ControlMaster": "auto", "RemoteCommand": "none", "ClearAllForwardings": "yes"}
        return command + [word for key, value in ours.items() for word in ("-o", f"{key}={value}")]

    def _run_bash(self, script: bytes, timeout: float | None) -> "subprocess.CompletedProcess[bytes]":
        # Into a file: the master connection, or its jump host, would hold a pipe open for ever.
        with tempfile.TemporaryFile() as complaints:
            done = subprocess.run(
                [*self._ssh, "-T", "--", self._host, "bash -s"],  # the login shell may be tcsh
                input=script,
                stdout=subprocess.PIPE,
                stderr=complaints,
                timeout=timeout,
                env=self._environment,
                check=False,
            )
            complaints.seek(0)
            done.stderr = complaints.read()
        return done

    def _explain(self, complaint: str) -> str:
        said = complaint.splitlines()[-1] if complaint else "the connection was lost"
        return f"cannot reach {self._host} over ssh: {said.rstrip('.')}; see that `ssh {self._host}` works"

    def send_folder(self, base: Path, relative: Path, target_base: str, leave_out: str) -> None:
        self._rsync(
            ["--relative", f"--exclude={leave_out}", f"./{relative}", self._remote(f"{target_base}/")], base
        )

    def send_file(self, source: Path, target: Path, notify: Notify) -> None:
        # --fuzzy builds on the project's last snapshot, so a small edit is a small upload.
        options = ["--fuzzy", "--compress", "--progress", f"./{source.name}", self._remote(str(target))]
        self._rsync(options, source.parent, notify)

    def fetch_folder(
        self, source: Path, target: Path, *, grows_only: bool, leave_out: Sequence[str] = ()
    ) -> None:
        target.mkdir(parents=True, exist_ok=True)
        options = [*(["--append"] if grows_only else []), *(f"--exclude={pattern}" for pattern in leave_out)]
        # The far side expands wildcards in a source, even with --protect-args.
        literal = re.sub(r"[][*?\\]", r"\\\g<0>", str(source)) if re.search(r"[*?[]", str(source)) else source
        self._rsync([*options, self._remote(f"{literal}/"), "./"], target)

    def interactive(self, command: list[str]) -> int:
        # Hex, because the login shell may be one with other rules of quoting.
        script = f"{REMOTE_PRELUDE}\nexec {shlex.join(command)}"
        spelled = "".join(f"\\x{byte:02x}" for byte in os.fsencode(script))
        remote = f"""bash -c 'eval "$(printf "{spelled}")"'"""
        terminal = "-t" if os.isatty(0) else "-T"
        return subprocess.call([*self._ssh, terminal, "--", self._host, remote], env=self._environment)

    def _remote(self, path: str) -> str:
        return f"cluster:{path}"

    def _rsync(self, arguments: list[str], folder: Path, notify: Notify | None = None) -> None:
        # rsync splits its shell command by rules of its own, so the words travel in variables.
        environment = self._environment | {
            "LAUNCHER_SSH": shlex.join([*self._ssh, "-T", "--", self._host]),
            "LAUNCHER_RSYNC_SHELL": str(Path(__file__).with_name("rsync_shell.sh")),
        }
        shell = """bash -c 'source "$LAUNCHER_RSYNC_SHELL"'"""
        command = ["rsync", "--recursive", "--links", "--times", "--protect-args", "--rsh", shell, *arguments]
        with tempfile.TemporaryFile() as complaints:
            try:
                process = subprocess.Popen(
                    command,
                    cwd=folder,
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=complaints,
                    text=True,
                    errors="replace",
                )
            except FileNotFoundError:
                raise TargetError("a remote cluster needs rsync on this machine; install it") from None
            with process:
                self._relay_progress(process, notify)
            complaints.seek(0)
            said = complaints.read().decode(errors="replace").strip().splitlines()
        if process.returncode not in (0, RSYNC_FILES_VANISHED):
            if any("protect-args" in line for line in said):
                raise TargetError(
                    "a remote cluster needs rsync 3 at both ends; on a Mac, `brew install rsync`"
                )
            kind = Unreachable if process.returncode in RSYNC_BROKEN_LINK else TargetError
            raise kind(f"rsync with {self._host} failed: {said[0] if said else process.returncode}")

    def _relay_progress(self, process: "subprocess.Popen[str]", notify: Notify | None) -> None:
        assert process.stdout
        last_told = time.monotonic()
        for line in process.stdout:
            progress = re.search(r"(\d+%)\s+(\S+/s)", line)
            if progress and notify and time.monotonic() - last_told > 1:
                last_told = time.monotonic()
                notify(f"uploading the project to {self._host}: {progress[1]} at {progress[2]}")


def _socket_folder() -> Path:
    """Short, because a socket's path holds about a hundred bytes."""
    folder = Path(f"/tmp/launcher-ssh-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise TargetError(f"{folder} is open to other users, so ssh cannot be shared through it; remove it")
    return folder

"""A cluster over the system's ssh and rsync, so that jump hosts, keys and MFA work as they do by hand."""

import json
import os
import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, get_type_hints

from launcher.agent import files, wire
from launcher.agent.login.serve import MARK
from launcher.errors import Notify, TargetError
from launcher.model.names import short_hash
from launcher.model.pipeline import Cluster
from launcher.plan.shell import assignments
from launcher.transport.base import Transport, Unreachable, no_python
from launcher.transport.environment import CLIENT_SETTINGS, NOT_INHERITED, job_environment
from launcher.transport.questions import BOOTSTRAP, Question, request_for
from launcher.transport.rsync import KEEP_PARTIAL, Rsync

DEFAULTS = {"ControlPersist": "10m", "ServerAliveInterval": "15", "ConnectTimeout": "30"}
NO_PYTHON = "launcher-has-no-python"
NOT_SET = (None, "no", "none", "false", "0")


class SshTransport(Transport):
    is_remote = True

    def __init__(self, cluster: Cluster, hidden: frozenset[str]) -> None:
        assert cluster.host
        self._cluster, self.name = cluster, cluster.host
        self.environment = job_environment(hidden)

    def _prelude(self) -> str:
        patterns = assignments(dropped="|".join(NOT_INHERITED), kept="|".join(CLIENT_SETTINGS))
        lines = [patterns, Path(__file__).with_name("ssh_login.sh").read_text(encoding="utf-8")]
        if name := self._cluster.slurm_cluster:
            lines.append(f"export SLURM_CLUSTERS={shlex.quote(name)}")
        return "\n".join(lines)

    def _settle(self, questions: Sequence[Question[Any]], timeout: float | None) -> None:
        """bash reads one compound command from its input, and leaves the rest to Python."""
        python = shlex.quote(self._cluster.python)
        program = f"import sys\nif sys.version_info < (3, 6): sys.exit({NO_PYTHON!r})\n{BOOTSTRAP}"
        start = f"command -v {python} >/dev/null || echo {NO_PYTHON} >&2\n"
        start += f"exec {python} -E -S -c {shlex.quote(program)}"
        done = self._run_bash(
            os.fsencode(f"{{\n{self._prelude()}\n{start}\n}}\n") + request_for(questions), timeout
        )
        reply, is_whole, _ = done.stdout.partition(MARK)[2].partition(b"\0")
        if not is_whole:
            complaint = done.stderr.decode(errors="replace").strip()
            if NO_PYTHON in complaint:
                raise no_python(self.name, self._cluster.python)
            raise Unreachable(self._explain(complaint))
        answers, error = json.loads(os.fsdecode(reply))
        if error:
            raise OSError(error)
        for question, answer in zip(questions, answers, strict=True):
            question.answer = wire.typed(get_type_hints(question.function)["return"], answer)

    @cached_property
    def _ssh(self) -> list[str]:
        """The ssh command. The user's settings win, so a master connection that passed MFA is reused."""
        cluster = self._cluster
        command = ["ssh"]
        for flag, value in (("-l", cluster.user), ("-p", cluster.port), ("-i", cluster.identity)):
            command += [flag, os.path.expanduser(str(value))] if value else []
        for option in cluster.ssh_options:
            command += ["-o", option]
        shown = subprocess.run([*command, "-G", "--", self.name], capture_output=True, text=True, check=False)
        if shown.returncode:
            raise TargetError(
                f"ssh does not accept the settings of cluster {cluster.name}: {shown.stderr.strip()}"
            )
        settings = {
            key: value for key, _, value in (line.partition(" ") for line in shown.stdout.splitlines())
        }
        ours = {key: value for key, value in DEFAULTS.items() if settings.get(key.lower()) in NOT_SET}
        if settings.get("controlpath") in NOT_SET:
            ours["ControlPath"] = str(_socket_folder() / short_hash(shown.stdout.encode(), 16))
        # A forwarding or a command that the user's config sets up for log-ins would break ours.
        ours |= {"ControlMaster": "auto", "RemoteCommand": "none", "ClearAllForwardings": "yes"}
        return command + [word for key, value in ours.items() for word in ("-o", f"{key}={value}")]

    def _run_bash(self, script: bytes, timeout: float | None) -> "subprocess.CompletedProcess[bytes]":
        # stderr goes to a file, because the master connection or a jump host would keep a pipe open forever.
        with tempfile.TemporaryFile() as complaints:
            done = subprocess.run(
                [*self._ssh, "-T", "--", self.name, "bash -s"],  # the login shell may be tcsh
                input=script,
                stdout=subprocess.PIPE,
                stderr=complaints,
                timeout=timeout,
                env=self.environment,
                check=False,
            )
            complaints.seek(0)
            done.stderr = complaints.read()
        return done

    def _explain(self, complaint: str) -> str:
        said = complaint.splitlines()[-1] if complaint else "the connection was lost"
        if "Traceback (most recent call last)" in complaint:
            return f"the launcher's agent failed on {self.name}: {said}"
        return f"cannot reach {self.name} over ssh: {said.rstrip('.')}; check that `ssh {self.name}` works"

    def send_folder(self, base: Path, relative: Path, target_base: str, leave_out: str) -> None:
        # Only its owner may set the time of a job_dir that a group shares.
        options = ["--relative", "--omit-dir-times", f"--exclude={leave_out}"]
        self._rsync.upload([*options, f"./{relative}", f"cluster:{target_base}/"], base)

    def send_file(self, source: Path, target: Path, notify: Notify) -> None:
        # --fuzzy builds on the project's last snapshot, so a small edit is a small upload.
        options = ["--fuzzy", "--compress", KEEP_PARTIAL, f"./{source.name}", f"cluster:{target}"]
        self._rsync.upload(options, source.parent, lambda news: notify(f"uploading to {self.name}: {news}"))

    def fetch_folder(self, source: Path, target: Path, notify: Notify) -> None:
        self.ask_patiently(files.refresh_files, str(source))
        self._rsync.download(source, target, [KEEP_PARTIAL, "--sparse"], notify)

    def fetch_paths(self, source: Path, names: Sequence[str], target: Path, notify: Notify) -> None:
        self.settle([Question(files.refresh_files, str(source / name)) for name in names], timeout=None)
        with tempfile.NamedTemporaryFile() as listing:
            listing.write(b"".join(os.fsencode(f"./{name}\0") for name in names))
            listing.flush()
            options = [KEEP_PARTIAL, "--sparse", "--from0", f"--files-from={listing.name}"]
            self._rsync.download(source, target, options, notify)

    def mirror_records(
        self,
        source: Path,
        target: Path,
        notify: Notify | None,
        *,
        with_logs: bool,
        skip_private: bool = False,
    ) -> None:
        """Logs grow in place, so the login node may know an old size until it opens them."""
        opening = (
            f"find -H {shlex.quote(str(source))} -name '*.log' -type f -exec head -c0 {{}} + &>/dev/null"
        )
        far_side = _bash_line(f'{opening}; exec rsync "$@"') + " bash"
        logs = f"--rsync-path={far_side}" if with_logs else "--exclude=rank-*.log"
        self._rsync.download(
            source, target, ["--append", "--exclude=.*", logs], notify, skip_private=skip_private
        )

    def command_line(self, command: list[str], *, terminal: bool) -> list[str]:
        remote = _bash_line(f"{self._prelude()}\nexec {shlex.join(command)}")
        return [*self._ssh, "-t" if terminal else "-T", "--", self.name, remote]

    @cached_property
    def _rsync(self) -> Rsync:
        return Rsync(self.name, [*self._ssh, "-T", "--", self.name], self.environment)


def _bash_line(script: str) -> str:
    """The script is sent as hex escapes, because the login shell (tcsh, say) may quote differently."""
    spelled = "".join(f"\\x{byte:02x}" for byte in os.fsencode(script))
    return f"""bash -c 'eval "$(printf "{spelled}")"'"""


def _socket_folder() -> Path:
    """Under /tmp, because a socket's path is limited to about 100 bytes."""
    folder = Path(f"/tmp/launcher-ssh-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise TargetError(
            f"{folder} is accessible to other users, so it is not a safe place for ssh's control socket; "
            "remove that folder"
        )
    return folder

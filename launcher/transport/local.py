"""This machine as the target: a local run, or Slurm from its login node."""

import os
import shutil
import subprocess
from pathlib import Path

from launcher.errors import Notify
from launcher.store.files import draft_of, link_or_copy
from launcher.transport.base import NoSuchFolder, Transport
from launcher.transport.environment import job_environment


class LocalTransport(Transport):
    name = "this machine"

    def __init__(self, hidden: frozenset[str], slurm_cluster: str | None = None) -> None:
        self.environment = job_environment(hidden) | (
            {"SLURM_CLUSTERS": slurm_cluster} if slurm_cluster else {}
        )

    def _run_bash(self, script: bytes, timeout: float | None) -> "subprocess.CompletedProcess[bytes]":
        return subprocess.run(
            ["bash", "-s"],
            input=script,
            capture_output=True,
            timeout=timeout,
            env=self.environment,
            start_new_session=True,  # Ctrl-C must not cut a submission in half
            check=False,
        )

    def send_folder(self, base: Path, relative: Path, target_base: str, leave_out: str) -> None:
        ignore = shutil.ignore_patterns(leave_out)
        shutil.copytree(base / relative, target_base / relative, ignore=ignore, dirs_exist_ok=True)

    def send_file(self, source: Path, target: Path, notify: Notify) -> None:
        with draft_of(target) as draft:
            link_or_copy(source, draft)
            draft.replace(target)

    def fetch_folder(self, source: Path, target: Path, notify: Notify) -> None:
        if not source.is_dir():
            raise NoSuchFolder(f"{self.name} has no {source}")
        target.mkdir(parents=True, exist_ok=True)
        for folder, subfolders, files in os.walk(source):
            copy = target / os.path.relpath(folder, source)
            copy.mkdir(exist_ok=True)
            links = [name for name in subfolders if os.path.islink(f"{folder}/{name}")]
            for name in (*files, *links):
                if os.path.islink(path := f"{folder}/{name}") or os.path.isfile(path):
                    (copy / name).unlink(missing_ok=True)
                    shutil.copy2(path, copy / name, follow_symlinks=False)

    def command_line(self, command: list[str], *, terminal: bool) -> list[str]:
        return command

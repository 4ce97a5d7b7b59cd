"""The test cluster, as the soak uses it and breaks it."""

import contextlib
import fcntl
import math
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import yaml

from tests.support.project import COMMAND, REPOSITORY, processes_of

CLUSTER = str(REPOSITORY / ".ci/cluster")
NODES = ("n1", "n2", "n3")
SPARE_NODE = "n4"  # alone in the partition `cpu`, so no other run dies with it


class Cluster:
    def __init__(self, *site: str) -> None:
        """`site` is "strict" for the strict one."""
        listing = subprocess.run(
            [CLUSTER, *site, "as", "env", "-0"], capture_output=True, text=True, check=True
        ).stdout
        self.environment = dict(entry.split("=", 1) for entry in listing.split("\0") if "=" in entry)
        self.environment.pop("PYTHONDONTWRITEBYTECODE", None)
        self.user = pwd.getpwnam(self.environment["USER"])
        self.folder = Path(tempfile.mkdtemp(prefix="soak-", dir=self.environment["LAUNCHER_TEST_SHARE"]))
        os.chown(self.folder, self.user.pw_uid, self.user.pw_gid)
        self.last_restart = -math.inf  # when it ended; infinite while one is under way
        self._restarting = threading.Lock()

    def start(self, *command: str, cwd: Path, **more: str) -> "subprocess.Popen[str]":
        return subprocess.Popen(
            command,
            cwd=cwd,
            env=self.environment | more,
            user=self.user.pw_uid,
            group=self.user.pw_gid,
            extra_groups=os.getgrouplist(self.user.pw_name, self.user.pw_gid),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def make_project(self, name: str, **files: object) -> Path:
        """Writes each keyword as NAME.yaml in the folder's `project`."""
        folder = self.folder / name
        (folder / "project").mkdir(parents=True)
        for file, content in files.items():
            (folder / f"project/{file}.yaml").write_text(yaml.safe_dump(content))
        os.chown(folder, self.user.pw_uid, self.user.pw_gid)
        return folder

    def launcher(self, folder: Path, *arguments: str) -> "subprocess.Popen[str]":
        home = str(folder / "home")
        return self.start(*COMMAND, *arguments, cwd=folder / "project", LAUNCHER_HOME=home, SOAK_TOKEN="s0ak")

    def restart(self, daemon: str) -> None:
        with self._restarting:
            self.last_restart = math.inf
            subprocess.run([CLUSTER, "restart", daemon], capture_output=True, check=True)
            self.last_restart = time.monotonic()

    @contextlib.contextmanager
    def alone_on(self, node: str) -> Iterator[None]:
        """The tests take turns on n5 by the same lock."""
        path = self.folder.parent / f"{node}.lock"
        with open(path, "w") as lock:
            os.chown(path, self.user.pw_uid, self.user.pw_gid)
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def reboot_spare_node(self, job: str, run_id: str) -> None:
        """As a power cut would: nothing there gets to record or remove anything."""
        with self._restarting:
            subprocess.run([CLUSTER, "stop", SPARE_NODE], capture_output=True, check=True)
            try:
                kill_job_on(SPARE_NODE, job)
                self._set_spare_node("State=DOWN", "Reason=soak")
                for path in Path(self.environment["LAUNCHER_TEST_NODE_TMP"], SPARE_NODE).glob(f"*{run_id}*"):
                    shutil.rmtree(path, ignore_errors=True)
            finally:
                self._set_spare_node("State=RESUME")
                subprocess.run([CLUSTER, "start", SPARE_NODE], capture_output=True, check=False)

    def _set_spare_node(self, *settings: str) -> None:
        command = ["scontrol", "update", f"NodeName={SPARE_NODE}", *settings]
        subprocess.run(command, env=self.environment, capture_output=True, check=False)

    def revive_nodes(self) -> None:
        """Under this load slurmd 22.05 crashes now and then. That counts as one more restart."""
        while True:
            time.sleep(1)
            running = subprocess.run(["pgrep", "-a", "slurmd"], capture_output=True, text=True, check=False)
            for node in (node for node in NODES if f"-N {node}" not in running.stdout):
                print(f"the slurmd of {node} has crashed; starting it again", flush=True)
                self.restart(node)

    def listing(self, *command: str) -> str:
        with self._restarting:
            return self.start(*command, cwd=self.folder).communicate()[0]

    def has_leftovers(self, run_id: str, target: str) -> bool:
        temporary = [
            Path("/tmp"),
            Path("/var/tmp"),
            *Path(self.environment["LAUNCHER_TEST_NODE_TMP"]).iterdir(),
        ]
        query = (
            ("docker", "ps", "-a", "--format={{.Labels}}") if target == "docker" else ("squeue", "-h", "-o%j")
        )
        for _ in range(60):
            files = [path for folder in temporary for path in folder.glob(f"sandbox-{run_id}*")]
            files += self.folder.glob(f"jobs/{run_id}/secrets/*")
            left = files or processes_of(run_id) or (target != "host" and run_id in self.listing(*query))
            if not left:
                return False
            time.sleep(0.5)
        print(f"left by {run_id}: {left}", flush=True)
        return True

    def containers(self) -> set[str]:
        return set(self.listing("docker", "ps", "--all", "--quiet").split())


def job_processes_on(node: str, job: str) -> set[int]:
    """With the node's slurmstepds, whose titles may be cut short. Each node has its own UTS namespace."""

    def namespace(pid: int) -> str | None:
        with contextlib.suppress(OSError):
            return os.readlink(f"/proc/{pid}/ns/uts")
        return None

    of_job = {*processes_of(f"SLURM_JOB_ID={job}\0"), *processes_of("slurmstepd: [")}
    spaces = {namespace(pid) for pid in of_job & set(processes_of(f"SLURMD_NODENAME={node}\0"))} - {None}
    return {pid for pid in of_job if namespace(pid) in spaces}


def kill_job_on(node: str, job: str) -> None:
    """All are stopped first, so that none reacts to another's death."""
    stopped: set[int] = set()
    while found := job_processes_on(node, job) - stopped:
        stopped |= found
        _signal(found, signal.SIGSTOP)
    _signal(stopped, signal.SIGKILL)


def _signal(pids: set[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)

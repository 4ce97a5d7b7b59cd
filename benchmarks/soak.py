"""Many runs under random KILLs and daemon restarts: python -m benchmarks.soak [--runs N] [--seed N]

Run it as root with the test cluster up. The runs are its test user's, who must be able to read this
Python and this checkout. The seed fixes the faults, though not the moment at which each one lands.
"""

import argparse
import contextlib
import json
import math
import os
import pwd
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import yaml

from tests.support.index import Index
from tests.support.project import COMMAND, REPOSITORY, processes_of

CLUSTER = str(REPOSITORY / ".ci/cluster")
FAULTS = ("none", "installer", "rank", "supervisor", "launcher", "daemon", "allocation")
WRONGS = (
    "false successes",
    "hangs",
    "doubled tasks",
    "unreadable records",
    "leftovers",
    "failures with no fault",
)
SHAPES = {"a": (2, 2), "b": (1, 3), "c": (1, 2), "d": (1, 2)}
WORK = """echo began >> "$SANDBOX_OUTPUT/$RANK"; greeter; (setsid sleep 600 &); sleep 0.2
echo done >> "$SANDBOX_OUTPUT/$RANK" """
PATIENCE = 180
SRUN_BACK_OFF = 130  # seconds that srun sleeps if it asks for a step just after the controller has restarted
NODES = ("n1", "n2", "n3")
CROWD = 2500


class Cluster:
    def __init__(self) -> None:
        listing = subprocess.run(
            [CLUSTER, "as", "env", "-0"], capture_output=True, text=True, check=True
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

    def containers(self) -> set[str]:
        return set(self.listing("docker", "ps", "--all", "--quiet").split())


class Trial:
    """One run, one fault, and the audit of what came of it."""

    def __init__(self, cluster: Cluster, index: Index, number: int, seed: int) -> None:
        self.cluster, self.random = cluster, random.Random(f"{seed}-{number}")
        targets = {
            "host": 10,
            "docker": 5,
            "slurm": 4,
            "hold": 2,
            "pack": 1,
            "pyxis": int("LAUNCHER_TEST_PYXIS" in cluster.environment),
        }
        self.target = self.random.choices(list(targets), list(targets.values()))[0]
        self.is_local = self.target in ("host", "docker")
        self.is_shared = self.target in ("hold", "pack")
        has_supervisor = self.is_local or self.is_shared  # there, it is the runner
        self.fault = self.random.choices(
            FAULTS, [4, 3, 3, 3 * has_supervisor, 4, 1.5 * (self.target != "host"), 4 * self.is_shared]
        )[0]
        self.hold = f"soak-{os.getpid()}-{number}-hold"
        self.has_struck = False
        self.folder = self._write_project(str(number), index)

    def _write_project(self, name: str, index: Index) -> Path:
        image = {"docker": "LAUNCHER_TEST_IMAGE", "pyxis": "LAUNCHER_TEST_SQSH"}.get(self.target)
        profile = {
            "backend": "local" if self.is_local else "slurm",
            "job_dir": str(self.cluster.folder / "jobs"),
            "slurm_config": {"container": self.cluster.environment[image]} if image else {},
            "environment": index.environment | {"TOKEN": "host:SOAK_TOKEN"}
            if self.random.random() < 0.5
            else index.environment,
        }
        # Only the task whose installer is to be killed needs pip to run; the others may share an install.
        slow = self.random.choice(list(SHAPES)) if self.fault == "installer" else None
        tasks = {
            name: {
                "inline": WORK,
                "reqs": "greeter" if name == slow else "greeter==1.0",
                "needs": [] if name in "ab" else ["a"],
                "slurm_config": {"nodes": nodes, "ntasks_per_node": ranks},
            }
            for name, (nodes, ranks) in SHAPES.items()
        }
        clusters = {"default": "s", "clusters": {"s": profile}}
        return self.cluster.make_project(name, p={"pipeline": {"tasks": tasks}}, clusters=clusters)

    def _run_id(self) -> str | None:
        return next((path.parent.name for path in self.folder.glob("home/runs/*/run.json")), None)

    def _victims(self, run_id: str) -> list[int]:
        if self.fault == "supervisor" and self.is_shared:
            ours = self.cluster.folder / f"jobs/{run_id}/submissions/1"
            return [pid for pid in processes_of("sandbox.hold.runner") if _works_in(pid, ours)]
        if self.fault == "supervisor":
            files = self.cluster.folder.glob(f"jobs/{run_id}/submissions/1/supervisor.pid")
            texts = [path.read_text() for path in files]
            return [int(text) for text in texts if text.strip() and _is_launcher(int(text))]
        signs = (
            ("/pip install", "sandbox.packages.install")
            if self.fault == "installer"
            else ("entry.sh", " (inline")
        )
        commands = processes_of(run_id)
        return [
            pid
            for pid, text in commands.items()
            if any(sign in text for sign in signs) and "srun" not in text
        ]

    def _strike(self, attached: "subprocess.Popen[str]") -> None:
        if self.fault == "launcher":
            time.sleep(self.random.uniform(0.1, 1.2))
            with contextlib.suppress(ProcessLookupError):
                os.killpg(attached.pid, signal.SIGKILL)
            self.has_struck = True
            return
        while attached.poll() is None and not self._run_id():
            time.sleep(0.02)
        time.sleep(self.random.uniform(0, 1.5))
        while self.fault != "none" and attached.poll() is None and not self.has_struck:
            if self.fault == "daemon":
                self.cluster.restart("dockerd" if self.target == "docker" else "slurmctld")
                self.has_struck = True
            elif self.fault == "allocation":
                ending = self.hold if self.target == "hold" else self._run_id() or "?"
                for line in self.cluster.listing("squeue", "-h", "-o%i %j").splitlines():
                    if line.endswith(ending):
                        self.cluster.listing("scancel", line.split()[0])
                        self.has_struck = True
            elif victims := self._victims(self._run_id() or "?"):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(self.random.choice(victims), signal.SIGKILL)
                    self.has_struck = True
            time.sleep(0.1)

    def _await(self, process: "subprocess.Popen[str]", began: float) -> tuple[str, str]:
        try:
            return process.communicate(timeout=PATIENCE)
        except subprocess.TimeoutExpired:
            if self.is_local or self.cluster.last_restart <= began:
                raise
            print(f"{self.folder}: slow after a restart; allowing for srun's back-off", flush=True)
            return process.communicate(timeout=2 * SRUN_BACK_OFF)

    def carry_out(self) -> tuple[list[str], int]:
        """What went wrong, and how many barriers its ranks came to."""
        began = time.monotonic()
        if self.target == "hold":
            self.cluster.listing("true")  # until no daemon is down
            sizes = ("--nodes=2", "--cpus=4", "--idle=10s")
            self.cluster.launcher(self.folder, "hold", "start", self.hold, *sizes).communicate()
        flags = {"hold": ["--in", self.hold], "pack": ["--pack=1"]}.get(self.target, [])
        attached = self.cluster.launcher(self.folder, "run", "p.yaml", *flags)
        striker = threading.Thread(target=self._strike, args=(attached,))
        striker.start()
        try:
            said = self._await(attached, began)[1]
            striker.join()
            run_id = self._run_id()
            if run_id is None:
                return ["false successes"] * (attached.returncode == 0) + self._await_idle_end(), 0
            self.cluster.listing("true")  # until no daemon is down
            waiting = self.cluster.launcher(self.folder, "wait", run_id, "--json")
            document, more = self._await(waiting, began)
        except subprocess.TimeoutExpired:
            attached.kill()
            self.cluster.launcher(self.folder, "cancel", "last")
            return ["hangs"], 0
        if waiting.returncode not in (0, 1) or "Traceback" in said + more:
            return ["unreadable records"], 0
        status = json.loads(document)
        was_disturbed = self.has_struck and self.fault != "launcher"
        was_disturbed |= self.target != "host" and self.cluster.last_restart > began
        never_began = self.fault == "launcher" and not any(task["attempts"] for task in status["tasks"])
        wrongs = self._audit(status, claims_success=0 in (attached.returncode, waiting.returncode))
        wrongs += ["failures with no fault"] * (
            waiting.returncode != 0 and not was_disturbed and not never_began
        )
        wrongs += ["leftovers"] * self._has_leftovers(run_id)
        wrongs += self._await_idle_end()
        if self.is_shared and waiting.returncode:
            wrongs += self._resume(status)
        return wrongs, sum(task["attempts"] for task in status["tasks"])

    def _await_idle_end(self) -> list[str]:
        for _ in range(PATIENCE):
            if self.target != "hold" or self.hold not in self.cluster.listing("squeue", "-h", "-o%j"):
                return []
            time.sleep(1)
        return ["leftovers"]

    def _resume(self, before: dict) -> list[str]:
        """Each task that had not succeeded has to run once more, and no other."""
        began, scratch = time.monotonic(), Path(before["scratch_dir"])
        for task in before["tasks"]:
            if task["state"] != "succeeded":
                shutil.rmtree(scratch / task["name"], ignore_errors=True)
        self.cluster.listing("true")
        resuming = self.cluster.launcher(self.folder, "resume", before["run_id"], "--json")
        try:
            document = self._await(resuming, began)[0]
        except subprocess.TimeoutExpired:
            self.cluster.launcher(self.folder, "cancel", "last")
            return ["hangs"]
        if resuming.returncode:
            return ["failures with no fault"] * (self.cluster.last_restart < began)
        status = json.loads(document)
        for task, earlier in zip(status["tasks"], before["tasks"], strict=True):
            task["attempts"] -= earlier["attempts"]
        return self._audit(status, claims_success=True)

    def _audit(self, status: dict, claims_success: bool) -> list[str]:
        wrongs, done = [], {}
        for task in status["tasks"]:
            nodes, ranks = SHAPES[task["name"]]
            notes = [path.read_text().split() for path in Path(status["scratch_dir"], task["name"]).glob("*")]
            done[task["name"]] = notes == [["began", "done"]] * (nodes * ranks)
            ran_unearned = notes and task["needs"] and not done["a"]
            if ran_unearned or ((claims_success or task["state"] == "succeeded") and not done[task["name"]]):
                wrongs.append("false successes")
            if task["attempts"] > 1 or any(lines.count("began") > 1 for lines in notes):
                wrongs.append("doubled tasks")
        return wrongs

    def _has_leftovers(self, run_id: str) -> bool:
        cluster = self.cluster
        temporary = [Path("/tmp"), *Path(cluster.environment["LAUNCHER_TEST_NODE_TMP"]).iterdir()]
        query = (
            ("docker", "ps", "-a", "--format={{.Labels}}")
            if self.target == "docker"
            else ("squeue", "-h", "-o%j")
        )
        for _ in range(60):
            files = [path for folder in temporary for path in folder.glob(f"sandbox-{run_id}*")]
            files += cluster.folder.glob(f"jobs/{run_id}/secrets/*")
            left = (
                files or processes_of(run_id) or (self.target != "host" and run_id in cluster.listing(*query))
            )
            if not left:
                return False
            time.sleep(0.5)
        print(f"left by {run_id}: {left}", flush=True)
        return True


def crowd(cluster: Cluster) -> list[str]:
    """Thousands of short ranks on a busy machine, with no fault: for races too rare for the trials."""
    task = {"inline": "true", "slurm_config": {"array": f"1-{CROWD}%12", "ntasks_per_node": 4, "time": "1"}}
    folder = cluster.make_project("crowd", p={"pipeline": {"tasks": {"a": task}}})
    attached = cluster.launcher(folder, "run", "p.yaml", "--json")
    (outcome,) = json.loads(attached.communicate()[0])["tasks"]
    wrong = "hangs" if "time limit" in (outcome["reason"] or "") else "failures with no fault"
    return [wrong] * (CROWD - outcome["shards"]["succeeded"])


def _works_in(pid: int, folder: Path) -> bool:
    try:
        return Path(f"/proc/{pid}/cwd").samefile(folder)
    except OSError:
        return False


def _is_launcher(pid: int) -> bool:
    try:
        return b"launcher" in Path(f"/proc/{pid}/cmdline").read_bytes()
    except OSError:
        return False


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--runs", type=int, default=240)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--at-once", type=int, default=4)
    options = parser.parse_args()
    if os.getuid():
        parser.error("it restarts the test cluster's daemons, which takes root")
    cluster, index = Cluster(), Index()
    threading.Thread(target=cluster.revive_nodes, daemon=True).start()
    trials = [Trial(cluster, index, number, options.seed) for number in range(options.runs)]
    wrongs: Counter[str] = Counter()
    containers = cluster.containers()
    rounds = 0
    with ThreadPoolExecutor(options.at_once) as pool:
        for trial, (found, barriers) in zip(trials, pool.map(Trial.carry_out, trials), strict=True):
            wrongs.update(found)
            rounds += barriers
            if found:
                print(f"{trial.folder}: {trial.target}, {trial.fault}: {', '.join(found)}", flush=True)
    index.close()
    wrongs["leftovers"] += len(cluster.containers() - containers)
    wrongs.update(crowd(cluster))
    struck = Counter(trial.fault for trial in trials if trial.has_struck)
    print(f"{len(trials)} runs, {rounds} barrier rounds, seed {options.seed}; then {CROWD} shards")
    print(f"targets: {dict(Counter(trial.target for trial in trials))}\nfaults that landed: {dict(struck)}")
    print("\n".join(f"{name}: {wrongs[name]}" for name in WRONGS))
    if not wrongs.total():
        shutil.rmtree(cluster.folder, ignore_errors=True)
    return 1 if wrongs.total() else 0


if __name__ == "__main__":
    sys.exit(main())

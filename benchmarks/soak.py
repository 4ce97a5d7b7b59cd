"""Many runs under random KILLs and daemon restarts: python -m benchmarks.soak [--runs N] [--faults A,B]

Run it as root with the test cluster up. The runs are its test user's, who must be able to read this
Python and this checkout. The seed fixes the faults, though not the moment at which each one lands.
"""

import argparse
import contextlib
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.soak_cluster import SPARE_NODE, Cluster
from benchmarks.soak_services import SERVICE_FAULTS, ServiceTrial
from tests.support.index import Index
from tests.support.project import processes_of

FAULTS = ("none", "installer", "rank", "supervisor", "launcher", "daemon", "allocation")
# Every soak has each of these in a hold and in a pack. A task's reason must then hold these words.
SHARED_FAULTS = {
    "allocation": "was released or cancelled",
    "preemption": "was preempted",
    "timeout": "reached its time limit",
    "node": "ended with a node failure",
    "supervisor": "runner",
    "submission": "",
}
# These need a node that no other run is on: its name and its partition.
OWN_NODES = {"preemption": ("n5", "preemptible"), "node": (SPARE_NODE, "cpu")}
WRONGS = (
    "false successes",
    "wrong reasons",
    "hangs",
    "doubled tasks",
    "lost scores",
    "unreadable records",
    "leftovers",
    "failures with no fault",
)
SHAPES = {"a": (2, 2), "b": (1, 3), "c": (1, 2), "d": (1, 2)}
WORK = """echo began >> "$SANDBOX_OUTPUT/$RANK"; greeter; (setsid sleep 600 &); sleep 0.2
while [[ $SANDBOX_TASK == c && -e $SOAK_BRAKE ]]; do sleep 0.2; done
echo done >> "$SANDBOX_OUTPUT/$RANK" """
PATIENCE = 180
SRUN_BACK_OFF = 130  # seconds that srun sleeps if it asks for a step just after the controller has restarted
CROWD = 2500


class Trial:
    """One run, one fault, and the audit of what came of it."""

    def __init__(
        self, cluster: Cluster, index: Index, number: int, seed: int, given: tuple[str, str] | None = None
    ) -> None:
        """`given` is its target and its fault, which are otherwise drawn."""
        self.cluster, self.random = cluster, random.Random(f"{seed}-{number}")
        targets = {
            "host": 10,
            "docker": 5,
            "slurm": 4,
            "hold": 2,
            "pack": 1,
            "pyxis": int("LAUNCHER_TEST_PYXIS" in cluster.environment),
        }
        self.target = given[0] if given else self.random.choices(list(targets), list(targets.values()))[0]
        self.is_local = self.target in ("host", "docker")
        self.is_shared = self.target in ("hold", "pack")
        has_supervisor = self.is_local or self.is_shared  # there, it is the runner
        self.fault = self.random.choices(
            FAULTS, [4, 3, 3, 3 * has_supervisor, 4, 1.5 * (self.target != "host"), 4 * self.is_shared]
        )[0]
        if given:
            self.fault = given[1]
        self.node, self.partition = OWN_NODES.get(self.fault, (None, None))
        self.shapes = dict.fromkeys(SHAPES, (1, 2)) if self.node else SHAPES
        # While its brake is on, task c does not end, so a fault that takes a while still finds the run going.
        self.has_brake = bool(given and self.is_shared and SHARED_FAULTS.get(self.fault))
        self.brake = cluster.folder / f"{number}.brake"
        self.hold = f"soak-{os.getpid()}-{number}-hold"
        self.has_struck = False
        self.folder = self._write_project(str(number), index)

    def _write_project(self, name: str, index: Index) -> Path:
        image = {"docker": "LAUNCHER_TEST_IMAGE", "pyxis": "LAUNCHER_TEST_SQSH"}.get(self.target)
        wants = {"container": self.cluster.environment[image]} if image else {}
        secret = {"TOKEN": "host:SOAK_TOKEN"} if self.random.random() < 0.5 else {}
        profile = {
            "backend": "local" if self.is_local else "slurm",
            "job_dir": str(self.cluster.folder / "jobs"),
            "slurm_config": wants | ({"partition": self.partition} if self.partition else {}),
            "environment": index.environment | {"SOAK_BRAKE": str(self.brake)} | secret,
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
            for name, (nodes, ranks) in self.shapes.items()
        }
        clusters = {"default": "s", "clusters": {"s": profile}}
        return self.cluster.make_project(name, p={"pipeline": {"tasks": tasks}}, clusters=clusters)

    def _run_id(self) -> str | None:
        return next((path.parent.name for path in self.folder.glob("home/runs/*/run.json")), None)

    def _victims(self, run_id: str) -> list[int]:
        if self.fault == "supervisor" and self.is_shared:
            return list(processes_of(f"jobs/{run_id}/submissions/1/runner.json"))
        if self.fault == "supervisor":
            files = self.cluster.folder.glob(f"jobs/{run_id}/submissions/1/supervisor.pid")
            texts = [path.read_text() for path in files]
            return [int(text) for text in texts if text.strip() and _is_launcher(int(text))]
        signs = (
            ("/pip install", "/uv pip install", "sandbox.packages.install")
            if self.fault == "installer"
            else ("entry.sh", " (inline")
        )
        commands = processes_of(run_id)
        return [
            pid
            for pid, text in commands.items()
            if any(sign in text for sign in signs) and "srun" not in text
        ]

    def _await_file(self, attached: "subprocess.Popen[str]", name: str) -> None:
        """`name` is a path in the run's job folder."""
        while (
            attached.poll() is None and not (self.cluster.folder / f"jobs/{self._run_id()}/{name}").exists()
        ):
            time.sleep(0.002 if self.fault == "submission" else 0.05)

    def _end_allocation(self, job: str) -> None:
        if self.fault == "node":
            self.cluster.reboot_spare_node(job, self._run_id() or "?")
        elif self.fault == "preemption":
            self.cluster.listing("srun", "--partition=urgent", "--exclusive", "--ntasks=1", "true")
        elif self.fault == "timeout":  # Slurm notices within half a minute
            self.cluster.listing("scontrol", "update", f"JobId={job}", "EndTime=now+1")
        else:
            self.cluster.listing("scancel", job)

    def _strike(self, attached: "subprocess.Popen[str]") -> None:
        if self.fault in ("launcher", "submission"):
            if self.fault == "launcher":
                time.sleep(self.random.uniform(0.1, 1.2))
            else:
                self._await_file(
                    attached, self.random.choice(["submissions/1", "secrets", "records/runner-1.log"])
                )
            with contextlib.suppress(ProcessLookupError):
                os.killpg(attached.pid, signal.SIGKILL)
            self.has_struck = True
            return
        while attached.poll() is None and not self._run_id():
            time.sleep(0.02)
        if self.has_brake:
            self._await_file(attached, "scratch/a/0")
        time.sleep(self.random.uniform(0, 1.5))
        while self.fault != "none" and attached.poll() is None and not self.has_struck:
            if self.fault == "daemon":
                self.cluster.restart("dockerd" if self.target == "docker" else "slurmctld")
                self.has_struck = True
            elif self.fault in ("allocation", "preemption", "timeout", "node"):
                ending = self.hold if self.target == "hold" else self._run_id() or "?"
                for line in self.cluster.listing("squeue", "-h", "-o%i %j").splitlines():
                    if line.endswith(ending):
                        self._end_allocation(line.split()[0])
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
        with self.cluster.alone_on(self.node) if self.node else contextlib.nullcontext():
            return self._run_and_audit()

    def _run_and_audit(self) -> tuple[list[str], int]:
        began = time.monotonic()
        if self.has_brake:
            self.brake.touch()
        if self.target == "hold":
            self.cluster.listing("true")  # until no daemon is down
            sizes = ("--cpus=2", "--idle=10s") if self.node else ("--nodes=2", "--cpus=4", "--idle=10s")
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
        self.brake.unlink(missing_ok=True)
        is_launcher_killed = self.fault in ("launcher", "submission")
        was_disturbed = self.has_struck and not is_launcher_killed
        was_disturbed |= self.target != "host" and self.cluster.last_restart > began
        never_began = is_launcher_killed and not any(task["attempts"] for task in status["tasks"])
        wrongs = self._audit(status, claims_success=0 in (attached.returncode, waiting.returncode))
        wrongs += ["failures with no fault"] * (
            waiting.returncode != 0 and not was_disturbed and not never_began
        )
        reasons = [task["reason"] or "" for task in status["tasks"]]
        if self.has_brake and not any(SHARED_FAULTS[self.fault] in reason for reason in reasons):
            print(f"{self.folder}: {reasons}", flush=True)
            wrongs += ["wrong reasons"] * (self.cluster.last_restart < began)
        wrongs += ["leftovers"] * self.cluster.has_leftovers(run_id, self.target)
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
            nodes, ranks = self.shapes[task["name"]]
            notes = [path.read_text().split() for path in Path(status["scratch_dir"], task["name"]).glob("*")]
            done[task["name"]] = notes == [["began", "done"]] * (nodes * ranks)
            ran_unearned = notes and task["needs"] and not done["a"]
            if ran_unearned or ((claims_success or task["state"] == "succeeded") and not done[task["name"]]):
                wrongs.append("false successes")
            if task["attempts"] > 1 or any(lines.count("began") > 1 for lines in notes):
                wrongs.append("doubled tasks")
        return wrongs


def crowd(cluster: Cluster) -> list[str]:
    """Thousands of short ranks on a busy machine, with no fault: for races too rare for the trials."""
    task = {"inline": "true", "slurm_config": {"array": f"1-{CROWD}%12", "ntasks_per_node": 4, "time": "1"}}
    folder = cluster.make_project("crowd", p={"pipeline": {"tasks": {"a": task}}})
    attached = cluster.launcher(folder, "run", "p.yaml", "--json")
    (outcome,) = json.loads(attached.communicate()[0])["tasks"]
    wrong = "hangs" if "time limit" in (outcome["reason"] or "") else "failures with no fault"
    return [wrong] * (CROWD - outcome["shards"]["succeeded"])


def _is_launcher(pid: int) -> bool:
    try:
        return b"launcher" in Path(f"/proc/{pid}/cmdline").read_bytes()
    except OSError:
        return False


def targets_of(fault: str) -> tuple[str, ...]:
    """For a fault that is asked for by name."""
    if fault in SERVICE_FAULTS:
        return SERVICE_FAULTS[fault]
    if fault in SHARED_FAULTS:
        return ("hold", "pack")
    return ("docker", "slurm", "hold") if fault == "daemon" else ("host", "docker", "slurm", "hold")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--runs", type=int, default=240, help="how many runs get a random fault")
    known = list(dict.fromkeys([*FAULTS, *SHARED_FAULTS, *SERVICE_FAULTS]))
    parser.add_argument(
        "--faults",
        type=lambda text: text.split(","),
        help=f"only these, once on each of their targets: {', '.join(known)}",
    )
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--at-once", type=int, default=4)
    options = parser.parse_args()
    if unknown := set(options.faults or ()) - set(known):
        parser.error(f"there is no fault {min(unknown)!r}; choose from {', '.join(known)}")
    if os.getuid():
        parser.error("it restarts the test cluster's daemons, which takes root")
    cluster, index = Cluster(), Index()
    named, sites, trials = list(options.faults or (*SERVICE_FAULTS, *SHARED_FAULTS)), {}, []
    preemptions = [fault for fault in named if fault.endswith("preemption")]
    if preemptions and "LAUNCHER_TEST_STRICT" in cluster.environment:
        sites = dict.fromkeys(preemptions, Cluster("strict"))
    elif preemptions:
        print("no run is preempted, because the strict site is not up")
        named = [fault for fault in named if fault not in preemptions]
    # These come first, so that no restart of a daemon blurs their reasons.
    pairs = [(target, fault) for fault in named for target in targets_of(fault)]
    for number, pair in enumerate(pairs, options.runs):
        site = sites.get(pair[1], cluster)
        if pair[1] in SERVICE_FAULTS:
            trials.append(ServiceTrial(site, number, options.seed, *pair))
        else:
            trials.append(Trial(site, index, number, options.seed, pair))
    if not options.faults:
        threading.Thread(target=cluster.revive_nodes, daemon=True).start()
        trials += [Trial(cluster, index, number, options.seed) for number in range(options.runs)]
    wrongs: Counter[str] = Counter()
    containers = cluster.containers()
    rounds = 0
    with ThreadPoolExecutor(options.at_once) as pool:
        for trial, (found, barriers) in zip(
            trials, pool.map(lambda each: each.carry_out(), trials), strict=True
        ):
            wrongs.update(found)
            rounds += barriers
            if found:
                print(f"{trial.folder}: {trial.target}, {trial.fault}: {', '.join(found)}", flush=True)
    index.close()
    if not options.faults:
        wrongs["leftovers"] += len(cluster.containers() - containers)
        wrongs.update(crowd(cluster))
    struck = Counter(trial.fault for trial in trials if trial.has_struck)
    print(
        f"{len(trials)} runs, {rounds} barrier rounds, seed {options.seed}"
        + f"; then {CROWD} shards" * (not options.faults)
    )
    print(f"targets: {dict(Counter(trial.target for trial in trials))}\nfaults that landed: {dict(struck)}")
    print("\n".join(f"{name}: {wrongs[name]}" for name in WRONGS))
    if not wrongs.total():
        for each in (cluster, *sites.values()):
            shutil.rmtree(each.folder, ignore_errors=True)
    return 1 if wrongs.total() else 0


if __name__ == "__main__":
    sys.exit(main())

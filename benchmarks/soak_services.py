"""The soak's runs with a shared service: one fault, and then `resume` until every shard has its score."""

import contextlib
import json
import os
import random
import signal
import subprocess
import time
from pathlib import Path

from benchmarks.soak_cluster import Cluster
from tests.support.project import processes_of

EVERYWHERE = ("host", "docker", "slurm", "hold")
SERVICE_FAULTS = {
    "service-server": EVERYWHERE,
    "service-user": EVERYWHERE,
    "service-runner": EVERYWHERE,
    "service-launcher": EVERYWHERE,
    "service-cancel": EVERYWHERE,
    "service-scancel": ("slurm",),
    "service-preemption": ("slurm",),
}
SERVER = 'exec python3 -m http.server --bind "$SANDBOX_HOST" "$SANDBOX_PORT"'
ASK = ': <> "/dev/tcp/$SANDBOX_SERVICE_LLM_HOST/$SANDBOX_SERVICE_LLM_PORT"'
# Each task's first shard ends before the fault, the second meets it, and the third has not begun.
SCORE = f"""{ASK}; touch "$SANDBOX_OUTPUT/up"
until ((SANDBOX_SHARD == 0)) || [[ -e $SANDBOX_SCRATCH/go ]]; do sleep 0.2; done
{ASK}; echo "{{\\"score\\": $SANDBOX_SHARD}}" > "$SANDBOX_OUTPUT/metrics.json" """
USERS, SHARDS, PATIENCE = ("retried", "plain"), 3, 420


class ServiceTrial:
    def __init__(self, cluster: Cluster, number: int, seed: int, target: str, fault: str) -> None:
        self.cluster, self.target, self.fault, self.has_struck = cluster, target, fault, False
        self.random, self.hold = random.Random(f"{seed}-{number}"), f"soak-{os.getpid()}-{number}-hold"
        wants = {"container": cluster.environment["LAUNCHER_TEST_IMAGE"]} if target == "docker" else {}
        profile = {
            "backend": "local" if target in ("host", "docker") else "slurm",
            "job_dir": str(cluster.folder / "jobs"),
            "slurm_config": wants | ({"partition": "preemptible"} if fault == "service-preemption" else {}),
            "environment": {"TOKEN": "host:SOAK_TOKEN"},
        }
        user = {"inline": SCORE, "uses": ["llm"], "needs": [], "slurm_config": {"array": f"0-{SHARDS - 1}%1"}}
        tasks = {
            "retried": user | {"retries": 1},
            "plain": user,
            "sum": {"inline": "true", "needs": [*USERS]},
        }
        self.folder = cluster.make_project(
            str(number),
            p={"pipeline": {"services": {"llm": {"inline": SERVER}}, "tasks": tasks}},
            clusters={"default": "s", "clusters": {"s": profile}},
        )

    def carry_out(self) -> tuple[list[str], int]:
        is_preempted = self.fault == "service-preemption"
        with self.cluster.alone_on("n5") if is_preempted else contextlib.nullcontext():
            try:
                return self._run_and_audit(), 0
            except subprocess.TimeoutExpired:
                self._launcher("cancel", "last")
                return ["hangs"], 0
            finally:
                if self.target == "hold":
                    self._launcher("hold", "release", self.hold)

    def _launcher(self, *arguments: str) -> str:
        return self.cluster.launcher(self.folder, *arguments).communicate(timeout=PATIENCE)[0]

    def _run_and_audit(self) -> list[str]:
        flags = ["--in", self.hold] * (self.target == "hold")
        if flags:
            self._launcher("hold", "start", self.hold, "--cpus=4")
        attached = self.cluster.launcher(self.folder, "run", "p.yaml", *flags)
        job_folder = self._await_users(attached)
        time.sleep(self.random.uniform(0, 1.5))
        self._strike(attached, job_folder)
        self.has_struck = True
        (job_folder / "scratch/go").touch()
        attached.communicate(timeout=PATIENCE)
        before = json.loads(self._launcher("wait", "last", "--json"))
        wrongs = self._audit(before, job_folder)
        if self.fault == "service-launcher" and before["state"] != "succeeded":
            wrongs.append("failures with no fault")
        failed = [task for task in before["tasks"] if task["state"] == "failed"]
        if self.fault == "service-server" and not (
            failed and all("service llm" in t["reason"] for t in failed)
        ):
            wrongs.append("wrong reasons")
        if self.fault == "service-user" and before["services"][0]["starts"] != 1:
            wrongs.append("doubled tasks")
        after = json.loads(self._launcher("resume", "last", "--json", *flags))
        return wrongs + self._audit(after, job_folder) + ["lost scores"] * (after["state"] != "succeeded")

    def _await_users(self, attached: "subprocess.Popen[str]") -> Path:
        """Returns the run's job folder."""
        deadline = time.monotonic() + PATIENCE
        while attached.poll() is None and time.monotonic() < deadline:
            for record in self.folder.glob("home/runs/*/run.json"):
                folder = self.cluster.folder / "jobs" / record.parent.name
                # A node that has room for only one user runs them in turn.
                if any(folder.glob("scratch/*/1/up")) and (
                    self.fault == "service-preemption" or (folder / "scratch/plain/1/up").exists()
                ):
                    return folder
            time.sleep(0.1)
        raise subprocess.TimeoutExpired("run", PATIENCE)

    def _strike(self, attached: "subprocess.Popen[str]", job_folder: Path) -> None:
        signs = {"service-server": "http.server", "service-user": " (inline)", "service-runner": " runner /"}
        if self.fault == "service-launcher":
            os.killpg(attached.pid, signal.SIGKILL)
        elif self.fault == "service-cancel":
            self._launcher("cancel", "last")
        elif self.fault == "service-scancel":
            tasks = json.loads(self._launcher("status", "last", "--json"))["tasks"]
            self.cluster.listing("scancel", next(each["job_id"] for each in tasks if each["name"] in USERS))
        elif self.fault == "service-preemption":
            self.cluster.listing("srun", "--partition=urgent", "--exclusive", "--ntasks=1", "true")
        elif self.fault == "service-runner" and self.target in ("host", "docker"):
            os.kill(int((job_folder / "submissions/1/supervisor.pid").read_text()), signal.SIGKILL)
        else:
            victims = [
                pid for pid, text in processes_of(job_folder.name).items() if signs[self.fault] in text
            ]
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.random.choice(victims), signal.SIGKILL)

    def _audit(self, status: dict, job_folder: Path) -> list[str]:
        """A shard that has succeeded has its own score, from its only success."""
        # A killed supervisor cannot wait for its servers, which end a moment after it.
        is_orphaned = self.fault == "service-runner" and self.target in ("host", "docker")
        servers = [text for text in processes_of(job_folder.name).values() if "http.server" in text]
        wrongs = ["leftovers"] * (bool(servers) and not is_orphaned)
        for task in (task for task in status["tasks"] if task["name"] in USERS):
            successes = [
                sum(
                    "state=succeeded" in path.read_text()
                    for path in job_folder.glob(f"records/tasks/{task['name']}/{shard}/*/result")
                )
                for shard in range(SHARDS)
            ]
            scores = [task["metrics"].get(str(shard)) for shard in range(SHARDS)]
            wrongs += ["doubled tasks"] * (max(successes) > 1)
            wrongs += ["false successes"] * (task["shards"]["succeeded"] != sum(map(bool, successes)))
            wrongs += ["lost scores" for n in range(SHARDS) if successes[n] and scores[n] != {"score": n}]
        return wrongs + ["leftovers"] * self.cluster.has_leftovers(job_folder.name, self.target)

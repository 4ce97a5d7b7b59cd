"""A user's project folder, and the `launcher` command run in it as a process."""

import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import yaml

from tests.support.targets import has

COMMAND = [sys.executable, "-P", "-m", "launcher"]
REPOSITORY = Path(__file__).parents[2]
SLOWNESS = 4 if has("hosts") else 1  # they are emulated, and each time limit here only ends a hang


def eventually(condition, what="the condition", seconds=90):
    """Returns the condition's first true value. The limit only keeps a hang from lasting."""
    deadline = time.monotonic() + seconds * SLOWNESS
    while (asked := time.monotonic()) and not (value := condition()):
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(min(1, max(0.05, 3 * (time.monotonic() - asked))))  # a condition may start a launcher
    return value


def awaiting(path):
    """Bash that waits for a file. Over NFS, only a look into its folder shows one that another host made."""
    look = f'ls "{os.path.dirname(path)}" &>/dev/null; ' if has("hosts") else ""
    return f"until {look}[[ -e {path} ]]; do sleep 0.1; done"


AWAIT_GO = awaiting("$SANDBOX_SCRATCH/go")


def processes_of(run_id):
    """Every process that has the run's id in its command line or environment."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            command = (folder / "cmdline").read_bytes()
            if run_id.encode() in command or run_id.encode() in (folder / "environ").read_bytes():
                found[int(folder.name)] = command.replace(b"\0", b" ").decode(errors="replace")
        except OSError:
            continue
    return found


def parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


def output_of(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def queued_jobs(run_id):
    return [
        line for line in output_of("squeue", "--noheader", "--format=%i %T %j").splitlines() if run_id in line
    ]


def containers_of(run_id, engine="docker"):
    return output_of(
        engine, "ps", "--all", "--quiet", f"--filter=label=sandbox-launcher.run={run_id}"
    ).split()


def forget_final_status(status, submission="*"):
    for name in ("status.json", "summary.json"):
        for path in Path(status["run_dir"]).glob(f"submissions/{submission}/{name}"):
            path.unlink()


class Status(dict):
    """The document of `--json`, and the run's files."""

    @property
    def id(self):
        return self["run_id"]

    @property
    def scratch(self):
        return Path(self["scratch_dir"])

    @property
    def states(self):
        return {task["name"]: task["state"] for task in self["tasks"]}

    def task(self, name):
        return next(task for task in self["tasks"] if task["name"] == name)

    def read(self, path):
        return (self.scratch / path).read_text().rstrip("\n")


class Project:
    def __init__(self, folder, target):
        self.folder, self.target = folder, target
        self.root, self.home = folder / "project", folder / "home"
        self.root.mkdir()
        self.environment = {
            name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")
        }
        self.environment.pop("PYTHONPATH", None)  # it counts for reuse, and some tests set their own
        self.environment |= {
            "LAUNCHER_HOME": str(self.home),
            "LAUNCHER_CLUSTERS": str(folder / "clusters.yaml"),
        }
        self._started, self._holds, self._own_hold = [], [], None
        self.profile()

    def profile(self, **changes):
        """The target's cluster is the default one. `changes` replace its keys."""
        clusters = {"default": "test", "clusters": {"test": self.target.cluster(self.folder) | changes}}
        (self.folder / "clusters.yaml").write_text(yaml.safe_dump(clusters))

    def write(self, name, content):
        path = Path(os.path.normpath(self.root / name))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(
            content if isinstance(content, bytes) else textwrap.dedent(content).lstrip("\n").encode()
        )
        return path

    def pipeline(self, tasks, job_name="test", **keys):
        document = {"job_name": job_name, "pipeline": {**keys, "tasks": tasks}}
        self.write("p.yaml", yaml.safe_dump(document, sort_keys=False, allow_unicode=True).encode())

    def stand_in(self, name, script):
        """Puts a program ahead of the real one on the launcher's PATH."""
        path = self.folder / "bin" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"#!/bin/bash\n{textwrap.dedent(script)}\n")
        path.chmod(0o755)
        if not self.environment["PATH"].startswith(str(path.parent)):
            self.environment["PATH"] = f"{path.parent}:{self.environment['PATH']}"

    def start_python_with(self, code):
        """The launcher's Python runs `code` as it starts."""
        self.environment["PYTHONPATH"] = str(self.write("../hook/sitecustomize.py", code).parent)

    def start_hold(self, *options, env=None):
        hold = self.json("hold", "start", f"test-{os.urandom(4).hex()}", *options, env=env)
        self._holds.append(hold["job_id"])
        return hold

    def start(self, *arguments, env=None, **options):
        if self.target.hold and arguments[0] in ("run", "resume", "shell"):
            self._own_hold = self._own_hold or self.start_hold(*self.target.hold)["name"]
            arguments = (arguments[0], "--in", self._own_hold, *arguments[1:])
        options = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
        } | options
        process = subprocess.Popen(
            [*self.target.enter(self.root), *COMMAND, *map(str, arguments)],
            cwd=self.root,
            env=self.environment | (env or {}),
            text=True,
            errors="replace",
            start_new_session=True,
            **options,
        )
        self._started.append(process)
        return process

    def launcher(self, *arguments, expect=0, env=None, timeout=240):
        process = self.start(*arguments, env=env)
        stdout, stderr = process.communicate(timeout=timeout * SLOWNESS)
        own_lines = "\n".join(line for line in stderr.splitlines() if not line.startswith(("[", "    |")))
        assert "Traceback" not in own_lines, stderr
        assert expect in (None, process.returncode), f"exit code {process.returncode}\n{stdout}\n{stderr}"
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)

    def json(self, *arguments, **options):
        done = self.launcher(*arguments, "--json", **options)
        document = json.loads(done.stdout)
        if not isinstance(document, dict):
            return document
        status = Status(document)
        status.stderr = done.stderr
        return status

    def run(self, tasks, *arguments, expect=0, env=None, **keys):
        self.pipeline(tasks, **keys)
        return self.json("run", "p.yaml", *arguments, expect=expect, env=env)

    def detach(self, tasks, *arguments, **options):
        return self.run(tasks, "--detach", *arguments, **options)

    def await_output(self, status, path):
        """Until a task has written `path` in the scratch folder. Fails soon if the run ends first."""
        for _ in range(50):
            is_live = self.json("status", status.id)["state"] in ("pending", "running")
            for _ in range(40):
                if (status.scratch / path).exists() and (text := status.read(path)):
                    return text
                time.sleep(0.05)
            assert is_live, self.launcher("why", status.id).stdout
        raise AssertionError(f"waited in vain for {path}")

    def beside_the_ranks(self, status, *command):
        """Runs it on a machine that has ranks of the run's first task."""
        job = self.json("status", status.id)["tasks"][0]["job_id"] if "hosts" in self.target.needs else None
        step = ["srun", f"--jobid={job}", "--overlap", "--nodes=1", "--ntasks=1", "--chdir=/"] if job else []
        subprocess.run([*step, *command], check=True)

    def logs(self, *arguments):
        return self.launcher("logs", *arguments, "--raw").stdout

    def run_ids(self):
        return sorted(path.parent.name for path in self.home.glob("runs/*/run.json"))

    def assert_nothing_left(self, run_id, seconds=60):
        if self.target.is_slurm:
            eventually(lambda: not queued_jobs(run_id), "the queue to empty", seconds)
        try:
            eventually(lambda: not processes_of(run_id), seconds=seconds)
        except AssertionError:
            raise AssertionError(f"still running: {processes_of(run_id)}") from None
        for engine in {"docker", "podman"}.intersection(self.target.needs):
            eventually(
                lambda engine=engine: not containers_of(run_id, engine), "its containers to go", seconds
            )

    def close(self):
        for process in self._started:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)  # its children hold the pipes too
                process.communicate()
        for run_id in self.run_ids():
            submissions = sorted((self.home / "runs" / run_id).glob("submissions/*"))
            if not (submissions and (submissions[-1] / "status.json").exists()):
                self.start("cancel", run_id).communicate(timeout=120)
        if self._holds:
            subprocess.run(["scancel", "--quiet", *self._holds], check=False)

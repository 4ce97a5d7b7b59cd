"""Runs one node as a nemo-run job. The job always runs nemo/node.sh, which reads its data from a folder."""

import contextlib
import os
import threading
import time
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from launcher.agent import files
from launcher.agent.specs import prune_marker
from launcher.backends.nemo.channels import FileChannel, PipeChannel
from launcher.backends.nemo.executors import Kind
from launcher.backends.nemo.package import describe_error, import_nemo_run
from launcher.model.names import short_hash
from launcher.plan.jobs import Plan
from launcher.plan.sandbox import Sandbox
from launcher.plan.shell import assignments
from launcher.runtimes.base import LocalNode
from launcher.store.files import read_fields

ENDED = ("SUCCEEDED", "FAILED", "CANCELLED")
STORAGE_LAG = 30  # seconds until a file that another machine wrote is visible here
UNKNOWN_PATIENCE = 300  # seconds for which an executor may report its job as UNKNOWN
_nemo_lock = threading.Lock()  # nemo-run rewrites its lists of jobs while others read them


def _home(plan: Plan) -> Path:
    return plan.folder.root / "nemo"


def enter_nemo_run(plan: Plan, environment: dict[str, str]) -> ModuleType:
    """For the supervisor only: it changes this process's environment and nemo-run's global state."""
    with _nemo_lock:
        for name in os.environ.keys() - environment.keys():  # LocalExecutor passes on all of it
            del os.environ[name]
        run = import_nemo_run()
        _home(plan).mkdir(mode=0o700, exist_ok=True)  # nemo-run saves an executor's credentials
        import_module("nemo_run.config").set_nemorun_home(str(_home(plan)))
        vars(import_module("nemo_run.core.execution.docker"))["DOCKER_JOB_DIRS"] = str(
            _home(plan) / ".docker_jobs.json"
        )
    return run


class NemoNode:
    """The constructor waits until the job starts, so queue time does not count against the time limit."""

    def __init__(self, plan: Plan, executor: Any, kind: Kind, sandbox: Sandbox, node: LocalNode) -> None:
        # Cloud services take short, lower-case names.
        name = "sandbox-" + short_hash(node.name.encode(), 16)
        self._kind, self._log = kind, node.log
        self._folder = _home(plan) / "nodes" / name
        self._folder.mkdir(parents=True)
        self._asked_at = self._known_at = time.monotonic()
        self._ended_at: float | None = None
        is_contained, private = kind.image_field is not None, plan.folder.secret_file(name, "node")
        settings = {"PATH": node.environment.get("PATH", "")} | node.gpu_variables
        data = assignments(
            command=node.command(sandbox),
            attempt_dir=node.attempt,
            log=node.log,
            settings=[] if is_contained else [f"{key}={value}" for key, value in settings.items()],
            silence_seconds=10 if kind.is_here else 90,
            private=private,
        )
        (self._folder / "data.sh").write_bytes(os.fsencode(f"{data}\n"))
        self._channel = FileChannel(self._folder, private) if is_contained else PipeChannel(self._folder)
        try:
            self._launch(plan, executor, name)
        except BaseException:
            self._channel.close()
            raise
        task, shard, _ = node.attempt.parts[-3:]  # see RunFolder.attempt
        markers = [str(plan.folder.cancel_marker(plan.submission, each)) for each in (None, task)]
        markers.append(prune_marker(str(plan.folder.root), task, int(shard)))
        while not files.exists(self._folder / "started") and not self._has_ended():
            if any(map(files.exists, markers)):
                self.kill()
            self._pause()

    def _launch(self, plan: Plan, executor: Any, name: str) -> None:
        from nemo_run import Script
        from nemo_run.run.job import Job
        from nemo_run.run.torchx_backend.runner import get_runner

        # nemo-run fills in a command as a Python template.
        path, folder = (str(each).replace("$", "$$") for each in (plan.scripts, self._folder))
        executor.assign(name, str(_home(plan) / "experiments" / name), task_id=name, task_dir="job")
        self._job = Job(name, Script(f"{path}/nemo/node.sh", args=[folder]), executor)
        self._job.prepare(serialize_metadata_for_scripts=False)
        with _nemo_lock:
            self._runner = get_runner()
        with _nemo_lock if self._kind.is_here else contextlib.nullcontext():  # a cloud launch takes minutes
            self._job.launch(wait=False, runner=self._runner)

    def _pause(self) -> None:
        time.sleep(0.02 if self._kind.is_here else 1)

    def _has_ended(self, interval: float | None = None) -> bool:
        """Whether nemo-run reports the job as ended. It is polled at most once per `interval` seconds."""
        now = time.monotonic()
        if self._ended_at is None and now - self._asked_at >= (interval or (1 if self._kind.is_here else 15)):
            with _nemo_lock:
                status = self._job.status(self._runner)
            self._asked_at = now
            if status.name != "UNKNOWN":
                self._known_at = now
            if status.name in ENDED or now - self._known_at > (3 if self._kind.is_here else UNKNOWN_PATIENCE):
                self._job.state, self._ended_at = status, now
        lag = 0 if self._kind.is_here else STORAGE_LAG
        return self._ended_at is not None and now - self._ended_at >= lag

    def _exit_code(self) -> int | None:
        code = (read_fields(self._folder / "exit") or {}).get("exit_code", "")
        return int(code) if code.isdecimal() else None

    def send(self, data: bytes) -> None:
        self._channel.send(data)

    def wait(self) -> int:
        while self._exit_code() is None and not self._has_ended():
            self._pause()
        self._channel.close()
        deadline = time.monotonic() + 10
        while self._ended_at is None and time.monotonic() < deadline:  # let the job exit by itself
            self._has_ended(0.02 if self._kind.is_here else 2)
            self._pause()
        self.kill()
        with _nemo_lock, contextlib.suppress(Exception):
            self._job.cleanup()
            self._runner.close()
        code = self._exit_code()
        if code is None:
            self._explain_silence()
        return 1 if code is None else code

    def _explain_silence(self) -> None:
        job_dir = Path(self._job.executor.job_dir)
        for output in [*job_dir.glob("log_*.out"), *job_dir.rglob("stderr.log")]:
            self._say(files.text(output, 4000).rstrip())
        started = files.exists(self._folder / "started")
        hint = (
            "" if started else "; check that its image has bash, and that it mounts job_dir at the same path"
        )
        self._say(f"launcher: nemo-run's job {self._job.handle} is {self._job.state} with no result{hint}")

    def _say(self, text: str) -> None:
        with open(self._log, "a", errors="replace") as log:
            print(text, file=log)

    def kill(self) -> None:
        if self._ended_at is not None:
            return
        self._ended_at = time.monotonic()
        try:
            with _nemo_lock:
                self._job.cancel(self._runner)
        except Exception as error:
            self._say(f"launcher: nemo-run could not cancel {self._job.handle}: {describe_error(error)}")

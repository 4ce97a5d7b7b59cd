"""The process that submits a run through nemo-run. It finishes the submission even if the launcher dies."""

import json
import os
import signal
import sys
import traceback
from pathlib import Path
from typing import Any

import msgspec

from launcher.agent.login.job_folder import write_line
from launcher.backends.nemo.executors import NOT_FOR_A_SHELL, executor_fields
from launcher.backends.nemo.package import describe_error, import_nemo_run
from launcher.backends.nemo.slurm import complaint_file, describe_job
from launcher.backends.slurm.jobs import JobsBackend
from launcher.backends.slurm.script import job_name
from launcher.backends.slurm.submit_orders import array_pieces
from launcher.errors import LauncherError
from launcher.plan.jobs import Plan
from launcher.plan.private import PrivateValues
from launcher.store.paths import RunFolder
from launcher.store.runs import RunRecord

TITLE = "launcher"


def _nemo_home(folder: RunFolder, home: str | Path) -> Path:
    """In the run's folder, unless that path has special characters: nemo-run gives it to a shell unquoted."""
    return Path(home, ".nemo_run") if NOT_FOR_A_SHELL.search(str(folder.root)) else folder.root / "nemo"


def _tunnel(run: Any, plan: Plan) -> Any:
    cluster, folder = plan.cluster, str(_nemo_home(plan.folder, plan.target.home) / "experiments")
    if not cluster.host:
        return run.LocalTunnel(job_dir=folder)
    return run.SSHTunnel(
        host=cluster.host,
        user=cluster.user,
        port=cluster.port,
        identity=cluster.identity and os.path.expanduser(cluster.identity),
        job_dir=folder,
        pre_command=executor_fields(cluster)["tunnel"].get("pre_command"),
    )


def _queue_held_jobs(plan: Plan, home: Path) -> None:
    """Uses one experiment, so that there is one login. Job names sort in the plan's order."""
    os.environ["NEMORUN_HOME"] = str(home)
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)  # it describes this machine, not the job's
    run = import_nemo_run()
    with run.Experiment(
        TITLE,
        id=f"{TITLE}_{plan.run_id}-{plan.submission}",
        threadpool_workers=1,
        clean_mode=True,
        enable_goodbye_message=False,
        skip_status_at_exit=True,
        serialize_metadata_for_scripts=False,
    ) as experiment:
        for position, job in enumerate(plan.jobs):
            for offset, indices in array_pieces(job, plan.target.max_array_size).items():
                options = {
                    "job-name": job_name(plan, job.task.name, offset),
                    "hold": None,
                    "kill-on-invalid-dep": "yes",
                }
                options |= {"array": indices} if indices else {}
                script, executor = describe_job(plan, job, offset, _tunnel(run, plan), options)
                experiment.add(script, executor, name=f"{position:04}-{job.task.name}-{offset}")
        experiment.run(detach=True)


def _submit(plan: Plan, run: RunRecord, private: PrivateValues, lock: int) -> None:
    backend = JobsBackend(plan.cluster, frozenset())
    folder = run.folder if plan.cluster.host else plan.folder
    try:
        _queue_held_jobs(plan, _nemo_home(folder, Path.home()))
    except (Exception, SystemExit) as error:  # it exits when it cannot log in
        traceback.print_exc()
        said = "it could not log in" if isinstance(error, SystemExit) else describe_error(error)
        # The submission still looks up the queued jobs, and cancels them all if one is missing.
        backend.transport.ask(write_line, str(complaint_file(plan)), f"through nemo-run: {said}")
    backend.submit(plan, run, private, lock)  # links the held jobs, and releases them


def main() -> None:
    # It stays on the caller's terminal, where SSHTunnel may ask for a password.
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    answer = os.dup(1)
    os.dup2(2, 1)
    given = json.load(sys.stdin)  # the arguments of NemoSlurmBackend.submit
    plan, run, private, lock = msgspec.convert(given, tuple[Plan, RunRecord, PrivateValues, int])
    os.set_inheritable(lock, False)
    status = 0
    try:
        _submit(plan, run, private, lock)
    except LauncherError as error:
        os.write(answer, str(error).encode(errors="replace"))
        status = error.exit_code
    sys.stdout.flush()
    os._exit(status)  # unloading nemo-run takes half a second

"""`launcher.nemo`, from a user's own script."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from launcher import InputError
from launcher.nemo import add_task, cluster_profile
from tests.support.targets import require

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # of what nemo-run imports

SCRIPT = """
    import json, os, sys
    import nemo_run as run
    from launcher import SandboxTask
    from launcher.nemo import add_task

    variables = {"TOKEN": os.environ["TOKEN"], "COLOUR": "dark red"}
    if sys.argv[1] == "nemo-slurm":
        executor = run.SlurmExecutor(account="", tunnel=run.LocalTunnel(job_dir=""), ntasks_per_node=2)
    else:
        executor = run.LocalExecutor(ntasks_per_node=2)
    executor.env_vars = variables
    first = SandboxTask(script="tell.sh", args=[["$(id) 'x'"]])
    second = SandboxTask(inline='cat "$SANDBOX_SCRATCH/first/1"; exit 5', slurm_config={"ntasks_per_node": 1})
    with run.Experiment("own", enable_goodbye_message=False, skip_status_at_exit=True) as experiment:
        added, needs = [], []
        for name, task in {"first": first, "second": second, "third": SandboxTask(inline="true")}.items():
            added.append(add_task(experiment, task, name=name, executor=executor, dependencies=needs))
            needs = [added[-1].job_id]
        experiment.run()
    experiment.logs("second")
    with open("result.json", "w") as file:
        json.dump([[str(job.state), str(each.output_dir)] for job, each in zip(experiment.jobs, added)], file)
"""


@pytest.fixture
def run():
    require("nemo")
    import nemo_run

    return nemo_run


@pytest.mark.on("nemo-backend")
def test_tasks_join_an_experiment_share_scratch_and_stop_at_a_failure(project):
    project.write("own.py", SCRIPT)
    project.write("tell.sh", 'echo "$1, $COLOUR, ${#TOKEN}" > "$SANDBOX_OUTPUT/$RANK"')
    done = subprocess.run(
        [sys.executable, "own.py", project.target.name],
        cwd=project.root,
        env=project.environment | {"NEMORUN_HOME": str(project.folder / "nemo"), "TOKEN": "hunter2"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert done.returncode == 0, done.stderr
    first, second, third = json.loads((project.root / "result.json").read_text())
    assert (first[0], second[0]) == ("SUCCEEDED", "FAILED")
    assert third[0] in ("FAILED", "CANCELLED") and not Path(third[1]).exists()
    assert "$(id) 'x', dark red, 7" in done.stdout + done.stderr
    assert not list(project.folder.rglob("written.json"))
    assert [
        each for each in project.folder.rglob("*") if each.is_file() and b"hunter2" in each.read_bytes()
    ] == []


def test_an_executor_becomes_a_profile(run, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hunter2")
    executor = run.SlurmExecutor(
        account="ml",
        gpus_per_node=8,
        exclude="n[1-2]",
        exclusive=True,
        container_image="nvcr.io/nvidia/nemo:26.04",
        container_mounts=["/data:/data"],
        additional_parameters={"mail_type": "END"},
        env_vars={"HF_TOKEN": "hunter2", "job": "$SLURM_JOB_ID", "PLACE": "host:here"},
        tunnel=run.SSHTunnel(host="login.example.org", user="me", job_dir="/lustre/me"),
    )
    assert cluster_profile(executor) == {
        "backend": "slurm",
        "host": "login.example.org",
        "user": "me",
        "job_dir": "/lustre/me",
        "slurm_config": {
            "account": "ml",
            "time": "00:10:00",
            "nodes": 1,
            "ntasks_per_node": 1,
            "gpus_per_node": 8,
            "exclusive": True,
            "container": "nvcr.io/nvidia/nemo:26.04",
            "container_mounts": ["/data:/data"],
            "additional_parameters": {"exclude": "n[1-2]", "mail-type": "END"},
        },
        "environment": {"HF_TOKEN": "host:HF_TOKEN", "JOB": "runtime:SLURM_JOB_ID", "PLACE": "lit:host:here"},
    }
    executor.setup_lines = "module load cuda"
    assert cluster_profile(executor, "nemo")["executor"] == {
        "_target_": "nemo_run.SlurmExecutor",
        "tunnel": {
            "_target_": "nemo_run.SSHTunnel",
            "host": "login.example.org",
            "user": "me",
            "job_dir": "/lustre/me",
        },
        "setup_lines": "module load cuda",
    }


def test_what_no_profile_can_say_is_refused(run):
    fields = {"launcher": "torchrun", "setup_lines": "module load cuda", "env_vars": {"PATH": "/x:$PATH"}}
    with pytest.raises(InputError) as raised:
        cluster_profile(run.SlurmExecutor(account="ml", packager=run.GitArchivePackager(ref="v1"), **fields))
    places = {problem.place.removeprefix("SlurmExecutor.") for problem in raised.value.problems}
    assert places == {"launcher", "packager", "setup_lines", "env_vars.PATH"}
    with pytest.raises(InputError, match=r"the executor: .*time"):
        cluster_profile(run.SlurmExecutor(account="ml", time="soon"))


@pytest.mark.parametrize(
    ("task", "options", "words"),
    [
        ({"inline": "true", "sweep": {"x": [1, 2]}}, {}, "cannot have an array or sweep"),
        ({"script": "nonesuch.sh"}, {}, "nonesuch.sh does not exist"),
        ({"inline": "true"}, {"dependencies": ["ghost"]}, "not a job of the experiment"),
        ({"inline": "true"}, {"executor": "DockerExecutor"}, "cannot use a DockerExecutor"),
    ],
)
def test_a_wrong_task_adds_no_job(run, tmp_path, monkeypatch, task, options, words):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LAUNCHER_HOME", str(tmp_path / "home"))
    if "executor" in options:
        options = {"executor": run.DockerExecutor(container_image="some/image")}
    with run.Experiment("own", base_dir=str(tmp_path), clean_mode=True) as experiment:
        with pytest.raises(InputError, match=words):
            add_task(experiment, task, name="a", **options)
        assert experiment.jobs == []

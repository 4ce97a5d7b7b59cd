"""What the behaviour suite cannot see: that nemo-run does the launching, and what it is given."""

import json
import os
import shutil
import signal
import zlib
from base64 import urlsafe_b64decode
from pathlib import Path

import pytest

from tests.support.project import eventually, output_of, queued_jobs
from tests.support.targets import require, ssh_settings

SECRET = "hunter2 $(id) 'ünï'\nline two"
TELL = {
    "inline": 'printf %s "$TOKEN" | cksum > "$SANDBOX_OUTPUT/sum"',
    "environment": {"TOKEN": "host:TOKEN"},
}


def assert_secret_arrived_and_left_no_trace(project, status, task):
    assert status.read(f"{task}/sum").split()[1] == str(len(SECRET.encode()))
    for path in project.folder.rglob("*"):
        if path.is_file():
            assert b"hunter2" not in path.read_bytes(), path
    for path in project.folder.rglob("_TASKS"):  # nemo-run compresses these
        for job in json.loads(path.read_text()):
            assert all(b"hunter2" not in zlib.decompress(urlsafe_b64decode(part)) for part in job)


@pytest.mark.on("nemo-slurm")
def test_slurm_over_an_ssh_tunnel(project):
    require("ssh")
    ssh = ssh_settings(output_of("id", "-un").strip())
    options = ssh.pop("ssh_options")
    # nemo-run's rsync takes no options, and the test server's key is in no known_hosts.
    project.stand_in("ssh", f'exec {shutil.which("ssh")} {" ".join(f"-o {each}" for each in options)} "$@"')
    jobs = project.folder / "nemo_run"  # nemo-run rewrites this word in a script that has no container
    comment = """it's a \\ "test" # $(id)"""
    tunnel = ssh | {"_target_": "nemo_run.SSHTunnel", "port": int(ssh["port"]), "job_dir": str(jobs)}
    executor = {"tunnel": tunnel, "comment": comment, "setup_lines": "export SITE=loaded"}
    project.profile(executor={"_target_": "nemo_run.SlurmExecutor", **executor})
    show = '{ echo "$SITE ${TOKEN-none}"; scontrol show job "$SLURM_JOB_ID"; } > "$SANDBOX_OUTPUT/job"'
    status = project.run({"a": TELL, "b": {"inline": show}}, env={"TOKEN": SECRET})

    shown = status.read("b/job")
    assert shown.startswith("loaded none\n")
    assert f"Comment={comment}" in shown and "Requeue=0" in shown
    assert f"Command={jobs}/{status.id}/nemo/experiments/" in shown
    known_to_nemo_run = Path(status["run_dir"], "nemo/.slurm_jobs").read_text().splitlines()
    assert [line.split()[0] for line in known_to_nemo_run] == [task["job_id"] for task in status["tasks"]]
    assert_secret_arrived_and_left_no_trace(project, status, "a")


@pytest.mark.on("nemo-slurm")
def test_one_refused_job_withdraws_those_that_nemo_run_queued(project):
    ran = {"inline": 'touch "$SANDBOX_SCRATCH/ran"', "needs": []}
    project.pipeline({"a": ran, "b": ran | {"slurm_config": {"partition": "nonesuch"}}, "c": ran})
    said = project.launcher("run", "p.yaml", expect=3).stderr
    assert "Slurm refused task b" in said and "invalid partition" in said
    [run_id] = project.run_ids()
    eventually(lambda: not queued_jobs(run_id), "the queue to empty", 20)
    assert list(project.folder.rglob("ran")) == []


@pytest.mark.on("nemo-slurm")
def test_a_refusal_names_the_partition_that_the_executor_chose(project):
    project.profile(executor={"_target_": "nemo_run.SlurmExecutor", "partition": "nonesuch"})
    project.pipeline({"a": {"inline": "true", "slurm_config": {"nodes": 2}}})
    said = " ".join(project.launcher("run", "p.yaml", expect=3).stderr.split())
    assert "in partition nonesuch (set by the profile's executor)" in said


@pytest.mark.on("nemo-local")
def test_the_local_executor_starts_every_node_and_leaves_nothing_in_the_environment(project):
    inline = 'env > "$SANDBOX_OUTPUT/$RANK"'
    status = project.run({"a": {"inline": inline, "slurm_config": {"nodes": 2}}}, env={"SLURM_JOB_ID": "7"})
    jobs = json.loads(Path(status["run_dir"], "nemo/.local_jobs.json").read_text())
    assert [state for state, *_ in jobs.values()] == ["SUCCEEDED"] * 2
    left = [each for each in status.read("a/1").splitlines() if each.startswith(("TORCH", "SLURM_JOB_ID=7"))]
    assert [each.partition("=")[0] for each in left] == ["TORCHINDUCTOR_CACHE_DIR"]  # the launcher's own


@pytest.mark.on("nemo-local")
def test_the_local_executor_gets_a_secret_that_is_larger_than_a_pipe(project):
    status = project.run({"a": TELL | {"slurm_config": {"nodes": 2}}}, env={"TOKEN": "x" * 100_000})
    assert status.read("a/sum").split()[1] == "100000"


@pytest.mark.on("nemo-local")
def test_the_docker_executor_gets_secrets_and_orders_through_the_job_folder(project):
    """As a cloud's executor would."""
    require("docker")
    image = os.environ["LAUNCHER_TEST_IMAGE"]
    project.profile(executor={"_target_": "nemo_run.DockerExecutor"}, slurm_config={"container": image})
    wait = """test -e /.dockerenv; trap 'touch "$SANDBOX_OUTPUT/tidied"; exit 0' TERM
        touch "$SANDBOX_OUTPUT/up"; sleep 600 & wait"""
    tasks = {
        "tell": TELL | {"slurm_config": {"ntasks_per_node": 2}},
        "fail": {"inline": "exit 42", "needs": [], "allow_to_fail": True},
        "wait": {"inline": wait, "needs": ["tell", "fail"]},
    }
    status = project.detach(tasks, env={"TOKEN": SECRET})
    eventually((status.scratch / "wait/up").exists, "the last task")
    project.launcher("cancel", status.id, expect=None)
    status = project.json("status", status.id, expect=None)
    assert status.states == {"tell": "succeeded", "fail": "failed", "wait": "cancelled"}
    assert status.task("fail")["exit_code"] == 42
    assert (status.scratch / "wait/tidied").stat().st_uid == os.getuid()
    assert_secret_arrived_and_left_no_trace(project, status, "tell")
    project.assert_nothing_left(status.id)


@pytest.mark.on("nemo-local")
def test_a_mean_keeps_apart_the_images_that_the_executor_started(project):
    require("docker")
    project.profile(executor={"_target_": "nemo_run.DockerExecutor"})
    task = {"inline": """echo '{"loss": <<global_vars.seed>>}' > $SANDBOX_OUTPUT/metrics.json"""}
    for seed, image in enumerate(("LAUNCHER_TEST_IMAGE", "LAUNCHER_TEST_VENV_IMAGE")):
        in_image = task | {"slurm_config": {"container": os.environ[image]}}
        project.run({"a": in_image}, global_vars={"seed": seed})
    means = project.json("results", *project.run_ids(), "--mean-over", "seed")
    assert sorted(each["metrics"]["a.loss"] for each in means) == [0, 1]


@pytest.mark.on("nemo-local")
def test_a_task_is_cancelled_while_its_job_has_not_started(project):
    """The entrypoint stands in for a cloud's queue."""
    require("docker")
    waiting = {"entrypoint": ["bash", "-c", "exec sleep 600"]}
    project.profile(
        executor={"_target_": "nemo_run.DockerExecutor", "additional_kwargs": waiting},
        slurm_config={"container": os.environ["LAUNCHER_TEST_IMAGE"]},
    )
    status = project.detach({"a": {"inline": "true"}})
    eventually(lambda: any(Path(status["run_dir"]).glob("nemo/nodes/*/orders")), "the job")
    project.launcher("cancel", status.id, "a")
    assert project.json("wait", status.id, expect=1).states == {"a": "cancelled"}
    project.assert_nothing_left(status.id)


@pytest.mark.on("nemo-local")
@pytest.mark.parametrize("executor", ["LocalExecutor", "DockerExecutor"])
def test_jobs_stop_when_their_supervisor_dies(project, executor):
    if executor == "DockerExecutor":
        require("docker")
        container = {"container": os.environ["LAUNCHER_TEST_IMAGE"]}
        project.profile(executor={"_target_": "nemo_run.DockerExecutor"}, slurm_config=container)
    status = project.detach({"a": {"inline": 'touch "$SANDBOX_OUTPUT/up"; sleep 600'}})
    eventually((status.scratch / "a/up").exists, "the task")
    os.kill(int(Path(status["run_dir"], "submissions/1/supervisor.pid").read_text()), signal.SIGKILL)
    assert "the supervisor died" in project.json("wait", status.id, expect=1).task("a")["reason"]
    project.assert_nothing_left(status.id)

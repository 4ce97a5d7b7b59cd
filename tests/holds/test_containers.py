"""Container tasks in a shared allocation."""

import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from tests.support.project import eventually, processes_of, queued_jobs
from tests.support.targets import require

# A file's change time tells one unpacking of the image from another.
LOOK = """
    echo "$SLURMD_NODENAME $(stat -c %z /usr/bin/env)" > "$SANDBOX_OUTPUT/copy-$SANDBOX_NODE"
    mkdir /tmp/mine
    if touch /usr/changed; then exit 9; fi
    touch "$SANDBOX_OUTPUT/up"
"""
READ_ONLY = {
    "inline": LOOK,
    "sandbox": {"read_only": True, "unpack": True},
    "slurm_config": {"nodes": 2},
    "needs": [],
}


def containers_of_job(job):
    nodes = Path(os.environ["LAUNCHER_TEST_NODE_TMP"])
    disks = nodes.with_name(nodes.name.replace("tmp", "disks"))
    folders = [
        Path("/var/tmp"),
        *nodes.iterdir(),
        *disks.iterdir(),
        *disks.glob(f"*/enroot-{os.getuid()}/data"),
    ]
    patterns = (f"*kept-{job}-*", f"pyxis_{job}.*", f"sandbox-*-{job}.0.*")
    return [path for folder in folders for pattern in patterns for path in folder.glob(pattern)]


def copies(*runs):
    return {path.read_text() for run in runs for path in run.scratch.rglob("copy-*")}


@pytest.mark.on("pyxis-only", "strict-pyxis", "slurm-enroot", "slurm-apptainer")
def test_a_read_only_image_is_unpacked_once_for_each_node_of_a_hold(project):
    hold = project.start_hold("--nodes=2", "--cpus=2")
    meet = "until [[ -e $SANDBOX_SCRATCH/a/0/up && -e $SANDBOX_SCRATCH/a/1/up ]]; do sleep 0.1; done"
    together = READ_ONLY | {"inline": LOOK + meet, "slurm_config": {"nodes": 2, "array": "0-1"}}
    first = project.run({"a": together}, "--in", hold["name"])
    second = project.run({"writes": {"inline": "touch /usr/changed"}, "a": READ_ONLY}, "--in", hold["name"])
    assert len(copies(first, second)) == 2
    project.assert_nothing_left(first.id)
    assert containers_of_job(hold["job_id"])
    if "strict" in project.target.needs:  # there, Slurm would kill a removal that takes over five seconds
        next(project.home.glob(".hold-*/inbox")).rmdir()  # as when its idle time is up
    else:
        project.launcher("hold", "release", hold["name"])
    eventually(lambda: not queued_jobs(hold["name"]), "the hold to end", 180)
    eventually(lambda: not containers_of_job(hold["job_id"]), "the image to go")


@pytest.mark.on("ssh")
@pytest.mark.parametrize("runtime", ["pyxis", "enroot", "apptainer"])
def test_a_pack_over_ssh_shares_its_image_and_removes_it(project, runtime):
    require(runtime)
    image = os.environ["LAUNCHER_TEST_SIF" if runtime == "apptainer" else "LAUNCHER_TEST_SQSH"]
    project.profile(runtime=runtime, slurm_config={"container": image})
    status = project.run({"a": READ_ONLY | {"slurm_config": {"array": "0-1"}}}, "--pack=1")
    assert len(copies(status)) == 1
    project.assert_nothing_left(status.id)
    eventually(lambda: not containers_of_job(status.task("a")["job_id"]), "the image to go")


@pytest.mark.on("pyxis-only")
def test_a_container_that_a_killed_step_left_is_removed_and_a_neighbours_is_not(project):
    hold = project.start_hold("--cpus=2")
    job, inside = hold["job_id"], ("--in", hold["name"])
    wait = 'echo up > "$SANDBOX_OUTPUT/up"; until [[ -e $SANDBOX_SCRATCH/go ]]; do sleep 0.1; done; /usr/bin/env true'
    neighbour = project.detach({"a": {"inline": wait, "sandbox": {"unpack": True}}}, *inside)
    project.await_output(neighbour, "a/up")
    (live,) = containers_of_job(job)
    left = live.with_name(f"pyxis_{job}.999")
    left.mkdir()
    project.run({"a": {"inline": "kill -KILL $$"}}, *inside, expect=1)
    eventually(lambda: containers_of_job(job) == [live], "the pruning")
    (neighbour.scratch / "go").touch()
    project.json("wait", neighbour.id)


@pytest.mark.on("slurm-apptainer")
def test_an_attempt_unpacks_its_own_image_if_the_shared_unpacking_is_killed(project):
    project.stand_in(
        "srun",
        f"""
        [[ $* == *keep-image* ]] || exec {shutil.which("srun")} "$@"
        grep -q serve-image /proc/$PPID/cmdline && kill -KILL $PPID
        """,
    )
    status = project.run({"a": READ_ONLY}, "--pack=1")
    assert "this attempt unpacks its own image" in project.logs(status.id)


def delay_the_end_of_each_step(project):
    """srun then exits only once `removed` exists, as if the container took that long to remove."""
    project.stand_in(
        "srun",
        f"""
        {shutil.which("srun", path=project.environment["PATH"])} "$@"
        status=$?
        [[ $* == *.sandbox/files* ]] && touch {project.folder}/removing || exit $status
        until [[ -e {project.folder}/removed ]]; do sleep 0.1; done
        exit $status
        """,
    )
    return project.folder / "removed"


@pytest.mark.on("pyxis-only", "slurm-enroot", "slurm-apptainer")
def test_a_success_is_kept_if_the_hold_ends_while_its_container_is_removed(project):
    hold = project.start_hold("--nodes=2", "--cpus=2")
    delay_the_end_of_each_step(project)
    task = {"inline": "true", "slurm_config": {"nodes": 2, "ntasks_per_node": 2}}
    status = project.detach({"a": task, "b": task}, "--in", hold["name"])
    eventually(lambda: project.json("status", status.id).states["a"] == "succeeded", "the first result")
    eventually((project.folder / "removing").exists, "the removal")
    subprocess.run(["scancel", hold["job_id"]], check=True)
    eventually(lambda: not queued_jobs(hold["name"]), "the hold to end", 180)
    assert project.json("wait", status.id, expect=1).states == {"a": "succeeded", "b": "cancelled"}
    project.assert_nothing_left(status.id)
    assert not containers_of_job(hold["job_id"])


@pytest.mark.on("pyxis-only", "slurm-apptainer")
def test_releasing_a_hold_waits_until_the_last_runs_container_is_removed(project):
    name, removed = project.start_hold()["name"], delay_the_end_of_each_step(project)
    project.run({"a": {"inline": "true"}}, "--in", name)
    release = project.start("hold", "release", name)
    with pytest.raises(subprocess.TimeoutExpired):
        release.wait(2)
    assert "RUNNING" in queued_jobs(name)[0]
    removed.touch()
    release.communicate()
    assert release.returncode == 0
    eventually(lambda: not queued_jobs(name), "the hold to end")


@pytest.mark.on("slurm-apptainer")
def test_a_run_that_fails_returns_only_when_it_can_be_resumed(project):
    name, removed = project.start_hold()["name"], delay_the_end_of_each_step(project)
    inline = """[[ $SANDBOX_ATTEMPT == 1 ]] || echo '{"attempt": 2}' > "$SANDBOX_OUTPUT/metrics.json" """
    project.pipeline({"a": {"inline": inline, "gates": [{"metric": "attempt", "min": 2}]}})
    attached = project.start("run", "p.yaml", "--in", name)
    eventually((project.folder / "removing").exists, "the removal")
    with pytest.raises(subprocess.TimeoutExpired):
        attached.wait(17)  # a runner that removes nothing gets 15 s
    removed.touch()
    attached.communicate()
    assert attached.returncode == 1
    project.launcher("resume", "last", "--in", name)


@pytest.mark.on("slurm-apptainer")
def test_a_runner_that_is_killed_during_the_removal_does_not_hold_up_a_release(project):
    name, _ = project.start_hold()["name"], delay_the_end_of_each_step(project)
    run = project.run({"a": {"inline": "true"}}, "--in", name)
    (marker,) = project.folder.glob("*/.hold-*/removing-*")
    (runner,) = (pid for pid, command in processes_of(run.id).items() if "runner.json" in command)
    os.kill(runner, signal.SIGKILL)
    eventually(lambda: not marker.exists(), "the marker to go")


@pytest.mark.on("pyxis-only", "slurm-apptainer")
def test_a_resume_during_the_removal_keeps_its_secrets(project):
    name, removed = project.start_hold("--cpus=2")["name"], delay_the_end_of_each_step(project)
    project.environment["TOKEN"] = "secret"
    wait = "((SANDBOX_ATTEMPT == 1)) || until [[ -e $SANDBOX_SCRATCH/go ]]; do sleep 0.1; done"
    tasks = {
        "a": {"inline": wait, "slurm_config": {"container": None}},
        "b": {"inline": "[[ $TOKEN == secret ]]", "environment": {"TOKEN": "host:TOKEN"}},
    }
    status = project.run(tasks, "--in", name)
    project.launcher("resume", status.id, "--rerun=a", "--in", name, "--detach")
    removed.touch()
    eventually(Path(status["run_dir"], "records/runner-1.ended").exists, "the first runner to end")
    (status.scratch / "go").touch()
    project.json("wait", status.id)


@pytest.mark.on("pyxis-only", "slurm-apptainer")
@pytest.mark.parametrize("case", ["srun_args", "pack"])
def test_the_result_waits_for_srun_where_that_is_safer(project, case):
    removed = delay_the_end_of_each_step(project)
    where = "--pack=1" if case == "pack" else f"--in={project.start_hold()['name']}"
    config = {"srun_args": "--label"} if case == "srun_args" else {}
    status = project.detach({"a": {"inline": "true", "slurm_config": config}}, where)
    eventually((project.folder / "removing").exists, "the removal")
    time.sleep(1)  # the attempt loop looks twice a second
    assert project.json("status", status.id).states == {"a": "running"}
    removed.touch()
    project.json("wait", status.id)


@pytest.mark.on("pyxis-only", "slurm-apptainer")
def test_a_gate_that_fails_during_the_removal_is_retried_after_it(project):
    removed = delay_the_end_of_each_step(project)
    inline = """[[ $SANDBOX_ATTEMPT == 1 ]] || echo '{"attempt": 2}' > "$SANDBOX_OUTPUT/metrics.json" """
    task = {"inline": inline, "gates": [{"metric": "attempt", "min": 2}], "retries": 1}
    status = project.detach({"a": task}, "--in", project.start_hold()["name"])
    attempts = Path(status["run_dir"], "records/tasks/a/0")
    eventually((attempts / "1/result").exists, "the first result")
    assert not (attempts / "2").exists()
    removed.touch()
    assert project.json("wait", status.id).task("a")["gates"][0]["value"] == 2
    project.assert_nothing_left(status.id)


@pytest.mark.on("strict-pyxis")
def test_a_child_that_is_killed_for_memory_fails_a_task_that_exits_0(project):
    task = {"inline": "python3 -c 'b\"x\" * (900 << 20)' || true", "slurm_config": {"mem": "400M"}}
    status = project.run({"a": task}, "--in", project.start_hold()["name"], expect=1)
    assert status.task("a")["reason"] == "out of memory: the kernel killed one of its processes"

"""Nodes with no internet: the package index is stopped before the task's job may start."""

import pytest

from tests.support.index import Index
from tests.support.project import eventually, output_of, queued_jobs

LATER = {"additional_parameters": {"begin": "now+3600"}}


def start_now(status, task):
    output_of("scontrol", "update", f"JobId={status.task(task)['job_id']}", "StartTime=now")


@pytest.mark.on("pyxis")
def test_reqs_install_although_the_index_is_gone(project):
    project.profile(prepare_on="login")
    index = Index()
    try:
        # The index's address is a secret, as one with a token in it would be.
        environment = index.environment | {"PIP_INDEX_URL": "host:PRIVATE_INDEX"}
        task = {"reqs": "greeter<2", "environment": environment, "inline": "greeter", "slurm_config": LATER}
        status = project.detach({"a": task}, env={"PRIVATE_INDEX": index.url})
    finally:
        index.close()
    start_now(status, "a")
    assert project.json("wait", status.id).task("a")["state"] == "succeeded"
    assert "greeter 1.0" in project.logs(status.id, "a")
    assert [path.name for path in status.scratch.iterdir()] == ["a"]


@pytest.mark.on("slurm")
def test_a_partition_prepares_each_point_of_a_sweep(project):
    project.profile(prepare_on="cpu")
    index = Index()
    try:
        index.add("greeter", "2.0")
        task = {
            "reqs": "greeter<<<sweep.below>>",
            "sweep": {"below": ["2", "3"], "CUDA_ARCH": ["80", "90"]},
            "environment": index.environment,
            "inline": 'greeter >"$SANDBOX_OUTPUT/seen"',
            "slurm_config": LATER,
        }
        status = project.detach({"a": task})
        records = project.home / "runs" / status.id / "records"
        eventually(
            lambda: [*records.glob("prepare*.done"), *records.glob("prepare*.failure")], "the preparation"
        )
    finally:
        index.close()
    start_now(status, "a")
    project.launcher("wait", status.id)
    assert [status.read(f"a/{shard}/seen") for shard in (1, 2)] == ["greeter 1.0", "greeter 2.0"]
    assert "host=n4" in (records / "tasks/prepare+1/1/1/started").read_text()


@pytest.mark.on("slurm")
@pytest.mark.parametrize("where", ["login", "cpu"])
def test_a_failed_preparation_fails_only_its_tasks(project, index, where):
    project.profile(prepare_on=where)
    tasks = {
        "a": {"reqs": "absent", "environment": index.environment, "inline": "true"},
        "b": {"inline": "true"},
        "c": {"inline": "true", "needs": []},
    }
    status = project.run(tasks, expect=1)
    assert status.states == {"a": "failed", "b": "skipped", "c": "succeeded"}
    assert "reqs could not be prepared" in status.task("a")["reason"]
    assert "No matching distribution" in project.launcher("why", status.id, expect=None).stdout
    project.assert_nothing_left(status.id)


@pytest.mark.on("slurm")
@pytest.mark.parametrize("where", ["login", "cpu"])
def test_a_failed_preparation_lets_no_later_task_jump_the_line(project, index, where):
    project.profile(prepare_on=where)
    broken = {"reqs": "absent", "environment": index.environment, "inline": "true"}
    tasks = {
        "first": {"inline": 'touch "$SANDBOX_SCRATCH/first-ran"', "slurm_config": LATER},
        "second": broken,
        "third": broken,
        "last": {"inline": 'test -e "$SANDBOX_SCRATCH/first-ran"'},
    }
    status = project.detach(tasks, allow_to_fail=True)
    eventually(lambda: not any(".third." in job for job in queued_jobs(status.id)), "the dropped jobs to go")
    waits_for = output_of("squeue", "-h", "-o%E", f"--jobs={status.task('last')['job_id']}")
    assert f"afterany:{status.task('first')['job_id']}(unfulfilled)" in waits_for
    start_now(status, "first")
    states = project.json("wait", status.id).states
    assert states == {"first": "succeeded", "second": "failed", "third": "failed", "last": "succeeded"}


@pytest.mark.on("slurm")
def test_tasks_with_other_build_settings_are_prepared_apart(project, index):
    project.profile(prepare_on="login")
    task = {"reqs": "built", "inline": 'built > "$SANDBOX_OUTPUT/said"', "needs": []}
    status = project.run(
        {name: task | {"environment": {"CMAKE_ARGS": name}} for name in "ab"},
        defaults={"environment": index.environment},
    )
    assert (status.read("a/said"), status.read("b/said")) == ("a", "b")
    assert project.logs(status.id).count("installed before the job") == 2


@pytest.mark.on("slurm")
def test_check_names_a_prepare_on_that_is_no_partition(project):
    project.profile(prepare_on="nowhere")
    project.pipeline({"a": {"reqs": "greeter", "inline": "true"}})
    said = project.launcher("check", "p.yaml", expect=3).stdout
    assert "(prepare_on): invalid partition" in said
    assert "It asks for" not in said


@pytest.mark.on("slurm")
def test_a_token_in_a_requirements_url_is_not_cached(project, index):
    project.profile(prepare_on="login")
    url = index.url.replace("/simple", "/files/greeter-1.0-py3-none-any.whl")
    project.write("private.txt", f"greeter @ {url}?token=${{KEY}}")
    task = {
        "reqs_file": "private.txt",
        "environment": index.environment | {"KEY": "host:KEY"},
        "inline": "greeter",
    }
    project.run({"a": task}, env={"KEY": "hunter2hunter2"})
    cached = b"".join(each.read_bytes() for each in project.home.glob("cache/reqs/*/*.tar"))
    assert url.encode() in cached and b"hunter2" not in cached

"""A damaged run costs one line in `ls`, stops no other run, and can be cancelled."""

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.support.project import eventually, forget_final_status

WAITS = {"a": {"inline": "echo yes >$SANDBOX_OUTPUT/began; sleep 600"}}
DONE = {"a": {"inline": """echo '{"score": 7}' >$SANDBOX_OUTPUT/metrics.json"""}}
BAD_FILES = (b"", b"{}", b"[]", b"null", b'{"format": 1', b"\xff\xfe\0\0", b'{"run_id": 3, "tasks": 4}')


def listed(project):
    done = project.launcher("ls", "--json")
    return {run["run_id"]: run["state"] for run in json.loads(done.stdout)}, done.stderr.splitlines()


def make_unreadable(path, request):
    if os.getuid() == 0:
        pytest.skip("root can read everything")
    path.chmod(0)
    request.addfinalizer(lambda: path.chmod(0o755))


def start_waiting(project, tasks=WAITS):
    status = project.detach(tasks)
    project.await_output(status, "a/began")
    return status


@pytest.mark.on("host")
def test_a_damaged_final_status_is_worked_out_again(project):
    status = project.run(DONE)
    for content in BAD_FILES:
        for name in ("status.json", "summary.json"):
            Path(status["run_dir"], "submissions/1", name).write_bytes(content)
        assert listed(project) == ({status.id: "succeeded"}, [])
        assert project.json("status", status.id) == status


@pytest.mark.on("host")
def test_a_damaged_record_costs_one_line(project):
    damaged, good = project.run(DONE), project.run(DONE)
    forget_final_status(damaged)
    path = Path(damaged["run_dir"], "run.json")
    record = json.loads(path.read_text())
    changes = ({"submissions": []}, *({"tasks": [{"name": "a", "needs": [need]}]} for need in ("gone", "a")))
    for content in (*BAD_FILES, *(json.dumps(record | each).encode() for each in changes)):
        path.write_bytes(content)
        states, (warning,) = listed(project)
        assert states == {good.id: "succeeded"}
        assert f"run {damaged.id} is not listed: {path}" in warning
    assert f"launcher cancel {damaged.id}" in project.launcher("status", damaged.id, expect=2).stderr
    assert project.json("status", good.id) == good


@pytest.mark.on("host")
@pytest.mark.parametrize(
    "name", ["records", "records/tasks/a", "records/tasks/a/0/1/result", "submissions", "."]
)
def test_an_unreadable_file_costs_one_line_and_changes_no_result(project, name, request):
    damaged, good = project.run(DONE), project.run(DONE)
    forget_final_status(damaged)
    path = Path(damaged["run_dir"], name)
    make_unreadable(path, request)
    states, (warning,) = listed(project)
    assert states == {good.id: "succeeded"}
    assert damaged.id in warning and "Permission denied" in warning
    path.chmod(0o755)
    assert project.json("status", damaged.id) == damaged


@pytest.mark.on("host", "docker", "slurm", "ssh")
def test_a_live_run_with_a_damaged_record_and_status_is_cancelled(project):
    status = start_waiting(project)
    Path(status["run_dir"], "run.json").write_text("")
    Path(status["run_dir"], "submissions/1/status.json").write_text("{}")
    cancelled = project.json("cancel", status.id)
    assert (cancelled["state"], "has been restored" in cancelled.stderr) == ("cancelled", True)
    project.assert_nothing_left(status.id)


@pytest.mark.on("host", "docker", "slurm", "ssh")
def test_a_live_run_with_an_unreadable_folder_is_cancelled(project, request):
    slow_to_stop = "trap 'sleep 4' TERM; " + WAITS["a"]["inline"]
    status = start_waiting(project, {"a": {"inline": slow_to_stop}})
    folder = Path(status["run_dir"], "records/tasks/a")
    eventually(lambda: project.json("status", status.id) and folder.exists(), "the records")
    make_unreadable(folder, request)
    assert project.json("cancel", status.id)["run_id"] == status.id
    project.assert_nothing_left(status.id)


@pytest.mark.on("host", "slurm")
def test_with_no_copy_of_the_record_a_local_run_stops_and_slurm_jobs_are_named(project):
    status = start_waiting(project)
    record, copy = (Path(status["run_dir"], name) for name in ("run.json", "submissions/1/run.json"))
    saved = shutil.move(copy, project.folder)
    record.write_text("")
    if project.target.is_slurm:
        refusal = project.launcher("cancel", status.id, expect=2).stderr
        assert f"`scancel {status.task('a')['job_id']}`" in refusal
        shutil.copyfile(saved, record)
    else:
        assert project.json("cancel", status.id) == {"run_id": status.id, "state": None}
        project.assert_nothing_left(status.id)

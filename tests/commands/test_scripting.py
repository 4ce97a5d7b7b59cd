"""The flags for CI jobs and scripts."""

import signal

import pytest

import launcher
from tests.support.project import Status, eventually

SLEEPS = {"a": {"inline": 'echo up > "$SANDBOX_OUTPUT/up"; sleep 600'}}


@pytest.mark.on("host", "slurm")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_cancel_on_exit_leaves_nothing_running(project, name):
    project.pipeline(SLEEPS)
    process = project.start("run", "p.yaml", "--cancel-on-exit")
    (run_id,) = eventually(project.run_ids)
    if name == "SIGTERM":  # HUP comes at once, which may be during the submission
        project.await_output(Status(project.json("status", run_id)), "a/up")
    process.send_signal(getattr(signal, name))
    process.communicate(timeout=120)
    assert (process.returncode, project.json("status", run_id)["state"]) == (130, "cancelled")
    project.assert_nothing_left(run_id)


@pytest.mark.on("host")
def test_a_timeout_leaves_the_run_and_ls_finds_it_by_state(project, monkeypatch):
    live = project.detach(SLEEPS)
    failed = project.run({"a": {"inline": "false"}}, expect=1)
    assert project.json("wait", live.id, "--timeout", "0.2", expect=124)["state"] in ("pending", "running")
    project.launcher("wait", failed.id, "--timeout", "1h", expect=1)
    assert [each["run_id"] for each in project.json("ls", "--state", "pending,running", "-n", 1)] == [live.id]
    assert "did you mean 'failed'" in project.launcher("ls", "--state", "faild", expect=2).stderr
    assert "--timeout" in project.launcher("wait", live.id, "--timeout", "soon", expect=2).stderr
    assert "choose one" in project.launcher("run", "p.yaml", "-d", "--cancel-on-exit", expect=2).stderr

    monkeypatch.setenv("LAUNCHER_HOME", str(project.home))
    assert [each["run_id"] for each in launcher.list_runs(state="failed")] == [failed.id]
    assert len(launcher.list_runs(state="")) == 2
    assert len(launcher.list_runs(-1)) == 1
    with pytest.raises(TimeoutError), launcher.open_run(live.id) as run:
        run.wait(0)
    assert run.status()["state"] == "cancelled"

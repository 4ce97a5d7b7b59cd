"""The Python interface, and many runs at once."""

import json
import os
import pty
import subprocess
import sys

import pytest

import launcher
from launcher import SandboxPipeline, SandboxTask, SlurmConfig

pytestmark = pytest.mark.on("host")


@pytest.fixture
def inside(project, monkeypatch):
    monkeypatch.chdir(project.root)
    for name in ("LAUNCHER_HOME", "LAUNCHER_CLUSTERS"):
        monkeypatch.setenv(name, project.environment[name])
    return project


@pytest.mark.on("host", "docker", "slurm")
def test_wait_gives_what_status_shows(inside):
    task = SandboxTask(
        inline='echo \'{"n": 2}\' > "$SANDBOX_OUTPUT/metrics.json"',
        slurm_config=SlurmConfig(ntasks_per_node=1),
    )
    status = launcher.submit(SandboxPipeline(job_name="from python", tasks={"a": task})).wait()
    assert (status["state"], status["tasks"][0]["metrics"]) == ("succeeded", {"n": 2})
    assert (
        status
        == inside.json("status", "last")
        == launcher.open_run("last").status()
        == launcher.list_runs()[0]
    )


def test_a_run_can_be_timed_out_on_cancelled_and_resumed(inside):
    inside.pipeline(
        {"a": {"inline": 'echo yes > "$SANDBOX_OUTPUT/begun"; ((SANDBOX_ATTEMPT > 1)) || sleep 600'}}
    )
    run = launcher.submit(launcher.load("p.yaml"))
    inside.await_output(inside.json("status", run.run_id), "a/begun")
    with pytest.raises(TimeoutError):
        run.wait(timeout=0.01)
    assert run.cancel()["state"] == "cancelled"
    assert run.resume().wait()["state"] == "succeeded"
    assert run.status()["state"] == "succeeded"
    with pytest.raises(launcher.InputError, match="absent"):
        launcher.submit(SandboxPipeline(tasks=[SandboxTask(script="absent.sh")]))


def test_submit_names_what_is_missing_beside_the_other_mistakes(inside):
    task = SandboxTask(script="absent.sh", environment={"KEY": "host:NOT_SET_ANYWHERE"}, needs=["nobody"])
    with pytest.raises(launcher.InputError) as raised:
        launcher.submit(SandboxPipeline(tasks={"a": task}))
    assert len(raised.value.problems) == 3
    assert all(word in str(raised.value) for word in ("nobody", "absent.sh", "NOT_SET_ANYWHERE"))


def test_the_stored_pipeline_runs_again_as_it_is_and_provenance_is_true(project):
    git = ["git", "-C", str(project.root), "-c", "user.name=t", "-c", "user.email=t@localhost"]
    project.pipeline(
        {"a": {"inline": 'echo <<global_vars.x>> > "$SANDBOX_OUTPUT/said"'}}, global_vars={"x": "1"}
    )
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "first"]):
        subprocess.run([*git, *command], check=True)
    commit = subprocess.run(
        [*git, "rev-parse", "HEAD"], capture_output=True, text=True, check=True
    ).stdout.strip()
    first = project.json("run", "p.yaml", "pipeline.global_vars.x=007")
    project.write("new.txt", "")
    again = project.json("run", f"{first['run_dir']}/pipeline.yaml")
    assert first.read("a/said") == again.read("a/said") == "007"
    assert [
        (each["provenance"]["git_commit"], each["provenance"]["git_dirty"]) for each in (first, again)
    ] == [(commit, False), (commit, True)]
    assert first["provenance"]["hosts"] == [os.uname().nodename]


def test_twenty_runs_at_once_each_have_their_own_id(project):
    project.pipeline({"a": {"inline": 'echo "$SANDBOX_RUN_ID" >> "$SANDBOX_OUTPUT/id"'}})
    processes = [project.start("run", "p.yaml", "--json") for _ in range(20)]
    runs = [json.loads(process.communicate()[0]) for process in processes]
    assert len({run["run_id"] for run in runs}) == 20
    for run in runs:
        with open(f"{run['scratch_dir']}/a/id") as said:
            assert (run["state"], said.read()) == ("succeeded", f"{run['run_id']}\n")


def test_a_reader_that_leaves_changes_no_exit_code(project):
    project.pipeline({"a": {"inline": "seq 200000; exit 3"}})
    process = project.start("run", "p.yaml")
    assert process.stdout.readline() == "[a] 1\n"
    process.stdout.close()
    assert "Traceback" not in process.stderr.read()
    assert process.wait() == 1
    assert project.logs("last") == "".join(f"{number}\n" for number in range(1, 200001))


@pytest.mark.parametrize("no_colour", ["", "1"])
def test_a_terminal_gets_a_live_table_and_colour_unless_told_not_to(project, no_colour):
    project.pipeline({"a": {"inline": "echo '[bold]as text'; sleep 0.5"}})
    ours, theirs = pty.openpty()
    process = project.start(
        "run", "p.yaml", stdout=theirs, stderr=theirs, env={"TERM": "xterm", "NO_COLOR": no_colour}
    )
    os.close(theirs)
    screen = b""
    with pytest.raises(OSError, match="Input/output"):
        while True:
            screen += os.read(ours, 65536)
    os.close(ours)
    assert (process.wait(), screen.count(b"STATE") > 1, b"[a] [bold]as text" in screen) == (0, True, True)
    assert (b"\x1b[32m" in screen) == (not no_colour)


def test_a_literal_in_a_typed_tasks_config_is_not_expanded_after_build(project):
    project.write(
        "jobs.py",
        """
        from dataclasses import dataclass
        from launcher import SandboxTask, TypedTask

        @dataclass
        class Say(TypedTask):
            text: str

            def build(self):
                return SandboxTask(script="jobs.py", args=[[self.text, "<<global_vars.x>>"]])
        """,
    )
    project.write(
        "p.yaml",
        'pipeline: {global_vars: {x: y}, tasks: {a: {_target_: jobs.Say, config: {text: !literal "${oc.env:HOME}"}}}}',
    )
    assert project.json("plan", "p.yaml").task("a")["args"] == ["${oc.env:HOME}", "y"]


@pytest.mark.parametrize("closed", [(0,), (1,), (2,), (0, 1, 2)])
def test_a_program_with_closed_standard_streams_gets_a_live_run(project, closed):
    project.pipeline({"a": {"inline": 'echo yes > "$SANDBOX_OUTPUT/begun"; sleep 600'}})
    program = f"import os, launcher; [os.close(each) for each in {closed}]; launcher.submit(launcher.load('p.yaml'))"
    subprocess.run([sys.executable, "-c", program], cwd=project.root, env=project.environment, check=True)
    project.await_output(project.json("status", "last"), "a/begun")
    assert project.json("status", "last")["state"] == "running"
    status = project.json("cancel", "last")
    assert status["state"] == "cancelled"
    project.assert_nothing_left(status.id)

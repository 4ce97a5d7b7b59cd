"""Closed streams, the longest names, and `resume` after an edit or several times at once."""

import os

import pytest

pytestmark = pytest.mark.on("host")


@pytest.mark.parametrize("closed", [(0,), (1,), (2,), (0, 1, 2)])
def test_a_closed_stream_acts_as_dev_null(project, closed):
    project.pipeline({"a": {"inline": 'sleep 0.3; echo ran | tee -a "$SANDBOX_OUTPUT/count"'}})
    process = project.start("run", "p.yaml", preexec_fn=lambda: [os.close(each) for each in closed])
    process.communicate()
    status = project.json("status", "last")
    assert (process.returncode, status["state"], status.read("a/count").split()) == (0, "succeeded", ["ran"])


@pytest.mark.on("host", "docker", "slurm", "pyxis")
def test_the_longest_names_work(project):
    secret = {"TOKEN": "host:TOKEN"}
    service = {"inline": "sleep 300", "ready": {"command": "true"}, "environment": secret}
    tasks = {
        "t" * 128: {"inline": 'echo "done $TOKEN"', "services": {"s" * 96: service}, "environment": secret}
    }
    assert project.run(tasks, env={"TOKEN": "abc"})["state"] == "succeeded"


def test_a_service_name_too_long_for_a_file_name_is_refused(project):
    project.pipeline({"a": {"inline": "true", "services": {"s" * 97: {"inline": "true"}}}})
    assert "shorten it to 96" in project.launcher("run", "p.yaml", expect=2).stderr


def test_resume_says_that_an_edit_of_the_pipeline_is_not_used_and_how_to_get_it(project):
    project.run({"a": {"inline": "ecoh hi"}}, expect=1)
    assert "not used" not in project.launcher("resume", "last", "--current-code", expect=1).stderr
    project.pipeline({"a": {"inline": "echo hi"}})
    for flags in ([], ["--current-code"]):
        said = project.launcher("resume", "last", *flags, expect=1).stderr
        assert "p.yaml has changed" in said
        assert "pipeline.tasks.TASK.inline=" in said
    assert project.json("resume", "last", "pipeline.tasks.a.inline=echo hi")["state"] == "succeeded"


def test_resume_names_another_resume_that_has_not_submitted_yet(project):
    from launcher.store.paths import RunFolder
    from launcher.store.run_lock import hold_run

    status = project.run({"a": {"inline": "false"}}, expect=1)
    with hold_run(RunFolder(project.home / "runs" / status.id)):
        said = project.launcher("resume", "last", expect=2).stderr
    assert "another command is resuming it" in said or "wait for it, or cancel it first" in said


def test_of_three_resumes_at_once_one_runs_and_the_others_say_why_not(project):
    project.run({"a": {"inline": "false"}}, expect=1)
    processes = [
        project.start("resume", "last", "--detach", "pipeline.tasks.a.inline=sleep 300") for _ in range(3)
    ]
    said = [process.communicate()[1] for process in processes]
    project.launcher("cancel", "last")
    assert sorted(process.returncode for process in processes) == [0, 2, 2], said
    assert (
        sum("wait for it, or cancel it first" in each or "another command" in each for each in said) == 2
    ), said


@pytest.mark.on("host")
def test_the_exit_runs_the_handlers_of_a_projects_module_and_reports_lost_output(project):
    source = """
        import atexit, dataclasses, launcher
        atexit.register(print, "goodbye", end="")
        @dataclasses.dataclass
        class Job(launcher.TypedTask):
            def build(self):
                return launcher.SandboxTask(inline="true")
    """
    project.write("jobs.py", source)
    project.pipeline({"a": {"_target_": "jobs.Job"}})
    project.environment.pop("PYTHONUNBUFFERED", None)
    assert project.launcher("plan", "p.yaml").stdout.endswith("goodbye")
    with open("/dev/full", "w") as full:
        process = project.start("plan", "p.yaml", stdout=full)
        assert "No space left" in process.communicate()[1] and process.returncode != 0

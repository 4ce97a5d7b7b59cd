"""What a run's files must show for a success, what a full disk leaves in them, and which of them `ls` reads."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.project import eventually, forget_final_status

SCORE = """echo '{"score": 7}' >$SANDBOX_OUTPUT/metrics.json"""
FAILS_ONCE = "[[ -e $SANDBOX_OUTPUT/tried ]] || { touch $SANDBOX_OUTPUT/tried; exit 7; }"


@pytest.mark.on("host")
def test_a_task_that_was_not_resumed_succeeds_only_with_evidence(project):
    first = project.run({"a": {"inline": "true"}, "b": {"inline": FAILS_ONCE}}, expect=1)
    project.json("resume", first.id)
    shutil.rmtree(Path(first["run_dir"], "records/tasks/a"))
    forget_final_status(first, 2)
    assert project.json("status", first.id)["state"] == "succeeded"  # the first submission's status says so
    forget_final_status(first)
    status = project.json("wait", first.id, expect=1)
    assert "no record shows a success" in status.task("a")["reason"]
    assert project.json("resume", first.id).task("a")["attempts"] == 1


@pytest.mark.on("host", "slurm", "ssh")
@pytest.mark.parametrize(
    "emptied", [["failure"], ["failure", "result"], ["started", "failure", "result"]], ids="+".join
)
def test_why_names_a_full_disk_and_resume_works(project, emptied):
    """The attempt's folder is made to look as the scripts leave it when the disk fills up."""
    first = project.run({"a": {"inline": FAILS_ONCE}, "b": {"inline": "true"}}, expect=1)
    job_folder = first.scratch.parent
    for root in {job_folder, Path(first["run_dir"])}:
        for name in ("disk-full", *emptied):
            (root / "records/tasks/a/0/1" / name).write_text("")
    forget_final_status(first)
    status = project.json("wait", first.id, expect=1)
    assert status.states == {"a": "failed", "b": "skipped"}
    assert "the disk is full" in status.task("a")["reason"]
    failure = project.json("why", first.id)["failure"]
    assert str(job_folder) in failure["cause"]
    assert f"launcher resume {first.id}" in failure["fix"]
    assert project.json("resume", first.id).task("a")["attempts"] == 2


def files_opened_by_ls(project, *arguments):
    script = """
import sys
from launcher.cli import main
sys.addaudithook(lambda event, details: event == "open" and print("opened", details[0], file=sys.stderr))
main()
"""
    done = subprocess.run(
        [sys.executable, "-P", "-c", script, "ls", *arguments],
        env=project.environment,
        capture_output=True,
        text=True,
        check=True,
    )
    return done.stdout, {os.path.basename(line) for line in done.stderr.splitlines()}


@pytest.mark.on("host")
def test_ls_reads_no_metric(project):
    seen = project.run({"a": {"inline": SCORE}})
    unseen = project.run({"a": {"inline": SCORE}})
    forget_final_status(unseen)
    live = project.detach({"a": {"inline": SCORE}, "b": {"inline": "sleep 600"}})
    eventually(lambda: project.json("status", live.id).task("a")["metrics"], "the first task")
    table, opened = files_opened_by_ls(project)
    assert [line.split()[1:3] for line in table.splitlines()[1:]] == [["running", "1/2"]] + [
        ["succeeded", "1/1"]
    ] * 2
    assert "summary.json" in opened and "metrics.json" not in opened
    project.launcher("cancel", live.id)
    printed, opened = files_opened_by_ls(project, "--json")
    assert not opened & {"metrics.json", "status.json"}
    assert json.loads(printed)[2] == {key: value for key, value in seen.items() if key != "tasks"}
    assert project.json("status", unseen.id).task("a")["metrics"] == {"score": 7}


@pytest.mark.on("host")
def test_a_run_stored_with_no_summary_gets_one_from_ls(project):
    status = project.run({"a": {"inline": SCORE}})
    Path(status["run_dir"], "submissions/1/summary.json").unlink()
    first, opened = files_opened_by_ls(project, "--json")
    assert "metrics.json" not in opened
    second, opened = files_opened_by_ls(project, "--json")
    assert (second, opened & {"metrics.json", "status.json"}) == (first, set())

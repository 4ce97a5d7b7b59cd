"""`gc` frees space, and never what a live run uses."""

import os
from pathlib import Path

import pytest

from tests.support.project import AWAIT_GO, eventually

HOLD = 'greeter > "$SANDBOX_OUTPUT/begun"; until [[ -e $SANDBOX_SCRATCH/go ]]; do sleep 0.1; done; greeter'


@pytest.mark.on("host", "ssh")
def test_only_what_is_over_and_was_asked_for_goes(project, index):
    task = {"reqs": "greeter==1.0", "environment": index.environment}
    ended = project.run({"a": task | {"inline": 'mkdir -m 500 "$SANDBOX_OUTPUT/locked"'}})
    live = project.detach({"a": task | {"inline": HOLD}})
    project.await_output(live, "a/begun")
    kept = project.write("../jobs/cicd/hf-cache/model", "")

    assert project.json("gc") == []
    assert "has not ended" in project.launcher("gc", live.id, expect=2).stderr
    listed = project.json("gc", "--older-than=0", "--dry-run")
    assert ended["run_dir"] in [each["path"] for each in listed]
    assert ended.scratch.exists()

    assert project.json("gc", "--older-than=0") == listed
    assert (project.run_ids(), ended.scratch.exists()) == ([live.id], False)
    (live.scratch / "go").touch()
    project.json("wait", live.id)

    assert {each["kind"] for each in project.json("gc", "--older-than=1d")} == {"requirements"}
    assert (project.run_ids(), list(project.folder.glob("**/cache/reqs/*")), kept.exists()) == (
        [live.id],
        [],
        True,
    )


def pinned(index, inline):
    return {"a": {"reqs": "greeter==1.0", "environment": index.environment, "inline": inline}}


def cached_requirements(project):
    return list(project.folder.glob("**/cache/reqs/*"))


def age(project, pattern):
    paths = list(project.folder.glob(pattern))
    for path in paths:
        os.utime(path, (0, 0))
    return paths


PAUSE = """
    import os, sys, time

    def pause(frame, event, _):
        if frame.f_code.co_name == {function!r} and not os.path.exists({paused!r}):
            os.mkdir({paused!r})
            while not os.path.exists({go!r}):
                time.sleep(0.05)

    sys.settrace(pause)
"""


def pause_in(project, function):
    """Makes the launcher's next call of that function wait. The result resumes it."""
    paused, go = project.folder / "paused", project.folder / "resumed"
    project.start_python_with(PAUSE.format(function=function, paused=str(paused), go=str(go)))
    return paused, go.touch


@pytest.mark.on("host", "ssh")
def test_naming_a_run_removes_nothing_else(project, index):
    ended = project.run(pinned(index, "true"))
    snapshots = age(project, "*/.code/*.tar")
    assert {each["kind"] for each in project.json("gc", ended.id)} <= {"run", "outputs"}
    assert (project.run_ids(), ended.scratch.exists()) == ([], False)
    assert cached_requirements(project) and snapshots and all(path.exists() for path in snapshots)


@pytest.mark.on("host", "ssh")
def test_a_run_that_starts_during_gc_keeps_its_requirements(project, index):
    project.run(pinned(index, "true"))
    paused, resume = pause_in(project, "at_once")
    gc = project.start("gc", "--older-than=0")
    eventually(paused.exists, "gc to begin removing")
    live = project.detach(pinned(index, HOLD))
    project.await_output(live, "a/begun")
    resume()
    assert "requirements" not in gc.communicate(timeout=60)[0]
    (live.scratch / "go").touch()
    project.json("wait", live.id)
    assert (gc.returncode, project.run_ids()) == (0, [live.id])


@pytest.mark.on("host")
def test_a_tag_keeps_the_run_that_has_the_rest_of_its_reused_result(project):
    tasks = {"a": {"inline": "echo > model.pt", "reuse": True}}
    first, _, tagged = (project.run(tasks, *more) for more in ((), (), ("--tag", "keep")))
    assert "a tagged run reused its results" in project.launcher("gc", "--older-than=0").stderr
    assert set(project.run_ids()) == {first.id, tagged.id}


@pytest.mark.on("host", "ssh")
def test_a_run_whose_outputs_a_live_run_names_is_kept(project):
    old = project.run({"a": {"inline": 'echo 3 > "$SANDBOX_OUTPUT/n"'}})
    live = project.detach({"a": {"inline": f'{AWAIT_GO}; cp {old.scratch}/a/n "$SANDBOX_OUTPUT"'}})
    assert f"kept run {old.id}" in project.launcher("gc", "--older-than=0").stderr
    assert f"run {live.id} names files" in project.launcher("gc", old.id, expect=2).stderr
    (live.scratch / "go").touch()
    assert project.json("wait", live.id).read("a/n") == "3"
    project.launcher("gc", old.id)
    assert project.run_ids() == [live.id]


@pytest.mark.on("host", "ssh")
def test_a_run_that_is_being_submitted_keeps_its_snapshot(project):
    project.launcher("gc", project.run({"a": {"inline": "true"}}).id)
    snapshots = age(project, "*/.code/*.tar")
    paused, resume = pause_in(project, "survey_target")  # the snapshot is chosen, and not linked to yet
    run = project.start("run", "p.yaml")
    eventually(paused.exists, "the submission to begin")
    assert "being submitted" in project.launcher("gc").stderr
    assert all(path.exists() for path in snapshots)
    resume()
    run.communicate(timeout=120)
    assert run.returncode == 0
    project.launcher("gc", "--older-than=0")
    assert not any(path.exists() for path in snapshots if path.parent.parent == project.home)


@pytest.mark.on("ssh")
def test_another_machines_queued_run_keeps_the_requirements(project, index):
    project.run(pinned(index, "true"))
    elsewhere = {"LAUNCHER_HOME": str(project.folder / "other-home")}
    later = {"inline": "true", "slurm_config": {"additional_parameters": {"begin": "now+1hour"}}}
    queued = project.detach({"a": later}, env=elsewhere)
    try:
        age(project, "jobs/*/submissions")
        assert project.json("gc") == []
    finally:
        project.launcher("cancel", queued.id, env=elsewhere, expect=None)
    assert {each["kind"] for each in project.json("gc")} == {"requirements"}


def forget_final_status(folder):
    for name in ("status.json", "summary.json"):
        (folder / "submissions/1" / name).write_text("{}")


def lock_a_task(folder):
    forget_final_status(folder)
    (folder / "records/tasks/a").chmod(0)


def empty_the_record(folder):
    (folder / "run.json").write_text("")


@pytest.mark.on("host", "ssh")
@pytest.mark.parametrize(
    ("damage", "lines"), [(forget_final_status, 0), (lock_a_task, 1), (empty_the_record, 1)]
)
def test_gc_goes_past_a_damaged_run_and_can_remove_it(project, damage, lines):
    damaged, sound = (project.run({"a": {"inline": "true"}}) for _ in range(2))
    damage(Path(damaged["run_dir"]))
    said = project.launcher("gc", sound.id, "--older-than=1d").stderr.splitlines()
    assert [damaged.id in line for line in said] == [True] * lines
    assert project.run_ids() == [damaged.id]
    project.launcher("gc", damaged.id)
    assert (os.listdir(project.home / "runs"), damaged.scratch.exists()) == ([], False)


@pytest.mark.on("host", "slurm", "ssh")
def test_a_damaged_run_that_is_live_is_not_removed(project):
    live = project.detach({"a": {"inline": HOLD.replace("greeter", "echo yes")}})
    project.await_output(live, "a/begun")
    empty_the_record(Path(live["run_dir"]))
    assert "has not ended" in project.launcher("gc", live.id, expect=2).stderr
    project.launcher("cancel", live.id, expect=None)
    project.launcher("gc", live.id)
    assert not live.scratch.exists()


@pytest.mark.on("host")
def test_a_run_that_gc_has_begun_to_delete_is_not_listed(project):
    status = project.run({"a": {"inline": "true"}})
    project.assert_nothing_left(status.id)
    runs = status.scratch.parents[1]
    (runs / status.id).rename(runs / f".removing-{status.id}")
    listing = project.launcher("ls")
    assert status.id not in listing.stdout + listing.stderr
    assert not project.launcher("gc").stderr.count("warning")
    assert list(runs.iterdir()) == []

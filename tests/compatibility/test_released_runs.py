"""Runs that the release really made open, cancel and resume with today's code."""

import pytest

from tests.compatibility.conftest import RELEASES

pytestmark = pytest.mark.on("host", "docker", "slurm", "ssh")

SCORE = """echo scored; echo '{"score": 7}' >$SANDBOX_OUTPUT/metrics.json"""
# Shard 1 fails until its output folder has the file that its first attempt leaves.
FAILS_ONCE = """
echo "shard <<sweep.n>>"
[[ <<sweep.n>> == 0 || -e $SANDBOX_OUTPUT/tried ]] || { touch $SANDBOX_OUTPUT/tried; exit 7; }
"""
WAITS = """
echo waiting; echo yes >$SANDBOX_OUTPUT/began
until [[ -e $SANDBOX_SCRATCH/go ]]; do sleep 0.1; done
"""


def holds(new, old):
    """Whether `new` has every field and value of `old`. It may have more fields."""
    if isinstance(old, dict):
        return isinstance(new, dict) and all(key in new and holds(new[key], old[key]) for key in old)
    if isinstance(old, list):
        return isinstance(new, list) and len(new) == len(old) and all(map(holds, new, old))
    return new == old


def forget_final_status(project):
    """As if nobody had looked at the run since it ended."""
    for path in project.home.glob("runs/*/submissions/*/status.json"):
        path.unlink()


def test_a_failed_run_opens_and_resumes(project, released):
    tasks = {
        "score": {"inline": SCORE, "gates": [{"metric": "score", "min": 5}]},
        "flaky": {"inline": FAILS_ONCE, "sweep": {"n": [0, 1]}, "needs": []},
        "after": {"inline": "cat note.txt", "needs": ["score", "flaky"]},
    }
    project.write("note.txt", "from the snapshot\n")
    old = project.run(tasks, expect=1, env=released)
    assert old.states == {"score": "succeeded", "flaky": "failed", "after": "skipped"}
    assert holds(project.json("status", old.id), old)
    assert holds(project.json("ls"), project.json("ls", env=released))
    assert project.launcher("ls").stdout.splitlines()[1].split()[:3] == [old.id, "failed", "1/3"]
    assert project.logs(old.id, "flaky", "--shard=1", "--rank=0") == "shard 1\n"
    failure = project.json("why", old.id)["failure"]
    assert holds(failure, {"task": "flaky", "shard": 1, "exit_code": 7, "lines": ["shard 1"]})
    results = project.json("results", old.id, expect=None)
    assert holds(results, project.json("results", old.id, expect=None, env=released))
    forget_final_status(project)
    assert holds(project.json("status", old.id), old)

    project.write("note.txt", "edited since\n")
    new = project.json("resume", old.id)
    assert [task["attempts"] for task in new["tasks"]] == [1, 2, 1]
    assert new.task("flaky")["shards"] == {"total": 2, "succeeded": 2, "failed": 0}
    assert new.task("score")["metrics"] == {"score": 7}
    assert project.logs(old.id, "after") == "from the snapshot\n"


def test_a_run_that_the_release_resumed_to_its_end_stays_succeeded(project, released):
    tasks = {"flaky": {"inline": FAILS_ONCE + SCORE, "sweep": {"n": [0, 1]}}}
    first = project.run(tasks, expect=1, env=released)
    old = project.json("resume", first.id, env=released)
    assert old.task("flaky")["metrics"] == {"0": {"score": 7}, "1": {"score": 7}}
    assert holds(project.json("status", old.id), old)
    forget_final_status(project)
    assert holds(project.json("wait", old.id), old)
    assert project.json("why", old.id)["failure"] is None
    assert "nothing left to do" in project.json("resume", old.id).stderr


def start_waiting(project, released):
    tasks = {"first": {"inline": WAITS}, "second": {"inline": SCORE}}
    old = project.detach(tasks, env=released)
    project.await_output(old, "first/began")
    return old


def test_a_live_run_goes_on_to_its_end(project, released):
    old = start_waiting(project, released)
    assert project.json("status", old.id).states == {"first": "running", "second": "pending"}
    assert [run["state"] for run in project.json("ls")] == ["running"]
    assert "wait for it, or cancel it first" in project.launcher("resume", old.id, expect=2).stderr
    (old.scratch / "go").touch()
    assert project.json("wait", old.id).task("second")["metrics"] == {"score": 7}
    assert project.logs(old.id, "first") == "waiting\n"


def test_a_live_run_is_cancelled_and_resumed(project, released):
    old = start_waiting(project, released)
    assert project.json("cancel", old.id).states == {"first": "cancelled", "second": "cancelled"}
    project.assert_nothing_left(old.id)
    (old.scratch / "go").touch()
    new = project.json("resume", old.id)
    assert [(task["state"], task["attempts"]) for task in new["tasks"]] == [
        ("succeeded", 2),
        ("succeeded", 1),
    ]


@pytest.mark.on("slurm")
@pytest.mark.parametrize("released", RELEASES[1:], indirect=True, ids=lambda commit: commit[:7])
def test_a_hold_of_the_release_takes_new_runs_and_its_own_are_cancelled_and_resumed(project, released):
    name = project.start_hold("--cpus=1", env=released)["name"]
    old = project.detach(
        {"first": {"inline": WAITS}, "second": {"inline": SCORE}}, "--in", name, env=released
    )
    project.await_output(old, "first/began")
    assert project.launcher("exec", old.id, "first", "--", "printenv", "SANDBOX_TASK").stdout == "first\n"
    assert project.json("cancel", old.id).states == {"first": "cancelled", "second": "cancelled"}
    (old.scratch / "go").touch()
    assert project.json("resume", old.id, "--in", name).task("second")["metrics"] == {"score": 7}


@pytest.mark.on("slurm")
def test_a_run_that_is_still_queued_is_cancelled_and_resumed(project, released):
    later = {"inline": SCORE, "slurm_config": {"additional_parameters": {"begin": "now+1hour"}}}
    old = project.detach({"a": later}, env=released)
    assert project.json("status", old.id).states == {"a": "pending"}
    assert project.json("cancel", old.id).states == {"a": "cancelled"}
    new = project.json("resume", old.id, "a.slurm_config.additional_parameters.begin=now")
    assert new.task("a")["metrics"] == {"score": 7}


@pytest.mark.on("host")
@pytest.mark.parametrize(
    "released", ["c7e27195d4d5890603a71e62276d96f890c16d25"], indirect=True, ids=["c7e2719"]
)
def test_a_result_of_the_release_opens_but_is_made_again_and_the_reason_says_so(project, released):
    tasks = {"a": {"inline": 'echo $RANDOM > "$SANDBOX_OUTPUT/n"', "reuse": True}}
    old = project.run(tasks, env=released)
    kept = project.run(tasks, env=released)
    assert project.json("status", kept.id).task("a")["reused_from"] == old.id
    new = project.run(tasks)
    assert f"an earlier release stored its result in run {kept.id}" in new.task("a")["rerun_because"]
    project.launcher("gc")
    assert project.run(tasks).task("a")["reused_from"] == new.id

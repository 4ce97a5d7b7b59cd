"""`launcher prune` stops points of a sweep, and nothing else."""

import csv
from pathlib import Path

import pytest

from tests.support.project import AWAIT_GO

TRAIN = f"""echo '{{"loss": <<sweep.lr>>}}' > "$SANDBOX_OUTPUT/metrics.json"; [[ <<sweep.lr>> != 0.1 ]] || {{ {AWAIT_GO}; }}"""
TASKS = {
    "train": {"inline": TRAIN, "sweep": {"lr": [0.1, 0.2, 0.3]}, "max_parallel": 1, "retries": 1},
    "score": {
        "inline": 'cp "$SANDBOX_SCRATCH/train/$SANDBOX_SHARD"/* "$SANDBOX_OUTPUT"',
        "needs_each": ["train"],
    },
    "pick": {"inline": 'cd "$SANDBOX_SCRATCH"; echo */*/metrics.json > pick/saw; [[ $PASS ]]'},
}


def states(project, run):
    return {
        f"{each['task']}/{each['shard']}": each["state"]
        for each in project.json("results", run)[0]["results"]
    }


@pytest.mark.on("host", "ssh", "hold")
def test_pruned_points_are_skipped_and_later_tasks_see_only_the_others(project):
    run = project.detach(TASKS)
    project.await_output(run, "train/0/metrics.json")
    for mistake in (["lr=0.5"], ["rate=0.1"], ["7"], ["2-1"]):
        project.launcher("prune", run.id, "train", *mistake, expect=2)
    project.launcher("prune", run.id, "train", "lr=1e-1", "2")  # one runs, and one waits
    assert project.json("wait", run.id, expect=1).states == {
        "train": "succeeded",
        "score": "succeeded",
        "pick": "failed",
    }
    assert run.read("pick/saw") == "score/1/metrics.json train/1/metrics.json"
    assert Path(run.scratch.parent, "pruned/train/0/metrics.json").exists()
    resumed = project.json("resume", run.id, "pick.environment.PASS=1")
    assert [task["attempts"] for task in resumed["tasks"]] == [1, 1, 2]
    followers = {"score/0": "skipped", "score/1": "succeeded", "score/2": "skipped", "pick/None": "succeeded"}
    assert states(project, run.id) == followers | {
        "train/0": "skipped",
        "train/1": "succeeded",
        "train/2": "skipped",
    }
    best = project.json("results", run.id, "--sort", "train.loss")
    assert [(row["sweep"], row["unfinished"]) for row in best[:2]] == [
        ({"lr": "0.2"}, []),
        ({"lr": "0.1"}, ["train.loss"]),
    ]
    assert "(unfinished)" in project.launcher("results", run.id).stdout
    table = csv.DictReader(project.launcher("results", run.id, "--wide", "--csv").stdout.splitlines())
    assert {row["sweep.lr"]: row["unfinished"] for row in table}["0.1"] == "train.loss"
    assert "already ended" in project.launcher("prune", run.id, "train", "1", expect=2).stderr
    again = project.json("run", "p.yaml", "pick.environment.PASS=1", "--only", "score,pick", "--from", run.id)
    assert states(project, again.id) == followers
    project.assert_nothing_left(run.id)

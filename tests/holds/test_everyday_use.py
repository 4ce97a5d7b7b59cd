"""The other commands and keys, in a hold or a pack."""

import json
import subprocess

import pytest

from tests.support.project import eventually, queued_jobs

TRAIN = """
    import json, os, pathlib
    output = pathlib.Path(os.environ["SANDBOX_OUTPUT"])
    data = pathlib.Path(os.environ["SANDBOX_SCRATCH"], "prepare/data").read_text()
    (output / "metrics.json").write_text(json.dumps({"loss": LOSS}))
"""
COUNT = 'echo "$SANDBOX_TASK" >> "$SANDBOX_CACHE/ran"\n'


def losing(value):
    return COUNT + f'echo "{{\\"loss\\": {value}}}" > "$SANDBOX_OUTPUT/metrics.json"'


@pytest.mark.on("ssh", "pyxis-only")
def test_the_recipe_for_debugging_on_a_cluster(project):
    hold = project.start_hold("--gpus=2", "--mem=2G", "--time=20")
    inside = ("--in", hold["name"])
    one = project.json("run", "-c", "echo gpu $CUDA_VISIBLE_DEVICES", "--gpus=1", *inside)
    assert project.logs(one.id) == "gpu 0\n"

    project.write("train.py", TRAIN)
    tasks = {
        "prepare": {"inline": 'echo rows > "$SANDBOX_OUTPUT/data"', "reuse": {"code": ["lib/**"]}},
        "train": {"script": "train.py", "gates": [{"metric": "loss", "max": 1}]},
    }
    project.write("lib/rows.txt", "rows")
    project.pipeline(tasks)
    project.launcher("check", "p.yaml", *inside)
    assert "sbatch" not in project.launcher("plan", "p.yaml", *inside).stdout
    failed = project.json("run", "p.yaml", *inside, expect=1)
    assert "NameError" in project.launcher("why", failed.id).stdout

    shell = project.start("shell", "p.yaml", "train", *inside, "--from", "last", stdin=subprocess.PIPE)
    said, errors = shell.communicate(
        'echo $SLURM_JOB_ID $(cat "$SANDBOX_SCRATCH/prepare/data")\n', timeout=240
    )
    assert said.split() == [hold["job_id"], "rows"], errors

    project.write("train.py", TRAIN.replace("LOSS", "0.5"))
    resumed = project.json("resume", "last", "--current-code", *inside)
    assert (resumed.id, [each["attempts"] for each in resumed["tasks"]]) == (failed.id, [1, 2])
    assert resumed.task("train")["gates"][0]["passed"]
    again = project.json("run", "p.yaml", *inside)
    assert again.task("prepare")["reused_from"] == failed.id

    project.launcher("hold", "release", hold["name"])
    eventually(lambda: not queued_jobs(hold["name"]), "the hold to end")
    project.assert_nothing_left(failed.id)


@pytest.mark.on("slurm")
@pytest.mark.parametrize("pack", [0, 2], ids=["jobs", "pack"])
def test_each_point_is_gated_against_its_own_baseline(project, pack):
    turns = 'mkdir "$SANDBOX_SCRATCH/turn"; sleep 0.2; rmdir "$SANDBOX_SCRATCH/turn"\n'
    points = [{"before": 1, "after": 1.05}, {"before": 0.5, "after": 0.6}]
    tasks = {
        "base": {"inline": turns + losing("<<sweep.before>>"), "sweep": points, "max_parallel": 1},
        "score": {
            "inline": losing("<<sweep.after>>"),
            "needs_each": "base",
            "gates": [{"metric": "loss", "baseline": "base", "max_rise": "10%"}],
        },
        "tell": {"inline": 'cp "$SANDBOX_NEEDS" "$SANDBOX_OUTPUT/needs"', "when": "failure"},
    }
    status = project.run(tasks, expect=1, pack=pack)
    assert status.states == {"base": "succeeded", "score": "failed", "tell": "succeeded"}
    assert [(each["baseline_value"], each["passed"]) for each in status.task("score")["gates"]] == [
        (1, True),
        (0.5, False),
    ]
    assert "more than 10% above" in json.loads(status.read("tell/needs"))["score"]["reason"]
    project.json("resume", status.id, "pipeline.tasks.score.gates.0.max_rise=0.2")
    assert next(project.folder.glob("**/cache/ran")).read_text().split().count("score") == 2

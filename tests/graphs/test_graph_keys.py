"""`needs_each`, `when`, `max_parallel` and gates with a baseline, with retries, resume and reuse."""

import json

import pytest

from tests.support.project import eventually

POINTS = [{"lr": "0.1", "bs": "32"}, {"lr": "0.3", "bs": "64"}, {"lr": "0.5", "bs": "8"}]
TELL = {"inline": 'cp "$SANDBOX_NEEDS" "$SANDBOX_OUTPUT/needs"'}
COUNT = 'echo "$SANDBOX_TASK $SANDBOX_SWEEP_lr" >> "$SANDBOX_CACHE/ran"\n'


def scoring(value):
    return COUNT + f'echo "{{\\"eval\\": {{\\"acc\\": {value}}}}}" > "$SANDBOX_OUTPUT/metrics.json"'


def ran_since(project):
    path = next(project.folder.glob("**/cache/ran"))
    lines = sorted(line.strip() for line in path.read_text().splitlines())
    path.write_text("")
    return lines


@pytest.mark.on("host", "docker")
def test_one_failed_point_skips_only_its_twin_and_resume_runs_only_those(project):
    train = (
        COUNT + 'echo <<sweep.bs>> | tee "$SANDBOX_OUTPUT/bs"; ((SANDBOX_SHARD != 1 || SANDBOX_ATTEMPT > 1))'
    )
    score = COUNT + 'test "$(cat "$SANDBOX_SCRATCH/train/$SANDBOX_SHARD/bs")" = <<sweep.bs>>'
    tasks = {
        "train": {"inline": train, "sweep": POINTS[:2]},
        "score": {"inline": score, "needs_each": "train"},
        "tell": TELL | {"needs": ["train", "score"], "when": "always"},
    }
    status = project.run(tasks, expect=1)
    assert status.states == {"train": "failed", "score": "skipped", "tell": "succeeded"}
    assert status.task("train")["reason"].startswith("1 of 2 shards failed; shard 1 (lr=0.3 bs=64): ")
    assert ran_since(project) == ["score 0.1", "train 0.1", "train 0.3"]
    needs = json.loads(status.read("tell/needs"))
    assert needs["score"] == {"state": "skipped", "reason": "needs train, which failed"}
    assert "shard 1 (lr=0.3 bs=64): exit code 1" in needs["train"]["reason"]
    assert "[train/1 lr=0.3 bs=64] 64" in project.launcher("logs", status.id, "train").stdout

    assert set(project.json("resume", status.id).states.values()) == {"succeeded"}
    assert ran_since(project) == ["score 0.3", "train 0.3"]
    assert json.loads(status.read("tell/needs"))["score"] == {"state": "succeeded", "reason": None}


@pytest.mark.on("host", "slurm", "nemo-slurm")
def test_twins_of_a_split_array_wait_for_a_retry_and_take_turns(project):
    """The test cluster's MaxArraySize is 101. Shard 0 of `a` ends only after shard 250 of `b` has run."""
    first = """
        ((SANDBOX_SHARD != 101 || SANDBOX_ATTEMPT > 1))
        until ((SANDBOX_SHARD)) || test -e "$SANDBOX_SCRATCH/b/250/done"; do sleep 0.1; done
        touch "$SANDBOX_OUTPUT/done"
    """
    second = 'test -e "$SANDBOX_SCRATCH/a/$SANDBOX_SHARD/done"; touch "$SANDBOX_OUTPUT/done"'
    third = 'mkdir "$SANDBOX_SCRATCH/turn"; sleep 0.5; rmdir "$SANDBOX_SCRATCH/turn"'
    project.run(
        {
            "a": {"inline": first, "retries": 1, "slurm_config": {"array": "0,101,250", "time": "3"}},
            "b": {"inline": second, "needs_each": "a"},
            "c": {"inline": third, "needs_each": "b", "max_parallel": 1},
        }
    )


@pytest.mark.on("host")
def test_an_unmet_condition_fails_nothing_and_leaves_nothing_to_resume(project):
    turns = 'mkdir "$SANDBOX_SCRATCH/turn"; sleep 0.2; rmdir "$SANDBOX_SCRATCH/turn"'
    tasks = {
        "a": {"inline": turns, "sweep": POINTS, "max_parallel": 1},
        "alarm": TELL | {"when": "failure", "allow_to_fail": True},
        "after": TELL | {"needs": ["alarm"]},
        "publish": {"inline": "true"},
    }
    status = project.run(tasks)
    assert status.states == {"a": "succeeded", "alarm": "skipped", "after": "skipped", "publish": "succeeded"}
    assert "nothing left to do" in project.launcher("resume", status.id).stderr
    assert not list(status.scratch.glob("*/needs"))


@pytest.mark.on("host", "slurm")
def test_cancelling_a_task_starts_what_always_runs_and_cancelling_the_run_does_not(project):
    wait = {"inline": 'echo up > "$SANDBOX_OUTPUT/up"; sleep 300', "needs": []}
    tasks = {
        "a": wait,
        "b": TELL,
        "tell": TELL | {"when": "failure"},
        "c": wait,
        "never": TELL | {"when": "always"},
    }
    status = project.detach(tasks)
    project.await_output(status, "a/up")
    project.launcher("cancel", status.id, "a")
    eventually(lambda: project.json("status", status.id).states["tell"] == "succeeded")
    assert json.loads(status.read("tell/needs")) == {
        "b": {"state": "skipped", "reason": "needs a, which was cancelled"}
    }
    project.launcher("cancel", status.id)
    assert project.json("status", status.id).states["never"] == "cancelled"
    project.assert_nothing_left(status.id)
    assert not (status.scratch / "never/needs").exists()


@pytest.mark.on("host", "ssh")
def test_a_gate_against_a_baseline_is_mended_without_running_the_command(project):
    gate = {"metric": "eval.acc", "baseline": "base", "max_drop": 0.01}
    tasks = {
        "base": {"inline": scoring(0.8)},
        "score": {
            "inline": scoring("<<sweep.lr>>"),
            "needs": [],
            "sweep": {"lr": [0.79, 0.7]},
            "gates": [gate],
        },
        "publish": {"inline": COUNT, "needs_each": "score"},
    }
    status = project.run(tasks, expect=1)
    assert status.task("score")["reason"].endswith(
        "gate eval.acc: 0.7 is more than 0.01 below the 0.8 of base"
    )
    assert ran_since(project) == ["base", "publish 0.79", "score 0.7", "score 0.79"]
    still = project.json("resume", status.id, "pipeline.tasks.score.gates.0.max_drop=10%", expect=1)
    assert "more than 10% below" in still.task("score")["reason"]
    assert (still.states["publish"], ran_since(project)) == ("skipped", [])
    mended = project.json("resume", status.id, "pipeline.tasks.score.gates.0.max_drop=12.5%")
    assert ran_since(project) == ["publish 0.7"]
    assert [(each["min"], each["baseline_value"]) for each in mended.task("score")["gates"]] == [
        (0.79, 0.8),
        (0.7, 0.8),
    ]
    assert mended.task("score")["metrics"]["1"] == {"eval": {"acc": 0.7}}


@pytest.mark.on("host")
def test_twins_are_reused_point_by_point(project):
    def run(values, lowest=0, expect=0):
        tasks = {
            "train": {"inline": scoring("<<sweep.lr>>"), "sweep": [{"lr": each} for each in values]},
            "score": {"inline": COUNT, "needs_each": "train"},
            "tell": {"inline": COUNT, "when": "always"},
        }
        tasks["train"]["gates"] = [{"metric": "eval.acc", "min": lowest}]
        return project.run(tasks, defaults={"reuse": True}, expect=expect)

    run([1, 2])
    ran_since(project)
    run([3, 1, 2])
    assert ran_since(project) == ["score 3", "tell", "train 3"]
    stricter = run([1, 2, 3, 4], lowest=2, expect=1)
    assert ran_since(project) == ["score 4", "tell", "train 4"]
    assert stricter.task("score")["shards"] == {"total": 4, "succeeded": 3, "failed": 0}


@pytest.mark.on("host")
def test_mistakes_are_refused_before_anything_runs(project):
    tasks = {
        "plain": {},
        "swept": {"sweep": POINTS},
        "ragged": {"sweep": [{"a": 1}, {"b": 1}, 3]},
        "no_shards": {"needs_each": "plain"},
        "own": {"needs_each": "swept", "sweep": {"lr": [1]}},
        "typo": {"when": "failed", "gates": [{"metric": "m", "baseline": "plian", "max_drop": 1}]},
        "many": {"gates": [{"metric": "m", "baseline": "swept", "max_drop": 1}]},
        "half": {
            "gates": [{"metric": "m", "max_rise": "1%"}, {"metric": "m", "baseline": "plain", "min": 0}]
        },
    }
    project.pipeline(tasks, defaults={"inline": "true"})
    said = project.launcher("run", "p.yaml", expect=2).stderr
    for words in (
        "give all the same names", "each point is a mapping", "plain has no sweep", "remove this task's sweep",
        "did you mean 'failure'", "did you mean 'plain'", "needs_each: [swept]", "add `baseline: TASK`",
        "add max_drop",
    ):  # fmt: skip
        assert words in said
    project.pipeline(
        {"plain": {}, "b": {"gates": [{"metric": "m", "baseline": "plain", "max_rise": 0}]}},
        defaults={"inline": "true"},
    )
    assert "--from RUN" in project.launcher("run", "p.yaml", "--only", "b", expect=2).stderr
    assert project.run_ids() == []


@pytest.mark.on("host")
def test_the_needs_file_names_a_failed_shard_by_its_point(project):
    train = {"inline": "[[ $SANDBOX_SWEEP_name == good ]]", "sweep": {"name": ["good", 'it\'s "$(bad)"']}}
    status = project.run({"train": train, "tell": TELL | {"when": "failure"}}, expect=1)
    reason = json.loads(status.read("tell/needs"))["train"]["reason"]
    assert reason.endswith("""shard 1 (name=it's "$(bad)"): exit code 1""")

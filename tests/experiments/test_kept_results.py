"""A result that is kept, compared or averaged is what its label and its gates say."""

import pytest

import launcher

pytestmark = pytest.mark.on("host")

SCORES = """echo '{"acc": <<sweep.s>>, "f1": '$((10 - <<sweep.s>>))} > "$SANDBOX_OUTPUT/metrics.json" """
REPORT = 'echo "{\\"n\\": $(cat $1)}" > "$SANDBOX_OUTPUT/metrics.json"; echo x >> $2'


@pytest.mark.on("host", "ssh")
def test_a_result_that_is_kept_must_pass_todays_gates(project):
    score = {"inline": SCORES, "sweep": {"s": [1, 9]}, "gates": [{"metric": "acc", "min": 5}]}
    run = project.run({"score": score, "ship": {"inline": "true"}}, expect=1)
    refused = project.launcher("resume", run.id, "score.gates.0.metric=f1", expect=2).stderr
    assert "(s=9) of score succeeded" in refused and "gate f1: 1 is below the minimum 5" in refused
    project.launcher("resume", run.id, "score.gates=[{metric: f1, min: 1}]")
    shipping = ("run", "p.yaml", "--only", "ship", "--from", run.id)
    assert "(s=1) of score succeeded" in project.launcher(*shipping, expect=2).stderr
    project.launcher(*shipping, "score.gates.0.min=1")


def test_a_mean_and_diff_see_a_changed_file_outside_the_project_but_not_an_output(here):
    config, log = here.write("../config", "100"), here.write("../log", "")
    here.write("t.sh", REPORT)
    here.pipeline(
        {"t": {"script": "t.sh", "args": [f"{config} {log} --seed <<global_vars.seed>>"]}},
        global_vars={"seed": 0},
    )
    runs = []
    for seed, text in enumerate(("100", "100", "500")):
        config.write_text(text)
        runs.append(here.json("run", "p.yaml", f"seed={seed}").id)
    rows = launcher.compare_runs(runs, mean_over="seed")
    assert [(row["count"], row["metrics"]["n"]) for row in rows] == [(2, 100), (1, 500)]
    assert str(config) in [each["key"] for each in launcher.diff_runs(*runs[1:])["settings"]]
    assert len(launcher.list_runs(where={"seed": [0, 2]})) == 2


def test_the_shards_of_an_array_are_averaged_over_the_seed_that_they_report(here):
    inline = """cd "$SANDBOX_OUTPUT"; echo "{\\"seed\\": $SANDBOX_SHARD}" > params.json; echo "{\\"n\\": $SANDBOX_SHARD}" > metrics.json"""
    run = here.run({"t": {"inline": inline, "slurm_config": {"array": "0-2"}}})
    [row] = launcher.compare_runs(run.id, mean_over="seed")
    assert (row["count"], row["metrics"]) == (3, {"n": 1})


def test_an_addition_to_args_cannot_overrule_a_label_nor_a_default_a_tasks_own_value(project):
    project.write("t.sh", "")
    task = {"script": "t.sh", "args": ["--lr <<global_vars.lr>>"]}
    tasks = {"a": task, "b": task | {"environment": {"E": 7}}}
    run = project.run(tasks, global_vars={"lr": 1}, defaults={"environment": {"E": 1}})
    for command in (("run", "p.yaml"), ("rerun", run.id), ("resume", run.id, "--rerun", "a")):
        assert "write lr=VALUE" in project.launcher(*command, "a.args+=[--lr 5]", expect=2).stderr
    assert (
        "differ in environment.E"
        in project.launcher("rerun", run.id, "defaults.environment.E=2", expect=2).stderr
    )
    project.launcher("rerun", run.id, "defaults.environment.F=2", "a.args+=[--other 5]")

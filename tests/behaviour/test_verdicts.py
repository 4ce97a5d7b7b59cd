"""The time-limit signal and gates cannot turn unfinished or bad work into a success."""

import json

import pytest

TRAINER = """
    import os, pathlib, signal, sys, time

    steps = pathlib.Path(os.environ["SANDBOX_OUTPUT"], "steps")

    def save(*_):
        steps.write_text("20")
        sys.exit(0)

    if not steps.exists():
        signal.signal(signal.SIGUSR1, save)
        time.sleep(600)
    steps.write_text(steps.read_text() + " 100")
"""
SOON = {"time": "2:00", "signal": "USR1@117"}


def emit(text, file="metrics.json"):
    return f"""echo "{{\\"a\\": {text}}}" > "$SANDBOX_OUTPUT/{file}"\n"""


@pytest.mark.essential
def test_a_program_that_was_handed_the_signal_ran_out_of_time(project):
    project.write("train.py", TRAINER)
    status = project.run(
        {"train": {"script": "train.py", "slurm_config": SOON}, "score": {"inline": "true"}}, expect=1
    )
    assert (status.states["score"], status.task("train")["reason"]) == ("skipped", "time limit")
    assert project.json("resume", status.id).read("train/steps") == "20 100"


@pytest.mark.on("host", "slurm", "hold")
def test_a_program_that_no_longer_listens_when_the_signal_is_due_has_succeeded(project):
    wait = 'until grep -qs "no process of this rank handles" "$RECORDS"/*/records/tasks/a/0/1/rank-0.log; do sleep 0.2; done'
    task = {
        "inline": wait,
        "continuations": 1,
        "slurm_config": SOON,
        "environment": {"RECORDS": f"{project.home}/runs"},
    }
    assert project.run({"a": task}).task("a")["attempts"] == 1


@pytest.mark.on("host", "ssh")
def test_no_gate_passes_by_luck(project):
    gate = {"metric": "a", "min": 0.5}
    by_glob, against = gate | {"file": "**/m*.json"}, {"metric": "a", "max_drop": 0.01}
    tasks = {
        "disagree": {"inline": emit(0.1, "m1.json") + emit(0.9, "m2.json"), "gates": [by_glob]},
        "agrees_later": {
            "inline": emit("0.$((2 + 2 * SANDBOX_ATTEMPT))", "m1.json") + emit(0.6, "m2.json"),
            "gates": [by_glob],
            "retries": 1,
        },
        "agree": {"inline": emit(0.9, "m1.json") + emit(0.9, "m2.json"), "gates": [by_glob]},
        "crashed": {"inline": emit(0.05) + "exit 1", "allow_to_fail": True},
        "compared": {"inline": emit(0.3), "gates": [against | {"baseline": "crashed"}]},
        "noisy": {"inline": emit("0.$((2 * SANDBOX_ATTEMPT))"), "gates": [gate], "retries": 3},
        "unwritten": {"inline": f"((SANDBOX_ATTEMPT == 1)) || {emit(0.9)}", "gates": [gate], "retries": 1},
    }
    status = project.run({name: task | {"needs": []} for name, task in tasks.items()}, expect=1)
    assert {name for name, state in status.states.items() if state == "succeeded"} == {"agree", "unwritten"}
    assert "disagree: m1.json has 0.1, m2.json has 0.9" in status.task("disagree")["reason"]
    assert (
        status.task("compared")["reason"] == "gate a: the baseline crashed has no value: it did not succeed"
    )
    assert (status.task("noisy")["attempts"], status.task("noisy")["metrics"]) == (1, {"a": 0.2})


@pytest.mark.on("host", "ssh")
def test_an_inherited_baseline_has_only_the_files_of_its_last_attempt(project):
    crash = f"((SANDBOX_ATTEMPT > 1)) || {{ {emit(0, 'old.json')} exit 1; }}"
    tasks = {"base": {"inline": f"{crash}\n{emit(0.2, 'new.json')}", "retries": 1}}
    gates = [
        {"metric": "a", "baseline": "base", "max_drop": 0, "file": name} for name in ("old.json", "new.json")
    ]
    tasks["cand"] = {"inline": emit(0.3, "old.json") + emit(0.3, "new.json"), "gates": gates}
    run_id = project.run(tasks, expect=1).id
    for _ in range(2):  # the second takes what the first has inherited
        status = project.json("run", "p.yaml", "--only", "cand", "--from", run_id, expect=1)
        run_id = status.id
        assert [gate["passed"] for gate in status.task("cand")["gates"]] == [False, True]
    assert project.json("resume", run_id, "cand.gates=[]").states["cand"] == "succeeded"


@pytest.mark.on("host", "ssh")
def test_each_shard_is_compared_with_its_own_inherited_baseline(project):
    gates = [{"metric": "a", "baseline": "base", "max_drop": 0}]
    base = {"inline": emit("<<sweep.s>>", "metrics.json"), "sweep": {"s": [1, 3]}}
    cand = {"inline": emit(2, "metrics.json"), "gates": gates, "needs_each": ["base"]}
    first = project.run({"base": base, "cand": cand}, "--only=base")
    status = project.json("run", "p.yaml", "--only=cand", f"--from={first.id}", expect=1)
    (run,) = json.loads(project.launcher("results", status.id, "--json").stdout)
    verdicts = [gate for each in run["results"] for gate in each["gates"]]
    assert [(each["baseline_value"], each["passed"]) for each in verdicts] == [(1, True), (3, False)]
    assert "--from RUN" in project.launcher("run", "p.yaml", "--only=cand", expect=2).stderr


@pytest.mark.on("host")
@pytest.mark.parametrize(
    "file", ["../cand/m.json", "$SANDBOX_OUTPUT/../cand/m.json", "<<sweep.up>>/cand/0/m.json"]
)
def test_a_gate_cannot_compare_a_file_with_itself(project, file):
    gates = [{"metric": "a", "baseline": "base", "max_drop": 0, "file": file}]
    cand = {"inline": emit(0.1, "m.json"), "gates": gates, "sweep": {"up": ["../../scratch", "../.."]}}
    project.pipeline({"base": {"inline": emit(0.9, "m.json")}, "cand": cand})
    assert "name a file inside it" in project.launcher("run", "p.yaml", expect=2).stderr


@pytest.mark.on("host", "docker", "pyxis")
def test_a_script_gets_the_options_of_its_first_line(project, index):
    firsts = {
        "/bin/bash": 0,
        "/bin/bash -l": 0,
        "/bin/sh -eu": 3,
        "/bin/bash --login -le": 3,
        "/usr/bin/env -S bash -euxo pipefail": 2,
        "/bin/bash -o pipefail -e": 2,
        "/bin/dash\t-ep": 3,
        "/usr/bin/env -S bash --norc -e": 3,
    }
    tasks = {}
    for number, first in enumerate(firsts):
        project.write(f"{number}.sh", f"#!{first}\n(exit 2) | true\n(exit 3)\n! shopt -q login_shell\n")
        tasks[f"t{number}"] = {"script": f"{number}.sh", "needs": []}
    tasks["t2"] |= {"reqs": "greeter", "environment": index.environment}
    assert [task["exit_code"] for task in project.run(tasks, expect=1)["tasks"]] == [*firsts.values()]

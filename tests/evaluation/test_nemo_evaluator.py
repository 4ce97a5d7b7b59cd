"""The ready task NemoEvaluator: with the real nemo-evaluator, and with stand-ins that misbehave."""

import json
import os
import subprocess
import sys

import pytest
import yaml

from tests.support.nemo_evaluator import SCORES, SERVER, install, mounts
from tests.support.project import REPOSITORY

LLM = "$SANDBOX_SERVICE_LLM_URL/v1/chat/completions"
HOSTED = {"benchmark": "b", "url": "http://127.0.0.1:9/v1/chat/completions"}


def evaluation(config, **keys):
    return {"_target_": "common.ready.NemoEvaluator", "config": config, "needs": [], **keys}


@pytest.mark.on("docker", "pyxis")
def test_a_served_model_is_scored_with_a_judge_and_a_key_that_is_written_nowhere(project):
    key = f"sk-{os.urandom(12).hex()}"
    judge = {
        "url": "${SANDBOX_SERVICE_JUDGE_URL}/v1/chat/completions",
        "api_key": "$SANDBOX_TASK ${oc.env:JUDGE_KEY}",
    }
    config = {"benchmark": "tiny.capitals", "url": LLM, "model": "m", "api_key_env": "MY_KEY"}
    config["run_config"] = {"config": {"params": {"extra": {"judge": judge}}}}
    task = evaluation(
        config,
        services={"llm": SERVER | {"environment": {"WANTED_KEY": "host:MY_KEY"}}, "judge": SERVER},
        environment=install(project),
        slurm_config={"container_mounts": mounts(project)},
        gates=[{"metric": "capitals.accuracy_micro", "min": 0.7}],
    )
    status = project.run({"a": task}, env={"MY_KEY": key, "JUDGE_KEY": f"judge-{key}"})
    assert status.task("a")["metrics"] == SCORES
    assert status.read("a/asked-judge").splitlines()[-1] == "Is this a city? Sydney"
    files = (path for path in project.folder.rglob("*") if path.is_file())
    assert [path for path in files if key.encode() in path.read_bytes()] == []
    project.assert_nothing_left(status.id)


@pytest.mark.on("host")
def test_an_attempt_after_a_stopped_one_asks_only_what_is_not_cached(project):
    """The first attempt is stopped as at a time limit, but at a known question: its other service ends."""
    stopper = {
        "inline": 'until ((SANDBOX_ATTEMPT == 1)) && grep -qs Peru "$SANDBOX_OUTPUT/asked-llm"; do sleep 0.1; done',
        "ready": {"command": "true"},
    }
    task = evaluation(
        {"benchmark": "capitals", "url": LLM, "model": "m"},
        services={"llm": SERVER, "stopper": stopper},
        environment=install(project) | {"HANG_AT": "Peru"},
        retries=1,
    )
    status = project.run({"a": task})
    assert status.task("a")["metrics"] == {"capitals": {"accuracy_micro": 0.75}}
    assert status.read("a/asked-llm").split() == ["France", "Italy", "Peru", "Peru", "Australia"]


@pytest.mark.on("host", "docker")
def test_a_resume_keeps_the_cached_replies_only_for_the_same_model(project):
    """The gate fails each time, so each resume evaluates again."""

    def asked_again(*overrides):
        before = len(status.read("a/asked-llm").split())
        project.launcher("resume", status.id, *overrides, expect=1)
        return len(status.read("a/asked-llm").split()) - before

    task = evaluation(
        {"benchmark": "capitals", "url": LLM, "model": "m"},
        services={"llm": SERVER | {"args": ["--model=$SANDBOX_SCRATCH/weights"]}},
        environment=install(project),
        slurm_config={"container_mounts": mounts(project)},
        gates=[{"metric": "capitals.accuracy_micro", "min": 1}],
    )
    status = project.run({"a": task}, expect=1)
    assert asked_again("a.slurm_config.time=20m") == 0
    (status.scratch / "weights").mkdir()
    (status.scratch / "weights/model.safetensors").write_text("new")
    assert asked_again() == 4
    assert asked_again("a.services.llm.args.0=--model=other") == 4
    assert asked_again("a.services.llm.args.0=--model=$SANDBOX_SCRATCH/lr=0.1") == 4
    (status.scratch / "lr=0.1/weights").mkdir(parents=True)
    (status.scratch / "lr=0.1/weights/0.distcp").write_text("new")
    assert asked_again() == 4


def stand_in(project, script):
    project.stand_in("nemo-evaluator", f'cd "$SANDBOX_OUTPUT"; mkdir -p artifacts\n{script}')
    project.environment["PATH"] += f":{os.path.dirname(sys.executable)}"
    (project.folder / "bin/python3").write_text(f'#!/bin/sh\nexec {sys.executable} "$@"\n')
    (project.folder / "bin/python3").chmod(0o755)


def results(value, count=1):
    score = {"scores": {"acc": {"value": value, "stats": {"count": count}}}}
    return yaml.safe_dump({"results": {"groups": {"g": {"groups": {"sub": {"metrics": {"acc": score}}}}}}})


@pytest.mark.on("host")
def test_only_a_score_of_this_attempt_is_a_success(project):
    stand_in(project, '[[ $RESULTS ]] && echo "$RESULTS" > artifacts/results.yml; exit "${CODE:-0}"')
    leave_old = 'mkdir "$SANDBOX_OUTPUT/artifacts"; echo "$OLD" > "$SANDBOX_OUTPUT/artifacts/results.yml"'
    cases = {
        "old": ({"pre_cmd": leave_old}, {"OLD": results(1)}, "wrote no"),
        "empty": ({}, {"RESULTS": "results: {tasks: {}, groups: {}}"}, "holds no score"),
        "nan": ({}, {"RESULTS": results(float("nan"))}, "holds no score"),
        "unscored": ({}, {"RESULTS": results(0, count=0)}, "from no samples"),
        "damaged": ({}, {"RESULTS": "results: ["}, "is not a results file"),
        "crash": ({"post_cmd": "echo tidied"}, {"RESULTS": results(1), "CODE": "3"}, "tidied"),
        "before": ({"pre_cmd": "false"}, {"RESULTS": results(1)}, "pre_cmd failed"),
        "strict": ({"pre_cmd": "set -e\nfalse\ntrue"}, {"RESULTS": results(1)}, "pre_cmd failed"),
        "exits": ({"pre_cmd": "exit 0"}, {"RESULTS": results(1)}, "pre_cmd failed"),
    }
    tasks = {name: evaluation(HOSTED | config, environment=env) for name, (config, env, _) in cases.items()}
    status = project.run(tasks, expect=1)
    for name, (_, _, message) in cases.items():
        assert (status.states[name], bool(status.task(name)["metrics"])) == ("failed", False), name
        assert any(message in line for line in status.stderr.splitlines() if line.startswith(f"[{name}]")), (
            name
        )


@pytest.mark.on("host")
def test_the_evaluator_gets_the_config_as_written_and_a_port_of_its_own(project):
    stand_in(
        project,
        """
        echo "$ADAPTER_PORT $NEMO_EVALUATOR_TELEMETRY_LEVEL $FROM_BEFORE $no_proxy" > seen
        echo "$RESULTS" > artifacts/results.yml
        """,
    )
    text = 'it\'s "$HOME" `id` \\n 😀\n'
    params = {
        "temperature": "<<sweep.t>>",
        "extra": {"text": text, "lr": 1e-05, "id": "007", "say": "<<sweep.say>>"},
    }
    config = HOSTED | {
        "run_config": {"config": {"params": params}},
        "pre_cmd": "export FROM_BEFORE=yes; cd /",
    }
    task = evaluation(
        config | {"post_cmd": "exit 1"},
        environment={"RESULTS": results(0.5), "no_proxy": "", "NO_PROXY": ""},
        sweep={"t": [0.5], "say": ['a"b']},
        reuse={"code": []},
    )
    status = project.run({"a": task})
    given = yaml.safe_load(status.read("a/0/run_config.yml"))
    assert given["config"]["params"] == {"temperature": 0.5, "extra": params["extra"] | {"say": 'a"b'}}
    assert given["target"]["api_endpoint"] == {"url": HOSTED["url"], "type": "chat"}
    port, *seen = status.read("a/0/seen").split()
    assert (int(port) >= 20000, seen) == (True, ["0", "yes", "localhost,127.0.0.1"])
    assert json.loads(status.read("a/0/metrics.json")) == {"g_sub": {"acc": 0.5}}


def test_two_evaluations_that_try_the_same_port_get_different_ones():
    program = """if True:
        import random, evaluate_with_nemo as script
        ports = random.sample(script.PORTS, 200)
        random.sample = lambda *_: ports
        holders = [script.reserve_port() for _ in range(3)]
        print(len({holder.getsockname() for holder in holders}))
    """
    options = {"cwd": REPOSITORY / "common/scripts", "env": {"SANDBOX_OUTPUT": "."}}
    assert subprocess.check_output([sys.executable, "-Bc", program], **options) == b"3\n"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"benchmark": ""}, "config.benchmark is missing"),
        ({"url": ""}, "config.url must be the endpoint's full URL"),
        ({"api_key_env": "sk-secret"}, "never the key itself"),
        ({"run_config": {"config": {"type": "x"}}}, "and run_config.config.type are both set"),
        ({"run_config": {"target": "x"}}, "must be a mapping"),
        ({"run_config": {"a": ["${SANDBOX_SERVICE_JUDGE_URL}/v1"]}}, "names no service of this task"),
    ],
)
def test_bad_config_is_refused(ready, change, message):
    said = ready.refusal("NemoEvaluator", HOSTED | change)
    assert message in said and "secret" not in said


@pytest.mark.on("host")
def test_a_continued_run_is_not_scored_with_the_replies_of_the_earlier_model(project):
    ask = '[[ -e artifacts/cache ]] || cp "$SANDBOX_SCRATCH/train/steps" artifacts/cache'
    stand_in(project, f'{ask}; echo "${{RESULTS/VALUE/$(wc -l < artifacts/cache)}}" > artifacts/results.yml')
    score = evaluation(HOSTED, needs=["train"], environment={"RESULTS": results("VALUE")})
    project.run({"train": {"inline": 'echo >> "$SANDBOX_OUTPUT/steps"'}, "a": score})
    for steps in (2, 3):
        later = project.json("run", "p.yaml", "--continue", "last")
        assert later.task("a")["metrics"] == {"g_sub": {"acc": steps}}

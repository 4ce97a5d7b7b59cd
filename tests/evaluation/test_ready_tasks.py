"""What is refused before the queue, and the ready tasks whose real packages are too heavy for CI.

lm-eval, vLLM and torch are stand-ins here. test_heavy_examples.py runs the real ones, but for vLLM.
"""

import json
import textwrap

import pytest

from launcher.config.resolve import resolve_file
from tests.support.project import REPOSITORY

URL = "http://127.0.0.1:9/v1/chat/completions"
GOOD = {
    "ChatSmoke": {"url": URL, "model": "m", "api_key_env": ""},
    "LmEval": {"url": URL, "model": "m", "tasks": ["t"]},
    "MergeShards": {"files": "a/*", "expected": {"id": 2}},
    "MlflowExport": {"tracking_uri": "sqlite:///$SANDBOX_SCRATCH/m.db", "experiment": "e", "tasks": ["a"]},
    "TorchDistributed": {"nodes": 2, "ranks_per_node": 1, "backend": "gloo"},
    "VllmServer": {"model": "m"},
}


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("ChatSmoke", {"url": "http://127.0.0.1:9"}, "config.url must be the endpoint's full URL"),
        ("ChatSmoke", {"url": "http://127.0.0.1:x/v1"}, "config.url must be the endpoint's full URL"),
        ("ChatSmoke", {"url": "http://me:secret@127.0.0.1/v1"}, "config.url holds a password"),
        ("ChatSmoke", {"url": "$SANDBOX_SERVICE_LLM_URL/v1"}, "names no service of this task"),
        ("ChatSmoke", {"api_key_env": "sk-secret"}, "never the key itself"),
        ("ChatSmoke", {"prompts": []}, "config.prompts needs at least one"),
        ("ChatSmoke", {"max_tokens": "many"}, "config.max_tokens is 'many'"),
        ("LmEval", {"url": "http://127.0.0.1:9/v1"}, "must end in /chat/completions or /completions"),
        ("LmEval", {"min_accuracy": 0.5, "metric": "acc_stderr"}, "is a standard error"),
        ("LmEval", {"min_accuracy": 0.5, "tasks": ["a,b"]}, "needs each task listed by name"),
        ("LmEval", {"metric": "f1"}, "no effect without min_accuracy"),
        ("LmEval", {"model_args": {"api_key": "secret"}}, "use api_key_env"),
        ("LmEval", {"max_empty_share": 5}, "must be from 0 to 1"),
        ("LmEval", {"reasoning": True, "url": "http://127.0.0.1:9/completions"}, "needs a url that ends in"),
        ("MergeShards", {"expected": {}}, "must say which items to expect"),
        ("MergeShards", {"expected": {"id": 0}}, "config.expected.id must be a count above 0"),
        ("MergeShards", {"failure": ["success"]}, "shares a status"),
        ("MlflowExport", {"tracking_uri": "sqlite:///mlflow.db"}, "an absolute path"),
        ("MlflowExport", {"tracking_uri": "https://me:secret@127.0.0.1"}, "holds a password"),
        ("MlflowExport", {"tasks": ["../a"]}, "give a task's name"),
        ("MlflowExport", {"tasks": ["nonesuch"]}, "nonesuch"),
        ("TorchDistributed", {"nodes": 1}, "at least two ranks"),
        ("VllmServer", {"toggles": {"TP": "2"}}, "does not start with VLLM_"),
        ("VllmServer", {"extra_args": ["--port=8000"]}, "the launcher picks a free port"),
        ("VllmServer", {}, "ready"),  # it is a service, not a task
    ],
)
def test_bad_config_is_refused_with_its_place(ready, name, change, message):
    said = ready.refusal(name, GOOD[name] | change)
    assert said.startswith("p.yaml:") and message in said and "secret" not in said


@pytest.mark.parametrize("example", ["evaluate_llm", "torch_distributed", "vla_eval", "vllm"])
def test_the_heavy_examples_resolve_and_name_files_that_exist(ready, example):
    tasks = resolve_file(str(REPOSITORY / f"examples/{example}.yaml"), ()).pipeline.tasks
    scripts = [each.script for task in tasks for each in (task, *task.services) if each.script]
    assert scripts and all((REPOSITORY / script).is_file() for script in scripts)


def test_the_export_lands_on_the_cpu_partition_whatever_defaults_ask_for(ready, tmp_path):
    (tmp_path / "clusters.yaml").write_text("clusters: {lab: {backend: slurm, cpu_partition: cpu}}")
    overrides = ["pipeline.defaults.slurm_config={gpus_per_node: 8, nodes: 2}"]
    example = str(REPOSITORY / "examples/evaluate_llm.yaml")
    _, score, export = resolve_file(example, overrides, cluster="lab").pipeline.tasks
    assert (export.resources.partition, export.resources.nodes) == ("cpu", 1)
    assert not export.resources.gpus_per_node
    assert score.resources.partition is None  # its service has GPUs


@pytest.mark.parametrize(
    ("metrics", "message"),
    [
        (None, "a has no metrics.json"),
        ('{"note": "x", "loss": NaN}', "holds no named number"),
        ('{"a,b": 1, "a;b": 2}', "two names would both be a_b"),
    ],
)
def test_an_export_of_nothing_or_of_clashing_names_fails(ready, metrics, message):
    provenance = ready.write("provenance.json", '{"global_vars": {}, "sweeps": {}, "shards": {}}')
    if metrics:
        ready.write("a/metrics.json", metrics)
    env = {"SANDBOX_PROVENANCE": str(provenance)}
    assert message in ready.run("MlflowExport", GOOD["MlflowExport"], expect=1, env=env)


STAND_IN_LM_EVAL = """
    import json, os, sys
    options = dict(word.partition("=")[::2] for word in sys.argv[1:])
    os.makedirs(options["--output_path"] + "/m")
    scores = {"alias": "t", "acc_norm,none": 0.9, "acc_stderr,none": 0.8, "acc,none": 0.25}
    with open(options["--output_path"] + "/m/results_1.json", "w") as file:
        json.dump({"results": {"t": scores}, "n-samples": {"t": {"effective": 4}}, "given": options}, file)
    """


@pytest.mark.on("host")
def test_the_accuracy_bound_is_on_acc_and_survives_the_tasks_own_gates(project):
    project.write("lm_eval.py", STAND_IN_LM_EVAL)
    config = GOOD["LmEval"] | {"model": "a,b=c", "min_accuracy": 0.5, "num_fewshot": "<<sweep.shots>>"}
    task = {"_target_": "common.ready.LmEval", "config": config, "reqs": "", "sweep": {"shots": [5]}}
    run = project.run({"score": task | {"gates": [{"metric": ["t", "samples"], "min": 4}]}}, expect=1)

    assert "gate t.acc: 0.25 is below the minimum 0.5" in run.task("score")["reason"]
    assert [gate["passed"] for gate in run.task("score")["gates"]] == [False, True]
    given = json.loads(run.read("score/0/attempt-1/m/results_1.json"))["given"]
    assert (given["--num_fewshot"], json.loads(given["--model_args"])["model"]) == ("5", "a,b=c")


@pytest.mark.parametrize(("share", "code"), [(0.2, 1), (0.25, 0)])
def test_empty_replies_are_counted_and_fail_above_the_share(ready, tmp_path, share, code):
    asked = {"gen_args_0": {"arg_0": "prompt", "arg_1": {}}}
    samples = [{"doc_id": n, "arguments": asked, "resps": [[text]]} for n, text in enumerate("ab\nc")]
    lines = "".join(json.dumps(sample) + "\n" for sample in samples * 2)  # as with two filters
    save = f"open(options['--output_path'] + '/samples_t_2026.jsonl', 'w').write({lines!r})"
    (tmp_path / "lm_eval.py").write_text(textwrap.dedent(STAND_IN_LM_EVAL) + save)
    said = ready.run("LmEval", GOOD["LmEval"] | {"max_empty_share": share}, expect=code)
    assert ("t: 1 of 4 replies are empty" in said) == bool(code)
    assert ready.json("metrics.json")["t"]["empty_replies"] == 1


def test_lm_eval_ignores_the_results_that_continue_has_copied(ready, tmp_path):
    (tmp_path / "lm_eval.py").write_text(textwrap.dedent(STAND_IN_LM_EVAL))
    ready.write("it/attempt-1/old-model/results_0.json", json.dumps({"results": {"t": {"acc,none": 0.9}}}))
    ready.run("LmEval", GOOD["LmEval"], expect=0)
    assert ready.json("metrics.json")["t"]["acc"] == 0.25


def test_lm_eval_that_exits_0_with_no_score_has_failed(ready, tmp_path):
    (tmp_path / "lm_eval.py").write_text("")
    assert "left no score" in ready.run("LmEval", GOOD["LmEval"], expect=1)


@pytest.mark.on("pyxis")
def test_vllm_gets_its_port_toggles_gpus_and_a_cache_behind_a_link(project):
    project.write(
        "bin/vllm",
        """
        #!/bin/bash
        cd "$SANDBOX_OUTPUT"
        echo "$* $VLLM_X $(cat "$HF_HUB_CACHE/weights") $SANDBOX_PORT" > given; touch health
        exec python3 -m http.server --bind 127.0.0.1 "${@: -1}"
        """,
    ).chmod(0o755)
    for name in ("big-disk", "hf"):
        (project.folder / name).mkdir()
    (project.folder / "big-disk/weights").write_text("cached")
    (project.folder / "hf/hub").symlink_to(project.folder / "big-disk")
    config = {"model": "m", "image": project.target.image(), "gpus": 2, "hf_home": str(project.folder / "hf")}
    service = {
        "_target_": "common.ready.VllmServer",
        "config": config | {"toggles": {"VLLM_X": "host:literal"}},
        "environment": {"PATH": "/nemo_run/code/bin:/usr/bin:/bin"},
    }
    run = project.run({"use": {"inline": "true", "services": {"llm": service}}})
    *words, port = run.read("use/given").split()
    assert words == [
        "serve",
        "m",
        "--host=127.0.0.1",
        "--tensor-parallel-size=2",
        "--port",
        port,
        "host:literal",
        "cached",
    ]


@pytest.mark.on("host")
def test_a_distributed_script_gets_a_rendezvous_on_every_rank(project):
    project.write(
        "train.sh", 'echo "$1 $DISTRIBUTED_BACKEND $WORLD_SIZE $MASTER_ADDR:$MASTER_PORT" > "$2/$RANK"'
    )
    config = {"nodes": 2, "ranks_per_node": 2, "backend": "gloo", "script": "train.sh"}
    config["args"] = ["it's $HOME", "$SANDBOX_OUTPUT"]
    run = project.run({"train": {"_target_": "common.ready.TorchDistributed", "config": config}})
    (seen,) = {run.read(f"train/{rank}") for rank in range(4)}
    assert seen.startswith("it's $HOME gloo 4 127.0.0.1:")


@pytest.mark.on("host")
def test_the_metrics_of_an_earlier_attempt_are_never_exported(project):
    inline = (
        """((SANDBOX_ATTEMPT > 1)) || { echo '{"acc": 0.99}' > "$SANDBOX_OUTPUT/metrics.json"; exit 1; }"""
    )
    export = {"_target_": "common.ready.MlflowExport", "config": GOOD["MlflowExport"], "reqs": ""}
    status = project.run({"a": {"inline": inline, "retries": 1}, "export": export}, expect=1)
    assert "from an earlier attempt or run" in project.logs(status.id, "export")

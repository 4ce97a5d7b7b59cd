"""The examples with their real packages and model. They need a package index and huggingface.co."""

import json
import os
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
import yaml

from tests.nel.test_runs import run as run_nel
from tests.nel.test_runs import with_judge
from tests.support import nemo_evaluator
from tests.support.project import REPOSITORY

pytestmark = [pytest.mark.heavy, pytest.mark.on("docker", "pyxis")]

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PATIENCE = 3600
PASSED_ON = ("PIP_FIND_LINKS", "PIP_INDEX_URL", "PIP_CERT", "HF_HUB_", "SSL_CERT_", "REQUESTS_CA_BUNDLE")


@pytest.fixture
def examples(project):
    """The project holds the examples, finds packages as this shell does, and installs them only once."""
    shutil.copytree(REPOSITORY / "examples", project.root / "examples")
    cache = Path(os.environ.get("LAUNCHER_TEST_SHARE", tempfile.gettempdir()), f"heavy-cache-{os.getuid()}")
    cache.mkdir(exist_ok=True)
    project.home.mkdir(exist_ok=True)
    (project.home / "cache").symlink_to(cache)
    wheels = [folder for folder in os.environ.get("PIP_FIND_LINKS", "").split() if os.path.isdir(folder)]
    environment = {name: value for name, value in os.environ.items() if name.startswith(PASSED_ON)}
    project.profile(
        environment=environment | {"OMP_NUM_THREADS": "1"},  # torch's threads crawl on a busy machine
        slurm_config={
            "container": project.target.image(),
            "container_mounts": [f"{folder}:{folder}:ro" for folder in wheels],
        },
    )
    return project


def query(database, statement):
    with closing(sqlite3.connect(database)) as connection:
        return connection.execute(statement).fetchall()


def test_a_model_is_served_smoke_tested_scored_gated_and_exported(examples):
    store = "pipeline.tasks.export.config.tracking_uri=sqlite:///$SANDBOX_SCRATCH/mlflow.db"
    run = examples.json("run", "examples/evaluate_llm.yaml", store, timeout=PATIENCE)

    reply = json.loads(json.loads(run.read("smoke/replies.jsonl"))["body"])
    assert "cat" in reply["choices"][0]["message"]["content"].lower()
    (samples,) = run.scratch.glob("score/**/samples_capitals_*.jsonl")
    marks = [json.loads(line)["acc"] for line in samples.read_text().splitlines()]
    (gate,) = run.task("score")["gates"]
    assert len(marks) == 8
    assert (gate["metric"], gate["value"], gate["passed"]) == ("capitals.acc", sum(marks) / 8, True)
    assert run["services"][0]["starts"] == 1
    database = run.scratch / "mlflow.db"
    assert query(database, "SELECT value FROM metrics WHERE key = 'capitals.acc'") == [(gate["value"],)]
    assert query(database, "SELECT status FROM runs") == [("FINISHED",)] * 2
    assert ("model", MODEL) in query(database, "SELECT key, value FROM params")
    assert ("launcher.run_id", run.id) in query(database, "SELECT key, value FROM tags")
    examples.assert_nothing_left(run.id)


def test_sweeps_score_a_shared_model_as_they_score_one_of_their_own(examples):
    pipeline = yaml.safe_load((examples.root / "examples/evaluate_llm.yaml").read_text())["pipeline"]
    config = pipeline["tasks"]["score"]["config"] | {"min_accuracy": None, "limit": "<<sweep.limit>>"}
    limits, runs = {"few": [2, 3], "more": [5, 8]}, []
    for own, shared in (({"uses": ["llm"]}, pipeline["services"]), ({"services": pipeline["services"]}, {})):
        tasks = {
            name: {"_target_": "common.ready.LmEval", "config": config, "sweep": {"limit": each}, **own}
            for name, each in limits.items()
        }
        examples.pipeline(tasks, services=shared, global_vars=pipeline["global_vars"])
        runs.append(examples.json("run", "p.yaml", timeout=PATIENCE))

    def replies(run):
        files = sorted(run.scratch.glob("*/*/**/samples_capitals_*.jsonl"))
        return [[json.loads(line)["resps"] for line in path.read_text().splitlines()] for path in files]

    assert [each["starts"] for each in runs[0]["services"]] == [1]
    assert [len(each) for each in replies(runs[0])] == [2, 3, 5, 8]
    assert replies(runs[0]) == replies(runs[1])
    assert [task["metrics"] for task in runs[0]["tasks"]] == [task["metrics"] for task in runs[1]["tasks"]]
    assert 0 < runs[0].task("more")["metrics"]["1"]["capitals"]["acc"] < 1


@pytest.mark.on("docker-only", "pyxis-only")
def test_nel_scores_and_judges_with_shared_models_as_with_its_own(examples):
    # A deployment has no reqs, so a task provides what its image would hold.
    example = yaml.safe_load((examples.root / "examples/evaluate_llm.yaml").read_text())["pipeline"]
    copy = 'cp -r "$VIRTUAL_ENV"/lib/python3*/site-packages "$SANDBOX_OUTPUT"'
    task = {"reqs": example["services"]["llm"]["reqs"], "inline": copy}
    examples.pipeline({"image": task})
    packages = examples.json("run", "p.yaml", timeout=PATIENCE).scratch / "image/site-packages"
    models = (examples.home / "cache").resolve()
    variables = {name: value for name, value in os.environ.items() if name.startswith(PASSED_ON)}
    variables |= {"PYTHONPATH": packages, "HF_HOME": models / "huggingface", "OMP_NUM_THREADS": 1}
    variables |= {"HF_HUB_DISABLE_TELEMETRY": 1}
    serve = "from transformers.cli.transformers import main; main()"
    deployment = {
        "served_model_name": MODEL,
        "command": f"python3 -c '{serve}' serve {MODEL} --port ${{.port}} --host $SANDBOX_HOST",
        "env_vars": {name: f"lit:{value}" for name, value in variables.items()},
    }
    benchmark = {"name": "tiny.capitals", "container": examples.target.image()}
    limits = ({"config": {"params": {"limit_samples": count}}} for count in (2, 4))
    mounts = dict(each.split(":", 1) for each in nemo_evaluator.mounts(examples))
    with_judge(
        examples,
        deployment=deployment,
        evaluation={"tasks": [benchmark | {"nemo_evaluator_config": each} for each in limits]},
        execution={
            "mounts": {
                "evaluation": mounts,
                "deployment": {str(each): str(each) for each in (packages, models)},
                "mount_home": False,
            },
            "mode": "sequential",
            "walltime": "00:30:00",
            "endpoint_readiness_timeout": PATIENCE,
        },
    )
    ask = examples.folder / "evaluator/core_evals/tiny/ask.py"
    for old, new in (
        ('"messages"', '"max_tokens": 12, "temperature": 0, "messages"'),
        ("options.url, country", 'options.url, f"What is the capital of {country}?"'),
        ("answer == capital", "capital in answer"),
        ('answer) == "yes"', 'answer).count("a")'),  # it never says just "yes"
    ):
        ask.write_text(ask.read_text().replace(old, new))
    options = {"env": {"NEMO_EVALUATOR_TELEMETRY_LEVEL": "0"}, "timeout": PATIENCE}
    shared, own = (run_nel(examples, *flags, **options) for flags in (["--share-servers"], []))

    assert [(each["name"], each["starts"]) for each in shared["services"]] == [("model", 1), ("judge", 1)]
    assert examples.logs(shared.id, "judge").count("POST /v1/chat/completions") == 2 + 4
    scores = [[task["metrics"]["capitals"] for task in each["tasks"]] for each in (shared, own)]
    assert scores[0] == scores[1]
    assert all(each["accuracy_micro"] > 0 and each["judged_micro"] > 0 for each in scores[0])


def test_an_impossible_bound_exits_1_and_holds_the_export_back(examples):
    overrides = ["pipeline.tasks.score.config.min_accuracy=1.1", "pipeline.tasks.smoke.skip=true"]
    run = examples.json("run", "examples/evaluate_llm.yaml", *overrides, expect=1, timeout=PATIENCE)

    assert (run.states["score"], run.states["export"]) == ("failed", "skipped")
    accuracy = run.task("score")["metrics"]["capitals"]["acc"]
    assert run.task("score")["reason"] == f"gate capitals.acc: {accuracy} is below the minimum 1.1"


@pytest.mark.on("docker")
def test_a_bound_on_a_multiple_choice_task_is_on_acc_and_not_acc_norm(examples):
    # To this server all tokens are equally likely: the short choice wins, but the long one per letter.
    examples.write(
        "server.py",
        """
        import json, os
        from http.server import BaseHTTPRequestHandler, HTTPServer

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                [tokens] = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["prompt"]
                count = len(tokens) + 1
                logprobs = {"token_logprobs": [-1.0] * count, "top_logprobs": [{"x": -1.0}] * count}
                self.send_response(200)
                self.end_headers()
                self.wfile.write(json.dumps({"choices": [{"index": 0, "logprobs": logprobs}]}).encode())

        HTTPServer(("127.0.0.1", int(os.environ["SANDBOX_PORT"])), Handler).serve_forever()
        """,
    )
    examples.write("tasks/data.jsonl", '{"q": "Pick:", "choices": ["a", "something important"], "gold": 1}')
    examples.write(
        "tasks/pick.yaml",
        """
        task: pick
        dataset_path: json
        dataset_kwargs: {data_files: {test: tasks/data.jsonl}}
        test_split: test
        output_type: multiple_choice
        doc_to_text: q
        doc_to_choice: choices
        doc_to_target: gold
        """,
    )
    config = {"url": "$SANDBOX_SERVICE_LLM_URL/v1/completions", "model": MODEL, "tasks": ["pick"]}
    config |= {
        "include_path": "tasks",
        "min_accuracy": 0.5,
        "model_args": {"tokenizer_backend": "huggingface"},
    }
    task = {"_target_": "common.ready.LmEval", "config": config, "services": {"llm": {"script": "server.py"}}}
    examples.pipeline({"score": task | {"environment": {"HF_DATASETS_OFFLINE": "1"}}})
    run = examples.json("run", "p.yaml", expect=1, timeout=PATIENCE)

    assert run.task("score")["reason"] == "gate pick.acc: 0.0 is below the minimum 0.5"
    assert run.task("score")["metrics"]["pick"]["acc_norm"] == 1


def test_a_failed_export_is_its_own_and_exporting_again_makes_no_duplicate(examples):
    config = {
        "tracking_uri": "sqlite:///$SANDBOX_SCRATCH/store/mlflow.db",
        "experiment": "e",
        "tasks": ["score"],
    }
    export = {"_target_": "common.ready.MlflowExport", "config": config}
    score = """echo '{"a": {"acc,strict": 0.<<sweep.shots>>}}' > "$SANDBOX_OUTPUT/metrics.json" """
    examples.pipeline(
        {
            "score": {"inline": score, "sweep": {"shots": [1, 5]}},
            "one": export,
            "two": export | {"needs": ["one"]},
        }
    )

    run = examples.json("run", "p.yaml", expect=1, timeout=PATIENCE)
    assert run.states == {"score": "succeeded", "one": "failed", "two": "skipped"}
    assert "/scratchspace/store does not exist" in examples.logs(run.id, "one")

    (run.scratch / "store").mkdir()
    run = examples.json("resume", run.id, timeout=PATIENCE)
    assert run.task("score")["attempts"] == 1
    assert query(
        run.scratch / "store/mlflow.db",
        "SELECT p.key, p.value, m.key, m.value FROM runs JOIN params p USING (run_uuid) "
        "JOIN metrics m USING (run_uuid) ORDER BY p.value",
    ) == [("sweep.shots", "1", "a.acc_strict", 0.1), ("sweep.shots", "5", "a.acc_strict", 0.5)]


def test_two_nodes_of_two_ranks_get_the_right_all_reduce(examples):
    run = examples.json("run", "examples/torch_distributed.yaml", timeout=PATIENCE)

    metrics = run.task("all-reduce")["metrics"]
    assert (metrics["all_reduce"], metrics["world_size"]) == (1 + 2 + 3 + 4, 4)
    assert examples.logs(run.id).count("the sum is 10") == 4
    if examples.target.is_slurm:
        assert metrics["hosts"] == 2


def test_vla_eval_runs_as_one_server_and_four_shards(examples):
    run = examples.json("run", "examples/vla_eval.yaml", timeout=PATIENCE)

    successes = 0
    for shard in range(4):
        recording = run.scratch / f"rollout/{shard}/recording-reach.sqlite"
        assert query(recording, "SELECT shard_id, complete FROM eval_shards") == [(shard, 1)]
        successes += query(recording, "SELECT COUNT(*) FROM episode_results WHERE status = 'success'")[0][0]
    assert run["services"][0]["starts"] == 1
    metrics = run.task("merge")["metrics"]
    assert 0 < successes < 20
    assert (metrics["expected"], metrics["success_rate"]) == (20, successes / 20)


def test_a_vla_eval_shard_that_is_cut_short_fails_the_merge(examples):
    quit_early = "pipeline.tasks.rollout.environment.QUIT_AT=far-3"
    run = examples.json("run", "examples/vla_eval.yaml", quit_early, expect=1, timeout=PATIENCE)

    assert run.states == {"rollout": "succeeded", "merge": "failed"}
    assert json.loads(run.read("merge/report.json"))["missing"] == ["task_name=far episode_id=3"]
    assert "success_rate" not in run.task("merge")["metrics"]


def test_a_rank_that_hangs_in_its_data_loader_is_named_and_the_retry_continues(examples):
    run = examples.json("run", "examples/hang.yaml", timeout=PATIENCE)
    assert run.task("train")["attempts"] == 2
    steps = [line for line in examples.logs(run.id, "--rank=0", "--attempt=2").splitlines() if "step" in line]
    assert steps == [f"step {number}" for number in range(5, 10)]
    failure = examples.json("why", run.id)["failure"]
    assert (failure["rank"], failure["node"], "stalled" in failure["reason"]) == (2, 1, True)
    assert (
        "rank 2 was in a different place from the others, at examples/hang/train.py:21 in Samples.__getitem__"
        in failure["cause"]
    )

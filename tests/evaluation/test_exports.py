"""What the exporters choose. The heavy tests give it to the real MLflow, and to W&B's real client offline."""

import json

import pytest

from tests.evaluation.test_heavy_examples import PATIENCE, examples, query  # noqa: F401
from tests.support.nemo_evaluator import SERVER, install, mounts

WANDB = {"project": "p", "tasks": ["a"], "offline": True}
# Prints the runs in W&B's offline files: after a header, records of a checksum, a length, a kind and data.
READ_WANDB = """
    import glob, json, os, struct
    from wandb.proto.wandb_internal_pb2 import Record

    def items(found):
        return {each.key or ".".join(each.nested_key): json.loads(each.value_json) for each in found}

    runs = {}
    for path in glob.glob(os.environ["SANDBOX_SCRATCH"] + "/*/wandb/offline-*/*.wandb"):
        data, at, run = open(path, "rb").read(), 7, {"files": {}}
        while at < len(data):
            _, length, kind = struct.unpack_from("<IHB", data, at)
            assert kind == 1, "a record is split between blocks"
            record, at = Record.FromString(data[at + 7 : at + 7 + length]), at + 7 + length
            if record.HasField("run"):
                run.update(config=items(record.run.config.update), tags=list(record.run.tags))
                run.update(project=record.run.project, notes=record.run.notes, id=record.run.run_id)
                runs[record.run.display_name] = run
            elif record.HasField("history"):
                run["metrics"] = {key: value for key, value in items(record.history.item).items() if key[0] != "_"}
            elif record.HasField("exit"):
                run["exit_code"] = record.exit.exit_code
            elif record.HasField("artifact"):
                run["files"] = {each.path: open(each.local_path).read() for each in record.artifact.manifest.contents}
    json.dump(runs, open(os.environ["SANDBOX_OUTPUT"] + "/runs.json", "w"))
"""


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"project": "a/b"}, "config.project must be 1 to 128 characters"),
        ({"run_id": "x"}, "only works with `single_run: true`"),
        ({"api_key_env": "sk-secret"}, "never the key itself"),
        ({"artifacts": ["../b"]}, "a glob under the task's output folder"),
        ({"artifacts": ["/etc"]}, "a glob under the task's output folder"),
        ({"labels": {"b": {"x": "y"}}}, "config.labels.b is not one of tasks"),
    ],
)
def test_bad_config_is_refused(ready, change, message):
    said = ready.refusal("WandbExport", WANDB | change)
    assert message in said and "secret" not in said


@pytest.mark.on("host")
def test_no_secret_is_among_what_is_exported(project):
    project.write(
        "common/scripts/export_to_mlflow.py",
        "import os, sys; open(os.environ['SANDBOX_OUTPUT'] + '/got', 'w').write(str(sys.argv))",
    )
    config = {
        "tracking_uri": "sqlite:////unused",
        "experiment": "e",
        "tasks": ["a"],
        "parameters": {
            "url": "<<global_vars.url>>",
            "api_key": "${oc.env:MY_TOKEN}",
            "password": "hunter3",
            "n": 5,
        },
        "tags": {"url": "<<global_vars.url>>"},
        "description": "run with --api-key hunter4",
    }
    export = {"_target_": "common.ready.MlflowExport", "config": config, "reqs": []}
    variables = {"url": "https://me:hunter1@localhost/v1"}
    run = project.run(
        {"a": {"inline": "true"}, "b": export}, global_vars=variables, env={"MY_TOKEN": "hunter2"}
    )
    got = run.read("b/got")
    assert "hunter" not in got and "--tag=url=https://me:***@localhost/v1" in got and '"n": 5' in got


def test_the_key_is_a_secret_that_an_offline_export_does_not_ask_for(ready):
    online = ready.resolve("WandbExport", WANDB | {"offline": False}).environment
    assert online["WANDB_API_KEY"].kind == "host"
    assert "WANDB_API_KEY" not in ready.resolve("WandbExport", WANDB).environment


@pytest.mark.parametrize(
    ("change", "message"),
    [({"metrics": ["f1"]}, "matches none of acc"), ({"skip_failed": True}, "none of config.tasks succeeded")],
)
def test_an_export_that_would_hold_nothing_fails(ready, change, message):
    ready.write("a/metrics.json", '{"acc": 1}')
    env = {
        "SANDBOX_PROVENANCE": str(ready.write("p.json", '{"global_vars": {}, "sweeps": {}, "shards": {}}')),
    }
    assert message in ready.run("WandbExport", WANDB | change, expect=1, env=env, state="failed")


@pytest.mark.heavy
@pytest.mark.on("docker", "pyxis")
def test_nemo_evaluators_scores_and_files_reach_mlflow(examples):  # noqa: F811
    config = {"benchmark": "capitals", "url": "$SANDBOX_SERVICE_LLM_URL/v1/chat/completions", "model": "m"}
    score = {"_target_": "common.ready.NemoEvaluator", "config": config, "services": {"llm": SERVER}}
    score |= {"environment": install(examples), "slurm_config": {"container_mounts": mounts(examples)}}
    config = {
        "tracking_uri": "sqlite:///$SANDBOX_SCRATCH/mlflow.db",
        "experiment": "e",
        "tasks": ["score", "broken"],
        "skip_failed": True,
        "separator": "_",
        "parameters": {"config": {"seeds": [1, 2], "tasks": [{"name": "a"}]}},
        "labels": {"score": {"harness": "tiny"}},
        "artifacts": ["artifacts", "logs"],
        "exclude": ["*cache*"],
        "run_name": "mine",
        "description": "a note",
    }
    export = {"_target_": "common.ready.MlflowExport", "config": config, "when": "always"}
    again = export | {"config": config | {"skip_existing": True, "description": "another"}}
    again["needs"] = ["score", "broken", "export"]
    examples.pipeline({"score": score, "broken": {"inline": "false"}, "export": export, "again": again})
    run = examples.json("run", "p.yaml", expect=1, timeout=PATIENCE)

    assert [name for name, state in run.states.items() if state != "succeeded"] == ["broken"], run.stderr
    database = run.scratch / "mlflow.db"
    assert query(database, "SELECT name, status FROM runs") == [("mine", "FINISHED")]
    assert query(database, "SELECT key, value FROM metrics") == [("capitals_accuracy_micro", 0.75)]
    assert dict(query(database, "SELECT key, value FROM params")) == {
        "config.seeds": "[1, 2]",
        "config.tasks.0.name": "a",
    }
    tags = dict(query(database, "SELECT key, value FROM tags"))
    assert (tags["harness"], tags["mlflow.note.content"]) == ("tiny", "a note")
    names = {path.name for path in (run.scratch / "mlartifacts").rglob("*")}
    assert {"results.yml", "attempt-1.log"} <= names and "cache" not in names


@pytest.mark.heavy
@pytest.mark.on("docker", "pyxis")
def test_the_real_wandb_client_records_runs_offline(examples):  # noqa: F811
    examples.write("read.py", READ_WANDB)
    score = """cd "$SANDBOX_OUTPUT"; echo '{"t": {"acc": 0.<<sweep.n>>, "loss": 9}}' > metrics.json; echo hi > a.txt"""
    config = WANDB | {"metrics": ["T_acc"], "tags": ["x"], "description": "a note", "artifacts": ["*.txt"]}
    export = {"_target_": "common.ready.WandbExport", "environment": {"WANDB_BASE_URL": "http://127.0.0.1:9"}}
    tasks = {
        "a": {"inline": score, "sweep": {"n": [1, 5]}},
        "each": export | {"config": config},
        "one": export | {"config": config | {"single_run": True, "run_id": "mine"}, "needs": ["each"]},
        "read": {"script": "read.py", "reqs": "wandb==0.32.0"},
        "keyless": export | {"config": config | {"offline": False, "api_key_env": ""}, "needs": ["read"]},
    }
    examples.pipeline(tasks, global_vars={"model": "m"})
    run = examples.json("run", "p.yaml", expect=1, timeout=PATIENCE)

    assert [name for name, state in run.states.items() if state != "succeeded"] == ["keyless"], run.stderr
    assert "the export to W&B failed" in examples.logs(run.id, "keyless")
    runs = json.loads(run.read("read/runs.json"))
    assert {name: each["metrics"] for name, each in runs.items()} == {
        "test/a/0": {"t.acc": 0.1},
        "test/a/1": {"t.acc": 0.5},
        "test": {"a/0/t.acc": 0.1, "a/1/t.acc": 0.5},
    }
    shard, whole = runs["test/a/1"], runs["test"]
    assert (shard["project"], shard["tags"], shard["notes"]) == ("p", ["x"], "a note")
    assert shard["files"] == {"a/1/a.txt": "hi\n"}
    assert {"model": "m", "sweep.n": "5", "launcher.run_id": run.id}.items() <= shard["config"].items()
    assert (whole["id"], whole["config"]["model"], whole["config"]["a/0/sweep.n"]) == ("mine", "m", "1")
    examples.assert_nothing_left(run.id)


@pytest.mark.heavy
@pytest.mark.on("docker")
def test_a_crashed_shard_is_exported_as_failed_and_a_new_value_as_a_new_run(examples):  # noqa: F811
    score = """echo '{"got": <<global_vars.lr>>}' > "$SANDBOX_OUTPUT/metrics.json"; [ <<sweep.n>> != <<global_vars.lr>> ]"""
    store = examples.write(
        "../store/mlflow.db", ""
    )  # in the scratch folder, it would start empty with its task
    config = {"tracking_uri": "sqlite:////store/mlflow.db", "experiment": "e", "tasks": ["a"]}
    mounted = {"container_mounts": [f"{store.parent}:/store"]}
    tasks = {
        "a": {"inline": score, "sweep": {"n": [1, 2]}},
        "mlflow": {"_target_": "common.ready.MlflowExport", "config": config, "when": "always"}
        | {"slurm_config": mounted},
        "wandb": {"_target_": "common.ready.WandbExport", "config": WANDB, "when": "always"},
        "read": {"script": "read.py", "reqs": "wandb==0.32.0", "needs": ["wandb"]},
    }
    examples.write("read.py", READ_WANDB)
    examples.pipeline(tasks, global_vars={"lr": 2})
    run = examples.json("run", "p.yaml", expect=1, timeout=PATIENCE)
    runs = json.loads(run.read("read/runs.json"))
    assert {name: each["exit_code"] for name, each in runs.items()} == {"test/a/0": 0, "test/a/1": 1}
    examples.launcher("resume", "last", "lr=3", timeout=PATIENCE)
    statement = """SELECT name, status, params.value, metrics.value FROM runs JOIN params USING (run_uuid)
        JOIN metrics USING (run_uuid) WHERE params.key = 'lr' ORDER BY 1, 3"""
    assert query(store, statement) == [
        ("test/a/0", "FINISHED", "2", 2),
        ("test/a/1", "FAILED", "2", 2),
        ("test/a/1", "FINISHED", "3", 3),
    ]
    renamed = """a.inline=echo '{"other": 1}' > "$SANDBOX_OUTPUT/metrics.json" """
    examples.launcher("resume", "last", "--rerun", "a", renamed, timeout=PATIENCE)
    mixed = "SELECT run_uuid FROM metrics GROUP BY run_uuid HAVING count(DISTINCT key) > 1"
    assert not query(store, mixed)


@pytest.mark.heavy
@pytest.mark.on("docker")
def test_a_score_of_a_crashed_training_is_exported_as_failed(examples):  # noqa: F811
    config = {"tracking_uri": "sqlite:///$SANDBOX_SCRATCH/mlflow.db", "experiment": "e", "tasks": ["score"]}
    tasks = {
        "train": {"inline": "((<<sweep.n>>))", "sweep": {"n": [0, 1]}, "allow_to_fail": True},
        "score": {"inline": """echo '{"a": 1}' > "$SANDBOX_OUTPUT/metrics.json" """, "needs_each": ["train"]},
        "mlflow": {"_target_": "common.ready.MlflowExport", "config": config},
    }
    examples.pipeline(tasks)
    store = examples.json("run", "p.yaml", timeout=PATIENCE).scratch / "mlflow.db"
    assert query(store, "SELECT status FROM runs ORDER BY name") == [("FAILED",), ("FINISHED",)]

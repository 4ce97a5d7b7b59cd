"""`launcher nel run`, with the real nemo-evaluator and a small server for the model."""

import http.server
import json
import socket
import sqlite3
import threading

import pytest
import yaml

from tests.support import nemo_evaluator
from tests.support.nemo_evaluator import SCORES

KEY = "sk-must-appear-nowhere"
# For tests of what is around the evaluator, which takes seconds to import.
STAND_IN = """
    #!/usr/bin/env python3
    import os, sys, time, urllib.request, yaml

    config = yaml.safe_load(open(sys.argv[-1]))
    url, output = config["target"]["api_endpoint"]["url"], config["config"]["output_dir"]
    print(url, os.environ["SANDBOX_ATTEMPT"], urllib.request.urlopen(url).status, flush=True)
    exec(os.environ.get("THEN", ""))
    scores = {"tasks": {"capitals": {"metrics": {"accuracy": {"scores": {"micro": {"value": 1}}}}}}}
    yaml.safe_dump({"results": scores}, open(output + "/results.yml", "w"))
"""


def configure(project, *, is_real=False, execution=(), deployment=(), evaluation=(), **keys):
    """Writes eval.yaml for the target, which the file alone chooses."""
    variables = nemo_evaluator.install(project)
    if not is_real:
        project.write("../evaluator/bin/nemo-evaluator", STAND_IN)
    server = project.write("../evaluator/server.py", nemo_evaluator.SERVER_SOURCE).resolve()
    mounts = dict(each.split(":", 1) for each in nemo_evaluator.mounts(project))
    image = project.target.image()
    site = {"hostname": "localhost", "account": None, "partition": None, "gres": None}
    site |= {"sbatch_extra_flags": {"exclusive": False}, "walltime": "00:10:00"}
    served = {
        "image": image,
        "served_model_name": "tiny",
        "command": f"python3 {server} ${{.port}}",
    }
    document = {
        "defaults": [
            {"execution": "slurm/default" if project.target.is_slurm else "local"},
            {"deployment": "none" if deployment is None else "generic"},
            "_self_",
        ],
        "execution": {
            "output_dir": str(project.folder / "out"),
            "mounts": {"evaluation": mounts, "deployment": dict(mounts), "mount_home": False},
            **(site if project.target.is_slurm else {}),
            **dict(execution),
        },
        **({} if deployment is None else {"deployment": served | dict(deployment)}),
        "evaluation": {
            "env_vars": {name: f"lit:{value}" for name, value in variables.items()},
            "tasks": [{"name": "tiny.capitals", "container": image}],
            **dict(evaluation),
        },
        **keys,
    }
    project.write("eval.yaml", yaml.safe_dump(document, sort_keys=False).encode())
    return document


def change_server(project, old, new):
    server = project.folder / "evaluator/server.py"
    server.write_text(server.read_text().replace(old, new))


def run(project, *arguments, **options):
    return project.json("nel", "run", "--config", "eval.yaml", *arguments, **options)


def with_judge(project, **keys):
    document = configure(project, is_real=True, **keys)
    endpoints = {"chat": "/v1/chat/completions", "health": "/health"}
    document["auxiliary_deployments"] = {
        "judge": document["deployment"] | {"type": "generic", "port": 8001, "endpoints": endpoints}
    }
    mounts = document["execution"]["mounts"]
    mounts["auxiliary"] = {"judge": dict(mounts["deployment"])}
    document["evaluation"] |= {
        "nemo_evaluator_config": {
            "config": {"params": {"extra": {"judge": {"url": "auxiliary_deployments.judge.chat_url"}}}}
        },
        "pre_cmd": 'echo "$JUDGE_MODEL_ID $JUDGE_CHAT_URL" > /results/before',
        "post_cmd": "cp /results/results.yml /results/after",
    }
    project.write("eval.yaml", yaml.safe_dump(document, sort_keys=False).encode())


def check_judged(project, status):
    assert status.task("tiny_capitals")["metrics"] == SCORES
    assert "0.75" in project.launcher("results", status.id).stdout
    assert len(status.read("tiny_capitals/asked-judge").splitlines()) == 4
    assert status.read("tiny_capitals/artifacts/before").startswith("tiny http://")
    assert status.read("tiny_capitals/artifacts/after") == status.read("tiny_capitals/artifacts/results.yml")
    assert status.scratch.is_relative_to(project.folder / "out")


def run_its_pipeline_file(project):
    before = project.run_ids()
    project.launcher("nel", "run", "--config", "eval.yaml", "--to-yaml", "p.yaml")
    assert project.run_ids() == before
    heading = [
        line[2:] for line in (project.root / "p.yaml").read_text().splitlines() if line.startswith("# ")
    ]
    project.write("clusters.yaml", "\n".join(heading[1:]))
    return project.json("run", "p.yaml", "--cluster", "nel")


@pytest.mark.on("docker-only", "pyxis-only")
def test_a_served_model_is_scored_with_a_judge(project):
    with_judge(project)
    check_judged(project, run(project))


@pytest.mark.on("docker-only", "pyxis-only")
def test_benchmarks_share_the_model_and_the_judge(project):
    with_judge(
        project, evaluation={"tasks": [{"name": "tiny.capitals", "container": project.target.image()}] * 2}
    )
    assert "would save 2 model loads" in project.launcher("nel", "check", "--config", "eval.yaml").stdout
    status = run(project, "--share-servers")
    assert [task["metrics"] for task in status["tasks"]] == [SCORES] * 2
    assert [(each["name"], each["starts"]) for each in status["services"]] == [("model", 1), ("judge", 1)]
    assert len(status.read("judge/asked-judge").splitlines()) == 2 * 4
    project.assert_nothing_left(status.id)


@pytest.mark.heavy
@pytest.mark.on("docker-only", "pyxis-only")
def test_scores_reach_mlflow_and_the_pipeline_file_gives_the_same(project):
    database = project.folder / "out/mlflow.db"
    settings = {
        "tracking_uri": f"sqlite:///{database}",
        "log_config_params": True,
        "log_logs": True,
        "tags": {"a": "b"},
    }
    auto = {"destinations": ["mlflow"], "export_image": project.target.image()}
    with_judge(project, execution={"auto_export": auto}, export={"mlflow": settings})
    for status in (run(project), run_its_pipeline_file(project)):
        check_judged(project, status)
    with sqlite3.connect(database) as store:
        assert (
            store.execute("select value from metrics where key = 'capitals_accuracy_micro'").fetchall()
            == [(0.75,)] * 2
        )
        assert (
            store.execute("select value from params where key = 'config.deployment.type'").fetchall()
            == [("generic",)] * 2
        )


@pytest.mark.on("docker-only")
def test_a_hosted_endpoint_is_given_by_overrides_and_its_key_appears_nowhere(project):
    keys = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            keys.append((self.headers["Authorization"], request["model"]))
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [{"message": {"content": "Paris"}}]}).encode())

    configure(
        project,
        is_real=True,
        deployment=None,
        target={"api_endpoint": dict.fromkeys(("url", "model_id", "api_key_name"), "???")},
    )
    project.write(".env", f"MY_KEY={KEY}\n")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        given = {
            "url": f"http://127.0.0.1:{server.server_port}/v1/chat/completions",
            "model_id": "org/m",
            "api_key_name": "MY_KEY",
        }
        flags = [f"-otarget.api_endpoint.{name}={value}" for name, value in given.items()]
        status = run(project, *flags, "--config-output", "saved")
        server.shutdown()
    assert status.task("tiny_capitals")["metrics"] == {"capitals": {"accuracy_micro": 0.25}}
    assert keys == [(f"Bearer {KEY}", "org/m")] * 4
    saved = f"saved/{status.id}_config.yml"
    plan = project.json("nel", "run", "--config", saved, "--config-mode", "raw", "--dry-run")
    assert plan["tasks"][0]["environment"]["MY_KEY"] == "host:MY_KEY"
    assert KEY not in status.stderr + json.dumps([status, plan])
    files = [path for path in project.folder.rglob("*") if path.is_file() and path.name != ".env"]
    assert [path for path in files if KEY.encode() in path.read_bytes()] == []


@pytest.mark.on("docker-only")
def test_evaluations_on_one_node_get_their_own_ports_and_outlive_a_failed_export(project):
    meet = "open('/scratchspace/up-' + os.environ['SANDBOX_TASK'], 'w')\nwhile sum(n.startswith('up-') for n in os.listdir('/scratchspace')) < 2: time.sleep(0.1)"
    task = {"name": "tiny.capitals", "container": project.target.image(), "env_vars": {"THEN": f"lit:{meet}"}}
    export = {"mlflow": {"tracking_uri": "http://127.0.0.1:1"}, "env_vars": {"PIP_NO_INDEX": "lit:1"}}
    configure(
        project,
        execution={"mode": "parallel", "auto_export": ["mlflow"]},
        evaluation={"tasks": [task, dict(task)]},
        export=export,
    )
    status = run(project, expect=1)
    assert status.states == {
        "tiny_capitals-0": "succeeded",
        "tiny_capitals-1": "succeeded",
        "export-mlflow": "failed",
    }
    assert len({status.read(f"tiny_capitals-{n}/logs/attempt-1.log").split()[0] for n in (0, 1)}) == 2


@pytest.mark.on("docker-only")
def test_a_server_that_dies_fails_its_task_at_once_and_the_next_task_runs(project):
    image = project.target.image()
    hang = "lit:open('/results/begun', 'w'); time.sleep(600)"
    tasks = [{"name": "a", "container": image, "env_vars": {"THEN": hang}}, {"name": "b", "container": image}]
    command = f"python3 {project.folder}/evaluator/server.py --port 8000 &\nuntil test -e /results/begun; do sleep 0.1; done; exit 7"
    configure(project, deployment={"command": command}, evaluation={"tasks": tasks})
    status = run(project, expect=1)
    assert status.states == {"a": "failed", "b": "succeeded"}
    assert "service model" in status.task("a")["reason"]


@pytest.mark.on("docker-only")
def test_a_server_with_a_fixed_port_runs_there_unless_the_port_is_taken(project):
    with socket.socket() as held:  # bound but not listening, so that only the server can take the port
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        held.bind(("127.0.0.1", 0))
        port = held.getsockname()[1]
        configure(
            project, deployment={"port": port, "command": f"python3 {project.folder}/evaluator/server.py"}
        )
        change_server(project, 'os.environ["SANDBOX_PORT"]', str(port))
        assert (
            run(project).read("tiny_capitals/logs/attempt-1.log").startswith(f"http://127.0.0.1:{port}/v1/")
        )
        held.listen()
        assert f"port {port} is already in use" in run(project, expect=1).stderr


@pytest.mark.on("docker-only")
def test_an_evaluation_continues_past_its_walltime_up_to_max_walltime(project):
    configure(
        project,
        execution={"walltime": "00:00:02", "max_walltime": "00:00:03", "endpoint_readiness_timeout": 600},
        evaluation={"pre_cmd": "sleep 600"},
    )
    task = run(project, expect=1).task("tiny_capitals")
    assert (task["attempts"], "time" in task["reason"]) == (2, True)


@pytest.mark.on("docker-only", "pyxis-only")
def test_instances_on_several_nodes_know_each_other_and_share_one_url(project):
    instances = 1 if project.target.is_slurm else 2  # the test cluster has three nodes
    note = 'echo "$PROC_ID $NODES_PER_INSTANCE $MASTER_IP $ALL_NODE_IPS" > /results/node-$SANDBOX_REPLICA-$PROC_ID'
    command = f'if [ "$PROC_ID" = 0 ]; then python3 {project.folder}/evaluator/server.py ${{deployment.port}}; else sleep 600; fi'
    wait = f"lit:while sum(n.startswith('node-') and os.path.getsize('/results/' + n) > 0 for n in os.listdir('/results')) < {2 * instances}: time.sleep(0.1)"
    task = {"name": "tiny.capitals", "container": project.target.image(), "env_vars": {"THEN": wait}}
    configure(
        project,
        execution={"num_nodes": 2 * instances, "num_instances": instances},
        deployment={"pre_cmd": note, "command": command},
        evaluation={"tasks": [task]},
    )
    notes = [path.read_text().split() for path in sorted(run(project).scratch.glob("*/artifacts/node-*"))]
    assert [each[:2] for each in notes] == [["0", "2"], ["1", "2"]] * instances
    for _, _, first, everyone in notes:
        assert socket.inet_aton(first) and len(everyone.split(",")) == 2 * instances


@pytest.mark.on("pyxis-only")
def test_check_names_a_dangling_cache_link_in_the_mounted_home(project):
    configure(project)
    home = project.folder / "me"
    (home / ".cache").mkdir(parents=True)
    (project.folder / "large-disk").mkdir()
    (home / ".cache/huggingface").symlink_to(project.folder / "large-disk")
    flags = ("--config", "eval.yaml", "-o", "execution.mounts.mount_home=true")
    checks = project.json("nel", "check", *flags, env={"HOME": str(home)})["checks"]
    assert [each for each in checks if f"{home}/.cache/huggingface leads out of the mount" in each["detail"]]

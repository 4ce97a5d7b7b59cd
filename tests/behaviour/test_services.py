"""Services beside a task, and gates after it."""

import json

import pytest

from tests.support import serving
from tests.support.project import awaiting

SERVER = """
    import http.server, os, socket

    class Handler(http.server.BaseHTTPRequestHandler):
        asked = 0

        def do_GET(self):
            Handler.asked += 1
            self.send_response(200 if Handler.asked > 2 else 503)  # still warming up
            self.end_headers()
            names = "SANDBOX_RUN_ID", "SANDBOX_REPLICA", "COLOUR", "CUDA_VISIBLE_DEVICES"
            self.wfile.write(" ".join([*(os.environ.get(name, "") for name in names), socket.gethostname()]).encode())

    address = os.environ.get("MASTER_ADDR", "127.0.0.1")
    http.server.HTTPServer((address, int(os.environ["SANDBOX_PORT"])), Handler).serve_forever()
"""
ASK = """python -c 'import sys, urllib.request as web; print(web.urlopen(sys.argv[1]).read().decode())' """
WEB = {"script": "server.py", "ready": {"http": "/health", "timeout": "3m"}}


def test_ranks_share_the_replicas_of_a_service_that_stops_cleanly(project):
    project.write("server.py", SERVER)
    stubborn = {
        "inline": "trap 'echo tidied; exit 9' TERM; touch \"$SANDBOX_OUTPUT/up\"; sleep 600 & wait",
        "ready": {"command": 'test -e "$SANDBOX_OUTPUT/up"'},
    }
    task = {
        "services": {"my-web": WEB | {"replicas": 2}, "side": stubborn},
        "environment": {"COLOUR": "red"},
        "inline": f"""{ASK} "$SANDBOX_SERVICE_MY_WEB_URL" > "$SANDBOX_OUTPUT/$RANK"
                      echo "$SANDBOX_SERVICE_MY_WEB_URLS" > "$SANDBOX_OUTPUT/urls-$RANK" """,
        "slurm_config": {"ntasks_per_node": 3},
    }
    status = project.run({"a": task})
    assert [status.read(f"a/{rank}").split()[:3] for rank in range(3)] == [
        [status.id, each, "red"] for each in "010"
    ]
    urls = status.read("a/urls-0").split(",")
    assert len(set(urls)) == 2
    assert all(url.startswith("http://127.0.0.1:") for url in urls)
    assert "tidied\n" in project.logs(status.id, "a", "--service=side")
    project.assert_nothing_left(status.id)


def test_a_file_from_an_earlier_attempt_does_not_make_a_service_ready(project):
    def service(mark, check):
        loading = f'sleep 1; touch "$SANDBOX_OUTPUT/$SANDBOX_SERVICE-$SANDBOX_ATTEMPT"; echo up >{mark}'
        return {"inline": f"{loading}; sleep 600", "ready": {"command": check.format(mark)}}

    services = {
        "plain": service("ready.txt", "test -e {}"),
        "quoted": service('"${SANDBOX_OUTPUT}/is $SANDBOX_SERVICE"', "grep -q 'up' {} && true"),
        "log": service(">server.log", "grep -q up server.log"),
        "settings": {"inline": "sleep 600", "ready": {"command": "test -e p.yaml && test -e ready.txt"}},
    }
    services["log"]["inline"] = f"sleep 0.5; echo loading >> server.log; {services['log']['inline']}"
    inline = 'ls "$SANDBOX_OUTPUT" > "$SANDBOX_OUTPUT/seen"; ((SANDBOX_ATTEMPT == 2))'
    tasks = {
        name: {
            "services": {each: services[each] for each in own},
            "inline": inline,
            "retries": 1,
            "needs": [],
        }
        for name, own in {"a": ["plain", "settings"], "b": ["quoted"], "c": ["log"]}.items()
    }
    status = project.run(tasks)
    assert "plain-2" in status.read("a/seen") and "quoted-2" in status.read("b/seen")
    assert "log-2" in status.read("c/seen")


def test_a_service_that_dies_or_is_never_ready_fails_its_task_by_name(project):
    def task(service, inline='touch "$SANDBOX_OUTPUT/ran"'):
        return {"services": {"llm": service}, "inline": inline, "needs": []}

    later = {
        "inline": awaiting("$SANDBOX_OUTPUT/begun"),
        "ready": {"command": "true"},
    }
    status = project.run(
        {
            "early": task({"inline": "echo no such model; exit 4", "ready": {"tcp": True, "timeout": "1h"}}),
            "never": task({"inline": "sleep 600", "ready": {"command": "sleep 600", "timeout": "2s"}}),
            "later": task(later, 'touch "$SANDBOX_OUTPUT/begun"; sleep 600'),
        },
        expect=1,
    )
    assert [(task["state"], task["exit_code"], task["reason"]) for task in status["tasks"]] == [
        ("failed", 4, "service llm died: exit code 4"),
        ("failed", 1, "service llm was not ready within 2 s"),
        ("failed", 1, "service llm died: exit code 0"),
    ]
    assert list(status.scratch.glob("*/ran")) == []
    project.assert_nothing_left(status.id)


@pytest.mark.on("host", "slurm")
def test_a_task_that_hides_the_death_of_its_service_does_not_succeed(project):
    def task(then, ready):
        llm = {"inline": f"python3 server.py || {{ {then}; }}", "ready": ready}
        return {"services": {"llm": llm}, "inline": f"{serving.KILL} || true", "needs": []}

    project.write("server.py", serving.SERVER)
    asks = {"command": f'{serving.GET} "http://127.0.0.1:$SANDBOX_PORT"'}
    tasks = {"slow": task("sleep 1; exit 0", asks), "stuck": task("sleep 600", serving.LLM["ready"])}
    status = project.run(tasks, expect=1)
    assert status.task("slow")["reason"].startswith("service llm died")
    assert status.task("stuck")["reason"].startswith("service llm no longer passes its ready check: 127.")


@pytest.mark.on("host", "docker", "slurm")
def test_two_runs_on_one_node_each_talk_to_their_own_server(project):
    project.write("server.py", SERVER)
    meet = f'touch "{project.folder}/here-$SANDBOX_RUN_ID"; until (($(ls "{project.folder}"/here-* | wc -l) == 2)); do sleep 0.1; done'
    config = {
        "partition": "cpu",
        "container_mounts": [f"{project.folder}:{project.folder}"] if project.target.image_kind else [],
    }
    task = {
        "services": {"web": WEB},
        "inline": f'{meet}; {ASK} "$SANDBOX_SERVICE_WEB_URL" > "$SANDBOX_OUTPUT/said"',
    }
    runs = [project.detach({"a": task | {"slurm_config": config}}) for _ in range(2)]
    for run in runs:
        assert project.json("wait", run.id).read("a/said").split()[0] == run.id


@pytest.mark.on("slurm")
def test_services_get_gpus_of_their_own_and_may_span_nodes(project):
    """The cluster's GPUs are pretend ones: this shows how they are shared out."""
    project.write("server.py", SERVER)
    spanning = 'echo "$HOSTNAME $CUDA_VISIBLE_DEVICES" > "$SANDBOX_OUTPUT/wide-$RANK"; ((RANK)) && sleep 600; python server.py'
    task = {
        "services": {
            "wide": {
                "inline": spanning,
                "ready": WEB["ready"],
                "slurm_config": {"nodes": 2, "gpus_per_node": 1},
            }
        },
        "inline": f"""
            {ASK} "$SANDBOX_SERVICE_WIDE_URL"
            echo "$HOSTNAME $CUDA_VISIBLE_DEVICES" > "$SANDBOX_OUTPUT/own"
            until cat "$SANDBOX_OUTPUT"/* | (($(wc -l) == 3)); do sleep 0.1; done
        """,
        "slurm_config": {"gpus_per_node": 1},
    }
    status = project.run({"a": task})
    own, first, second = (status.read(f"a/{name}").split() for name in ("own", "wide-0", "wide-1"))
    assert own[0] == first[0] != second[0]
    assert (own[1], first[1], second[1]) == ("0", "1", "0")


def writing(metrics, name="metrics.json"):
    return f'mkdir -p "$SANDBOX_OUTPUT/sub"; echo \'{metrics}\' > "$SANDBOX_OUTPUT/{name}"'


def test_gates_hold_back_dependents_with_no_launcher_attached(project):
    nested = {"file": "**/results_*.json", "metric": ["results", "exact_match,none"], "min": 0.3, "max": 0.5}
    score = writing('{"results": {"exact_match,none": 0.3}}', "sub/results_a.json")
    status = project.detach(
        {
            "good": {"inline": score, "gates": [nested]},
            "bad": {
                "inline": writing('{"accuracy": 0.25, "loss": NaN}'),
                "gates": [{"metric": "accuracy", "min": 0.5}],
            },
            "after": {"inline": "true"},
        }
    )
    project.assert_nothing_left(status.id, seconds=120)
    assert not (status.scratch / "after").exists()
    status = project.json("wait", status.id, expect=1)
    assert status.states == {"good": "succeeded", "bad": "failed", "after": "skipped"}
    assert status.task("bad")["reason"] == "gate accuracy: 0.25 is below the minimum 0.5"
    assert status.task("bad")["metrics"] == {"accuracy": 0.25, "loss": None}
    json.dumps(status, allow_nan=False)


@pytest.mark.on("host")
def test_a_gate_that_cannot_be_decided_fails(project):
    cases = {
        "absent": ("true", "no file matches metrics.json"),
        "missing": (writing('{"acc_norm": 1}'), "acc is missing from metrics.json, which has acc_norm"),
        "nan": (writing('{"acc": NaN}'), "the value is NaN"),
        "text": (writing('{"acc": "0.9"}'), '"0.9" is not a number'),
        "secret": (writing('{"acc": {"key": "sk-123456"}}'), "a mapping with the keys key is not a number"),
        "boolean": (writing('{"acc": true}'), "true is not a number"),
        "broken": (writing('{"acc": 1'), "metrics.json is not readable JSON"),
        "stale": (
            "((SANDBOX_ATTEMPT > 1)) && exit; " + writing('{"acc": 1}') + "; exit 1",
            "not written by this attempt",
        ),
    }
    tasks = {name: {"inline": inline} for name, (inline, _) in cases.items()}
    defaults = {"needs": [], "retries": 1, "gates": [{"metric": "acc", "min": 0}]}
    status = project.run(tasks, defaults=defaults, expect=1)
    for name, (_, reason) in cases.items():
        assert reason in status.task(name)["reason"]
    assert status.task("stale")["metrics"] == {}


@pytest.mark.on("host", "docker")
def test_metrics_behind_a_link_count_and_a_gate_outside_the_run_is_refused(project):
    inline = (
        writing('{"n": 1}', "sub/best.json")
        + '; ln -s "$SANDBOX_OUTPUT/sub/best.json" "$SANDBOX_OUTPUT/metrics.json"'
    )
    assert project.run({"a": {"inline": inline, "gates": [{"metric": "n", "min": 1}]}}).task("a")[
        "metrics"
    ] == {"n": 1}
    project.pipeline({"a": {"inline": "true", "gates": [{"file": "/data/m.json", "metric": "n", "min": 1}]}})
    assert "cannot read /data/m.json" in project.launcher("run", "p.yaml", expect=2).stderr


@pytest.mark.on("docker", "pyxis-only")
def test_services_can_have_their_own_nodes_and_inherit_nothing(project):
    service = {
        "inline": 'echo "${COLOUR-none} $(ls -d /mine) $SLURMD_NODENAME" > "/results/$SANDBOX_SERVICE"; sleep 600',
        "ready": {"command": 'test -s "/results/$SANDBOX_SERVICE"'},
        "inherit": False,
        "own_nodes": True,
        "slurm_config": {"container_mounts": ["<output>/seen:/results"]},
    }
    task = {
        "services": {"model": service, "judge": service},
        "environment": {"COLOUR": "red"},
        "inline": "test -e /mine/p.yaml",
        "slurm_config": {"container_mounts": [f"{project.root}:/mine"]},
    }
    status = project.run({"a": task})
    model, judge = (status.read(f"a/seen/{name}").split() for name in ("model", "judge"))
    assert model[0] == judge[0] == "none" and "/mine" not in model + judge
    assert not project.target.is_slurm or model[1] != judge[1]

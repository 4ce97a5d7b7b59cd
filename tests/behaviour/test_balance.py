"""`balance: true` in a real task. tests/sandbox/test_balancer.py has the details of HTTP."""

import sys

import pytest

SERVER = """
    import http.server, os

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", "1")
            self.end_headers()
            self.wfile.write(os.environ["SANDBOX_REPLICA"].encode())

    http.server.HTTPServer(("127.0.0.1", int(os.environ["SANDBOX_PORT"])), Handler).serve_forever()
"""
CLIENT = """
    import glob, os, urllib.request

    url = os.environ["SANDBOX_SERVICE_LLM_URL"]
    assert url == "http://{SANDBOX_SERVICE_LLM_HOST}:{SANDBOX_SERVICE_LLM_PORT}".format(**os.environ)
    assert url not in os.environ["SANDBOX_SERVICE_LLM_URLS"].split(",")
    port = ":%04X" % int(os.environ["SANDBOX_SERVICE_LLM_PORT"])
    sockets = [line.split() for table in glob.glob("/proc/net/tcp*") for line in open(table)]
    addresses = {each[1][:-5].strip("0") for each in sockets if each[1].endswith(port) and each[3] == "0A"}
    assert addresses and "" not in addresses, "the balancer listens on every address"
    with open("{SANDBOX_OUTPUT}/{SANDBOX_RANK}".format(**os.environ), "w") as file:
        print(url, *(urllib.request.urlopen(url).read().decode() for _ in range(10)), file=file)
"""
BALANCED = {"script": "server.py", "replicas": 2, "balance": True}


@pytest.mark.on("host", "docker", "pyxis", "hold")
def test_all_ranks_get_one_url_that_reaches_every_replica(project):
    project.write("server.py", SERVER)
    project.write("client.py", CLIENT)
    task = {
        "script": "client.py",
        "services": {"llm": BALANCED},
        "environment": {"http_proxy": "http://127.0.0.1:9"},
        "slurm_config": {"nodes": 2},
    }
    status = project.run({"a": task})
    (url, *first), (other_url, *second) = (status.read(f"a/{rank}").split() for rank in range(2))
    assert url == other_url
    assert set(first + second) == {"0", "1"}
    assert "balancer" not in project.logs(status.id, "a", "--service=llm")
    project.assert_nothing_left(status.id)


@pytest.mark.on("host")
def test_a_balancer_that_cannot_start_or_dies_fails_the_task(project):
    project.write("server.py", SERVER)
    # This Python records the balancer's process id, for the command to kill.
    project.write(
        "bin/python3",
        f"""
        #!/bin/bash
        [[ $1 == -ISc ]] && echo "$0" && exit
        echo $$ > "$SANDBOX_OUTPUT/pid"
        exec {sys.executable} "$@"
        """,
    ).chmod(0o755)
    path = f"{project.root}/bin:{project.environment['PATH']}"
    waiting = {"inline": "sleep 600", "ready": {"command": "true"}, "replicas": 2, "balance": True}
    tasks = {
        "bare": {
            "inline": "true",
            "services": {
                "llm": waiting
                | {"inline": "until false; do /bin/sleep 1; done", "environment": {"PATH": "/nowhere"}}
            },
        },
        "killed": {
            "inline": 'kill -KILL "$(< "$SANDBOX_OUTPUT/pid")"; sleep 600',
            "services": {"llm": waiting | {"environment": {"PATH": path}}},
            "needs": [],
        },
    }
    status = project.run(tasks, expect=1)
    assert "needs python3 (3.6 or newer)" in status.task("bare")["reason"]
    assert "the balancer of service llm died: signal KILL" in status.task("killed")["reason"]
    project.assert_nothing_left(status.id)


@pytest.mark.on("host")
def test_an_optional_service_cannot_be_balanced(project):
    project.pipeline({"a": {"inline": "true", "services": {"llm": BALANCED | {"optional": True}}}})
    assert "cannot have both balance and optional" in project.launcher("plan", "p.yaml", expect=2).stderr

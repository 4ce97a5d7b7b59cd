"""`Notify` against a server on loopback, and the example that compresses a model."""

import json
import os
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.support.project import REPOSITORY

pytestmark = pytest.mark.on("host")
TOKEN = "s3cret-t0ken"


@pytest.fixture
def webhook():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.received.append(
                (self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            )
            self.send_response(server.answer)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.received, server.answer = [], 200
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.heavy
def test_notify_sends_each_outcome_and_keeps_its_url_secret(project, webhook):
    """It installs the real Apprise, so it needs a package index."""
    passed_on = {name: value for name, value in os.environ.items() if name.startswith(("PIP_", "SSL_CERT_"))}
    project.profile(environment=passed_on | {"no_proxy": "127.0.0.1"})
    env = {"HOOK": f"json://127.0.0.1:{webhook.server_port}/{TOKEN}"}
    tasks = {
        "train": {"inline": "((SANDBOX_ATTEMPT > 1)) || exit 7"},
        "tell": {"_target_": "common.ready.Notify", "config": {"url_env": "HOOK", "message": "it's $HOME"}},
    }
    status = project.run(tasks, expect=1, env=env)
    assert status.states == {"train": "failed", "tell": "succeeded"}
    ((path, sent),) = webhook.received
    assert (path, sent["title"], sent["type"]) == (f"/{TOKEN}", "test: train did not succeed", "failure")
    assert sent["message"].splitlines() == [
        "it's $HOME",
        "train: failed (exit code 7)",
        f"launcher why {status.id}",
    ]

    webhook.answer = 403
    assert project.json("resume", status.id, expect=1, env=env).states["tell"] == "failed"
    assert "was not delivered" in project.logs(status.id, "tell")
    project.json("resume", status.id, expect=1, env={"HOOK": f"nonsense://{TOKEN}"})
    assert "does not understand the URL" in project.logs(status.id, "tell")
    webhook.answer = 200
    project.json("resume", status.id, env=env)
    assert webhook.received[-1][1]["title"] == "test: train succeeded"
    files = (path for path in status.scratch.parent.rglob("*") if path.is_file())
    assert [path for path in files if TOKEN.encode() in path.read_bytes()] == []


def test_notify_refuses_a_url_in_the_file(project):
    project.pipeline({"tell": {"_target_": "common.ready.Notify", "config": {"url_env": "json://host/x"}}})
    assert "never the URL itself" in project.launcher("plan", "p.yaml", expect=2).stderr


def test_the_compression_example_fails_one_point_and_reuses_the_rest(project):
    shutil.copytree(REPOSITORY / "examples/compress", project.root / "examples/compress")
    example = REPOSITORY / "examples/compress.yaml"
    first = project.json("run", example, expect=1)
    assert first.task("score")["reason"].startswith(
        "1 of 4 shards failed; shard 3 (bits=2 keep=0.5): gate eval.accuracy"
    )
    second = project.json("run", example, expect=1)
    assert [task["reused_shards"] for task in second["tasks"]] == [1, 1, 4, 3]
    mended = project.json("resume", second.id, "pipeline.tasks.score.gates.0.max_drop=50%")
    assert "outputs are checked again" in mended.stderr
    third = project.json("run", example, "pipeline.tasks.score.gates.0.max_drop=50%")
    assert [task["reused_shards"] for task in third["tasks"]] == [1, 1, 4, 4]
    assert project.json("run", example, expect=1).task("score")["reused_shards"] == 4

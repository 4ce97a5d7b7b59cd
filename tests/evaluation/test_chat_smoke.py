import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.project import REPOSITORY

KEY = "sk-test/0123456789"


def completion(text, finish_reason="stop"):
    choice = {"message": {"content": text}, "finish_reason": finish_reason}
    return 200, {}, json.dumps({"choices": [choice], "usage": {"completion_tokens": 3}})


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.headers["Authorization"], body))
        if not self.server.replies:
            self.rfile.read(1)  # until the client gives up
            return
        status, headers, text = self.server.replies.pop(0)
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def endpoint():
    """Gives its `replies` in turn, and then none."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.replies, server.requests = [], []
        url = f"http://127.0.0.1:{server.server_port}/v1/chat/completions"
        server.config = {"url": url, "model": "m-1", "api_key_env": "MY_KEY"}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def files_with(text, folder):
    return [path for path in folder.rglob("*") if path.is_file() and text.encode() in path.read_bytes()]


FAULTS = {
    "401": (
        [(401, {}, f"bad key {KEY}")],
        "HTTP 401: the key in MY_KEY was refused. The server said: bad key [key]",
    ),
    "key-in-json": ([(403, {}, '"sk-test\\/012345678\\u0039"')], 'The server said: "[key]"'),
    "404": ([(404, {}, "")], "/v1/chat/completions, or it has no model 'm-1'"),
    "429-long": ([(429, {"Retry-After": "3600"}, "")], "Retry-After is 3600 s, and max_wait only 60 s"),
    "429-date": ([(429, {"Retry-After": "Fri, 01 Jan 2100 00:00:00 GMT"}, "")], "and max_wait only 60 s"),
    "429-always": ([(429, {"Retry-After": "0"}, "")] * 4, "out of quota; gave up after 4 requests"),
    "redirect": ([(302, {"Location": "/elsewhere"}, "")], "redirected to /elsewhere, which is not followed"),
    "no-body": ([(200, {}, "")], "empty reply: HTTP 200 with no body"),
    "no-text": ([completion(None, "length")], "has no text (finish_reason: length); raise max_tokens"),
    "web-page": ([(200, {}, "<html>")], "not a chat completion; check url. It was: <html>"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_gets_a_true_message(ready, endpoint, fault):
    replies, message = FAULTS[fault]
    endpoint.replies += replies
    printed = ready.run("ChatSmoke", endpoint.config, expect=1, env={"MY_KEY": KEY})
    assert message in printed and KEY not in printed
    assert ready.json("metrics.json") == {"prompts": 1, "answered": 0, "requests": len(replies)}
    assert [reply["status"] for reply in ready.lines("replies.jsonl")] == [reply[0] for reply in replies]
    assert files_with("012345678", ready.output) == []


def test_silence_is_a_time_out_and_a_closed_port_is_not(ready, endpoint):
    config = endpoint.config | {"api_key_env": ""}
    assert "timed out: no whole reply in 0.2 s" in ready.run("ChatSmoke", config | {"timeout": 0.2}, expect=1)
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        config["url"] = f"http://127.0.0.1:{unheard.getsockname()[1]}/v1/chat/completions"
        assert "Connection refused" in ready.run("ChatSmoke", config, expect=1)


@pytest.mark.parametrize(("key", "message"), [("", "MY_KEY is empty"), ("two\nlines", "a line break")])
def test_an_unusable_key_is_not_sent(ready, endpoint, key, message):
    assert message in ready.run("ChatSmoke", endpoint.config, expect=1, env={"MY_KEY": key})
    assert endpoint.requests == []


def test_a_dummy_key_that_is_part_of_every_reply_does_not_spoil_it(ready, endpoint):
    endpoint.replies.append(completion("hi"))
    ready.run("ChatSmoke", endpoint.config, expect=0, env={"MY_KEY": "3"})
    assert ready.json("metrics.json")["completion_tokens"] == 3


@pytest.mark.on("host", "docker")
def test_the_example_takes_three_overrides_and_never_writes_the_key(project, endpoint):
    example, prompt = REPOSITORY / "examples/chat_smoke.yaml", 'it\'s $HOME, $(id) and "é"'
    asked = project.launcher("run", example, expect=2).stderr
    assert all(f"pipeline.tasks.smoke.config.{name}=VALUE" in asked for name in endpoint.config)

    endpoint.replies += [(429, {"Retry-After": "0"}, ""), completion(f"your key is {KEY}")]
    config = endpoint.config | {"prompts": json.dumps([prompt])}
    overrides = [f"pipeline.tasks.smoke.config.{name}={value}" for name, value in config.items()]
    run = project.json("run", example, *overrides, env={"MY_KEY": KEY})

    sent = {"model": "m-1", "messages": [{"role": "user", "content": prompt}], "max_tokens": 256}
    assert endpoint.requests == [(f"Bearer {KEY}", sent)] * 2
    assert json.loads(run.read("smoke/requests.jsonl").splitlines()[0])["body"] == sent
    assert run.task("smoke")["metrics"].items() >= {"answered": 1, "completion_tokens": 3}.items()
    assert "as Retry-After asks" in run.stderr
    assert KEY not in run.stderr and files_with(KEY, project.folder) == []


@pytest.mark.on("host", "slurm")
def test_two_runs_on_one_node_each_talk_to_their_own_service(project):
    project.write(
        "server.py",
        """
        import json, os
        from http.server import BaseHTTPRequestHandler, HTTPServer

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                self.rfile.read(int(self.headers["Content-Length"]))
                self.send_response(200)
                self.end_headers()
                message = {"content": os.environ["SANDBOX_RUN_ID"]}
                self.wfile.write(json.dumps({"choices": [{"message": message}]}).encode())

        HTTPServer(("127.0.0.1", int(os.environ["SANDBOX_PORT"])), Handler).serve_forever()
        """,
    )
    # Ready only once both runs' servers are up, so that they do overlap.
    both_up = ': <>"/dev/tcp/127.0.0.1/$SANDBOX_PORT"; cd "$SANDBOX_CACHE"; touch "up-$SANDBOX_RUN_ID"; '
    both_up += "up=(up-*); ((${#up[@]} == 2))"
    task = {
        "services": {"llm": {"script": "server.py", "ready": {"command": both_up}}},
        "_target_": "common.ready.ChatSmoke",
        "config": {"url": "$SANDBOX_SERVICE_LLM_URL/v1/chat/completions", "model": "m", "api_key_env": ""},
    }
    if project.target.is_slurm:
        project.profile(cpu_partition="cpu")  # which has one node
    for started in [project.detach({"smoke": task}) for _ in range(2)]:
        run = project.json("wait", started.id)
        assert run.id in run.read("smoke/replies.jsonl")

"""LmEval with the pinned lm-eval itself, against a server on the loopback that acts like a hosted one."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

pytestmark = pytest.mark.heavy

LONG_QUESTION = "word " * 3000
DATASET = f"""
import datasets
def load(**_):
    rows = [{{"question": question}} for question in ("a", "b", "c", {LONG_QUESTION!r})]
    return {{"test": datasets.Dataset.from_list(rows)}}
"""
KINDS = {
    "generate_until": {"doc_to_target": "yes", "metric_list": [{"metric": "exact_match"}]},
    "multiple_choice": {"doc_to_target": 0, "doc_to_choice": ["yes", "no"]},
    "loglikelihood_rolling": {"doc_to_target": "{{question}}"},
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(200, {"eos_token": "end"})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/tokenize":
            return self.answer(200, {"tokens": [1] * len(body["prompt"].split())})
        if self.path == "/detokenize":
            return self.answer(200, {"prompt": "end"})
        self.server.requests.append(body)
        if body["model"] == "thinker" and {"max_tokens", "stop", "temperature"} & set(body):
            return self.answer(400, {"error": "unsupported parameter"})
        text = None if body["model"] == "quiet" and body["messages"][0]["content"] == "a" else "yes"
        size = len(body.get("prompt", [[]])[0]) + 1
        likelihoods = {"token_logprobs": [-1.0] * size, "top_logprobs": [{"x": -1.0}] * size}
        choice = {"index": 0, "text": text, "message": {"content": text}, "logprobs": likelihoods}
        return self.answer(200, {"choices": [choice]})

    def answer(self, status, document):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(ready, tmp_path_factory, monkeypatch):
    """LAUNCHER_TEST_LM_EVAL may name a Python that has lm-eval, which saves the install."""
    environment = tmp_path_factory.getbasetemp() / "lm-eval"
    ready.python = os.environ.get("LAUNCHER_TEST_LM_EVAL") or environment / "bin/python"
    if not os.path.exists(ready.python):
        task = ready.resolve("LmEval", {"url": "http://127.0.0.1/completions", "model": "m", "tasks": ["t"]})
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        subprocess.run([ready.python, "-m", "pip", "install", "--quiet", *task.reqs], check=True)
    for name in ("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE", "HF_HUB_DISABLE_TELEMETRY"):
        monkeypatch.setenv(name, "1")
    folder = ready.write("tasks/questions.py", DATASET).parent
    for kind, keys in KINDS.items():
        keys = keys | {"task": kind, "output_type": kind, "test_split": "test", "doc_to_text": "{{question}}"}
        lines = "".join(f"{key}: {json.dumps(value)}\n" for key, value in keys.items())
        ready.write(f"tasks/{kind}.yaml", f"{lines}custom_dataset: !function questions.load\n")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as made:
        made.requests = []
        url = f"http://127.0.0.1:{made.server_port}/v1/chat/completions"
        made.config = {"url": url, "tasks": ["generate_until"], "include_path": str(folder)}
        threading.Thread(target=made.serve_forever, args=(0.01,), daemon=True).start()
        yield made
        made.shutdown()


def test_null_replies_are_counted_and_fail_the_task(ready, server):
    assert "1 of 4 replies are empty" in ready.run("LmEval", server.config | {"model": "quiet"}, expect=1)
    scores = ready.json("metrics.json")["generate_until"]
    assert (scores["empty_replies"], scores["exact_match"]) == (1, 0.75)


def test_a_hosted_reasoning_model_is_scored(ready, server):
    ready.run("LmEval", server.config | {"model": "thinker", "reasoning": True}, expect=0)
    assert ready.json("metrics.json")["generate_until"]["exact_match"] == 1
    assert [body["max_completion_tokens"] for body in server.requests] == [16384] * 4


def test_long_prompts_arrive_whole_and_perplexity_keeps_its_window(ready, server):
    url = server.config["url"].replace("/chat", "")
    ready.run("LmEval", server.config | {"model": "m", "url": url, "tasks": list(KINDS)}, expect=0)
    lengths = sorted(len(body["prompt"][0]) for body in server.requests)
    assert lengths[-5:] == [2047, 2047, 3000, 3001, 3001]
    counted = [task for task, scores in ready.json("metrics.json").items() if "empty_replies" in scores]
    assert counted == ["generate_until"]

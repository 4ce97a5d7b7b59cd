"""The real nemo-evaluator with a tiny harness, and a server that plays the model and the judge.

    task = {"environment": install(project), "slurm_config": {"container_mounts": mounts(project)}, ...}

The benchmark `tiny.capitals` asks the model four questions. With `config.params.extra.judge.url`, it also
asks that judge about each answer. Against SERVER, its metrics are SCORES: the model gets one wrong.
"""

import importlib.util
import os
import sys
import sysconfig
import textwrap

import pytest

FRAMEWORK = """
    framework: {name: tiny, pkg_name: tiny}
    defaults:
      command: >-
        python3 -m core_evals.tiny.ask --url '{{target.api_endpoint.url}}' --model '{{target.api_endpoint.model_id}}'
        --key-name '{{target.api_endpoint.api_key_name or ""}}' --judge '{{config.params.extra.judge.url or ""}}'
        --limit {{4 if config.params.limit_samples is none else config.params.limit_samples}}
        --output '{{config.output_dir}}'
      config:
        params: {extra: {judge: {url: null}}}
      target: {api_endpoint: {}}
    evaluations:
      - name: capitals
        description: Four questions.
        defaults:
          config: {type: capitals, supported_endpoint_types: [chat]}
"""
ASK = """
    import argparse, json, os, urllib.request

    CAPITALS = {"France": "Paris", "Italy": "Rome", "Peru": "Lima", "Australia": "Canberra"}
    parser = argparse.ArgumentParser()
    for name in ("url", "model", "key-name", "judge", "limit", "output"):
        parser.add_argument("--" + name)
    options = parser.parse_args()

    def chat(url, text, key=None):
        body = json.dumps({"model": options.model, "messages": [{"role": "user", "content": text}]}).encode()
        headers = {"Content-Type": "application/json", **({"Authorization": "Bearer " + key} if key else {})}
        with urllib.request.urlopen(urllib.request.Request(url, body, headers)) as reply:
            return json.load(reply)["choices"][0]["message"]["content"]

    marks = {"accuracy": [], "judged": []}
    for country, capital in list(CAPITALS.items())[: int(options.limit)]:
        answer = chat(options.url, country, os.environ[options.key_name] if options.key_name else None)
        marks["accuracy"].append(answer == capital)
        if options.judge:
            marks["judged"].append(chat(options.judge, "Is this a city? " + answer) == "yes")
    with open(os.path.join(options.output, "marks.json"), "w") as file:
        json.dump(marks, file)
"""
OUTPUT = """
    import json, pathlib
    from nemo_evaluator.api.api_dataclasses import EvaluationResult

    def parse_output(folder):
        marks = json.loads(pathlib.Path(folder, "marks.json").read_text())
        metrics = {
            name: {"scores": {"micro": {"value": sum(each) / len(each), "stats": {"count": len(each)}}}}
            for name, each in marks.items() if each
        }
        return EvaluationResult(tasks={"capitals": {"metrics": metrics}})
"""
# It appends each question to $SANDBOX_OUTPUT/asked-SERVICE. With $HANG_AT, the first attempt hangs at that
# question. With $WANTED_KEY, it refuses any other key.
SERVER_SOURCE = """
    import http.server, json, os, time

    ANSWERS = {"France": "Paris", "Italy": "Rome", "Peru": "Lima", "Australia": "Sydney"}

    class Handler(http.server.BaseHTTPRequestHandler):
        def reply(self, status, document):
            body = json.dumps(document).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def do_GET(self):
            self.reply(200, {})

        def do_POST(self):
            question = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"][-1]["content"]
            if "WANTED_KEY" in os.environ and self.headers["Authorization"] != "Bearer " + os.environ["WANTED_KEY"]:
                return self.reply(401, {"error": "wrong key"})
            with open("{SANDBOX_OUTPUT}/asked-{SANDBOX_SERVICE}".format(**os.environ), "a") as file:
                print(question, file=file)
            if question == os.environ.get("HANG_AT") and os.environ["SANDBOX_ATTEMPT"] == "1":
                time.sleep(600)
            message = {"role": "assistant", "content": ANSWERS.get(question, "yes")}
            self.reply(200, {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]})

    http.server.ThreadingHTTPServer(("127.0.0.1", int(os.environ["SANDBOX_PORT"])), Handler).serve_forever()
"""
PROGRAM = """
    #!/usr/bin/env python3
    from nemo_evaluator.core.entrypoint import run_eval

    if __name__ == "__main__":
        run_eval()
"""
SERVER = {"script": "server.py", "ready": {"http": "/health"}}
SCORES = {"capitals": {"accuracy_micro": 0.75, "judged_micro": 1.0}}
PACKAGES = sysconfig.get_path("purelib")
IMAGE_PYTHON = (3, 11)


def install(project):
    """Returns the task's `environment`. A container uses the packages of this Python, through mounts()."""
    if not importlib.util.find_spec("nemo_evaluator"):
        stop = pytest.fail if "nel" in os.environ.get("LAUNCHER_TEST_REQUIRE", "").split(",") else pytest.skip
        stop("needs nemo-evaluator: install the extra `nel`")
    if project.target.image_kind and sys.version_info[:2] != IMAGE_PYTHON:
        pytest.skip("the test image has another Python than the tests, so it cannot use their packages")
    folder = project.folder / "evaluator"
    files = {
        "bin/nemo-evaluator": PROGRAM,
        "core_evals/tiny/__init__.py": "",
        "core_evals/tiny/framework.yml": FRAMEWORK,
        "core_evals/tiny/ask.py": ASK,
        "core_evals/tiny/output.py": OUTPUT,
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text).lstrip("\n"))
    (folder / "bin/nemo-evaluator").chmod(0o755)
    project.write("server.py", SERVER_SOURCE)
    return {
        "PATH": f"{folder}/bin:{os.path.dirname(sys.executable)}:/usr/bin:/bin",
        "PYTHONPATH": f"{folder}:{PACKAGES}",
    }


def mounts(project):
    folders = (project.folder / "evaluator", PACKAGES) if project.target.image_kind else ()
    return [f"{folder}:{folder}:ro" for folder in folders]

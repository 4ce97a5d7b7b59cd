"""HubDownload, with Hugging Face's real libraries. The Hub is a mock, so that its branches can move."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlparse

import pytest

from launcher.config.resolve import resolve_file

OLD, NEW = "a" * 40, "b" * 40
FILES = {
    ("models", OLD): {"config.json": b"old", "weights.onnx": b"other"},
    ("models", NEW): {"config.json": b"new", "weights.onnx": b"other"},
    ("datasets", OLD): {"train.jsonl": b'{"text": "old"}\n'},
    ("datasets", NEW): {"train.jsonl": b'{"text": "new"}\n'},
}
READ_OFFLINE = """python -c '
import datasets, huggingface_hub, pathlib
model = pathlib.Path(huggingface_hub.hf_hub_download("team/it", "config.json"))
print("read", model.read_text(), len(list(model.parent.iterdir())), datasets.load_dataset("team/it")["train"][0]["text"])'"""


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        path = unquote(urlparse(self.path).path)
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        kind, commit = "datasets" if "/datasets/" in path else "models", self.server.main
        commit = next((each for each in (OLD, NEW) if each in path), commit)
        files, name = FILES[kind, commit], re.sub(r".*/resolve/\w+/", "", path)
        listing = [{"type": "file", "path": each, "size": len(files[each]), "oid": commit} for each in files]
        if "team/it" not in path:
            self.answer(404, b"", {"X-Error-Code": "RepoNotFound"})
        elif name in files:
            tag = hashlib.sha1(files[name]).hexdigest()
            self.answer(200, files[name], {"ETag": f'"{tag}"', "X-Repo-Commit": commit})
        elif "/resolve/" in path or re.search(r"/tree/\w+/.", path):
            self.answer(404, b"", {"X-Error-Code": "EntryNotFound"})
        elif "/tree/" in path or "/paths-info/" in path:
            self.answer(200, json.dumps(listing * ("/tree/" in path)).encode(), {})
        else:
            info = {"id": "team/it", "sha": commit, "siblings": [{"rfilename": each} for each in files]}
            self.answer(200, json.dumps(info).encode(), {})

    do_HEAD = do_POST = do_GET

    def answer(self, status, body, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body * (self.command != "HEAD"))

    def log_message(self, *arguments):
        pass


@pytest.mark.heavy
@pytest.mark.on("docker", "pyxis-only")
def test_an_offline_task_reads_the_revisions_that_were_recorded(project):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, args=(0.02,), daemon=True).start()
        environment = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HUB_OFFLINE": 1}
        environment |= {"HF_HUB_DISABLE_TELEMETRY": 1, "HF_UPDATE_DOWNLOAD_COUNTS": 0}
        config = {"models": ["team/it"], "datasets": ["team/it"], "exclude": ["*.onnx"]}
        fetch = {"_target_": "common.ready.HubDownload", "config": config}
        tasks = {"fetch": fetch, "use": {"inline": READ_OFFLINE, "reqs": "datasets"}}
        for hub.main, text in ((OLD, "old"), (NEW, "new"), (OLD, "old")):
            status = project.run(tasks, defaults={"environment": environment})
            assert status.task("fetch")["metrics"] == {kind: {"team/it": hub.main} for kind, _ in FILES}
            assert f"read {text} 1 {text}" in project.logs(status.id, "use")
        for wrong, message in (
            ({"models": ["team/typo"]}, "team/typo"),
            ({"include": ["*.bin"]}, "none of its"),
        ):
            failing = {"fetch": fetch | {"config": config | wrong}}
            assert message in project.logs(
                project.run(failing, defaults={"environment": environment}, expect=1).id
            )
        hub.shutdown()
    silent = project.run({"fetch": fetch}, defaults={"environment": environment}, expect=1)
    assert "team/it could not be downloaded" in project.logs(silent.id)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({}, "both empty"),
        ({"models": ["https://hub.example/team/it"]}, "write OWNER/NAME"),
        ({"models": ["team/it:config"]}, "write OWNER/NAME"),
        ({"datasets": ["team/it"], "include": ["*.json"]}, "chooses the files of models"),
        ({"models": ["team/it"], "token_env": "hf-secret"}, "config.token_env"),
    ],
)
def test_a_mistake_is_refused_before_the_queue(ready, config, message):
    assert message in ready.refusal("HubDownload", config)


def test_it_runs_every_time_whatever_the_defaults_say(ready):
    ready.resolve("HubDownload", {"models": ["team/it@v1"], "datasets": ["team/it:en@refs/pr/1"]})
    defaults = "pipeline.defaults={reuse: true, slurm_config: {gpus_per_node: 8}}"
    other, download = resolve_file("p.yaml", [defaults]).pipeline.tasks
    assert other.reuse and other.resources.gpus_per_node == 8
    assert not download.reuse and not download.resources.gpus_per_node

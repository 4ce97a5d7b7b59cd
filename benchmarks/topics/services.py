"""The GPU-seconds that Slurm allocates to eight benchmarks, with one shared server and with a server each."""

import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from benchmarks.bench import Bench, Row, benchmark
from tests.support.project import REPOSITORY

BENCHMARKS, SCORE_SECONDS, QUEUE_SECONDS = 8, 6, 10
GPU = {"slurm_config": {"gpus_per_node": 1}}
# It answers one request at a time, as a server whose GPU is busy would, so sharing saves only the loads.
SERVER = f"""
import http.server, os, time

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        time.sleep({SCORE_SECONDS})
        self.send_response(200)
        self.end_headers()

time.sleep({4 * SCORE_SECONDS})
http.server.HTTPServer.request_queue_size = 64
http.server.HTTPServer(("127.0.0.1", int(os.environ["SANDBOX_PORT"])), Handler).serve_forever()
"""
CLIENT = 'import os, urllib.request; urllib.request.urlopen(os.environ["SANDBOX_SERVICE_LLM_URL"])'
PASSED_ON = ("PIP_FIND_LINKS", "PIP_INDEX_URL", "PIP_CERT", "HF_HUB_", "SSL_CERT_", "REQUESTS_CA_BUNDLE")


def _gpu_seconds(bench: Bench, tasks: dict[str, Any], **keys: Any) -> int:
    """By Slurm's own clock. Each job has one GPU."""
    path = bench.folder / "p.yaml"
    path.write_text(yaml.safe_dump({"pipeline": {"tasks": tasks, **keys}}))
    jobs = {task["job_id"] for task in bench.json("run", str(path))["tasks"]}
    ask = ["sacct", "--noheader", "--parsable2", "--allocations", "--format=State,ElapsedRaw"]
    while True:
        rows = [line.split("|") for line in bench.call(*ask, f"--jobs={','.join(jobs)}").split()]
        if [state for state, _ in rows] == ["COMPLETED"] * len(jobs):
            return sum(int(seconds) for _, seconds in rows)
        time.sleep(1)


def _compare(bench: Bench, task: dict[str, Any], llm: dict[str, Any], **keys: Any) -> tuple[int, int]:
    """The tasks with a server each take turns, so that none is slowed by another."""
    names = [f"b{number}" for number in range(BENCHMARKS)]
    users = dict.fromkeys(names, task | {"uses": ["llm"], "needs": []})
    shared = _gpu_seconds(bench, users, services={"llm": llm}, **keys)
    return shared, _gpu_seconds(bench, dict.fromkeys(names, task | {"services": {"llm": llm}}), **keys)


@benchmark("slurm")
def shared_server(bench: Bench) -> Iterator[Row]:
    bench.profile(backend="slurm")
    (bench.root / "server.py").write_text(SERVER)
    (bench.root / "client.py").write_text(CLIENT)
    # Each job is held back, with no GPU, until that long after it was submitted.
    sbatch = bench.folder / "slow" / "sbatch"
    sbatch.parent.mkdir()
    delay = f'[[ $1 == --parsable ]] && set -- --begin=now+{QUEUE_SECONDS} "$@"'
    sbatch.write_text(f'#!/bin/bash\n{delay}\nexec {shutil.which("sbatch")} "$@"\n')
    sbatch.chmod(0o755)
    first = f"GPU-seconds of {BENCHMARKS} benchmarks with one server, against a server each"
    for work in (first, f"The same with jobs that wait {QUEUE_SECONDS} s"):
        ours, raw = _compare(bench, {"script": "client.py"}, {"script": "server.py"} | GPU)
        yield Row(work, ours, raw, "0.33x", 3 * ours <= raw)
        bench.environment["PATH"] = f"{sbatch.parent}:{os.environ['PATH']}"


@benchmark("slurm", "pyxis")
def shared_real_model(bench: Bench) -> Iterator[Row]:
    """SmolLM2-135M and lm-eval, on CPUs. It needs a package index and huggingface.co."""
    shutil.copytree(REPOSITORY / "examples", bench.root / "examples")
    cache = Path(os.environ["LAUNCHER_TEST_SHARE"], f"heavy-cache-{os.getuid()}")  # that of the heavy tests
    cache.mkdir(exist_ok=True)
    bench.home.mkdir()
    (bench.home / "cache").symlink_to(cache)
    wheels = filter(os.path.isdir, os.environ.get("PIP_FIND_LINKS", "").split())
    bench.profile(
        backend="slurm",
        runtime="pyxis",
        environment={name: value for name, value in os.environ.items() if name.startswith(PASSED_ON)}
        | {"OMP_NUM_THREADS": "1"},
        slurm_config={
            "container": os.environ["LAUNCHER_TEST_SQSH"],
            "container_mounts": [f"{folder}:{folder}:ro" for folder in wheels],
        },
    )
    example = yaml.safe_load((bench.root / "examples/evaluate_llm.yaml").read_text())["pipeline"]
    task = {key: example["tasks"]["score"][key] for key in ("_target_", "config")}
    llm, variables = example["services"]["llm"] | GPU, example["global_vars"]
    _gpu_seconds(bench, {"fills-caches": task | {"services": {"llm": llm}}}, global_vars=variables)
    ours, raw = _compare(bench, task, llm, global_vars=variables)
    yield Row("The same with SmolLM2-135M and lm-eval, on CPUs", ours, raw, "1x", ours <= raw)

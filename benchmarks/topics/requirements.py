"""The barrier, and the cache of installed requirements."""

import json
import statistics
import subprocess
from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench import LAUNCHER, Bench, Row, benchmark
from benchmarks.workloads import TRUE
from tests.support.index import Index


@benchmark()
def barrier(bench: Bench) -> Iterator[Row]:
    index = Index()
    task = {
        "inline": 'echo "$EPOCHREALTIME" > "$SANDBOX_OUTPUT/$RANK"',
        "environment": index.environment,
        "slurm_config": {"ntasks_per_node": 8},
    }
    releases, failures = [], []
    for _ in range(bench.rounds):
        status = bench.json("run", bench.pipeline("barrier", {"a": task | {"reqs": "greeter"}}))
        installed = Path(status["run_dir"], "records/tasks/a/0/1/packages.txt").stat().st_mtime
        releases.append(
            max(float(path.read_text()) for path in Path(status["scratch_dir"]).glob("a/*")) - installed
        )
        command = [LAUNCHER, "run", bench.pipeline("barrier", {"a": task | {"reqs": "nonesuch"}}), "--json"]
        done = subprocess.run(
            command, cwd=bench.root, env=bench.environment, capture_output=True, check=False
        )
        attempt = Path(json.loads(done.stdout)["run_dir"], "records/tasks/a/0/1")
        failures.append(
            max(path.stat().st_mtime for path in attempt.glob("rank-*.exit"))
            - (attempt / "failure").stat().st_mtime
        )
    release, failure = statistics.median(releases), statistics.median(failures)
    yield Row(
        "8 ranks: from the install's end to the last command's start", release, None, "0.1 s", release <= 0.1
    )
    yield Row("8 ranks: from a failed install to the last rank's end", failure, None, "1 s", failure <= 1)

    pinned = TRUE | {"reqs": "greeter==1.0", "environment": index.environment}
    files = [bench.pipeline("pinned", {"a": pinned}), bench.pipeline("none", {"a": TRUE})]
    cached, bare = bench.medians([bench.launcher("run", file) for file in files])
    once = len(index.downloads) == 1  # by the very first run above
    yield Row(
        "Second run with pinned `reqs`, against none", cached, bare, "+0.3 s", once and cached - bare <= 0.3
    )
    index.close()

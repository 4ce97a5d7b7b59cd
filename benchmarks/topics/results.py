"""Reading the metrics of many runs."""

import json
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench import LAUNCHER, Bench, Row, benchmark

RUNS = 200
LOAD_ALL = "import json, sys; loaded = [json.load(open(path)) for path in sys.argv[1:]]"


@benchmark()
def many_metrics(bench: Bench) -> Iterator[Row]:
    metrics = bench.root / "metrics.json"
    metrics.write_text(json.dumps({"accuracy": 0.5, "losses": [number / 7 for number in range(150_000)]}))
    first = bench.json("run", bench.pipeline("one", {"a": {"inline": 'cp metrics.json "$SANDBOX_OUTPUT"'}}))
    ids = [f"20200101-000000-{number:06}" for number in range(RUNS)]
    for run_id in ids:
        copy = shutil.copytree(first["run_dir"], bench.home / "runs" / run_id, copy_function=os.link)
        record = Path(copy, "run.json")
        text = record.read_text().replace(first["run_id"], run_id)
        record.unlink()  # it is a link to the first run's
        record.write_text(text)
    ours = bench.peak_megabytes(LAUNCHER, "results", *ids, "--json")
    raw = bench.peak_megabytes(sys.executable, "-c", LOAD_ALL, *[str(metrics)] * RUNS)
    work = f"`results` of {RUNS} runs with {metrics.stat().st_size / 1e6:.1f} MB of metrics, peak memory"
    yield Row(f"{work}, against `json.load`", ours, raw, "2x", ours <= 2 * raw, unit="MB")

"""Reading, selecting and deleting many runs."""

import json
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench import LAUNCHER, Bench, Row, benchmark

RUNS, MANY_RUNS = 200, 5_000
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


@benchmark()
def many_runs(bench: Bench) -> Iterator[Row]:
    (bench.root / "train.sh").write_text("""echo '{"loss": 1}' > "$SANDBOX_OUTPUT/metrics.json\"""")
    file = bench.pipeline("one", {"train": {"script": "train.sh"}})
    first = json.loads(bench.call(LAUNCHER, "run", file, "--json", "--", "lr=VALUE"))
    original = Path(first["run_dir"])
    _clone(original, original.parent)
    bench.call(LAUNCHER, "tag", "20200101-000000-000007", "best")
    summaries = f"{original.parent}/*/submissions/1/summary.json"
    raw = bench.command(
        sys.executable,
        "-c",
        f"import glob, json; [json.load(open(each)) for each in glob.glob({summaries!r})]",
    )
    commands = [
        "ls --where lr=7",
        "ls --tag best",
        "ls --name one --since 2d",
        "results --where lr=7 --sort loss",
    ]
    read, *times = bench.medians([raw, *(bench.launcher(*each.split()) for each in commands)], rounds=3)
    for command, ours in zip(commands, times, strict=True):
        yield Row(
            f"`{command}` among {MANY_RUNS:,} runs, against reading a file of each",
            ours,
            read,
            "1 s",
            ours < 1,
        )
    _clone(original, twin := bench.folder / "twin")
    removal, ours = (
        bench.once(each)
        for each in (bench.command("rm", "-r", str(twin)), bench.launcher("gc", "--older-than", "0"))
    )
    assert os.listdir(original.parent) == ["20200101-000000-000007"]
    yield Row(f"`gc --older-than` of {MANY_RUNS:,} runs, against `rm -r`", ours, removal, "5 s", ours < 5)


def _clone(original: Path, runs: Path) -> None:
    """Each has JSON files of its own, and one of 500 values in the place of VALUE."""
    texts = {path.relative_to(original): path.read_text() for path in original.rglob("*.json")}
    for number in range(MANY_RUNS):
        copy = shutil.copytree(original, runs / f"20200101-000000-{number:06}", copy_function=os.link)
        for name, text in texts.items():
            (copy / name).unlink()
            (copy / name).write_text(
                text.replace(original.name, copy.name).replace("VALUE", str(number % 500))
            )
    os.sync()

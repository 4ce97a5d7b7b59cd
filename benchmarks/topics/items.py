"""`for_each`: how soon an item's shard is submitted, and what watching costs."""

import os
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

from benchmarks.bench import Bench, Row, benchmark, ratio_row
from launcher.agent.records import field

ITEMS, PAUSE = 9, 4
ENTER = 'cd "$SANDBOX_OUTPUT"; '
EACH = {"task": "train", "files": "ckpt-*", "done": "DONE"}


def _slowest_start(bench: Bench, work: str, record: str) -> Row:
    """From the mark's time to that of the `record`, where `{}` is the shard."""
    save = f"{ENTER}for n in $(seq {ITEMS}); do sleep 2.13; mkdir ckpt-$n; touch ckpt-$n/DONE; done; sleep 5"
    tasks = {"train": {"inline": save, "needs": []}, "score": {"inline": "true", "for_each": EACH}}
    scratch = Path(bench.json("run", bench.pipeline("items", tasks))["scratch_dir"])
    delays = [
        float(field(f"{scratch.parent}/records/{record.format(shard)}", "time"))
        - os.path.getmtime(scratch / f"train/ckpt-{shard + 1}/DONE")
        for shard in range(ITEMS)
    ]
    return Row(f"{work}, slowest of {ITEMS}", max(delays), None, "5 s", max(delays) <= 5)


@benchmark()
def item_to_local_shard(bench: Bench) -> Iterator[Row]:
    yield _slowest_start(bench, "From a complete item to its local shard", "tasks/score/{}/1/started")


@benchmark("slurm")
def item_to_job(bench: Bench) -> Iterator[Row]:
    bench.profile(backend="slurm")
    yield _slowest_start(
        bench, "From a complete item to its job in the queue", "items/score/1.submission/job-{}"
    )


@contextmanager
def _watching(bench: Bench, count: int) -> Iterator[Path]:
    """The supervisor's folder in /proc, once `count` items are scored."""
    save = f"{ENTER}mkdir ckpt-{{1..{count}}}; touch ckpt-{{1..{count}}}/{{weights,DONE}}; sleep 3600"
    tasks = {"train": {"inline": save, "needs": []}, "score": {"inline": "true", "for_each": EACH}}
    run = bench.json("run", bench.pipeline("watching", tasks), "--detach")
    try:
        while max(t["shards"]["succeeded"] for t in bench.json("status", run["run_id"])["tasks"]) < count:
            time.sleep(3)
        yield Path("/proc", Path(run["run_dir"], "submissions/1/supervisor.pid").read_text().strip())
    finally:
        bench.launcher("cancel", run["run_id"])()


def _cpu_ms(process: Path) -> float:
    return sum(int(each.read_text().split()[0]) for each in process.glob("task/*/schedstat")) / 1e6


@benchmark()
def watching_items(bench: Bench) -> Iterator[Row]:
    """Both at the same time, since what a wake-up costs changes with the machine's load."""
    with _watching(bench, 1000) as many, _watching(bench, 10) as few:
        readings = []
        for _ in range(bench.rounds + 1):
            time.sleep(PAUSE)
            readings.append((_cpu_ms(many), _cpu_ms(few)))
    ours, raw = (
        statistics.median((after - before) / PAUSE for before, after in pairwise(each))
        for each in zip(*readings, strict=True)
    )
    work = "The supervisor's CPU in a second of watching, with 1,000 finished items against 10"
    yield ratio_row(work, ours, raw, 1.2)._replace(unit="ms")

"""`for_each`: how soon an item's shard is submitted, and what watching costs."""

import os
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench import Bench, Row, benchmark, ratio_row
from launcher.agent.records import field

ITEMS, WATCHED_SECONDS = 9, 20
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


def _watching_cost(bench: Bench, count: int) -> float:
    """Milliseconds of the supervisor's CPU for each second, once `count` items are scored."""
    save = f"{ENTER}mkdir ckpt-{{1..{count}}}; touch ckpt-{{1..{count}}}/{{weights,DONE}}; sleep 3600"
    tasks = {"train": {"inline": save, "needs": []}, "score": {"inline": "true", "for_each": EACH}}
    run = bench.json("run", bench.pipeline("watching", tasks), "--detach")
    try:
        while max(t["shards"]["succeeded"] for t in bench.json("status", run["run_id"])["tasks"]) < count:
            time.sleep(3)
        pid = Path(run["run_dir"], "submissions/1/supervisor.pid").read_text().strip()
        time.sleep(3)

        def used() -> float:
            threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
            return sum(int(each.read_text().split()[0]) for each in threads) / 1e6

        samples = []
        for _ in range(5):
            before = used()
            time.sleep(WATCHED_SECONDS / 5)
            samples.append((used() - before) * 5 / WATCHED_SECONDS)
        return statistics.median(samples)
    finally:
        bench.launcher("cancel", run["run_id"])()


@benchmark()
def watching_items(bench: Bench) -> Iterator[Row]:
    few, many = _watching_cost(bench, 10), _watching_cost(bench, 1000)
    work = "The supervisor's CPU in a second of watching, with 1,000 finished items against 10"
    yield ratio_row(work, many, few, 1.2)._replace(unit="ms")

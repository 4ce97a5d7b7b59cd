"""Many jobs and shards on Slurm."""

import subprocess
import time
from collections.abc import Iterator

from benchmarks.bench import LAUNCHER, Action, Bench, Row, benchmark, ratio_row
from benchmarks.workloads import TRUE, WAITING, cancel_jobs, imports, many, peer


@benchmark("slurm")
def hundred_jobs(bench: Bench) -> Iterator[Row]:
    ours = bench.launcher("run", bench.pipeline("hundred", many(100, WAITING)), "--cluster=slurm", "--detach")
    loop = "for _ in {1..100}; do sbatch --output=/dev/null --begin=now+1hour --wrap 'srun true'; done"
    times = bench.medians(
        [ours, bench.command("bash", "-c", loop)], rounds=5, between=lambda: cancel_jobs(bench)
    )
    ours()
    status, base = bench.medians([bench.launcher("status", "last"), imports(bench)])
    peer_times = [_once(peer(bench, work)) for work in ("submit", "status")]
    yield ratio_row("Submit 100 jobs, against a loop of sbatch", times[0], times[1], 1.5, peer_times[0])
    yield ratio_row("`status` of 100 jobs, against the imports", status, base, 4, peer_times[1])
    calls = bench.count_calls("squeue", "sacct", "scontrol")
    bench.json("status", "last")
    queries = len(calls())
    yield Row("`status` of 100 jobs, scheduler queries", queries, None, "1", queries <= 1, unit="")
    cancel_jobs(bench)


def _once(action: Action | None) -> float | None:
    began = time.perf_counter()
    return None if action is None else (action(), time.perf_counter() - began)[1]


@benchmark("slurm")
def thousand_shards(bench: Bench) -> Iterator[Row]:
    calls, polls = bench.count_calls("sbatch", "squeue", "sacct"), []
    for shards in (10, 1000):
        config = WAITING["slurm_config"] | {"array": f"0-{shards - 1}"}
        bench.call(
            LAUNCHER,
            "run",
            bench.pipeline("array", {"a": TRUE | {"slurm_config": config}}),
            "--cluster=slurm",
            "-d",
        )
        submitted = calls().count("sbatch")
        subprocess.run(
            ["timeout", "11", LAUNCHER, "wait", "last"],
            env=bench.environment,
            capture_output=True,
            check=False,
        )
        polls.append(len(calls()))
        cancel_jobs(bench)
        calls()
    config = bench.call("scontrol", "show", "config")
    limit = int(next(line for line in config.splitlines() if line.startswith("MaxArraySize")).split()[-1])
    least = -(-1000 // limit)
    yield Row(
        f"sbatch calls for 1,000 shards (MaxArraySize {limit})",
        submitted,
        None,
        str(least),
        submitted == least,
        unit="",
    )
    yield Row(
        "Queries in 11 s of `wait`, 1,000 shards against 10",
        polls[1],
        polls[0],
        "1x",
        polls[1] <= polls[0],
        unit="",
    )

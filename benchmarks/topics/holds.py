"""Many tasks in one allocation."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks.bench import LAUNCHER, Bench, Row, benchmark, ratio_row
from benchmarks.workloads import TRUE

QUEUE_SECONDS, SHARDS, SLOTS = 10, 1000, 8


@contextmanager
def _hold(bench: Bench) -> Iterator[str]:
    """Gives its job id, once it runs."""
    name = f"bench-{os.getpid()}"
    job = bench.json("hold", "start", name, f"--cpus={SLOTS}")["job_id"]
    try:
        bench.call(LAUNCHER, "run", "-c", "true", "--in", job)
        yield job
    finally:
        bench.call(LAUNCHER, "hold", "release", name)


def _seconds(bench: Bench, *command: str) -> float:
    began = time.perf_counter()
    bench.call(*command)
    return time.perf_counter() - began


def _await_removal(bench: Bench) -> None:
    """A run returns while its container is being removed, which must not slow the next measurement."""
    while any(bench.home.glob(".hold-*/running/*")):
        time.sleep(0.01)


def _enlarged(bench: Bench, image: str) -> str:
    """The test image is tiny, and images with CUDA or torch have several gigabytes."""
    ballast, large = bench.folder / "more" / "ballast", str(bench.folder / "large.sqsh")
    ballast.mkdir(parents=True)
    for number in range(2000):
        (ballast / str(number)).write_bytes(os.urandom(10**6))
    shutil.copy(image, large)
    bench.call("mksquashfs", str(ballast.parent), large, "-no-recovery")
    shutil.rmtree(ballast)
    return large


@benchmark("slurm", "pyxis")
def run_in_hold(bench: Bench) -> Iterator[Row]:
    bench.profile(backend="slurm", runtime="pyxis")
    image = os.environ["LAUNCHER_TEST_SQSH"]
    with _hold(bench) as job:
        ours = bench.launcher("run", "-c", "true", f"--image={image}", "--in", job)
        raw = bench.command("srun", f"--jobid={job}", "--exact", "-n1", f"--container-image={image}", "true")
        task = TRUE | {"slurm_config": {"container": image}, "sandbox": {"read_only": True, "unpack": True}}
        read_only = bench.launcher("run", bench.pipeline("read-only", {"a": task}), "--in", job)
        times = bench.medians([ours, raw, read_only], rounds=31, between=lambda: _await_removal(bench))
        large = _enlarged(bench, image)
        ours = bench.launcher("run", "-c", "true", f"--image={large}", "--in", job)
        raw = bench.command("srun", f"--jobid={job}", "--exact", "-n1", f"--container-image={large}", "true")
        large_times = bench.medians([ours, raw], rounds=5, between=lambda: _await_removal(bench))
    yield ratio_row("A container in a hold, against `srun --jobid`", times[0], times[1], 1.25)
    yield ratio_row(
        "The same with `read_only` and `unpack`, its image unpacked already", times[2], times[1], 1.25
    )
    yield ratio_row(
        "A container in a hold, with 2 GB more in its image", large_times[0], large_times[1], 1.25
    )


@benchmark("slurm")
def slow_queue(bench: Bench) -> Iterator[Row]:
    """A stand-in for sbatch makes each job sleep before its script begins. Its steps run that script too."""
    bench.profile(backend="slurm")
    path = bench.pipeline("five", {f"t{number}": {"inline": "true"} for number in range(5)})
    with _hold(bench) as job:
        sbatch = bench.folder / "slow" / "sbatch"
        sbatch.parent.mkdir()
        delay = f"sed -i '0,/^$/s//[[ $1 == step ]] || sleep {QUEUE_SECONDS}/' \"${{@: -2:1}}\""
        sbatch.write_text(
            f'#!/bin/bash\n[[ $1 == --parsable ]] && {delay}\nexec {shutil.which("sbatch")} "$@"\n'
        )
        sbatch.chmod(0o755)
        bench.environment["PATH"] = f"{sbatch.parent}:{os.environ['PATH']}"
        jobs = _seconds(bench, LAUNCHER, "run", path)
        for flag, waits in (("--pack=1", 1), (f"--in={job}", 0)):
            ours, most = _seconds(bench, LAUNCHER, "run", path, flag), (waits + 1) * QUEUE_SECONDS
            work = f"Five tasks with `{flag.partition('=')[0]}`, against jobs that wait {QUEUE_SECONDS} s"
            yield Row(work, ours, jobs, f"under {most} s", ours < most)


@benchmark("slurm")
def packed_shards(bench: Bench) -> Iterator[Row]:
    bench.profile(backend="slurm")
    path = bench.pipeline("shards", {"a": TRUE | {"slurm_config": {"array": f"0-{SHARDS - 1}"}}})
    packed = bench.launcher("run", path, f"--pack={SLOTS}")
    steps = f"seq {SHARDS} | xargs -P{SLOTS} -I. srun --exact -N1 -n1 -c1 true"
    ours, raw = bench.medians([packed, bench.command("salloc", f"--ntasks={SLOTS}", "bash", "-c", steps)], 3)
    yield ratio_row(f"{SHARDS:,} shards with `--pack {SLOTS}`, against `xargs` over steps", ours, raw, 2)
    calls = bench.count_calls("sbatch", "srun", "squeue", "scontrol", "scancel", "sacct")
    packed()
    made = calls()
    yield Row(
        "Slurm commands for them, against steps",
        len(made),
        SHARDS,
        "1.05x",
        len(made) <= 1.05 * SHARDS,
        unit="",
    )

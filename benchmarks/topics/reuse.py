"""What it costs not to compute something again."""

import os
import timeit
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.bench import LAUNCHER, Bench, Row, benchmark, ratio_row
from benchmarks.workloads import find_snakemake, many
from tests.support.targets import ssh_settings

TOUCH = {"inline": 'touch "$SANDBOX_OUTPUT/done"', "reuse": True}
SNAKEFILE = 'rule all:\n    input: "t4"\n' + "".join(
    f'rule t{n}:\n    input: {[f"t{n - 1}"] * bool(n)}\n    output: "t{n}"\n    shell: "touch {{output}}"\n'
    for n in range(5)
)


def _assert_reused(status: dict[str, Any]) -> None:
    assert all(task["reused_from"] and not task["job_id"] for task in status["tasks"]), "a task ran"


@benchmark()
def unchanged(bench: Bench) -> Iterator[Row]:
    if not (snakemake := find_snakemake()):
        return
    five, work = bench.pipeline("five", many(5, TOUCH)), bench.folder / "snakemake"
    work.mkdir()
    (work / "Snakefile").write_text(SNAKEFILE)
    theirs = bench.command(snakemake, "--cores=1", f"--snakefile={work}/Snakefile", f"--directory={work}")
    # The warm-up does the work. With nine rounds, this ratio varies by a tenth from run to run.
    ours, raw = bench.medians([bench.launcher("run", five), theirs], rounds=31)
    _assert_reused(bench.json("status", "last"))
    yield ratio_row("Five unchanged tasks, against Snakemake with nothing to do", ours, raw, 0.25)


@benchmark()
def large_outputs(bench: Bench) -> Iterator[Row]:
    make = 'for n in 1 2 3 4; do fallocate -l 2500000000 "$SANDBOX_OUTPUT/$n"; done'
    files = [
        bench.pipeline(name, {"a": TOUCH | more})
        for name, more in (("large", {"inline": make}), ("small", {}))
    ]
    large, small = bench.medians([bench.launcher("run", file) for file in files])
    _assert_reused(bench.json("run", files[0]))
    yield Row("Reusing 10 GB in four files, against an empty file", large, small, "+1 s", large < small + 1)


@benchmark("docker")
def large_mount(bench: Bench) -> Iterator[Row]:
    files = []
    for name, count in (("large", 100_000), ("small", 1)):
        for number in range(count):
            folder = bench.folder / name / str(number // 1000)
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"{number}.jpg").touch()
        config = {
            "container": os.environ["LAUNCHER_TEST_IMAGE"],
            "container_mounts": [f"{folder.parent}:/data"],
        }
        files.append(bench.pipeline(name, many(5, TOUCH | {"slurm_config": config})))
    large, small = bench.medians([bench.launcher("run", file) for file in files])
    _assert_reused(bench.json("run", files[0]))
    work = "Five unchanged tasks that mount 100,000 files, against one file"
    yield Row(work, large, small, "+1 s", large < small + 1)


def _growth(bench: Bench, work: str, large: dict[str, Any], small: dict[str, Any]) -> Iterator[Row]:
    files = [bench.pipeline("large", large), bench.pipeline("small", small)]
    runs = [bench.launcher("run", file) for file in files]
    first, baseline = (timeit.timeit(run, number=1) for run in runs)
    yield ratio_row(f"The first run of {work}", first, baseline, 10)
    yield ratio_row("The same, unchanged", *bench.medians(runs, rounds=1), 10)
    _assert_reused(bench.json("run", files[1]))


@benchmark()
def long_chain(bench: Bench) -> Iterator[Row]:
    chains = (many(count, TOUCH | {"environment": {"N": count}}) for count in (1000, 100))
    yield from _growth(bench, "a chain of 1,000 tasks with `reuse`, against 100", *chains)


@benchmark()
def wide_sweep(bench: Bench) -> Iterator[Row]:
    def swept(count: int) -> dict[str, Any]:
        # Not the Python of this checkout, whose sources each shard would list as an editable install.
        task = TOUCH | {"environment": {"N": count, "PATH": "/usr/bin:/bin"}}
        return {"a": task | {"sweep": {"n": list(range(count))}}, "b": task | {"needs_each": ["a"]}}

    work = "10,000 shards with `reuse` and `needs_each`, against 1,000"
    yield from _growth(bench, work, swept(10_000), swept(1000))


@benchmark()
def stored_runs(bench: Bench) -> Iterator[Row]:
    five, actions = bench.pipeline("five", many(5, TOUCH)), []
    for count in (5000, 50):
        home = bench.folder / f"home-{count}"
        actions.append(bench.command("env", f"LAUNCHER_HOME={home}", LAUNCHER, "run", five))
        actions[-1]()
        _add_runs(home, count - 1)
    large, small = bench.medians(actions)
    yield ratio_row("Five unchanged tasks with 5,000 stored runs, against 50", large, small, 1.1)


def _add_runs(home: Path, count: int) -> None:
    """Stand-ins for real runs: each has a folder, and index entries for this work and for work of its own."""
    (real,) = (home / "runs").iterdir()
    entries = list(home.glob(".reuse/*/*+*"))
    for number in range(count):
        run_id = f"20200101-000000-{number:06x}"
        (home / "runs" / run_id).mkdir()
        os.link(real / "run.json", home / "runs" / run_id / "run.json")
        for entry in entries:
            other = entry.parent.with_name(f"{number:06x}{entry.parent.name[6:]}")
            other.mkdir(exist_ok=True)
            for folder in (entry.parent, other):
                (folder / entry.name.replace(real.name, run_id)).touch()


@benchmark("ssh")
def reuse_over_ssh(bench: Bench) -> Iterator[Row]:
    bench.profile(backend="slurm", job_dir=str(bench.folder / "jobs"), **ssh_settings())
    files = [bench.pipeline(f"tasks-{count}", many(count, TOUCH | {"needs": []})) for count in (20, 1)]
    bench.call(LAUNCHER, "run", files[0])
    calls, trips = bench.count_calls("ssh"), []
    for file in files:
        run_id = bench.call(LAUNCHER, "run", file, "--detach").strip()
        trips.append(len(calls()))
        _assert_reused(bench.json("status", run_id))
        calls()
    work = "Round trips to reuse 20 tasks over ssh, against one task"
    yield Row(work, trips[0], trips[1], "1x", trips[0] <= trips[1], unit="")

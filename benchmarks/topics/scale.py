"""How cost grows with runs, tasks, files and logs."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench import LAUNCHER, Bench, Row, benchmark, ratio_row
from benchmarks.workloads import TRUE, fill_project, imports, many


@benchmark()
def thousand_runs(bench: Bench) -> Iterator[Row]:
    first = Path(bench.json("run", bench.pipeline("one", {"a": TRUE}))["run_dir"])
    for number in range(999):
        copy = first.with_name(f"20200101-000000-{number:06}")
        shutil.copytree(first, copy, ignore=shutil.ignore_patterns("sandbox", "code*"))
    ours, raw = bench.medians([bench.launcher("ls"), imports(bench)])
    yield ratio_row("`ls` of 1,000 runs, against the imports", ours, raw, 4)


@benchmark()
def growth(bench: Bench) -> Iterator[Row]:
    plans = [
        bench.launcher("plan", bench.pipeline(f"p{count}", many(count, TRUE)), "--cluster=slurm")
        for count in (2000, 200)
    ]
    yield ratio_row("`plan` of 2,000 tasks, against 200", *bench.medians(plans, rounds=3), 10)
    arrays = [
        bench.pipeline(f"a{count}", {"a": TRUE | {"slurm_config": {"array": f"1-{count}"}}})
        for count in (200, 20)
    ]
    large, small = bench.medians([bench.launcher("run", file) for file in arrays], rounds=3)
    yield ratio_row("A local run of 200 shards, against 20", large, small, 10)

    one, times = bench.pipeline("one", {"a": TRUE}), []
    for count in (1000, 10_000):
        fill_project(bench, count)
        forget = lambda: shutil.rmtree(bench.home / ".code")  # noqa: E731
        times += bench.medians([bench.launcher("run", one)], rounds=3, between=forget)
    yield ratio_row("A first run of 10,000 files, against 1,000", times[1], times[0], 10)


@benchmark()
def working_folders(bench: Bench) -> Iterator[Row]:
    fill_project(bench, 10_000)
    task = {"inline": "echo $SANDBOX_SHARD > model.pt", "slurm_config": {"array": "1-200"}}
    run = bench.launcher("run", bench.pipeline("shards", {"a": task}))
    copy = bench.command("sh", "-c", "mkdir ../copy && cp -r package* ../copy && rm -r ../copy")
    ours, one_copy = bench.medians([run, copy], rounds=3)
    yield ratio_row(
        "200 shards of a project with 10,000 files, against 200 times `cp -r`", ours, 200 * one_copy, 1
    )
    left = sum(1 for _ in bench.home.glob("runs/*/code/**/*.py"))
    yield Row("Files of the project that they leave behind", left, None, "0", left == 0, unit="")


@benchmark()
def logs(bench: Bench) -> Iterator[Row]:
    runs = []
    for mebibytes in (1024, 102):
        inline = f"yes '{'x' * 99}' | head -c {mebibytes}M || true"
        runs.append(
            bench.call(LAUNCHER, "run", bench.pipeline("loud", {"a": {"inline": inline}}), "--detach").strip()
        )
        bench.json("wait", runs[-1])
    follow = [bench.command("bash", "-c", f'"$0" logs -f {run} >/dev/null', LAUNCHER) for run in runs]
    large, small = bench.medians(follow, rounds=3)
    yield ratio_row("`logs -f` of 1 GiB, against a tenth of it", large, small, 10)
    peak = bench.peak_megabytes(LAUNCHER, "logs", "-f", runs[0])
    yield Row("`logs -f` of 1 GiB, peak memory", peak, None, "100 MB", peak < 100, unit="MB")

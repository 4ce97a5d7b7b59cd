"""Submitting and copying over ssh."""

import filecmp
import os
import shutil
from collections.abc import Iterator

from benchmarks.bench import LAUNCHER, Bench, Row, benchmark, ratio_row
from benchmarks.workloads import WAITING, cancel_jobs, fill_project, many
from tests.support.relay import Relay
from tests.support.targets import ssh_settings

GIGABYTE = 10**9


def plain_ssh(bench: Bench, port: object) -> str:
    remote = ssh_settings()
    options = " ".join(f"-o {each}" for each in [*remote["ssh_options"], "ControlMaster=auto"])
    return f"ssh -p {port} -i {remote['identity']} {options} -o ControlPath={bench.folder}/master-{port}"


@benchmark("ssh")
def over_ssh(bench: Bench) -> Iterator[Row]:
    bench.profile(backend="slurm", job_dir=str(bench.folder / "jobs"), **ssh_settings())
    calls, trips = bench.count_calls("ssh"), []
    for count in (1, 1, 100):
        bench.call(LAUNCHER, "run", bench.pipeline("jobs", many(count, WAITING)), "--detach")
        trips.append(len(calls()))
    yield Row(
        "Round trips for 100 jobs over ssh, against one job",
        trips[2],
        trips[1],
        "1x",
        trips[2] <= trips[1],
        unit="",
    )
    cancel_jobs(bench)

    bench.environment["PATH"] = os.environ["PATH"]
    empty, one = bench.folder / "empty", bench.pipeline("one", {"a": WAITING})
    empty.mkdir()
    fill_project(bench, 10_000)
    shell = plain_ssh(bench, ssh_settings()["port"])
    large, small, raw = bench.medians(
        [
            bench.launcher("run", one, "--detach"),
            bench.launcher("run", one, "--detach", f"pipeline.code.root={empty}"),
            bench.command(
                "rsync", "-a", "--exclude=.git", "-e", shell, "./", f"127.0.0.1:{bench.folder}/mirror/"
            ),
        ]
    )
    yield ratio_row("What 10,000 unchanged files add to a submit, against `rsync -a`", large - small, raw, 4)
    cancel_jobs(bench)


@benchmark("ssh")
def download(bench: Bench) -> Iterator[Row]:
    port = int(ssh_settings()["port"])
    yield ratio_row("Fetch 1 GB of outputs over ssh, against rsync", *_time_downloads(bench, port, None), 1.3)
    with Relay(port) as relay:
        times = _time_downloads(bench, relay.port, relay)
    yield ratio_row("The same, cut off halfway, against an unbroken rsync", *times, 1.3)


def _time_downloads(bench: Bench, port: int, relay: Relay | None) -> list[float]:
    bench.profile(backend="slurm", job_dir=str(bench.folder / "jobs"), **ssh_settings() | {"port": port})
    task = {"inline": f'head -c {GIGABYTE} /dev/urandom > "$SANDBOX_OUTPUT/model"'}
    scratch, copy = (
        bench.json("run", bench.pipeline("model", {"a": task}))["scratch_dir"],
        bench.folder / "copy",
    )
    rsync = ["rsync", "-a", "-e", plain_ssh(bench, port), f"127.0.0.1:{scratch}/", f"{copy}/"]

    def ours() -> None:
        if relay:
            relay.drop_after(GIGABYTE // 2)
        bench.call(LAUNCHER, "results", "last", f"--fetch={copy}")

    def check_and_reset() -> None:
        (model,) = copy.rglob("model")
        assert filecmp.cmp(model, f"{scratch}/a/model", shallow=False), "the copy differs"
        filecmp.clear_cache()
        shutil.rmtree(copy)

    times = bench.medians([ours, bench.command(*rsync)], between=check_and_reset)
    assert relay is None or relay.drops == 1 + bench.rounds, "a copy was not cut off"
    shutil.rmtree(scratch)
    return times

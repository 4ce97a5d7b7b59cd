"""What watching a job costs, and how quickly the live commands answer."""

import ctypes
import os
import select
import struct
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench import LAUNCHER, Bench, Row, benchmark, ratio_row
from tests.support.project import eventually, parent_of, processes_of
from tests.support.targets import ssh_settings

RANKS, WARM_UP, WATCHED = 32, 15, 60


def cpu_seconds(pid: int) -> float:
    """With its children's."""
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


@benchmark()
def watching(bench: Bench) -> Iterator[Row]:
    (bench.root / "train.py").write_text("import time\nwhile True:\n    print('step')\n    time.sleep(1)\n")
    task = {"script": "train.py", "slurm_config": {"nodes": 4, "ntasks_per_node": RANKS // 4}}
    run = bench.json("run", bench.pipeline("ranks", {"a": task}), "--detach")["run_id"]
    try:
        eventually(lambda: sum(bool(row["host"]) for row in bench.json("top", run)) == RANKS)
        time.sleep(WARM_UP)
        found = {pid for pid, command in processes_of(run).items() if "watcher.sh" in command}
        watchers = [pid for pid in found if os.path.exists(f"/proc/{pid}") and parent_of(pid) not in found]
        before = list(map(cpu_seconds, watchers))
        time.sleep(WATCHED)
        percent = 100 * (sum(map(cpu_seconds, watchers)) - sum(before)) / WATCHED / RANKS
        yield Row("A rank's watcher, share of one core", percent, None, "0.5%", percent < 0.5, unit="%")
        assert all("train.py" in group["stack"] for group in bench.json("stacks", run))
        (seconds,) = bench.medians([bench.launcher("stacks", run)], rounds=3)
        yield Row(f"`stacks` of {RANKS} ranks", seconds, None, "5 s", seconds < 5)
    finally:
        bench.call(LAUNCHER, "cancel", run)


def count_opens(folder: Path, seconds: float) -> int:
    """Of files and folders in `folder`, by any process."""
    opened, closed, count = 0x20, 0x18, 0  # without the closes, inotify would merge two opens in a row
    libc = ctypes.CDLL(None)
    with open(libc.inotify_init(), "rb", buffering=0) as events:
        for each in [parent for parent, _, _ in os.walk(folder)]:
            libc.inotify_add_watch(events.fileno(), os.fsencode(each), opened | closed)
        end = time.monotonic() + seconds
        while select.select([events], [], [], max(0, end - time.monotonic()))[0] and time.monotonic() < end:
            data = events.read(1 << 16)
            while data:
                _, mask, _, length = struct.unpack_from("iIII", data)
                count += bool(mask & opened and length)  # a folder's own event repeats its parent's
                data = data[16 + length :]
    return count


@benchmark("slurm")
def file_load(bench: Bench) -> Iterator[Row]:
    bench.profile(backend="slurm")
    task = {
        "inline": "while echo step; do sleep 1; done",
        "slurm_config": {"nodes": 2, "ntasks_per_node": 32},
    }
    run = bench.json("run", bench.pipeline("ranks", {"a": task}), "--detach")
    try:
        eventually(lambda: sum(bool(row["host"]) for row in bench.json("top", run["run_id"])) == 64)
        time.sleep(WARM_UP)
        rate = count_opens(Path(run["run_dir"]), WATCHED) / WATCHED
        work = "Opens in the run folder each second, for 64 printing ranks on two nodes"
        yield Row(work, rate, None, "10 for each node", rate <= 20, unit="")
    finally:
        bench.call(LAUNCHER, "cancel", run["run_id"])


def tail_row(bench: Bench, where: str) -> Row:
    actions = []
    for size in (2 * 10**9, 2000):
        task = {"inline": f"head -c {size} < <(yes 'step 1000, loss 0.123, lr 0.0003, 512 tokens')"}
        run = bench.json("run", bench.pipeline("chatty", {"a": task}), "--detach")["run_id"]
        eventually(lambda run=run: bench.json("status", run)["state"] == "succeeded", seconds=300)
        actions.append(bench.launcher("logs", run, "--tail=20"))
    large, small = bench.medians(actions)
    return ratio_row(f"`logs --tail` of 2 GB {where}, against 2 kB", large, small, 1.2)


@benchmark()
def tail(bench: Bench) -> Iterator[Row]:
    yield tail_row(bench, "here")


@benchmark("ssh")
def tail_over_ssh(bench: Bench) -> Iterator[Row]:
    bench.profile(backend="slurm", job_dir=str(bench.folder / "jobs"), **ssh_settings())
    yield tail_row(bench, "over ssh")

"""What is measured. Each function yields rows, and is skipped where its tools are missing."""

import importlib.util
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.bench import LAUNCHER, Action, Bench, Row, ratio_row
from tests.support.index import Index
from tests.support.targets import ssh_settings

TRUE = {"inline": "true"}
# Jobs that never start, so that two cores are not busy running them.
WAITING = {"inline": "true", "needs": [], "slurm_config": {"additional_parameters": {"begin": "now+1hour"}}}


def imports(bench: Bench) -> Action:
    return bench.command(sys.executable, "-c", "import click, yaml, msgspec")


def peer(bench: Bench, work: str) -> Action | None:
    if not importlib.util.find_spec("nemo_run"):
        return None
    bench.call("git", "init", "-q")  # nemo-run packages the last commit
    bench.call("git", "-c", "user.name=b", "-c", "user.email=b@localhost", "commit", "-qm.", "--allow-empty")
    bench.environment["NEMORUN_HOME"] = str(bench.folder / "nemo")
    return bench.command(sys.executable, str(Path(__file__).with_name("peer.py")), work)


def many(count: int, task: dict[str, Any]) -> dict[str, Any]:
    return {f"t{number}": dict(task) for number in range(count)}


def cancel_jobs(bench: Bench) -> None:
    """Those whose working folder is the benchmark's."""
    jobs = (line.partition(" ") for line in bench.call("squeue", "--me", "-h", "-o", "%F %Z").splitlines())
    if ours := {job for job, _, folder in jobs if folder.startswith(str(bench.folder))}:
        bench.call("scancel", *ours)


def plan(bench: Bench) -> Iterator[Row]:
    arguments = (
        "plan",
        bench.pipeline("five", many(5, TRUE | {"reqs": "a<2"})),
        "--cluster=slurm",
        "--image=x",
    )
    ours, raw, theirs = bench.medians([bench.launcher(*arguments), imports(bench), peer(bench, "plan")])
    yield ratio_row("`plan` of 5 tasks, against the imports", ours, raw, 2.5, theirs)
    peak = bench.peak_megabytes(*arguments)
    yield Row("`plan` of 5 tasks, peak memory", peak, None, "50 MB", peak < 50, unit="MB")


def docker(bench: Bench) -> Iterator[Row]:
    image = os.environ["LAUNCHER_TEST_IMAGE"]
    ours = bench.launcher("run", bench.pipeline("one", {"a": TRUE}), "--image", image)
    raw = bench.command("docker", "run", "--rm", "--network=host", image, "true")
    times = bench.medians([ours, raw, peer(bench, "docker")])
    yield ratio_row("One Docker task, against `docker run`", times[0], times[1], 2.5, times[2])


def pyxis(bench: Bench) -> Iterator[Row]:
    image, done = os.environ["LAUNCHER_TEST_SQSH"], bench.folder / "done"

    def raw() -> None:
        """Not `sbatch --wait`, which polls so rarely that it would flatter us."""
        done.unlink(missing_ok=True)
        bench.call(
            "sbatch", "--output=/dev/null", "--wrap", f"srun --container-image={image} true && touch {done}"
        )
        deadline = time.monotonic() + 120
        while not done.exists():
            if time.monotonic() > deadline:
                raise RuntimeError("the raw job did not succeed")
            time.sleep(0.01)

    ours = bench.launcher("run", bench.pipeline("one", {"a": TRUE}), "--cluster=slurm", "--image", image)
    # Slurm schedules on whole seconds, so the actions must not fall into step with it.
    pauses = iter(number * 0.37 % 1 for number in range(10_000))
    times = bench.medians([ours, raw, peer(bench, "slurm")], between=lambda: time.sleep(next(pauses)))
    yield ratio_row("One Slurm + pyxis task, against sbatch + srun", times[0], times[1], 1.25, times[2])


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
    _fill(bench, 10_000)
    remote = ssh_settings()
    options = " ".join(f"-o {each}" for each in [*remote["ssh_options"], "ControlMaster=auto"])
    shell = f"ssh -p {remote['port']} -i {remote['identity']} {options} -o ControlPath={bench.folder}/master"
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


def _fill(bench: Bench, count: int) -> None:
    for number in range(count):
        path = bench.root / f"package{number % 100}" / f"module{number}.py"
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            path.write_text(f"VALUE = {number}\n" * 50)
    bench.call("git", "init", "-q")
    bench.call("git", "add", ".")
    time.sleep(2.1)  # a file that has only just changed is read again


def thousand_runs(bench: Bench) -> Iterator[Row]:
    first = Path(bench.json("run", bench.pipeline("one", {"a": TRUE}))["run_dir"])
    for number in range(999):
        copy = first.with_name(f"20200101-000000-{number:06}")
        shutil.copytree(first, copy, ignore=shutil.ignore_patterns("sandbox", "code*"))
    ours, raw = bench.medians([bench.launcher("ls"), imports(bench)])
    yield ratio_row("`ls` of 1,000 runs, against the imports", ours, raw, 4)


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


def barrier(bench: Bench) -> Iterator[Row]:
    index = Index()
    task = {
        "inline": 'echo "$EPOCHREALTIME" > "$SANDBOX_OUTPUT/$RANK"',
        "environment": index.environment,
        "slurm_config": {"ntasks_per_node": 8},
    }
    releases, failures = [], []
    for _ in range(bench.rounds):
        status = bench.json("run", bench.pipeline("barrier", {"a": task | {"reqs": "greeter"}}))
        installed = Path(status["run_dir"], "records/tasks/a/0/1/packages.txt").stat().st_mtime
        releases.append(
            max(float(path.read_text()) for path in Path(status["scratch_dir"]).glob("a/*")) - installed
        )
        command = [LAUNCHER, "run", bench.pipeline("barrier", {"a": task | {"reqs": "nonesuch"}}), "--json"]
        done = subprocess.run(
            command, cwd=bench.root, env=bench.environment, capture_output=True, check=False
        )
        attempt = Path(json.loads(done.stdout)["run_dir"], "records/tasks/a/0/1")
        failures.append(
            max(path.stat().st_mtime for path in attempt.glob("rank-*.exit"))
            - (attempt / "failure").stat().st_mtime
        )
    release, failure = statistics.median(releases), statistics.median(failures)
    yield Row(
        "8 ranks: from the install's end to the last command's start", release, None, "0.1 s", release <= 0.1
    )
    yield Row("8 ranks: from a failed install to the last rank's end", failure, None, "1 s", failure <= 1)

    pinned = TRUE | {"reqs": "greeter==1.0", "environment": index.environment}
    files = [bench.pipeline("pinned", {"a": pinned}), bench.pipeline("none", {"a": TRUE})]
    before = len(index.downloads)
    cached, bare = bench.medians([bench.launcher("run", file) for file in files])
    once = len(index.downloads) == before + 1
    yield Row(
        "Second run with pinned `reqs`, against none", cached, bare, "+0.3 s", once and cached - bare <= 0.3
    )
    index.close()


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
        _fill(bench, count)
        forget = lambda: shutil.rmtree(bench.home / ".code")  # noqa: E731
        times += bench.medians([bench.launcher("run", one)], rounds=3, between=forget)
    yield ratio_row("A first run of 10,000 files, against 1,000", times[1], times[0], 10)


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
    peak = bench.peak_megabytes("logs", "-f", runs[0])
    yield Row("`logs -f` of 1 GiB, peak memory", peak, None, "100 MB", peak < 100, unit="MB")


# Each with the parts of the test cluster that it needs.
BENCHMARKS = {
    plan: (),
    docker: ("docker",),
    pyxis: ("pyxis",),
    hundred_jobs: ("slurm",),
    over_ssh: ("ssh",),
    thousand_runs: (),
    thousand_shards: ("slurm",),
    barrier: (),
    growth: (),
    logs: (),
}

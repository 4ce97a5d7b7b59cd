"""Tasks, projects and baselines that several benchmarks use."""

import importlib.util
import os
import shutil
import sys
import time
from pathlib import Path
from typing import Any

from benchmarks.bench import Action, Bench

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


def find_snakemake() -> str | None:
    """$SNAKEMAKE names the program, or else it is on PATH."""
    program = shutil.which(os.environ.get("SNAKEMAKE", "snakemake"))
    if program is None:
        print("a row is left out, because it needs Snakemake; see docs/performance.md", file=sys.stderr)
    return program


def many(count: int, task: dict[str, Any]) -> dict[str, Any]:
    return {f"t{number}": dict(task) for number in range(count)}


def cancel_jobs(bench: Bench) -> None:
    """Those whose working folder is the benchmark's."""
    jobs = (line.partition(" ") for line in bench.call("squeue", "--me", "-h", "-o", "%F %Z").splitlines())
    if ours := {job for job, _, folder in jobs if folder.startswith(str(bench.folder))}:
        bench.call("scancel", *ours)


def fill_project(bench: Bench, count: int) -> None:
    for number in range(count):
        path = bench.root / f"package{number % 100}" / f"module{number}.py"
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            path.write_text(f"VALUE = {number}\n" * 50)
    bench.call("git", "init", "-q")
    bench.call("git", "add", ".")
    time.sleep(2.1)

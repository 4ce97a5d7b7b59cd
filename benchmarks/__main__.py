"""Prints medians and ratios as a Markdown table: python -m benchmarks [NAME...]"""

import importlib
import os
import pkgutil
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks import topics
from benchmarks.bench import BENCHMARKS, Bench, Row
from tests.support.targets import has

ROUNDS = 9


def format_row(row: Row) -> str:
    def amount(value: float | None) -> str:
        return "" if value is None else f"{float(f'{value:.3g}'):,g} {row.unit}".strip()

    ratio = f"{row.ours / row.raw:.2f}x" if row.raw else ""
    goal = "" if row.reached is None else f"{row.goal}: {'met' if row.reached else 'missed'}"
    return f"| {row.work} | {amount(row.ours)} | {amount(row.raw)} | {ratio} | {goal} | {amount(row.peer)} |"


def main(names: list[str]) -> int:
    for topic in pkgutil.iter_modules(topics.__path__):
        importlib.import_module(f"{topics.__name__}.{topic.name}")
    known = [benchmark.__name__ for benchmark in BENCHMARKS]
    if unknown := set(names) - set(known):
        sys.exit(f"there is no benchmark {unknown.pop()}; choose from {', '.join(known)}")
    print("| Work | Launcher | Baseline | Ratio | Goal | nemo-run |\n|---|---|---|---|---|---|", flush=True)
    for benchmark, needs in BENCHMARKS.items():
        if names and benchmark.__name__ not in names:
            continue
        if not all(map(has, needs)):
            print(
                f"{benchmark.__name__} needs the test cluster's {needs[0]}; see docs/testing.md",
                file=sys.stderr,
            )
            continue
        folder = Path(tempfile.mkdtemp(prefix="bench-", dir=os.environ.get("LAUNCHER_TEST_SHARE")))
        try:
            for row in benchmark(Bench(folder, ROUNDS)):
                print(format_row(row), flush=True)
        finally:
            shutil.rmtree(folder, ignore_errors=True)
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

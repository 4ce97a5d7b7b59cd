"""A scratch project, and timing commands in alternation so that drift hits all alike."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml

LAUNCHER = str(Path(sys.executable).with_name("launcher"))
Action = Callable[[], object]


class Row(NamedTuple):
    """`ours`, `raw` and `peer` are in `unit`. `reached` is None where the row only informs."""

    work: str
    ours: float
    raw: float | None
    goal: str
    reached: bool | None
    peer: float | None = None
    unit: str = "s"


def ratio_row(work: str, ours: float, raw: float, goal: float, peer: float | None = None) -> Row:
    return Row(work, ours, raw, f"{goal:g}x", ours <= goal * raw, peer)


Benchmark = Callable[["Bench"], Iterator[Row]]
BENCHMARKS: dict[Benchmark, tuple[str, ...]] = {}


def benchmark(*needs: str) -> Callable[[Benchmark], Benchmark]:
    """Registers a function that yields rows. It is skipped without the test cluster's parts in `needs`."""

    def register(function: Benchmark) -> Benchmark:
        BENCHMARKS[function] = needs
        return function

    return register


class Bench:
    def __init__(self, folder: Path, rounds: int) -> None:
        self.folder, self.rounds = folder, rounds
        self.root, self.home = folder / "project", folder / "home"
        self.root.mkdir(parents=True)
        self.environment = {
            name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"
        }
        self.environment |= {
            "LAUNCHER_HOME": str(self.home),
            "LAUNCHER_CLUSTERS": str(folder / "clusters.yaml"),
        }
        self.profile(backend="local")

    def profile(self, **keys: object) -> None:
        (self.folder / "clusters.yaml").write_text(yaml.safe_dump({"default": "b", "clusters": {"b": keys}}))

    def pipeline(self, name: str, tasks: dict[str, Any]) -> str:
        path = self.folder / f"{name}.yaml"
        path.write_text(yaml.safe_dump({"pipeline": {"tasks": tasks}}))
        return str(path)

    def call(self, *command: str) -> str:
        done = subprocess.run(
            command, cwd=self.root, env=self.environment, capture_output=True, text=True, check=False
        )
        if done.returncode:
            raise RuntimeError(f"{' '.join(command)} exited {done.returncode}:\n{done.stderr[-2000:]}")
        return done.stdout

    def command(self, *command: str) -> Action:
        return lambda: self.call(*command)

    def launcher(self, *arguments: str) -> Action:
        return self.command(LAUNCHER, *arguments)

    def json(self, *arguments: str) -> Any:
        return json.loads(self.call(LAUNCHER, *arguments, "--json"))

    def medians(
        self, actions: Sequence[Action | None], rounds: int = 0, between: Action | None = None
    ) -> list[Any]:
        """Seconds for each, after one round to warm up. None stays None."""
        samples: list[list[float]] = [[] for _ in actions]
        for _ in range(1 + (rounds or self.rounds)):
            for action, times in zip(actions, samples, strict=True):
                if action:
                    times.append(self.once(action))
                    if between:
                        between()
        return [statistics.median(times[1:]) if times else None for times in samples]

    def once(self, action: Action) -> float:
        began = time.perf_counter()
        action()
        return time.perf_counter() - began

    def peak_megabytes(self, *command: str) -> float:
        """From a small parent, since a child's peak starts at that of the process it was forked from."""
        probe = (
            "import resource, subprocess, sys; "
            "subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True); "
            "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
        )
        return int(self.call(sys.executable, "-S", "-c", probe, *command)) * 1024 / 1e6

    def count_calls(self, *programs: str) -> Callable[[], list[str]]:
        """Wraps programs from now on. The result gives, and forgets, the calls since it was last asked."""
        tools, log = self.folder / "counted", self.folder / "calls"
        tools.mkdir(exist_ok=True)
        for name in programs:
            note = f'[[ $* == *" -G "* ]] || echo {name} >>{log}'  # -G makes no connection
            (tools / name).write_text(f'#!/bin/bash\n{note}\nexec {shutil.which(name)} "$@"\n')
            (tools / name).chmod(0o755)
        self.environment["PATH"] = f"{tools}:{os.environ['PATH']}"

        def take() -> list[str]:
            calls = log.read_text().split() if log.exists() else []
            log.unlink(missing_ok=True)
            return calls

        return take

"""Every command, and its Python call, on a large run against a tiny one."""

import itertools
import os
import shlex
import warnings
from collections.abc import Iterator
from contextlib import chdir
from unittest.mock import patch

import launcher
from benchmarks.bench import LAUNCHER, Action, Bench, Row, benchmark
from benchmarks.workloads import fill_project, many

SCORE = """seq 5000; echo '{"loss": <<sweep.n>>}' > "$SANDBOX_OUTPUT/metrics.json\""""
TASKS, POINTS, FILES, RANKS = 50, 200, 2000, 16


@benchmark()
def every_command(bench: Bench) -> Iterator[Row]:
    large = _times(Bench(bench.folder / "large", 3), TASKS, POINTS, FILES, RANKS)
    tiny = _times(Bench(bench.folder / "tiny", 3), 0, 1, 1, 1)
    for work, seconds in large.items():
        yield Row(f"{work}, large against tiny", seconds, tiny[work], "", None)


def _times(bench: Bench, tasks: int, points: int, files: int, ranks: int) -> dict[str, float]:
    fill_project(bench, files)
    sweep = {"inline": SCORE, "sweep": {"n": [*range(points)]}, "gates": [{"metric": "loss", "min": 0}]}
    file = bench.pipeline("p", many(tasks, {"inline": "seq 5000"}) | {"score": sweep})
    old, new = (bench.json("run", file)["run_id"] for _ in range(2))
    failing = bench.pipeline("f", {"score": sweep | {"gates": [{"metric": "loss", "max": -1}]}})
    failed = bench.json("run", failing, "--detach")["run_id"]
    folders = (str(bench.folder / f"out{each}") for each in itertools.count())
    run = lambda: launcher.open_run(new)  # noqa: E731
    calls: dict[str, Action | None] = {
        "plan FILE": lambda: launcher.plan_pipeline(launcher.load(file)),
        "check FILE": None,
        "run FILE": lambda: launcher.submit(launcher.load(file)).wait(),
        "rerun RUN": lambda: launcher.open_run(old).rerun().wait(),
        "resume RUN --rerun score": lambda: run().resume(rerun=["score"]).wait(),
        "ls": launcher.list_runs,
        "status RUN": lambda: run().status(),
        "wait RUN": lambda: run().wait(),
        "logs RUN": None,
        "results RUN": lambda: launcher.get_results(new),
        "results OLD RUN --wide": lambda: launcher.compare_runs([old, new]),
        "results RUN --html OUT": lambda: launcher.html_report(new),
        "results RUN --fetch OUT": lambda: launcher.fetch_outputs(new, next(folders)),
        "diff OLD RUN": lambda: launcher.diff_runs(old, new),
        "tag RUN best": lambda: run().tag("best"),
        "usage RUN": lambda: run().usage(),
        "why FAILED": None,
        "gc --dry-run": None,
        **dict.fromkeys(["doctor", "image ls", "schema", "completion bash"]),
    }
    names = {"FILE": file, "RUN": new, "OLD": old, "FAILED": failed}

    def typed(command: str) -> Action:
        return lambda: bench.call(
            LAUNCHER,
            *(next(folders) if word == "OUT" else names.get(word, word) for word in shlex.split(command)),
        )

    def measure(calls: dict[str, Action | None]) -> Iterator[tuple[str, float]]:
        for command, call in calls.items():
            rounds = 1 if command.startswith(("run", "rerun", "resume")) else 0
            by_command, by_call = bench.medians([typed(command), call], rounds)
            yield f"`{command}`", by_command
            if call:
                yield f"`{command}` in Python", by_call

    with (
        patch.dict(os.environ, bench.environment),
        chdir(bench.root),
        warnings.catch_warnings(action="ignore"),
    ):
        launcher.open_run(failed).wait()
        times = dict(measure(calls))
        waiting = {"inline": "echo up; sleep 600", "slurm_config": {"ntasks_per_node": ranks}}
        with launcher.submit(launcher.load(bench.pipeline("live", {"a": waiting}))) as live:
            names["RUN"] = live.run_id
            while bench.call(LAUNCHER, "logs", live.run_id).count("up") < ranks:
                pass
            calls = {
                "top RUN": live.top,
                "stacks RUN": live.stacks,
                "exec RUN a -- true": lambda: live.exec("a", ["true"]),
            }
            times |= measure(calls)
            times["`cancel RUN`"] = bench.once(typed("cancel RUN"))
    return times

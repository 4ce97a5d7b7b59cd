"""What one command or task costs, against the tool that it wraps."""

import os
import time
from collections.abc import Iterator

from benchmarks.bench import LAUNCHER, Bench, Row, benchmark, ratio_row
from benchmarks.workloads import TRUE, imports, many, peer


@benchmark()
def plan(bench: Bench) -> Iterator[Row]:
    arguments = (
        "plan",
        bench.pipeline("five", many(5, TRUE | {"reqs": "a<2"})),
        "--cluster=slurm",
        "--image=x",
    )
    ours, raw, theirs = bench.medians([bench.launcher(*arguments), imports(bench), peer(bench, "plan")])
    yield ratio_row("`plan` of 5 tasks, against the imports", ours, raw, 2.5, theirs)
    peak = bench.peak_megabytes(LAUNCHER, *arguments)
    yield Row("`plan` of 5 tasks, peak memory", peak, None, "50 MB", peak < 50, unit="MB")


@benchmark("docker")
def docker(bench: Bench) -> Iterator[Row]:
    image = os.environ["LAUNCHER_TEST_IMAGE"]
    ours = bench.launcher("run", bench.pipeline("one", {"a": TRUE}), "--image", image)
    raw = bench.command("docker", "run", "--rm", "--network=host", image, "true")
    times = bench.medians([ours, raw, peer(bench, "docker")])
    yield ratio_row("One Docker task, against `docker run`", times[0], times[1], 2, times[2])


@benchmark("pyxis")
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

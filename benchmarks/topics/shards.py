"""What a tiny local shard costs, against a job of Snakemake and of GNU parallel."""

import os
import shutil
from collections.abc import Iterator

from benchmarks.bench import Bench, Row, benchmark, ratio_row
from benchmarks.workloads import find_snakemake

SHARDS, AT_ONCE = 200, 8
SNAKEFILE = f"""
rule all:
    input: expand("out/{{shard}}", shard=range({SHARDS}))

rule shard:
    output: "out/{{shard}}"
    shell: "touch {{output}}"
"""


@benchmark()
def tiny_shards(bench: Bench) -> Iterator[Row]:
    if not (snakemake := find_snakemake()):
        return
    task = {"inline": 'touch "$SANDBOX_OUTPUT/done"', "slurm_config": {"array": f"1-{SHARDS}%{AT_ONCE}"}}
    ours = bench.launcher("run", bench.pipeline("shards", {"a": task}))
    folder = bench.folder / "snakemake"

    def theirs() -> None:
        work = folder / os.urandom(4).hex()  # a new folder each time, as each of our runs has
        work.mkdir(parents=True)
        (work / "Snakefile").write_text(SNAKEFILE)
        bench.call(snakemake, f"--cores={AT_ONCE}", f"--snakefile={work}/Snakefile", f"--directory={work}")
        assert len(os.listdir(work / "out")) == SHARDS

    # With a log and a folder of output for each job, as the others keep.
    keeping = [f"--joblog={bench.folder}/jobs", f"--results={bench.folder}/results", f"--jobs={AT_ONCE}"]
    touch = [f"touch {bench.folder}/{{}}.done", ":::", *map(str, range(SHARDS))]
    parallel = bench.command("parallel", *keeping, *touch) if shutil.which("parallel") else None
    each, baseline, other = (
        seconds and 1000 * seconds / SHARDS for seconds in bench.medians([ours, theirs, parallel], rounds=3)
    )
    yield ratio_row("A tiny local shard, against a Snakemake job", each, baseline, 0.5)._replace(unit="ms")
    if other:
        yield Row("The same, against a job of GNU parallel", each, other, "", None, unit="ms")

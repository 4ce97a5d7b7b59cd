"""What a tiny local shard costs, against a Snakemake job."""

import os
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

    each, baseline = (1000 * seconds / SHARDS for seconds in bench.medians([ours, theirs], rounds=3))
    yield ratio_row("A tiny local shard, against a Snakemake job", each, baseline, 0.5)._replace(unit="ms")

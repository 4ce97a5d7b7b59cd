"""From submission until the imports are done, with real torch. The images need about 45 GB of disk."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench import LAUNCHER, Action, Bench, Row, benchmark, ratio_row

TORCH = "torch==2.14.1"  # with CUDA
REQS = "transformers<5 fire datasets"
AS_ENROOT_DOES = ("-comp", "lzo", "-noD", "-all-root", "-quiet", "-no-progress", "-no-recovery")
TRAIN = """
import torch, torch.distributed
torch.set_num_threads(1)
torch.distributed.init_process_group("gloo")
layers = [torch.nn.Linear(256, 256), torch.nn.GELU(), torch.nn.Linear(256, 256)]
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
optimizer, inputs = torch.optim.AdamW(model.parameters()), torch.randn(4096, 256)
for _ in range(160):
    optimizer.zero_grad()
    (model(inputs) - inputs.sin()).square().mean().backward()
    optimizer.step()
torch.distributed.destroy_process_group()
"""
COMPILE = """
import json, os, time, torch
from torch._dynamo.utils import counters
model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.GELU(), torch.nn.LayerNorm(64))
began = time.monotonic()
torch.compile(model)(torch.ones(8, 64)).sum().backward()
found = [time.monotonic() - began, counters["inductor"]["fxgraph_cache_miss"]]
json.dump(found, open(os.environ["SANDBOX_OUTPUT"] + "/found", "w"))
"""


def image(name: str) -> str:
    """The test image with torch and g++. They are built once, and kept beside the test cluster's files."""
    folder = Path(os.environ["LAUNCHER_TEST_SHARE"], "torch-images")
    if not (folder / "whole").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        _build_images(folder)
        (folder / "whole").touch()
    return str(folder / name)


def _build_images(folder: Path) -> None:
    def run(*command: str) -> None:
        subprocess.run(command, cwd=folder, check=True, stdout=sys.stderr)

    run("unsquashfs", "-quiet", "-no-progress", "-no-xattrs", "-d", "root", os.environ["LAUNCHER_TEST_SQSH"])
    add = "apt-get update && apt-get install --yes --no-install-recommends g++ python3-dev"
    in_docker = ["docker", "run", "--rm", "--network=host", os.environ["LAUNCHER_TEST_IMAGE"], "sh", "-c"]
    in_docker.append(f"({add}) >&2 && tar -cC / usr etc/alternatives")
    run("bash", "-o", "pipefail", "-c", f"{shlex.join(in_docker)} | tar -xC root")
    (site,) = folder.glob("root/usr/local/lib/python3*/dist-packages")
    run("env", f"TMPDIR={folder}", sys.executable, "-m", "pip", "install", "-q", f"--target={site}", TORCH)
    run("mksquashfs", "root", "torch.sqsh", *AS_ENROOT_DOES)
    run("apptainer", "--silent", "build", "--mksquashfs-args=-comp lzo -noD", "torch.sif", "root")
    for number in range(3):
        run("cp", "--archive", "--link", "root/usr", f"root/copy-{number}")
    run("mksquashfs", "root", "larger.sqsh", "-no-duplicates", "-no-hardlinks", *AS_ENROOT_DOES)
    shutil.rmtree(folder / "root")


def _ours(bench: Bench, name: str, container: str, code: str, **keys: object) -> Action:
    config = {"container": container, **keys.pop("slurm_config", {})}  # type: ignore[dict-item]
    task = {"inline": shlex.join(["python", "-c", code]), "slurm_config": config, **keys}
    return bench.launcher("run", bench.pipeline(name, {"a": task}))


def _until_done(
    bench: Bench, actions: list[Action], rounds: int, between: Action | None = None
) -> list[float]:
    """Each action's code makes `done` after its imports. What follows, such as a removal, does not count."""
    marker, seconds = bench.folder / "out/done", [[] for _ in actions]
    for _ in range(1 + rounds):
        for action, times in zip(actions, seconds, strict=True):
            marker.with_name("began").touch()
            action()
            times.append(marker.stat().st_mtime - marker.with_name("began").stat().st_mtime)
            marker.unlink()
            if between:
                between()
    return [sorted(times[1:])[rounds // 2] for times in seconds]


def _importing(bench: Bench, modules: str) -> tuple[str, dict[str, object]]:
    (bench.folder / "out").mkdir(exist_ok=True)
    return f"import {modules}; open('/out/done', 'w')", {"container_mounts": [f"{bench.folder}/out:/out"]}


def _srun(bench: Bench, script: str) -> Action:
    options = [f"--container-image={image('torch.sqsh')}", f"--container-mounts={bench.folder}/out:/out"]
    options += ["--container-writable", "--no-container-mount-home"]
    return bench.command("srun", *options, "bash", "-ec", script)


@benchmark("pyxis", "fuse", "apptainer")
def large_image(bench: Bench) -> Iterator[Row]:
    bench.profile(backend="slurm")
    code, config = _importing(bench, "torch")
    actions = [
        _ours(bench, name, image(f"{name}.sqsh"), code, slurm_config=config) for name in ("torch", "larger")
    ]
    ours, larger, raw = _until_done(bench, [*actions, _srun(bench, shlex.join(["python", "-c", code]))], 5)
    sizes = [os.path.getsize(image(name)) / 1e9 for name in ("torch.sqsh", "larger.sqsh")]
    assert sizes[1] > 3.5 * sizes[0], "the larger image is not larger"
    yield ratio_row(f"`import torch` from an image of {sizes[0]:.1f} GB, against pyxis", ours, raw, 0.4)
    yield ratio_row(f"The same from {sizes[1]:.0f} GB, against {sizes[0]:.1f} GB", larger, ours, 1.1)

    bench.profile(backend="local", runtime="apptainer")
    plain = ["apptainer", "--silent", "exec", f"--bind={bench.folder}/out:/out", image("torch.sif")]
    actions = [_ours(bench, "sif", image("torch.sif"), code, slurm_config=config)]
    ours, raw = _until_done(bench, [*actions, bench.command(*plain, "python", "-c", code)], 5)
    yield Row(
        "`import torch` from a .sif file, against `apptainer exec`", ours, raw, "+0.5 s", ours <= raw + 0.5
    )


@benchmark("pyxis", "fuse", "apptainer")
def large_image_and_reqs(bench: Bench) -> Iterator[Row]:
    bench.profile(backend="slurm")
    code, config = _importing(bench, "torch, transformers, fire, datasets")
    ours = _ours(bench, "reqs", image("torch.sqsh"), code, slurm_config=config, reqs=REQS)
    install = ["pip", "install", "--quiet", "--break-system-packages", *REQS.split()]
    raw = _srun(bench, f"{shlex.join(install)}; {shlex.join(['python', '-c', code])}")
    first, raw_seconds = _until_done(
        bench, [ours, raw], 3, between=lambda: shutil.rmtree(bench.home / "cache", ignore_errors=True)
    )
    (later,) = _until_done(bench, [ours], 5)
    work = f"With `reqs: {REQS}`, the first time, against pyxis and pip"
    yield Row(work, first, raw_seconds, "0.33x", first <= raw_seconds / 3)
    yield ratio_row("The same, on later runs", later, raw_seconds, 0.2)


@benchmark("pyxis", "fuse", "apptainer")
def training(bench: Bench) -> Iterator[Row]:
    bench.profile(backend="slurm")
    ranks = {"ntasks_per_node": 8}
    actions = [
        _ours(bench, name, image("torch.sqsh"), TRAIN, slurm_config=ranks, sandbox={"unpack": unpack})
        for name, unpack in (("mounted", False), ("unpacked", True))
    ]
    yield ratio_row("8 ranks that import torch and train, against unpacked", *bench.medians(actions, 1), 1)


@benchmark("pyxis", "fuse", "apptainer")
def compiled_kernels(bench: Bench) -> Iterator[Row]:
    bench.profile(backend="slurm")
    config = {"container": image("torch.sqsh"), "additional_parameters": {"nodelist": "n1"}}
    task = {"inline": shlex.join(["python", "-c", COMPILE]), "slurm_config": config}
    runs = (bench.json("run", bench.pipeline("compile", {"a": task})) for _ in range(2))
    first, second = (json.loads(Path(each["scratch_dir"], "a/found").read_text()) for each in runs)
    work = "`torch.compile` in a new container, against the first time"
    yield Row(work, second[0], first[0], "no cache miss", first[1] > 0 and second[1] == 0)


@benchmark()
def cached_install(bench: Bench) -> Iterator[Row]:
    """Needs strace. It counts the calls that name a path in the cache of installs, or a file opened there."""
    task = {"inline": "python -c 'import transformers, fire, datasets'", "reqs": REQS}
    run = [LAUNCHER, "run", bench.pipeline("cached", {"a": task})]
    for _ in range(2):
        bench.call(*run)
    cache, trace = bench.home / "cache/reqs", bench.folder / "trace"
    inodes = len(list(cache.rglob("*")))
    bench.call("strace", "-f", "-y", "--seccomp-bpf", "--trace=%file,getdents64", f"--output={trace}", *run)
    begun = (line for line in trace.read_text().splitlines() if " resumed>" not in line)
    calls = sum(str(cache) in line and "execve(" not in line for line in begun)
    work = "Calls on the shared cache's files to import from a cached install, without reads"
    yield Row(work, calls, None, "under 50", calls < 50, unit="")
    yield Row("Inodes of that install", inodes, None, "under 20", inodes < 20, unit="")

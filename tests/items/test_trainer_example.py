"""examples/checkpoints.yaml, with the real Trainer."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.support.items import rows
from tests.support.project import REPOSITORY, eventually, queued_jobs

pytestmark = pytest.mark.heavy
PATIENCE = 3600
# The signal is due at once, and only the first attempt listens for it. So there is exactly one continuation.
HOOK = """
import os, runpy, signal

if os.environ["SANDBOX_ATTEMPT"] != "1":
    signal.signal = lambda *_: None
runpy.run_path("examples/checkpoints/train.py")
"""


def check_example(project, *options):
    shutil.copytree(REPOSITORY / "examples", project.root / "examples")
    project.write("hook.py", HOOK)
    cache = Path(os.environ.get("LAUNCHER_TEST_SHARE", tempfile.gettempdir()), f"heavy-cache-{os.getuid()}")
    base = project.folder / "jobs" if "ssh" in project.target.needs else project.home
    for folder in (cache, base):
        folder.mkdir(exist_ok=True)
    (base / "cache").symlink_to(cache)
    wheels = [folder for folder in os.environ.get("PIP_FIND_LINKS", "").split() if os.path.isdir(folder)]
    image = project.target.image()
    project.profile(
        environment={name: value for name, value in os.environ.items() if name.startswith("PIP_")}
        | {"OMP_NUM_THREADS": "1"},
        slurm_config={"container": image, "container_mounts": [f"{each}:{each}:ro" for each in wheels]}
        if image
        else {},
    )
    overrides = [
        "train.script=hook.py",
        "train.args=[--steps 1200 --save-steps 200]",
        "train.slurm_config.signal=USR1@599",
    ]
    run = project.json("run", "examples/checkpoints.yaml", *overrides, *options, "--detach")
    if project.target.is_slurm:  # with no launcher running
        eventually(lambda: not queued_jobs(run.id), "the queue to empty", PATIENCE)
    run = project.json("wait", run.id, timeout=PATIENCE)

    found = rows(project, run)
    steps = [int(row["item"].removeprefix("checkpoint-")) for row in found]
    assert run.task("train")["attempts"] == 2
    assert steps == sorted({*range(200, 1201, 200), *steps[:1]})  # the first was saved at the signal
    assert run.task("score")["reason"] is None
    results = run.scratch.parent.glob("records/tasks/score/*/*/result")
    assert sum("state=succeeded" in each.read_text() for each in results) == len(steps)
    assert len(list(run.scratch.glob("train/checkpoint-*"))) == 2
    losses = {row["item"]: row["metrics"]["loss"] for row in found}
    assert len(set(losses.values())) == len(steps)
    assert run.task("pick")["metrics"] == {"best": min(losses, key=losses.get)}
    assert found[-1]["metrics"]["accuracy"] > 0.9


@pytest.mark.on("host", "pyxis", "ssh")
def test_every_checkpoint_is_served_and_scored_once(project):
    check_example(project)


@pytest.mark.on("slurm")
def test_in_a_pack(project):
    check_example(project, "--pack", "3")

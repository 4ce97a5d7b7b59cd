"""A day with a real Hydra project, over ssh, until a second user repeats its best run."""

import json
import re
import shlex
import time

import pytest
import yaml

from tests.support.project import COMMAND, REPOSITORY, eventually
from tests.support.teammate import as_teammate, teammates_settings

RECIPE = (REPOSITORY / "docs/recipes/hydra.md").read_text()
FILES = dict(re.findall(r"`(\S+)`:\n\n```\w+\n(.*?)^```", RECIPE, re.S | re.M))
PAUSE = """
        while config.get("until") and not os.listdir(config.until):
            __import__("time").sleep(0.1)


main()"""


def losses(project, *selection):
    rows = project.json("results", *selection, "--wide")
    return [
        (float(row["params"].get("optim.lr", 0)), row["state"], row["metrics"].get("loss")) for row in rows
    ]


@pytest.mark.heavy
@pytest.mark.on("ssh")
def test_from_a_sweep_to_a_teammates_rerun(project):
    jobs, go = project.folder / "jobs", project.folder / "go"
    for folder in (jobs, go):
        folder.mkdir()
        folder.chmod(0o1777)
    for name, text in FILES.items():
        project.write(name, text.replace("\n\n\nmain()", PAUSE))

    grid = ["optim.lr=0.1,0.5", "steps=2,3", f"+until={go}"]
    ids = project.launcher("run", "pipeline.yaml", "-m", "--detach", "--", *grid).stdout.split()
    swept = ["train.sweep.lr=[0.2, 9]", "train.args=optim.lr=<<sweep.lr>>", "job_name=swept"]
    sweep = project.launcher("run", "pipeline.yaml", *swept, "--detach", "--", f"+until={go}").stdout.strip()
    so_far = (
        [(0.1, "running", 0.9)] * 2 + [(0.5, "running", 0.5)] * 2 + [(0.2, "running", 0.8), (9, "running", 8)]
    )
    eventually(lambda: time.sleep(2) or losses(project, *ids, sweep) == so_far, "the first losses", 900)
    project.launcher("prune", sweep, "train", "lr=9")
    (go / "on").touch()
    for run in (*ids, sweep):
        project.launcher("wait", run)
    assert losses(project, sweep) == [(0.2, "succeeded", pytest.approx(0.64)), (9, "skipped", 8)]

    best, _ = project.json("results", "--name", "fit", "--where", "steps=3", "--sort", "loss")
    assert (best["run_id"], best["metrics"]) == (ids[3], {"loss": 0.125})
    project.launcher("tag", best["run_id"], "best")
    project.write("train.py", FILES["train.py"].replace("(0, 1.0)", "(0, 100.0)"))  # only from scratch
    project.launcher("run", "pipeline.yaml", "--continue", "best", "--", "optim.lr=0.5", "steps=4")
    found = project.json("diff", "best", "last")
    assert {"key": "train: loss", "a": 0.125, "b": 0.0625} in found["metrics"]
    assert {"key": "steps", "a": "3", "b": "4"} in found["params"] and "(0, 100.0)" in found["code"]

    own, path = project.json("status", "best"), jobs / best["run_id"]
    before = {each: each.lstat().st_ctime_ns for each in path.rglob("*")}
    home = project.folder / "teammate"
    home.mkdir()
    home.chmod(0o777)
    profiles = {"default": "lab", "clusters": {"lab": {"backend": "slurm", "job_dir": str(jobs)}}}
    (home / "clusters.yaml").write_text(yaml.safe_dump(profiles))
    assert teammates_settings()["user"] != path.owner()
    try:
        rerun = shlex.join([*COMMAND, "rerun", str(path), "--json"])
        said = as_teammate(f"cd {home}; LAUNCHER_HOME={home}/home {rerun} 2>log || cat log")
        assert said.startswith("{") and json.loads(said)["state"] == "succeeded", said
        (task,) = json.loads(said)["tasks"]
        assert (task["metrics"], task["packages"]) == ({"loss": 0.125}, own.task("train")["packages"])
        assert any(each.startswith("hydra-core==") for each in task["packages"])
        assert {each: each.lstat().st_ctime_ns for each in path.rglob("*")} == before
    finally:
        as_teammate(f"find {home} {jobs} -mindepth 1 -maxdepth 1 -user $(id -u) -exec rm -rf {{}} +")

"""--from and --rerun, and which version of the code made each result."""

import csv
import io
import json
import shutil
import subprocess
import sys

import pytest

from tests.reuse.conftest import LARGE, RANDOM, files_of, origins, reusable
from tests.support.project import REPOSITORY

pytestmark = pytest.mark.on("host")
SCORE = (
    'cat "$SANDBOX_SCRATCH"/{train/token,loose} >> "$SANDBOX_OUTPUT/read"; echo x >> "$SANDBOX_SCRATCH/loose"'
)
TASKS = {
    "train": {"inline": f'{RANDOM}; {LARGE}; echo loose > "$SANDBOX_SCRATCH/loose"'},
    "score": {"inline": SCORE},
}


@pytest.mark.on("host", "docker", "ssh")
def test_from_starts_with_that_runs_outputs_less_those_that_are_made_again(project):
    first = project.run(TASKS)
    before = files_of(first.scratch)
    second = project.run(TASKS, "--only", "score", "--from", first.id)
    assert second["provenance"]["started_from"] == first.id
    assert second.read("score/read").split() == [first.read("train/token"), "loose", "x"]
    assert files_of(first.scratch) == before
    project.launcher("gc", first.id)
    third = project.run(TASKS, "--only", "score", "--from", second.id)
    assert (third.scratch / "train/large").read_bytes() == before["train/large"]


def test_from_refuses_a_run_that_lacks_what_is_needed(project):
    failed = project.run(TASKS | {"train": {"inline": "false"}}, expect=1)
    said = project.run(TASKS, "--only", "score", "--from", failed.id, expect=2).stderr
    assert f"score needs train, which did not succeed (failed) in run {failed.id}" in said
    good = project.run(TASKS)
    shutil.rmtree(good.scratch / "train")
    assert "are gone" in project.run(TASKS, "--only", "score", "--from", good.id, expect=2).stderr
    assert {path.name for path in project.home.glob("runs/*")} == {failed.id, good.id}


def test_a_task_with_reuse_tells_inherited_outputs_apart(project):
    tasks = {
        "train": {"inline": RANDOM},
        "score": reusable('cp "$SANDBOX_SCRATCH/train/token" "$SANDBOX_OUTPUT/read"'),
    }
    first, second = project.run(tasks), project.run(tasks)
    for run in (first, second):
        assert origins(project.run(tasks, "--only", "score", "--from", run.id)) == {"score": run.id}
    (first.scratch / "train/token").write_text("by hand")
    assert project.run(tasks, "--only", "score", "--from", first.id).read("score/read") == "by hand"


def test_shell_from_has_the_outputs(project):
    first = project.run(TASKS)
    process = project.start("shell", "p.yaml", "score", "--from", first.id, stdin=subprocess.PIPE)
    said = process.communicate(
        'cat "$SANDBOX_SCRATCH/train/token"; test ! -e "$SANDBOX_OUTPUT/read"\n', timeout=60
    )
    assert process.returncode == 0 and first.read("train/token") in said[0]
    assert [path.name for path in project.home.glob("runs/*")] == [first.id]


@pytest.mark.on("host", "slurm")
def test_rerun_runs_a_task_and_what_follows_it_with_empty_outputs(project):
    add = {"inline": 'echo "$SANDBOX_ATTEMPT" >> "$SANDBOX_OUTPUT/n"'}
    first = project.run(dict.fromkeys("abc", add))
    project.json("resume", first.id, "--rerun", "b", "pipeline.tasks.b.retries=1")
    assert [first.read(f"{name}/n") for name in "abc"] == ["1", "2", "2"]
    assert (first.scratch.parent / "replaced/2/b/n").read_text() == "1\n"


def test_each_shard_is_credited_to_the_commit_that_made_it(project, commit):
    report = """echo '{"n": 1}' > "$SANDBOX_OUTPUT/metrics.json"\n"""
    project.write("a.sh", f'{report}test "$SANDBOX_SHARD" = 0')
    tasks = {
        "a": {"script": "a.sh", "slurm_config": {"array": "0-1"}},
        "tell": {"inline": 'cp "$SANDBOX_PROVENANCE" "$SANDBOX_OUTPUT/seen"'},
    }
    project.pipeline(tasks)
    old = commit()
    run = project.run(tasks, expect=1)
    assert "mixes" not in project.launcher("results", run.id).stdout
    project.write("a.sh", report)
    new = commit()
    resumed = project.json("resume", run.id, "--current-code")
    assert [task["git_commit"] for task in resumed["tasks"]] == [None, new]
    assert "mixes versions" in resumed.stderr
    results = project.json("results", run.id)[0]["results"]
    assert [(each["git_commit"], each["git_dirty"]) for each in results] == [
        (old, False),
        (new, False),
        (new, False),
    ]
    assert results[0]["code_hash"] != results[1]["code_hash"]
    rows = csv.DictReader(io.StringIO(project.launcher("results", run.id, "--csv").stdout))
    assert [row["git_commit"] for row in rows] == [old, new, new]
    sentence = f"mixes 2 versions of the code: {old[:7]} made a; {new[:7]} made a, tell"
    assert sentence in project.launcher("results", run.id, "--html", "../page.html").stdout
    assert sentence in (project.folder / "page.html").read_text()

    from common.scripts.exported_results import Result, provenance_tags

    seen = json.loads(run.read("tell/seen"))
    tags = [provenance_tags(seen, Result(name, {}, {})) for name in ("a/0", "a/1")]
    assert [each["launcher.git_commit"] for each in tags] == [old, new]


def test_the_example_trains_once_and_keeps_the_commit_that_trained(project, commit):
    shutil.copytree(REPOSITORY / "examples/reuse", project.root / "examples/reuse")
    shutil.copy(REPOSITORY / "examples/reuse.yaml", project.root / "examples")
    old = commit()
    first = project.json("run", "examples/reuse.yaml")
    with open(project.root / "examples/reuse/score.py", "a") as script:
        script.write("print('edited')\n")
    new = commit()
    second = project.json("run", "examples/reuse.yaml")
    assert origins(second) == {"prepare": first.id, "train": first.id, "score": None}
    assert [task["git_commit"] for task in second["tasks"]] == [old, old, new]
    third = project.json("run", "examples/reuse.yaml", "pipeline.global_vars.lr=0.01")
    assert third.task("train")["rerun_because"] == "lr was 0.1"
    fourth = project.json("run", "examples/reuse.yaml", "--only", "score", "--from", first.id)
    assert fourth.task("score")["metrics"] == first.task("score")["metrics"] != third.task("score")["metrics"]


def test_the_python_api_has_it_all(project):
    score = {"inline": 'cat "$SANDBOX_SCRATCH/train/token"'}
    project.pipeline({"train": reusable(), "score": score}, global_vars={"idle": 1})
    program = """
from launcher import load, open_run, submit, submit_many
pipeline = load("p.yaml")
first = submit(pipeline)
first.wait()
train = lambda run: run.wait()["tasks"][0]
assert train(submit(pipeline))["reused_from"] == first.run_id
assert train(submit(pipeline, rerun=["train"]))["rerun_because"] == "--rerun names it"
assert train(submit(pipeline, reuse=False))["reused_from"] is None
assert submit(pipeline, only=["score"], from_run=first).wait()["state"] == "succeeded"
assert train(first.resume(rerun=["train"]))["attempts"] == 2

import pytest
with pytest.warns(UserWarning, match="no task reads the global variable idle"):
    submit_many("p.yaml", ["idle=2"])[0].wait()
with pytest.warns(UserWarning, match="has changed since the run began"):
    open("p.yaml", "a").write("\\n")
    open_run("last").resume(rerun=["train"]).wait()
"""
    subprocess.run([sys.executable, "-c", program], cwd=project.root, env=project.environment, check=True)

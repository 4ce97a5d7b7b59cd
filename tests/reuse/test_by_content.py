"""A task with `reuse` runs exactly when its work is new, and says why."""

import os
import shutil

import pytest

from tests.reuse.conftest import LARGE, files_of, origins, reusable

pytestmark = pytest.mark.on("host")
METRIC = """echo '{"accuracy": 0.8}' > "$SANDBOX_OUTPUT/metrics.json" """


@pytest.mark.on("host", "docker", "slurm", "pyxis", "ssh", "nemo-local", "nemo-slurm")
def test_a_reused_task_is_whole_submits_no_job_and_outlives_the_run_that_made_it(project):
    link = 'ln -s "$SANDBOX_OUTPUT/large" "$SANDBOX_OUTPUT/latest"'
    train = reusable(LARGE, METRIC, link, "echo trained", gates=[{"metric": "accuracy", "min": 0.5}])
    first = project.run({"train": train})
    assert first.task("train")["rerun_because"] == "no earlier run has a successful result of it"
    made = {name: (first.scratch / "train" / name).read_bytes() for name in ("token", "large")}

    second = project.run({"train": train})
    task = second.task("train")
    assert (task["state"], task["reused_from"], task["job_id"]) == ("succeeded", first.id, None)
    assert (task["metrics"], task["rerun_because"]) == ({"accuracy": 0.8}, None)
    assert task["gates"][0]["passed"]
    assert f"train: reused from run {first.id}" in second.stderr
    assert not list(second.scratch.parent.glob("records/cancelled-*"))

    project.launcher("gc", first.id)
    assert project.logs(second.id) == "trained\n"
    score = {"inline": 'cat "$SANDBOX_SCRATCH/train/latest" > "$SANDBOX_OUTPUT/read"'}
    third = project.run({"train": train, "score": score})
    assert origins(third) == {"train": first.id, "score": None}
    assert (third.scratch / "score/read").read_bytes() == made["large"]
    assert (third.scratch / "train/token").read_bytes() == made["token"]


def test_every_miss_has_its_reason_and_check_gives_it_beforehand(project):
    data = project.folder / "data"
    data.mkdir()
    project.write("train.sh", 'echo "$1 $SANDBOX_VAR_seed"')
    project.write("lib/a.sh", "1")
    reuse = {"code": ["lib/**"], "inputs": [str(data)]}
    train = {"script": "train.sh", "args": ["--lr <<global_vars.lr>>"], "reuse": reuse}
    variables = {"lr": "0.1", "seed": "1", "unused": "1"}

    def reason(*arguments):
        status = project.run({"train": train, "score": reusable()}, *arguments, global_vars=variables)
        task = status.task("train")
        if task["rerun_because"]:
            assert f"train: runs, because {task['rerun_because']}" in status.stderr
            assert status.task("score")["rerun_because"] in (
                "it needs train, which runs",
                "--no-reuse was given",
            )
        assert (task["reused_from"] is None) == (task["rerun_because"] is not None)
        return task["rerun_because"]

    reason()
    project.write("train.sh", 'echo "$1 $SANDBOX_VAR_seed!"')
    before = files_of(project.home / "runs")
    said = [each["detail"] for each in project.json("check", "p.yaml")["checks"] if each["check"] == "reuse"]
    assert said == [
        "train: runs, because train.sh changed",
        "score: runs, because it needs train, which runs",
    ]
    assert files_of(project.home / "runs") == before
    assert reason() == "train.sh changed"
    variables |= {"lr": "0.3", "seed": "2", "unused": "2"}
    assert reason() == "lr was 0.1, seed was 1"
    project.write("lib/b.sh", "")
    (data / "more").touch()
    train["environment"] = {"A": "1"}
    assert reason() == f"environment.A changed, lib/b.sh is new, {data} changed"
    assert reason("--rerun", "train") == "--rerun names it"
    assert reason("--no-reuse") == "--no-reuse was given"


def test_what_does_not_count_reruns_nothing(project):
    task = reusable(reuse=True, environment={"TOKEN": "host:TOKEN"})
    first = project.run({"a": task}, env={"TOKEN": "old"}, global_vars={"x": 1})
    sizes = {"time": "5m", "mem": "1G", "partition": "p", "account": "a", "cpus_per_task": 1}
    tasks = {"other": {"inline": "true"}, "a": task | {"slurm_config": sizes, "retries": 2, "needs": []}}
    second = project.run(tasks, env={"TOKEN": "new"}, job_name="renamed", global_vars={"x": 2})
    assert origins(second) == {"other": None, "a": first.id}


def test_the_rest_of_a_sweep_is_named_when_it_is_resumed(project):
    task = reusable("((<<sweep.lr>> <= SANDBOX_ATTEMPT))", sweep={"lr": [1, 2]})
    resumed = project.json("resume", project.run({"a": task}, expect=1).id)
    assert resumed.task("a")["rerun_because"] == "lr=2 has no successful result yet"


def test_a_sweep_is_reused_point_by_point_wherever_the_point_now_stands(project):
    task = reusable('ln -s "$SANDBOX_OUTPUT/token" "$SANDBOX_OUTPUT/link"')
    first = project.run({"a": task | {"sweep": {"lr": [1, 3]}}})
    second = project.run({"a": task | {"sweep": {"lr": [1, 2, 3]}}})
    assert (second.read("a/0/token"), second.read("a/2/link")) == (
        first.read("a/0/token"),
        first.read("a/1/token"),
    )
    described = second.task("a")
    assert (described["reused_from"], described["reused_shards"]) == (None, 2)
    assert described["rerun_because"] == "lr=2 is new"
    assert [each["reused_from"] for each in project.json("results", "last")[0]["results"]] == [
        first.id,
        None,
        first.id,
    ]

    seeded = reusable("echo $SANDBOX_SHARD")
    project.run({"a": seeded | {"sweep": {"lr": [1, 3]}}})
    assert project.run({"a": seeded | {"sweep": {"lr": [1, 2, 3]}}}).task("a")["reused_shards"] == 1


@pytest.mark.on("host", "ssh")
def test_gates_are_judged_again_and_a_failed_one_holds_back_what_follows(project):
    first = project.run({"a": reusable(METRIC)})
    tasks = {"a": reusable(METRIC, gates=[{"metric": "accuracy", "min": 0.9}]), "b": {"inline": "true"}}
    second = project.run(tasks, expect=1)
    assert second.states == {"a": "failed", "b": "skipped"}
    assert "0.8 is below the minimum 0.9" in second.task("a")["reason"]
    assert [task["job_id"] for task in second["tasks"]] == [None, None]
    mended = project.json("resume", second.id, "pipeline.tasks.a.gates=[{metric: accuracy, min: 0.7}]")
    assert mended.states == {"a": "succeeded", "b": "succeeded"}
    assert mended.read("a/token") == first.read("a/token")


def test_an_edit_that_keeps_size_and_time_is_a_miss_but_a_chmod_is_not(project):
    first = project.run({"a": reusable()})
    token = first.scratch / "a/token"
    token.chmod(0o664)
    second = project.run({"a": reusable()})
    assert origins(second) == {"a": first.id}
    project.launcher("gc", second.id)
    was = token.stat()
    token.write_bytes(b"x" * was.st_size)
    os.utime(token, ns=(was.st_atime_ns, was.st_mtime_ns))
    reason = project.run({"a": reusable()}).task("a")["rerun_because"]
    assert f"its outputs in run {first.id} were changed since" in reason


def test_a_result_is_not_reused_if_what_it_read_is_not_what_was_counted(project):
    project.run({"a": reusable()})
    read = f'test -e {project.folder}/go; cp "$SANDBOX_SCRATCH/a/token" "$SANDBOX_OUTPUT/read"'
    tasks = {"a": reusable(), "b": {"inline": read, "reuse": {"ignore": [f"{project.folder}/go"]}}}
    failed = project.run(tasks, expect=1)
    (failed.scratch / "a/token").write_text("by hand")
    (project.folder / "go").touch()
    assert project.json("resume", failed.id).read("b/read") == "by hand"
    again = project.run(tasks)
    assert again.task("a")["reused_from"] and again.read("b/read") == again.read("a/token") != "by hand"


@pytest.mark.on("host")
@pytest.mark.parametrize("is_traceless", [False, True])
def test_a_result_is_not_reused_if_what_it_read_was_changed_during_its_run(project, is_traceless):
    gate = project.folder / "go"
    read = f'until test -e {gate}; do sleep 0.02; done; cp "$SANDBOX_SCRATCH/a/token" "$SANDBOX_OUTPUT/read"'
    tasks = {"a": reusable(), "between": reusable()}
    project.run(tasks)
    tasks["b"] = {"inline": read, "reuse": {"ignore": [str(gate)]}}
    disturbed = project.run(tasks, "--detach")
    (disturbed.scratch / "a/token").write_text("changed")
    gate.touch()
    assert project.json("wait", disturbed.id).read("b/read") == "changed"
    if is_traceless:
        shutil.rmtree(disturbed.scratch / "a")
    again = project.run(tasks)
    assert again.task("between")["reused_from"] and again.read("b/read") == again.read("a/token") != "changed"
    assert f"in run {disturbed.id} the outputs of a were changed" in again.task("b")["rerun_because"]


def test_a_result_that_continued_from_other_code_is_not_reused(project):
    project.write("a.sh", 'echo old > "$SANDBOX_OUTPUT/checkpoint"; exit 1')
    tasks = {"a": {"script": "a.sh", "reuse": True}}
    failed = project.run(tasks, expect=1)
    project.write("a.sh", 'echo new >> "$SANDBOX_OUTPUT/checkpoint"')
    assert project.json("resume", failed.id, "--current-code").read("a/checkpoint") == "old\nnew"
    again = project.run(tasks)
    assert again.read("a/checkpoint") == "new"
    assert "continued from files that other code" in again.task("a")["rerun_because"]

    retried = reusable('test "$SANDBOX_ATTEMPT" = 2', retries=1)
    first = project.run({"b": retried})
    assert origins(project.run({"b": retried})) == {"b": first.id}


def test_mistakes_are_refused_before_anything_runs(project):
    for task, arguments, said in [
        (reusable(reuse={"inputs": ["data"]}), (), "is not a full path on the target"),
        (reusable(reuse={"inputs": [str(project.folder / "absent")]}), (), "absent does not exist"),
        (reusable(reuse=["a.py"]), (), "write it like {code: [train.py]}"),
        (reusable(), ("--rerun", "trian"), "train"),
    ]:
        assert said in project.run({"train": task}, *arguments, expect=2).stderr
    assert project.run_ids() == []
    assert "lbi/** matches no file" in project.run({"a": reusable(reuse={"code": ["lbi/**"]})}).stderr


def test_odd_files_are_taken_over_and_named(project):
    odd = project.root / os.fsdecode(b"odd\xff")
    odd.write_text("1")
    tasks = {
        "a": reusable(
            LARGE, 'mkfifo "$SANDBOX_OUTPUT/pipe"; mkdir -m 700 "$SANDBOX_OUTPUT/private"', reuse=True
        )
    }
    first, second = project.run(tasks), project.run(tasks)
    assert origins(second) == {"a": first.id} and (second.scratch / "a/pipe").is_fifo()
    assert (second.scratch / "a/private").stat().st_mode & 0o777 == 0o700
    odd.write_text("2")
    assert project.run(tasks).task("a")["rerun_because"] == "odd? changed"

"""Large pipelines, projects and arrays, and a disk that is too small for them."""

import json
import os
import shutil
import subprocess

import pytest

from tests.support.project import COMMAND, eventually


@pytest.mark.on("host", "docker", "slurm")
def test_thousands_of_arguments_and_variables_arrive(project):
    project.write(
        "count.py",
        "import os, sys\n"
        "assert sys.argv[1:] == [str(n) for n in range(15000)] + ['a', 'd e'] * 2000\n"
        "assert all(os.environ[f'V{n}'] == os.environ[f'SANDBOX_VAR_v{n}'] == str(n) for n in range(4000))",
    )
    task = {
        "script": "count.py",
        "args": [" ".join(map(str, range(15000))), '$SANDBOX_TASK "${ABSENT:-d e}" ' * 2000],
        "environment": {f"V{n}": str(n) for n in range(4000)},
    }
    assert project.run({"a": task}, global_vars={f"v{n}": n for n in range(4000)})["state"] == "succeeded"


@pytest.mark.on("host")
def test_each_shard_of_a_large_sweep_reads_a_small_file_and_gets_its_point(project):
    task = {"inline": 'echo "$SANDBOX_SWEEP_x" > "$SANDBOX_OUTPUT/x"'}
    project.pipeline({"a": task | {"sweep": {"x": [f"v{n}" for n in range(20_000)]}}})
    assert max(map(len, project.json("plan", "p.yaml")["scripts"].values())) < 10_000
    status = project.run({"a": task | {"sweep": {"x": [f"v{n}" for n in range(260)]}}})
    assert [status.read(f"a/{n}/x") for n in range(260)] == [f"v{n}" for n in range(260)]


@pytest.mark.on("host")
def test_a_throttle_does_not_lift_the_cap_of_this_machine(project):
    cap = max(64, 4 * os.cpu_count())
    inline = """
        [[ -e $SANDBOX_SCRATCH/go ]] && exit
        touch "$SANDBOX_OUTPUT/early"; until [[ -e $SANDBOX_SCRATCH/go ]]; do sleep 1; done
    """
    status = project.detach({"a": {"inline": inline, "slurm_config": {"array": f"0-{cap + 9}%500"}}})
    eventually(lambda: len(list(status.scratch.glob("a/*/early"))) >= cap, "the first shards")
    assert len(list(status.scratch.glob("a/*"))) == cap
    (status.scratch / "go").touch()
    assert project.json("wait", status.id).task("a")["shards"]["succeeded"] == cap + 10


@pytest.mark.on("host", "docker", "slurm")
def test_shards_hand_on_a_copy_that_they_left_unchanged_and_only_what_a_task_changed_stays(project):
    for number in range(2000):
        project.write(f"data/{number % 20}/odd\n\t{number}", b"x")
    project.write("edited", b"old")
    project.write("helper.py", b"")
    project.stand_in("tar", f'echo >> {project.folder}/unpacked; exec {shutil.which("tar")} "$@"')
    inline = "python -c 'import helper'; mkdir made; touch made/$SANDBOX_SHARD data/7/new; ((SANDBOX_SHARD < 3)) || printf new > edited"
    status = project.run(
        {"a": {"inline": inline, "slurm_config": {"array": "0-3%1"}}, "b": {"inline": "true"}}
    )
    project.assert_nothing_left(status.id)
    assert (project.folder / "unpacked").read_text() == "\n" * (
        5 if project.target.name in ("slurm", "strict", "hosts") else 2
    )
    (copy,) = (status.scratch.parent / "code").iterdir()
    assert {str(path.relative_to(copy)) for path in copy.rglob("*") if path.is_file()} == {
        "3/edited",
        *(f"{shard}/{name}" for shard in range(4) for name in (f"made/{shard}", "data/7/new")),
    }
    assert [task["code_changes"] for task in status["tasks"]] == [{"folder": str(copy), "files": 9}, None]
    assert str(copy) in project.launcher("status", status.id).stdout


@pytest.mark.on("host")
def test_a_copy_that_cannot_be_compared_is_kept_whole(project):
    project.write("edited", b"old")
    status = project.run({"a": {"inline": 'printf new > edited; echo damaged > "$PWD.listing"'}})
    (copy,) = status.scratch.parent.glob("code/*/")
    assert (copy / "edited").read_text() == "new"


@pytest.mark.on("host", "slurm")
def test_a_task_that_failed_keeps_its_whole_copy_for_resume(project):
    project.write("kept", b"")
    project.write("deleted", b"")
    inline = "if ((SANDBOX_ATTEMPT == 1)); then rm deleted; touch made; exit 1; fi; ls kept made; test ! -e deleted"
    project.run({"a": {"inline": inline}}, expect=1)
    assert project.json("resume", "last")["state"] == "succeeded"


@pytest.mark.on("host")
def test_a_shard_that_cannot_write_its_records_costs_only_itself(project):
    block = '((SANDBOX_SHARD)) || touch "$SANDBOX_SCRATCH/../records/tasks/a/1"'
    status = project.run({"a": {"inline": block, "slurm_config": {"array": "0-2%1"}}}, expect=1)
    assert (status.task("a")["shards"]["failed"], status.task("a")["shards"]["succeeded"]) == (1, 2)


FILL = '[[ -e $SANDBOX_SCRATCH/filled ]] || { touch "$SANDBOX_SCRATCH/filled"; cat /dev/zero > "$SANDBOX_SCRATCH/big" || %s; }'


@pytest.mark.on("host")
@pytest.mark.parametrize("then", ["exit 1", "true", "yes"])
def test_a_disk_that_fills_up_is_named_and_resume_works_once_there_is_room(project, then):
    """A real small disk, in a mount namespace."""
    project.profile(job_dir=str(project.folder / "disk"))
    project.pipeline({"a": {"inline": FILL % then, "retries": 1}, "b": {"inline": "true", "needs": ["a"]}})
    script = """
        mkdir "$0" && mount -t tmpfs -o size=32m tmpfs "$0" || exit
        "$@" run p.yaml --json > first.json; "$@" why last > why.txt
        rm "$0"/*/scratch/big && "$@" resume last
    """
    command = [
        "unshare",
        "--map-root-user",
        "--mount",
        "bash",
        "-c",
        script,
        project.folder / "disk",
        *COMMAND,
    ]
    done = subprocess.run(command, cwd=project.root, env=project.environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    first = json.loads((project.root / "first.json").read_text())
    assert [task["state"] for task in first["tasks"]] == ["failed", "skipped"]
    assert "disk is full" in first["tasks"][0]["reason"]
    assert str(project.folder / "disk") in (project.root / "why.txt").read_text()

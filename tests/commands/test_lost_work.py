"""No command replaces or deletes what its user did not mean it to, or fails on a run that succeeded."""

import os

import pytest

import launcher
from tests.support.project import eventually

pytestmark = pytest.mark.on("host")


def test_an_age_that_could_be_misread_is_refused(project):
    run = project.run({"a": {"inline": "true"}})
    for age in ("1M", "1m", "30", "1:30"):
        assert "could be misread" in project.launcher("gc", "--older-than", age, expect=2).stderr
    project.launcher("image", "rm", "--older-than", "1M", expect=2)
    project.launcher("gc", "--older-than", "45min")
    assert project.run_ids() == [run.id]


@pytest.mark.on("host", "ssh")
def test_a_second_fetch_sets_aside_a_shared_file_that_a_rerun_removed(project):
    inline = 'cd "$SANDBOX_SCRATCH"; rm -f step-*; touch step-$SANDBOX_ATTEMPT'
    run, out = project.run({"t": {"inline": inline}}), project.folder / "out"
    project.launcher("results", run.id, "--fetch", out)
    project.launcher("resume", run.id, "--rerun", "t")
    project.launcher("results", run.id, "--fetch", out)
    found = {str(path.relative_to(out)) for path in out.rglob("step-*")}
    assert found == {f"{run.id}/step-2", f"{run.id}.kept-1/step-1"}


@pytest.mark.on("host", "ssh")
@pytest.mark.skipif(os.getuid() == 0, reason="root reads everything")
@pytest.mark.parametrize("mode", [0o000, 0o400], ids=["unlisted", "unentered"])
def test_a_fetch_that_cannot_read_a_folder_fails_after_it_has_copied_the_rest(project, mode):
    run = project.run({"t": {"inline": 'cd "$SANDBOX_OUTPUT"; mkdir a m z; touch {a,m,z}/file'}})
    out = project.folder / "out"
    (run.scratch / "t/m").chmod(mode)
    try:
        assert "t/m" in project.launcher("results", run.id, "--fetch", out, expect=3).stderr
    finally:
        (run.scratch / "t/m").chmod(0o700)
    assert (out / run.id / "t/a/file").exists() and (out / run.id / "t/z/file").exists()


def test_a_second_fetch_has_one_attempts_files_and_keeps_the_users(project):
    inline = """cd "$SANDBOX_OUTPUT"; mkdir from-$N; echo $N | tee from-$N/file same > edited
        truncate -s 100M sparse; echo end >> sparse"""
    run = project.run(
        {
            "t": {"inline": inline, "environment": {"N": 1}},
            "u": {"inline": 'touch "$SANDBOX_OUTPUT/u"', "needs": []},
        }
    )
    out = project.folder / "out"
    copy = out / run.id
    project.launcher("results", run.id, "--fetch", out)
    (copy / "t/edited").write_text("mine")
    (copy / "t/notes").write_text("also mine")
    project.launcher("resume", run.id, "--rerun", "t", "t.environment.N=2")
    (run.scratch / "u/u").unlink()  # the fetched copy is now the only one
    said = project.launcher("results", run.id, "--fetch", out).stderr
    sparse = copy / "t/sparse"
    with open(sparse, "rb") as file:
        assert (file.seek(100 << 20), file.read()) == (100 << 20, b"end\n")
    assert sparse.stat().st_blocks * 512 < 1 << 20
    sparse.unlink()
    assert {str(path.relative_to(out)): path.read_text() for path in out.rglob("*") if path.is_file()} == {
        f"{run.id}/t/from-2/file": "2\n",
        f"{run.id}/t/same": "2\n",
        f"{run.id}/t/edited": "2\n",
        f"{run.id}/t/notes": "also mine",
        f"{run.id}/u/u": "",
        f"{run.id}.kept-1/t/edited": "mine",
        f"{run.id}.kept-1/t/from-1/file": "1\n",
    }
    assert f"{run.id}.kept-1" in said and not (copy / "t/from-1").exists()


def test_only_a_file_that_the_launcher_wrote_is_replaced(project):
    project.run({"a": {"inline": "true"}})
    project.write("notes.yaml", "mine")
    for command in (("results", "last", "--html"), ("--yaml", "p.yaml", "hf_local=/tmp", "--to-yaml")):
        assert "name another file" in project.launcher(*command, "notes.yaml", expect=2).stderr
        for _ in range(2):
            project.launcher(*command, command[-1].strip("-"))
    assert (project.root / "notes.yaml").read_text() == "mine"
    project.write("to-yaml", b"# edited\n" + (project.root / "to-yaml").read_bytes())
    project.launcher(*command, "to-yaml", expect=2)


def test_oversized_metrics_are_not_read_and_the_run_still_succeeds(project, monkeypatch):
    inline = """(echo '{"a": ['; yes '[],' | head -n 3000000 || true; echo '1]}') > "$SANDBOX_OUTPUT/metrics.json" """
    task = project.run({"a": {"inline": inline}}).task("a")
    assert (task["state"], task["metrics"]) == ("succeeded", {}) and "limit of 8 MiB" in task["reason"]
    monkeypatch.setenv("LAUNCHER_HOME", os.fspath(project.home))
    (result,) = launcher.get_results(launcher.list_runs(1))[0]["results"]
    assert "limit of 8 MiB" in result["reason"]
    assert launcher.compare_runs(launcher.list_runs(2)) == launcher.compare_runs("last")
    with pytest.raises(launcher.InputError, match="names no run"):
        launcher.compare_runs([3])


def test_status_counts_the_failed_shards_while_others_run(project):
    run = project.detach(
        {"a": {"inline": "[ $SANDBOX_SHARD != 1 ]; sleep 300", "slurm_config": {"array": "0-2"}}}
    )
    eventually(lambda: project.json("status", run.id).task("a")["shards"]["failed"])
    said = project.launcher("status", run.id).stdout
    assert "running" in said and "1 of 3 shards failed" in said


def test_a_script_for_sbatch_is_refused(project):
    project.write("job.sbatch", "#!/bin/bash\n# Trains.\n#SBATCH --nodes=2\nsrun echo hi\n")
    project.write("bare.sh", "srun echo hi\n")
    project.write("writer.sh", "cat > other <<END\n#SBATCH --nodes=2\nEND\n")
    two = {"slurm_config": {"nodes": 2}}
    for task, message in (
        ({"script": "job.sbatch"}, "Move the #SBATCH lines to slurm_config"),
        ({"script": "job.sbatch"} | two, "once for each rank"),
        ({"inline": "bash job.sbatch"}, "job.sbatch is a script for sbatch"),
        ({"inline": "#SBATCH --gres=gpu:2\ntrue"}, "would have no effect"),
        ({"script": "bare.sh"} | two, "remove `srun`"),
        ({"inline": "cd . && source ~/v/bin/activate", "reqs": "x"}, "no longer finds the task's reqs"),
        (
            {"inline": 'eval "$(conda shell.bash hook)" && conda activate e', "reqs": "x"},
            "no longer finds the task's reqs",
        ),
        ({"inline": 'cd . && bash -e "$SANDBOX_CODE/job.sbatch"'}, "job.sbatch is a script for sbatch"),
        ({"inline": "for seed in 1 2; do\n  X=1 srun hostname\ndone"} | two, "remove `srun`"),
        ({"inline": 'cd "$HOME" && /usr/bin/srun hostname'} | two, "remove `srun`"),
    ):
        assert message in project.run({"a": task}, expect=2).stderr
    project.launcher("plan", "p.yaml", expect=2)
    project.run({"a": {"script": "writer.sh"}})
    for harmless in ('echo "a; srun b" # c; srun d', "if ((RANK == 0)); then\n  srun hostname\nfi"):
        project.pipeline({"a": {"inline": harmless} | two})
        project.launcher("plan", "p.yaml")
    for harmless in (
        "uv venv v; . v/bin/activate",
        "(. v/bin/activate; serve) & client",
        "source activate-cuda.sh",
        'bash -c "cd x && . v/bin/activate"',
        "[ -f .venv/bin/activate ] && . .venv/bin/activate",
    ):
        project.pipeline({"a": {"inline": harmless, "reqs": "uv"}})
        project.launcher("plan", "p.yaml")


def test_work_in_the_background_is_not_killed_unseen(project):
    project.write("loop.sh", "for seed in 1 2; do\n  train $seed &  # each\ndone\necho started\n")
    for task in (
        {"inline": "nohup train > log 2>&1 &"},
        {"inline": "train --wait &\npid=$!"},
        {"script": "loop.sh"},
    ):
        assert "in the background" in project.run({"a": task}, expect=2).stderr
    project.write("serve.sh", "sleep 600 &\n")
    run = project.run(
        {"a": {"inline": "bash serve.sh; sleep 0.1; sleep 0 & echo 'a #1'; sleep 0.1; echo 'a &' >&2 # &"}}
    )
    assert "what it left running is killed (sleep)" in project.logs(run.id, "a")

"""The code that runs, mounts, and who owns what a task leaves."""

import os
import shutil

import pytest

from tests.support.project import AWAIT_GO


def foreign_files(*folders):
    paths = [path for folder in folders for path in folder.rglob("*")]
    return [path for path in paths if path.lstat().st_uid != os.getuid()]


def test_each_task_has_its_own_copy_of_the_project_as_it_was(project):
    project.write("note.txt", "as submitted")
    project.write("windows.sh", b'\xef\xbb\xbfset -e\r\ncp note.txt "$SANDBOX_OUTPUT/"\r\n')
    hold = f"echo false > windows.sh; {AWAIT_GO}"
    status = project.detach(
        {
            "a": {"inline": hold},
            "b": {"script": "windows.sh"},
            "c": {"script": "common/smoke/hostname.sh", "needs": []},
        }
    )
    project.write("note.txt", "edited while queued")
    (status.scratch / "go").touch()
    project.json("wait", status.id)
    assert status.read("b/note.txt") == "as submitted"
    assert (project.root / "note.txt").read_text() == "edited while queued"
    assert "rank 0 of 1, on node 0 of 1" in project.logs(status.id, "c")


@pytest.mark.on("host", "docker", "hold")
def test_a_task_finds_nothing_of_the_one_before_in_its_working_folder(project):
    project.write("lib/note.py", "as submitted")
    look = '{ stat -c "%n %a" . lib lib/*; cat lib/*; } > "$SANDBOX_OUTPUT/seen"'
    deeds = [
        "true",
        "touch lib/new.txt",
        "echo AS SUBMITTED > lib/note.py",
        "chmod 700 .",
        "rm -r lib",
        "true",
    ]
    tasks = {f"t{number}": {"inline": f"{look}; {deed}"} for number, deed in enumerate(deeds)}
    status = project.run(tasks | {"last": {"inline": look, "slurm_config": {"array": "0-0"}}})
    assert {status.read(f"{name}/seen") for name in (*tasks, "last/0")} == {status.read("t0/seen")}


@pytest.mark.on("host", "docker", "ssh", "hosts")
def test_no_task_reads_the_projects_old_copy_of_what_an_earlier_one_rewrote(project):
    for name in ("results/n.txt", "same.txt", "config.yaml"):
        project.write(name, "old\n")
    project.write("train.py", "open('results/n.txt').read()")
    tasks = {
        "prepare": {"inline": "echo new | tee results/n.txt config.yaml; echo old > same.txt"},
        "same": {"inline": "cat same.txt"},
        "edit": {"inline": "sed -i s/old/own/ config.yaml"},
        "own": {"script": "own.sh"},
        "train": {"script": "train.py", "retries": 1},
        "slow": {"inline": "cat config.yaml; sleep 600", "needs": ["prepare"]},
    }
    project.write(
        "own.sh", "set -e; echo results; echo own > results/n.txt; cat results/n.txt; sed -i 1d config.yaml"
    )
    status = project.run(tasks, expect=1)
    assert [task["state"] for task in status["tasks"]] == ["succeeded"] * 4 + ["failed"] * 2
    assert "it read the project's old results/n.txt" in status.task("train")["reason"]
    assert project.json("resume", status.id, "slow.skip=true", expect=1).states["train"] == "failed"


@pytest.mark.on("host", "ssh")
@pytest.mark.parametrize("way", ["reuse", "from", "twin", "shards"])
def test_an_old_copy_is_refused_however_the_earlier_result_came_about(project, way):
    project.write("model.txt", "old\n")
    train = {"inline": "echo new > model.txt", "reuse": way == "reuse"}
    train |= {"slurm_config": {"array": "7-8"}} if way in ("twin", "shards") else {}
    tasks = {"train": train, "score": {"inline": "cat model.txt", "needs_each": ["train"] * (way == "twin")}}
    if way == "twin":
        train["inline"] = "((SANDBOX_SHARD == 7)) || echo new > model.txt"
    words = []
    if way in ("reuse", "from"):
        first = project.run(tasks, "--only=train")
        project.write("model.txt", "old\n")
        words = ["--only=score", f"--from={first.id}"] * (way == "from")
    status = project.run(tasks, *words, expect=1)
    assert "it read the project's old model.txt, which train" in status.task("score")["reason"]
    assert way != "reuse" or status.task("train")["reused_from"] == first.id
    assert way != "twin" or "1 of 2" in status.task("score")["reason"]
    assert project.json("resume", status.id, expect=1).states["score"] == "failed"
    if way == "from":
        project.write("model.txt", "edited\n")
        project.run(tasks, *words)


@pytest.mark.on("host", "docker", "ssh", "hosts")
def test_a_kept_build_is_redone_exactly_when_its_source_differs(project):
    built = '"$SANDBOX_CACHE/built"'
    inline = f"""
        if [[ kernel.c -nt {built} ]]; then cp kernel.c {built}; printf 'built ' > "$SANDBOX_OUTPUT/did"; fi
        cat {built} >> "$SANDBOX_OUTPUT/did"
    """

    def run(version, other="same"):
        os.utime(project.write("kernel.c", version), ({"A": 1e9, "B": 1e9 + 1}.get(version, 1.5e9),) * 2)
        os.utime(project.write("other.txt", other), (1e8, 1e8))
        return project.json("run", "p.yaml")

    project.pipeline({"a": {"inline": inline}})
    os.utime(project.root / "p.yaml", (1e8, 1e8))
    runs = [run("A"), run("B"), run("A"), run("A", "edited"), run("C"), run("D")]  # these two in one second
    runs.append(project.json("rerun", runs[1].id))
    did = ", ".join(each.read("a/did") for each in runs)
    assert did == "built A, built B, built A, A, built C, built D, built B"


@pytest.mark.on("host")
def test_a_resumed_task_builds_again_and_a_generated_file_stays_newer_than_its_source(project):
    build = '[[ ! k.c -nt $SANDBOX_CACHE/built ]] || cp k.c "$SANDBOX_CACHE/built"'
    check = '[[ ! -e made.c || made.c -nt k.c ]]; cp "$SANDBOX_CACHE/built" "$SANDBOX_OUTPUT"'
    os.utime(project.write("k.c", "A"), (1e9, 1e9))
    first = project.run({"a": {"inline": f"{build}; {check}; ((SANDBOX_ATTEMPT > 1))"}}, expect=1)
    os.utime(project.write("k.c", "B"), (1.1e9, 1.1e9))
    os.utime(project.write("made.c", ""), (1.2e9, 1.2e9))
    assert project.run({"a": {"inline": f"{build}; {check}"}}).read("a/built") == "B"
    assert project.json("resume", first.id).read("a/built") == "A"


@pytest.mark.on("host")
def test_a_finished_step_is_still_up_to_date_on_resume(project):
    os.utime(project.write("train.py", "A"), (1e9, 1e9))
    inline = (
        "[[ ckpt -nt train.py ]] || echo $SANDBOX_ATTEMPT > ckpt; ((SANDBOX_ATTEMPT > 1)); grep -x 1 ckpt"
    )
    first = project.run({"a": {"inline": inline}}, expect=1)
    project.write("train.py", "another project's")
    project.run({"a": {"inline": "true"}})
    project.launcher("resume", first.id)


@pytest.mark.on("host")
def test_a_resumed_shard_that_edited_a_file_leaves_the_next_one_the_whole_project(project):
    project.write("lib/note.txt", "as submitted")
    first = "((SANDBOX_ATTEMPT > 1)) || { ((SANDBOX_SHARD)) || echo edited > lib/note.txt; exit 1; }"
    look = 'cp lib/note.txt "$SANDBOX_OUTPUT"'
    tasks = {"a": {"inline": f"{first}; {look}", "slurm_config": {"array": "0-1%1"}}}
    tasks["b"] = {
        "inline": 'cp "$(echo bil | rev)/note.txt" "$SANDBOX_OUTPUT"'
    }  # by name, it would be refused
    status = project.json("resume", project.run(tasks, expect=1).id)
    seen = [status.read(f"{name}/note.txt") for name in ("a/0", "a/1", "b")]
    assert seen == ["edited", "as submitted", "as submitted"]


@pytest.mark.on("container")
@pytest.mark.essential
def test_mounts_home_and_caches_work_for_an_ordinary_user(project):
    data, shared = project.write("../data/in.txt", "in").parent, project.write("../shared/keep", "").parent
    (project.folder / "link").symlink_to(data)
    inline = """
        cat /data/in.txt /scratchspace/nested/deep/in.txt > /shared/out.txt
        if touch /data/x; then exit 9; fi
        touch ~/file "$SANDBOX_CACHE/kept"
        python -c 'import getpass, grp, os, pwd; pwd.getpwuid(os.getuid()); grp.getgrgid(os.getgid()); getpass.getuser()'
        (($(df -k --output=size /dev/shm | tail -n 1) > 65536))
        id -u > /shared/uid
    """
    mounts = [f"{project.folder}/link:/data:ro", f"{shared}:/shared", f"{data}:/scratchspace/nested/deep:ro"]
    status = project.run({"a": {"inline": inline, "slurm_config": {"container_mounts": mounts}}})
    assert ((shared / "out.txt").read_text(), int((shared / "uid").read_text())) == ("inin", os.getuid())
    assert (project.home / "cache/kept").exists()
    assert not os.path.exists(os.path.expanduser("~/file"))
    project.assert_nothing_left(status.id)  # the copy of the project is deleted after the result is written
    assert foreign_files(project.folder) == []
    shutil.rmtree(status["run_dir"])


@pytest.mark.on("docker")
@pytest.mark.parametrize(
    ("user", "ending"),
    [("root", "exit 3"), ("root", "cancel"), ("root", "supervisor"), ("1234:1234", "exit 3")],
)
def test_what_another_user_leaves_is_the_callers_to_delete(project, index, user, ending):
    shared = project.folder / "shared"
    shared.mkdir()
    shared.chmod(0o777)
    inline = f"""
        greeter; whoami
        for folder in "$SANDBOX_OUTPUT" "$SANDBOX_CACHE" . /shared; do
          mkdir -p "$folder/deep/er"; touch "$folder/deep/er/file"; chmod 000 "$folder/deep/er/file" "$folder/deep/er"
        done
        echo "$(id -u) $TOKEN" > "$SANDBOX_OUTPUT/said"
        {ending if ending.startswith("exit") else "sleep 600"}
    """
    task = {
        "inline": inline,
        "reqs": "greeter==1.0",
        "environment": index.environment | {"TOKEN": "host:MY_TOKEN"},
        "slurm_config": {"docker_user": user, "container_mounts": [f"{shared}:/shared"]},
    }
    status = project.detach({"a": task}, env={"MY_TOKEN": "t"})
    assert project.await_output(status, "a/said") == f"{user.replace('root', '0')[:4]} t"
    if ending == "cancel":
        project.launcher("cancel", status.id)
    elif ending == "supervisor":
        os.kill(int(next(project.home.glob("runs/*/submissions/1/supervisor.pid")).read_text()), 9)
    project.json("wait", status.id, expect=1)
    assert foreign_files(project.home, shared) == []
    project.assert_nothing_left(status.id)
    shutil.rmtree(shared)
    shutil.rmtree(project.home)


@pytest.mark.on("docker")
def test_a_memory_limit_is_enforced_named_and_raised_by_resume(project):
    task = {"inline": "python -c 'data = b\"x\" * (300 << 20)'", "slurm_config": {"mem": "100M"}}
    if project.target.name == "podman" and not os.path.exists("/sys/fs/cgroup/cgroup.controllers"):
        assert "podman cannot enforce `mem`" in project.run({"a": task}).stderr  # rootless, on cgroup v1
        return
    status = project.run({"a": task}, expect=1)
    assert status.task("a")["reason"].startswith("out of memory")
    assert f"launcher resume {status.id} pipeline.tasks.a.slurm_config.mem=" in status.stderr
    assert project.json("resume", status.id, "pipeline.tasks.a.slurm_config.mem=1G")["state"] == "succeeded"


@pytest.mark.on("docker")
def test_handing_files_back_does_not_lock_out_a_task_that_still_runs(project):
    slow = 'mkdir "$SANDBOX_OUTPUT/ckpt"; echo yes > "$SANDBOX_OUTPUT/ckpt/1"; until [[ -e $SANDBOX_SCRATCH/after ]]; do sleep 0.1; done; echo more | tee "$SANDBOX_OUTPUT"/ckpt/{1,2}'
    quick = "until [[ -s $SANDBOX_SCRATCH/slow/ckpt/1 ]]; do sleep 0.1; done"
    tasks = {"slow": {"inline": slow}, "quick": {"inline": quick, "needs": []}, "after": {"inline": "true"}}
    assert (
        project.run(tasks, defaults={"slurm_config": {"docker_user": "1234:1234"}}).read("slow/ckpt/2")
        == "more"
    )

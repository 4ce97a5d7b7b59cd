"""Images are mounted where a node can do that, and a task cannot tell the difference."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from tests.runtimes.tiny_image import tiny_sqsh
from tests.support.project import AWAIT_GO, eventually, processes_of
from tests.support.targets import require

on = pytest.mark.on
ROOT_KIND = "while read -r _ point kind _; do [[ $point != / ]] || root=$kind; done </proc/mounts"
UP = 'echo up >"$SANDBOX_OUTPUT/up"'


@pytest.fixture(autouse=True)
def fuse():
    require("fuse")


def startup(status, task="a"):
    text = Path(status["run_dir"], f"records/tasks/{task}/0/1/startup").read_text()
    return dict(line.split("=", 1) for line in text.splitlines()[:-1])


def servers(run_id):
    return [pid for pid, command in processes_of(run_id).items() if "squashfuse" in command.split()[0]]


@on("pyxis", "strict-pyxis", "slurm-enroot", "slurm-apptainer", "apptainer", "hosts-enroot")
@pytest.mark.essential
def test_the_ranks_of_a_node_share_one_private_and_writable_mount(project):
    inline = f"""{ROOT_KIND}; [[ $root == overlay && -O /usr/bin/env && ! -e /usr/mine-$RANK ]]
        stat -c %w /usr/bin/perl # some builds of libfuse hang on this
        touch /usr/mine-$RANK
        until [[ -e /usr/mine-0 && -e /usr/mine-1 ]]; do sleep 0.05; done
        ((RANK)) && exit
        rm -r /usr/share/perl5; mkdir /usr/share/perl5; [[ ! $(ls /usr/share/perl5) ]]
        sleep 1; cat /usr/bin/dpkg >/dev/null # after the other rank has ended"""
    task = {"inline": inline, "slurm_config": {"ntasks_per_node": 2}}
    later = {"inline": "[[ ! -e /usr/mine-0 && $(ls /usr/share/perl5) ]]"}
    status = project.run({"a": task, "b": later})
    assert startup(status)["image"] == "mounted"
    project.assert_nothing_left(status.id)


@on("pyxis", "slurm-enroot")
def test_the_ranks_of_a_node_may_read_each_other_as_mpi_does(project):
    inline = """echo $$ >/tmp/pid-$RANK
        until [[ -s /tmp/pid-0 && -s /tmp/pid-1 ]]; do sleep 0.05; done
        readlink /proc/$(</tmp/pid-$((1 - RANK)))/fd/0; touch /tmp/seen-$RANK
        until [[ -e /tmp/seen-0 && -e /tmp/seen-1 ]]; do sleep 0.05; done"""
    status = project.run({"a": {"inline": inline, "slurm_config": {"ntasks_per_node": 2}}})
    assert project.logs(status.id).count("/dev/null") == 2


@on("pyxis-only", "apptainer")
def test_unpack_is_obeyed_and_check_says_which_it_will_be(project):
    tasks = {"a": {"inline": "true"}, "b": {"inline": "true", "sandbox": {"unpack": True}}}
    if project.target.name == "pyxis":
        tasks["c"] = {"inline": "[[ $UID == 0 ]]", "slurm_config": {"srun_args": "--container-remap-root"}}
    status = project.run(tasks)
    assert [name for name in tasks if "image" in startup(status, name)] == ["a"]
    said = [each["detail"] for each in project.json("check", "p.yaml")["checks"] if each["check"] == "start"]
    expected = [
        "is mounted, because",
        "because sandbox.unpack is set",
        "only pyxis knows --container-remap-root",
    ]
    assert len(said) == len(tasks)
    assert all(part in detail for part, detail in zip(expected, said, strict=False))


@on("pyxis-only", "slurm-enroot", "slurm-apptainer")
@pytest.mark.essential
def test_a_node_without_fuse_unpacks_and_says_why(project):
    inline = f"{ROOT_KIND}; [[ $root != overlay ]]; touch /usr/mine"
    status = project.run({"a": {"inline": inline, "slurm_config": {"partition": "cpu"}}})
    assert startup(status)["why_unpacked"] == "you may not open /dev/fuse"


@on("enroot", "apptainer")
def test_an_image_that_turns_out_not_to_mount_is_unpacked(project):
    program = "enroot-nsenter" if project.target.name == "enroot" else "unshare"
    project.stand_in(program, f"""
        [[ $* != *hold-namespaces* ]] || {{ echo "namespaces are off" >&2; exit 1; }}
        exec {shutil.which(program)} "$@" """)  # fmt: skip
    project.pipeline({"a": {"inline": "touch /usr/mine"}})
    canary = project.launcher("check", "p.yaml", "--canary")
    assert "the image is unpacked, because namespaces are off" in canary.stdout + canary.stderr
    assert startup(project.json("run", "p.yaml"))["why_unpacked"] == "namespaces are off"


@on("slurm-enroot", "slurm-apptainer", "strict-pyxis")
@pytest.mark.essential
def test_a_task_that_is_stopped_can_still_read_its_image(project):
    inline = f"""trap 'sleep 0.5; perl -MPOSIX -e "print 42" >"$SANDBOX_OUTPUT/saved"; exit 0' TERM
        {UP}; while :; do sleep 0.1 || :; done"""
    status = project.detach({"a": {"inline": inline}})
    project.await_output(status, "a/up")
    for server in eventually(lambda: servers(status.id)):  # as a site does that signals every process
        os.kill(server, signal.SIGUSR1)
        os.kill(server, signal.SIGTERM)
    project.launcher("cancel", status.id)
    project.assert_nothing_left(status.id)
    assert status.read("a/saved") == "42"


@on("apptainer", "enroot")
@pytest.mark.parametrize("victims", ["run-container", "hold-namespaces", "squashfuse", "python"])
def test_no_mount_or_fuse_process_outlives_a_kill(project, victims):
    temporary = project.folder / "tmp"
    temporary.mkdir()
    folders = {"TMPDIR": str(temporary), "APPTAINER_TMPDIR": str(temporary)}
    status = project.detach({"a": {"inline": f"{UP}; {AWAIT_GO}"}}, env=folders)
    project.await_output(status, "a/up")
    running = processes_of(status.id)
    assert servers(status.id)
    assert status.id not in Path("/proc/self/mountinfo").read_text()
    killed = [pid for pid, command in running.items() if victims in " ".join(command.split()[:6])]
    assert killed
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in killed:
            os.kill(pid, number)
    if victims in ("hold-namespaces", "squashfuse"):
        project.launcher("cancel", status.id, expect=None)
    project.assert_nothing_left(status.id)
    assert project.json("status", status.id)["state"] != "succeeded"
    project.run({"a": {"inline": "true"}}, env=folders)
    eventually(lambda: not list(temporary.glob("sandbox-*")), "the folders to go")


@on("apptainer", "enroot")
def test_a_task_fails_if_its_image_is_overwritten_under_it(project):
    image = tiny_sqsh(project.folder)
    inline = f"{UP}; until [[ -e /.sandbox/node/image-damage ]]; do sleep 0.1; done"
    status = project.detach({"a": {"inline": inline, "slurm_config": {"container": str(image)}}})
    project.await_output(status, "a/up")
    with open(image, "r+b") as file:
        file.seek(8)  # the time when it was made
        file.write(b"next")
    assert (
        "was overwritten while the task used it"
        in project.json("wait", status.id, expect=1).task("a")["reason"]
    )


@on("apptainer", "enroot")
def test_files_of_other_owners_and_closed_folders_are_the_users(project):
    root = project.folder / "tiny-root"
    tiny_sqsh(project.folder).unlink()
    (root / "bin").chmod(0o555)
    image = project.folder / "owned.sqsh"
    subprocess.run(["mksquashfs", root, image, "-force-uid", "4242", "-quiet", "-no-progress"], check=True)
    (root / "bin").chmod(0o755)
    task = {"inline": "touch /bin/new; echo >>/etc/group", "slurm_config": {"container": str(image)}}
    assert startup(project.run({"a": task}))["image"] == "mounted"


@on("pyxis-only")
def test_what_a_task_writes_goes_to_the_disk_although_tmp_is_in_memory(project):
    status = project.run({"a": {"inline": "stat -f -c %b / /tmp; stat -f -c %T /tmp"}})
    blocks = str(os.statvfs("/var/tmp").f_blocks)
    root, temporary, kind = project.logs(status.id, "a").split()
    assert (root, temporary) == (blocks, blocks)
    assert kind != "tmpfs"


@on("docker", "pyxis-only", "apptainer")
def test_compiled_kernels_outlive_the_container_and_are_kept_apart_by_image(project):
    inline = """for name in TORCHINDUCTOR_CACHE_DIR TRITON_CACHE_DIR VLLM_CACHE_ROOT; do
          mkdir -p "${!name}"; echo "$SANDBOX_TASK" >>"${!name}/log"; cat "${!name}/log"
        done"""
    node = {"partition": "cpu"} if project.target.is_slurm else {}
    other = {"container": project.target.image("VENV_"), **node}
    task = {"inline": inline, "slurm_config": node}
    status = project.run({"a": task, "b": task | {"slurm_config": other}, "c": task})
    assert [project.logs(status.id, name).split() for name in "bc"] == [["b"] * 3, ["a", "c"] * 3]
    project.launcher("gc")
    assert not list(project.home.glob("cache/kernels/*"))

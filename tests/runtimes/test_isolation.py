"""What a runtime isolates, what it refuses, and that its containers go however a task ends."""

import glob
import os
import shutil
import signal
from pathlib import Path

import pytest

from tests.support.project import awaiting, eventually, processes_of

on = pytest.mark.on
UNPACKED = {"sandbox": {"unpack": True}}


def leftovers(run_id):
    nodes = Path(os.environ["LAUNCHER_TEST_NODE_TMP"])
    patterns = [(Path("/tmp"), "sandbox-*"), (Path("/var/tmp"), "sandbox-*"), (nodes, "*/sandbox-*")]
    patterns += [(nodes.parent, f"{disk}/enroot-{os.getuid()}/data/*") for disk in ("local", "node-disks/*")]
    return [path for folder, pattern in patterns for path in folder.glob(pattern) if run_id in path.name]


@on("slurm-enroot", "apptainer")
def test_a_read_only_sandbox_still_installs_its_reqs(project, index):
    task = {
        "reqs": "greeter",
        "environment": index.environment,
        "sandbox": {"read_only": True},
        "inline": "greeter; touch /tmp/fine; if touch /usr/changed; then exit 9; fi",
    }
    log = project.logs(project.run({"a": task}).id, "a")
    assert "greeter 1.0" in log
    assert "Read-only file system" in log


@on("enroot", "slurm-apptainer")
def test_without_a_network_the_ranks_reach_each_other_and_nothing_else(tiny, index):
    port = index.url.split(":")[2].split("/")[0]
    probe = f"""if (: <>/dev/tcp/127.0.0.1/{port}); then echo reached; else echo "cut off"; fi
        echo "$FROM_IMAGE" >/shared-$SANDBOX_RANK
        until [[ -e /shared-0 && -e /shared-$((SANDBOX_WORLD_SIZE - 1)) ]]; do sleep 0.05; done
        [[ $SANDBOX_RANK == 0 ]] || exit 0
        cat /shared-0"""
    # Rank 0 reserves MASTER_PORT with a socket, which only a rank in the same network can see.
    sharing = """until [[ -e /tmp/looked ]]; do
          if [[ $RANK == 1 ]]; then grep "$(printf :%04X $MASTER_PORT)" /proc/net/udp; touch /tmp/looked; fi
          sleep 0.05
        done\n"""
    cut = {"inline": sharing + probe, "sandbox": {"network": "none"}, "slurm_config": {"ntasks_per_node": 2}}
    status = tiny.run({"open": {"inline": probe}, "cut": cut | {"needs": []}})
    assert tiny.logs(status.id, "open").splitlines() == ["reached", "it's $here"]
    log = tiny.logs(status.id, "cut")
    assert (log.count("cut off"), log.count("Connection refused") > 0, "reached" in log) == (2, True, False)
    tiny.assert_nothing_left(status.id)


@on("enroot", "apptainer")
def test_mounts_take_any_name_and_never_touch_the_host(tiny):
    source = tiny.folder / "a b,$c\"'"
    source.mkdir()
    (source / "file").write_text("mounted")
    mounts = [f'{source}:/x y,"z\\040:ro', f"{source}/file:/tmp/deep/file"]
    inline = """cat '/x y,"z\\040/file' /tmp/deep/file; if touch /x*/new; then exit 9; fi; env"""
    if tiny.target.name == "apptainer":  # /var/link leads out of the image, and enroot refuses that
        mounts.append(f"{source}:/var/link/inner")
        inline += "; cat /var/link/inner/file"
    leaks = {"APPTAINERENV_LEAK": "1", "APPTAINER_BIND": "/absent", "ENROOT_MOUNT_HOME": "y", "LEAK": "1"}
    inline += "; [[ ! -e $HOME/.ssh && ! $LEAK ]]"
    status = tiny.run({"a": {"inline": inline, "slurm_config": {"container_mounts": mounts}}}, env=leaks)
    assert tiny.logs(status.id, "a").startswith("mountedmounted")
    assert not (tiny.folder / "outside").exists()


@on("slurm-enroot", "slurm-apptainer")
def test_containers_are_removed_when_slurm_kills_the_other_ranks(tiny):
    task = {
        "inline": "[[ $RANK == 3 ]] && exit 7; sleep 200",
        "slurm_config": {"nodes": 2, "ntasks_per_node": 2},
    }
    status = tiny.run({"a": task}, expect=1)
    assert status.task("a")["exit_code"] == 7
    tiny.assert_nothing_left(status.id)
    assert leftovers(status.id) == []


def leads_a_session(pid):
    try:
        return os.getsid(pid) == pid
    except ProcessLookupError:
        return False


@on("enroot")
def test_the_container_is_removed_when_the_supervisor_and_its_script_are_killed(tiny):
    status = tiny.detach({"a": {"inline": 'touch "$SANDBOX_OUTPUT/up"; sleep 200', **UNPACKED}})
    eventually((status.scratch / "a/up").exists)
    assert any("/data/" in str(path) for path in leftovers(status.id))
    supervisor = int((Path(status["run_dir"]) / "submissions/1/supervisor.pid").read_text())
    scripts = [pid for pid in processes_of(status.id) if leads_a_session(pid) and pid != supervisor]
    for pid in (*scripts, supervisor):
        os.kill(pid, signal.SIGKILL)
    tiny.assert_nothing_left(status.id)
    assert scripts
    assert leftovers(status.id) == []


@on("enroot", "slurm-apptainer")
def test_a_file_that_is_no_image_fails_the_task_with_the_tools_words(project):
    project.write("broken.sqsh", "not an image")
    status = project.run({"a": {"inline": "true", "slurm_config": {"container": "./broken.sqsh"}}}, expect=1)
    assert "could not unpack the image" in project.launcher("why", status.id, expect=None).stdout
    eventually(lambda: not leftovers(status.id))


@on("apptainer")
def test_side_by_side_tasks_get_their_own_gpus_and_cpus(tiny):
    """There is no GPU here: nvidia-smi is a fake, and only the choice of devices is tested."""
    tiny.stand_in("nvidia-smi", "printf '0, GPU-a\\n1, GPU-b\\n'")
    inline = """echo "$CUDA_VISIBLE_DEVICES $(nproc)" >"$SANDBOX_OUTPUT/seen"
        until [[ -s /scratchspace/a/seen && -s /scratchspace/b/seen ]]; do sleep 0.05; done"""
    task = {
        "inline": inline,
        "needs": [],
        "slurm_config": {"gpus_per_node": 1, "cpus_per_task": 1, "mem": "1G"},
    }
    status = tiny.run({"a": task, "b": task})
    assert sorted(status.read(f"{name}/seen") for name in "ab") == ["0 1", "1 1"]
    assert "apptainer cannot enforce `mem`" in status.stderr


@on("pyxis", "slurm", "host")
def test_isolation_that_cannot_be_given_is_refused(project):
    project.pipeline({"a": {"inline": "true", "sandbox": {"network": "none"}}})
    assert "cannot cut off the network" in project.launcher("run", "p.yaml", expect=2).stderr
    assert project.run_ids() == []


@on("slurm-enroot", "slurm-apptainer")
def test_a_rank_can_talk_to_slurms_pmi(tiny):
    inline = """echo 'cmd=init pmi_version=1 pmi_subversion=1' >&$PMI_FD; read -r answer <&$PMI_FD; echo "$answer"
        echo cmd=finalize >&$PMI_FD; read -r _ <&$PMI_FD"""
    status = tiny.run({"a": {"inline": inline, "slurm_config": {"mpi": "pmi2"}}})
    assert tiny.logs(status.id, "a").startswith("cmd=response_to_init rc=0")


@on("slurm-enroot")
def test_a_slow_removal_changes_no_exit_code(tiny):
    """The wrapper makes it outlast the ten seconds of grace, as a large image does."""
    tiny.stand_in(
        "enroot",
        f'[[ $1 == remove && $* == *-$SLURM_JOB_ID* ]] && sleep 12\nexec {shutil.which("enroot")} "$@"',
    )
    service = {"inline": "sleep 200", "ready": {"command": "true"}}
    status = tiny.run(
        {
            "a": {"inline": "sleep 200", "services": {"idle": service}, "slurm_config": {"time": "0:06"}}
            | UNPACKED
        },
        expect=1,
    )
    assert (status.task("a")["exit_code"], status.task("a")["reason"]) == (143, "time limit")
    assert leftovers(status.id) == []


@pytest.mark.on("docker", "pyxis", "enroot", "apptainer")
@pytest.mark.parametrize("unpack", [False, True])
def test_shared_memory_is_a_tasks_own_and_a_mount_can_replace_it_or_tmp(project, unpack):
    folders = {target: project.write(f"../{target[-3:]}/keep", "").parent for target in ("/tmp", "/dev/shm")}
    mark = f"/dev/shm/{project.folder.name}"
    tasks = {
        "ranks": {
            "inline": f"touch {mark}-$RANK; {awaiting(f'{mark}-$((1 - RANK))')}",
            "slurm_config": {"ntasks_per_node": 2},
        },
        "later": {
            "inline": f"test ! -e {mark}-0 -a -e /dev/shm/data/keep",
            "slurm_config": {"container_mounts": [f"{folders['/tmp']}:/dev/shm/data"]},
            "sandbox": {"read_only": True},
        },
        "mounts": {
            "inline": "touch /tmp/made /dev/shm/made",
            "slurm_config": {
                "container_mounts": [f"{source}:{target}" for target, source in folders.items()]
            },
        },
    }
    status = project.run(tasks, defaults={"sandbox": {"unpack": unpack}})
    assert all((each / "made").exists() for each in folders.values())
    assert not glob.glob(f"{mark}*")
    eventually(lambda: not glob.glob(f"/dev/shm/*{status.id}*"), "its shared memory to go")


@pytest.mark.on("docker")
def test_a_secret_in_inline_is_in_no_file_and_a_mounted_temporary_folder_is_left_clean(project):
    temporary = project.write("../tmp/keep", "").parent
    inline = ': ${oc.env:MY_TOKEN}; ls /var/tmp/sandbox-*; if grep -rl "hunter"2 /var/tmp; then exit 9; fi'
    task = {"inline": inline, "slurm_config": {"container_mounts": [f"{temporary}:/var/tmp"]}}
    project.run({"a": task}, env={"MY_TOKEN": "hunter2hunter2"})
    assert [each.name for each in temporary.iterdir()] == ["keep"]

"""Each step runs on the nodes and GPUs that are meant for it, whatever the nodes look like."""

import fcntl
import re
import shutil
from contextlib import ExitStack

import pytest

from tests.holds.test_room import salloc
from tests.holds.test_sharing import meet, task
from tests.support.project import output_of

NOTE = 'echo "$SLURMD_NODENAME/$CUDA_VISIBLE_DEVICES/$ROCR_VISIBLE_DEVICES" > "$SANDBOX_OUTPUT/%s"'


def server(replicas=1, **config):
    return {
        "inline": NOTE % "replica$SANDBOX_REPLICA" + "; sleep 300",
        "ready": {"command": 'test -s "$SANDBOX_OUTPUT/replica$SANDBOX_REPLICA"'},
        "replicas": replicas,
        "slurm_config": config,
    }


@pytest.fixture
def two_sockets(project):
    """The strict site's node with two sockets of four cores and two GPUs each, for one test at a time."""
    project.profile(slurm_config={"partition": "sockets"})
    with open(project.folder.parent / "n7.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@pytest.fixture
def first_socket_only(two_sockets):
    """A neighbour has the cores of the second socket."""
    socket = ("--partition=sockets", "--cpus-per-task=4", "--distribution=block:block")
    with ExitStack() as neighbour:
        with salloc(*socket):
            neighbour.enter_context(salloc(*socket))
        yield


@pytest.mark.on("strict")
def test_replicas_with_own_nodes_never_share_one(project):
    """Steps that Slurm places by itself share a node in about every second job, so there are several."""
    services = {"s": server(2, gpus_per_node=1) | {"own_nodes": True}}
    status = project.run(dict.fromkeys("abcdef", task("true") | {"services": services}))
    for name in "abcdef":
        first, second = (status.read(f"{name}/replica{n}").split("/")[0] for n in (0, 1))
        assert first < second


@pytest.mark.on("strict")
def test_steps_get_the_gpus_of_a_socket_on_which_the_job_has_no_core(project, first_socket_only):
    alone = task(NOTE % "has" + "; ((SLURM_GPUS_PER_NODE == 4))", gpus_per_node=4)
    served = task(NOTE % "has", gpus_per_node=1, cpus_per_task=1) | {
        "services": {"s": server(gpus_per_node=3, cpus_per_task=1)}
    }
    hold = None
    for tasks in ({"alone": alone, "served": served}, {"served": served}):
        if "alone" not in tasks:
            hold = project.start_hold("--cpus=4", "--gpus=4")["name"]
        status = project.run(tasks, *(["--in", hold] if hold else []))
        if not hold:
            assert status.read("alone/has").split("/")[1] == "0,1,2,3"
        assert [status.read(f"served/{name}").split("/")[1] for name in ("has", "replica0")] == ["0", "1,2,3"]


@pytest.mark.on("slurm", "strict")
def test_a_rank_with_too_few_gpus_fails_before_its_command(project):
    bound = task("true", gpus_per_node=2, ntasks_per_node=2, srun_args=["--gpu-bind=single:1"])
    project.run({"bound": bound})
    project.stand_in(
        "srun", f'exec {shutil.which("srun")} --gpus-per-node=1 "${{@/--gpus-per-node=/--quiet}}"'
    )
    status = project.run({"a": task(NOTE % "has", gpus_per_node=2)}, expect=1)
    assert re.search("asked for 2 GPUs on n., and Slurm gave its step 1", status.task("a")["reason"])
    assert not (status.scratch / "a/has").exists()


@pytest.mark.on("strict", "strict-pyxis")
@pytest.mark.parametrize("is_shared", [False, True])
def test_tasks_and_services_on_amd_nodes_get_their_own_gpus(project, is_shared):
    size = {"gpus_per_node": 1, "cpus_per_task": 1, "partition": "amd"}
    names = "ab" if is_shared else "a"
    each = task(f"{NOTE % 'has'}; {meet(*names)}", **size) | {"services": {"s": server(gpus_per_node=1)}}
    status = project.run(dict.fromkeys(names, each), *hold_on_amd(project) if is_shared else ())
    seen = sorted(status.read(f"{name}/{file}") for name in names for file in ("has", "replica0"))
    assert seen == [f"n8//{gpu}" for gpu in range(2 * len(names))]


def hold_on_amd(project):
    return "--in", project.start_hold("--partition=amd", "--cpus=12", "--gpus=4")["name"]


@pytest.mark.on("slurm", "strict")
def test_an_srun_in_a_pack_runs_on_its_own_tasks_node_and_gpu(project):
    show = "echo $SLURMD_NODENAME $(tr , '\\n' <<<$SLURM_STEP_GPUS | sed -n $((CUDA_VISIBLE_DEVICES + 1))p)"
    if not project.target.like:  # it hides no GPU, so CUDA's numbers are Slurm's
        show = "echo $SLURMD_NODENAME $CUDA_VISIBLE_DEVICES"
    project.write("show.sh", show + "; [[ $CUDA_VISIBLE_DEVICES != *,* ]]")
    inline = f"""bash show.sh > "$SANDBOX_OUTPUT/has"; {meet(*"abc")}
        srun -n 1 bash show.sh > "$SANDBOX_OUTPUT/inner"
        srun --exclusive -n 1 bash show.sh >> "$SANDBOX_OUTPUT/inner" """
    tasks = dict.fromkeys("abc", task(inline, gpus_per_node=1, time="2m"))
    status = project.run(
        tasks | {"plain": task('[[ ${CUDA_VISIBLE_DEVICES-all} == "" ]]; srun -n 1 true', time="2m")},
        "--pack=3",
    )
    assert len({status.read(f"{name}/has") for name in "abc"}) == 3
    for name in "abc":
        assert status.read(f"{name}/inner").splitlines() == [status.read(f"{name}/has")] * 2


@pytest.mark.on("slurm")
def test_the_variables_of_an_array_name_the_shards_own_job_or_none(project):
    inline = """[[ ! $SLURM_ARRAY_JOB_ID ]] ||
        squeue -h -j "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID" -o %A | grep -x "$SLURM_JOB_ID"
        echo "$SLURM_ARRAY_TASK_ID ${SLURM_ARRAY_JOB_ID:+named}" > "$SANDBOX_OUTPUT/has" """
    status = project.run({"a": task(inline, array="100-101")})
    assert [status.read(f"a/{shard}/has") for shard in (100, 101)] == ["100 named", "101 "]


@pytest.mark.on("slurm")
def test_a_shard_that_has_succeeded_does_not_run_again_when_its_array_is_requeued(project):
    status = project.run({"a": task('echo once >> "$SANDBOX_OUTPUT/ran"', array="0", requeue=True)})
    job = status.task("a")["job_id"]
    project.assert_nothing_left(status.id)
    output_of("scontrol", "requeue", job)
    output_of("scontrol", "update", f"JobId={job}", "StartTime=now")
    project.assert_nothing_left(status.id, seconds=180)
    assert "Restarts=1" in output_of("scontrol", "show", "job", job)
    assert status.read("a/0/ran") == "once"


@pytest.mark.on("slurm", "strict")
def test_slurm_accepts_a_shards_orders_while_other_shards_are_pending(project):
    refusals = project.folder / "refusals"
    project.stand_in("scancel", f'{shutil.which("scancel")} "$@" || echo "$*" >> {refusals}')
    project.run({"a": task("true", array="0-2%1") | {"services": {"s": server()}}})
    assert not refusals.exists()

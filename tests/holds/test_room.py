"""Whether a task fits in a shared allocation, and its wait for room there."""

import os
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from launcher.agent.allocation.room import Size, room_of
from tests.holds.test_sharing import BEGIN, WAIT, meet, task
from tests.support.project import AWAIT_GO, eventually, output_of

SERVICE = {"s": {"inline": "sleep 300", "ready": {"command": "true"}, "slurm_config": {"mem": "100M"}}}
SMALL = task("true", cpus_per_task=1, mem="200M") | {"services": SERVICE}


@contextmanager
def salloc(*options):
    command = ["salloc", "--no-shell", "--time=5", *options]
    granted = subprocess.run(command, capture_output=True, text=True, check=True)
    job = granted.stderr.partition("Granted job allocation ")[2].split()[0]
    try:
        yield job
    finally:
        subprocess.run(["scancel", job], check=True)


@pytest.mark.on("slurm", "strict")
def test_tasks_and_a_shell_wait_while_too_few_cpus_are_free_and_no_memory_or_gpu(project):
    """Slurm 24.11 refuses such a step, instead of making it wait."""
    inside = ("--in", project.start_hold("--cpus=4", "--gpus=1", "--mem=1G")["name"])
    size = {"cpus_per_task": 3, "gpus_per_node": 1, "mem": "0"}
    first = project.detach({"a": task(f"{BEGIN}; {WAIT}", **size)}, *inside)
    project.await_output(first, "a/begun")
    small = {"cpus_per_task": 2, "mem": "300M"}
    waiting = [
        project.detach({"a": each}, *inside)
        for each in (
            task(BEGIN, **small) | {"services": SERVICE},
            task(BEGIN, cpus_per_task=2, gpus_per_node=1, mem="100M"),
            task(BEGIN, **small),
            task(BEGIN, **small),
        )
    ]
    shell = project.start("shell", "p.yaml", "a", *inside, stdin=subprocess.PIPE)
    assert "waiting for room in hold" in shell.stderr.readline()
    for run in waiting:
        eventually(lambda run=run: "its container" in project.launcher("status", run.id).stdout, "its wait")
    dropped = waiting.pop()
    assert project.json("cancel", dropped.id)["state"] == "cancelled"
    project.assert_nothing_left(dropped.id)
    (first.scratch / "go").touch()
    assert shell.communicate("echo in\n", timeout=120)[0].strip() == "in"
    for run in waiting:
        assert (project.json("wait", run.id).task("a")["attempts"], run.read("a/begun")) == (1, "begun")


@pytest.mark.on("strict")
def test_a_step_that_slurm_always_refuses_fails_with_slurms_reason(project):
    name = project.start_hold("--cpus=1", "--mem=1G")["name"]
    refusal = "srun: error: Unable to create step for job 1: Memory required by task is not available"
    project.stand_in("srun", f"echo '{refusal}' >&2; exit 1")
    status = project.run({"a": task("true")}, "--in", name, expect=1)
    assert "Memory required by task" in status.task("a")["reason"]
    assert "start a hold" in project.json("why", status.id)["failure"]["fix"]


@pytest.mark.on("slurm", "strict")
def test_an_uneven_allocation_takes_what_its_nodes_can_hold_and_refuses_the_rest(project):
    with salloc("--nodes=2", "--ntasks=5", "--gpus=3") as job:
        nodes = room_of(output_of("scontrol", "--details", "show", "job", job)).nodes
        most = max(node.cpus for node in nodes)
        assert most > 3 and sorted(node.gpus for node in nodes) == [1, 2]
        fitting = {
            "wide": task("true", cpus_per_task=most),
            "both": task("true", nodes=2, gpus_per_node=1),
            "whole": task("true", nodes=2, exclusive=True, mem="0"),
            "served": SMALL | {"slurm_config": SMALL["slurm_config"] | {"gpus_per_node": 1}},
        }
        assert project.run(fitting, "--in", job)["state"] == "succeeded"
        for config, words in (
            ({"nodes": 2, "gpus_per_node": 2}, "2 GPUs on each of 2 nodes, and there are 1"),
            ({"nodes": 2, "cpus_per_task": 2}, "2 CPUs on each of 2 nodes, and there are 1"),
            ({"gpus_per_node": "h100:1"}, "GPUs of type h100"),
        ):
            project.pipeline({"a": task("true", **config)})
            assert words in project.launcher("run", "p.yaml", "--in", job, expect=3).stderr


@pytest.mark.on("slurm", "strict")
def test_tasks_with_services_run_in_a_job_that_asked_for_its_gpus_as_one_total(project):
    show = f'echo "[$CUDA_VISIBLE_DEVICES]" > "$SANDBOX_OUTPUT/gpu"; {meet("a", "b").replace("has", "gpu")}'
    with_gpu = SMALL | {"inline": show, "slurm_config": SMALL["slurm_config"] | {"gpus_per_node": 1}}
    with salloc("--nodes=2", "--ntasks-per-node=4", "--gpus=4") as job:
        status = project.run({"a": with_gpu, "b": with_gpu, "c": SMALL | {"inline": show}}, "--in", job)
    assert {status.read("a/gpu"), status.read("b/gpu")} <= {"[0]", "[1]"} and status.read("c/gpu") == "[]"


@pytest.mark.on("strict")
def test_a_task_that_a_queued_hold_cannot_take_fails_when_it_starts_despite_a_neighbour(project):
    project.profile(slurm_config={"additional_parameters": {"begin": "now+1hour"}})
    hold = project.start_hold("--cpus=4", "--gpus=1")
    tasks = {
        "neighbour": task(f"{BEGIN}; {WAIT}"),
        "a": task("true", gpus_per_node="h100:1", cpus_per_task=1),
    }
    run = project.detach(tasks, "--in", hold["name"])
    output_of("scontrol", "update", f"JobId={hold['job_id']}", "StartTime=now")
    eventually(lambda: project.json("status", run.id).states == {"neighbour": "running", "a": "failed"})
    assert "GPUs of type h100" in project.json("status", run.id).task("a")["reason"]


@pytest.mark.on("strict")
def test_a_task_goes_on_waiting_for_room_while_squeue_fails(project):
    inside = ("--in", project.start_hold("--cpus=4", "--mem=1G")["name"])
    first = project.detach({"a": task(f"{BEGIN}; {WAIT}", cpus_per_task=3, mem="700M")}, *inside)
    project.await_output(first, "a/begun")
    failures = project.write("failures", b"")
    project.stand_in(
        "squeue", f'[[ $* == *--steps* ]] && echo >> {failures} && exit 1; exec {shutil.which("squeue")} "$@"'
    )
    second = project.detach({"a": task(BEGIN, cpus_per_task=3, mem="700M")}, *inside)
    eventually(lambda: len(failures.read_text()) > 4, "more failures than it has tries")
    (first.scratch / "go").touch()
    assert project.json("wait", second.id).read("a/begun") == "begun"


@pytest.mark.parametrize(
    ("details", "nodes", "types"),
    [
        ("Nodes=a[08-09],b CPU_IDs=0-1,8-9 Mem=100 GRES=gpu:H100:2(IDX:0-1)", [(4, 2, 100)] * 3, {"h100"}),
        (
            "Nodes=r[1-2]n[3] CPU_IDs=0 Mem=50 GRES=nic:1(IDX:0)\n"
            "Nodes=c CPU_IDs=0-9 Mem=200 GRES=gpu:a:4(IDX:0-3),gpu:b:2(IDX:4-5)",
            [(1, 0, 50), (1, 0, 50), (10, 6, 200)],
            {"a", "b"},
        ),
        ("", [(4, 2, 100)] * 3, None),  # it is still in the queue
        ("Nodes=a[1-3] CPU_IDs=0-7 Mem=100 GRES=gpu(IDX:0-1)", [(4, 2, 100)] * 3, None),  # does not add up
    ],
)
def test_the_sizes_of_an_allocations_nodes(details, nodes, types):
    room = room_of(f"JobId=1\n NumNodes=3 NumCPUs=12 TRES=cpu=12,mem=300M,gres/gpu=6\n {details}\n")
    assert (room.nodes, room.gpu_types) == ([Size(1, *each) for each in nodes], types)


@pytest.mark.on("slurm")
def test_a_run_goes_on_if_its_launcher_died_just_after_handing_it_to_the_hold(project):
    inline = f'echo up > "$SANDBOX_OUTPUT/up"; {AWAIT_GO}'
    run = project.detach({"a": {"inline": inline}}, "--in", project.start_hold()["name"])
    project.await_output(run, "a/up")
    ledger = run.scratch.parent / "records/jobs-1"
    ledger.write_text(ledger.read_text().replace("submitted\n", ""))
    os.utime(ledger, (1, 1))
    assert project.json("status", run.id)["state"] == "running"
    (run.scratch / "go").touch()
    project.json("wait", run.id)
